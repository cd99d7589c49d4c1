//! `ctl exec` beside ssh.
