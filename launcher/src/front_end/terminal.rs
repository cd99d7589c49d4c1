//! Under `--pty`, the user's terminal passes every key on, and shows the rank's bytes as they are.

use std::borrow::Cow;
use std::io;
use std::sync::Mutex;

use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};

/// The modes to go back to, while it is raw.
static SAVED: Mutex<Option<Termios>> = Mutex::new(None);

pub(super) fn make_raw() {
    if let (Ok(mut saved), Ok(mut modes)) = (SAVED.lock(), tcgetattr(io::stdin()))
        && saved.is_none()
    {
        *saved = Some(modes.clone());
        cfmakeraw(&mut modes);
        let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, &modes);
    }
}

pub(super) fn restore() {
    if let Some(modes) = SAVED.lock().ok().and_then(|mut saved| saved.take()) {
        let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, &modes);
    }
}

/// For text that has not come through a terminal: a raw one does not go back to the margin at a newline.
pub fn fit_newlines(text: &[u8]) -> Cow<'_, [u8]> {
    match SAVED.lock().is_ok_and(|saved| saved.is_some()) {
        true => Vec::from_iter(text.split(|&byte| byte == b'\n')).join(&b"\r\n"[..]).into(),
        false => text.into(),
    }
}
