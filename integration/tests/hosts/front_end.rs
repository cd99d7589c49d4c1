//! Front ends on other hosts, whose links break.
