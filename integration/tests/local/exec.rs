//! `ctl exec` is an administrator's command.
