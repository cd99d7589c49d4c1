//! Every duration and count at 0, `never` and its largest value.
