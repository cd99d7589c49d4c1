//! A front end that lives keeps its job, and input that was cut off is never its end.
