//! Under `--pty`, the user's terminal passes every key on, and shows the rank's bytes as they are.

use std::borrow::Cow;
use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};

/// The modes to go back to, while the terminal is raw.
static SAVED: Mutex<Option<Termios>> = Mutex::new(None);

pub(super) fn make_raw() {
    let mut saved = saved_modes();
    if saved.is_some() {
        return;
    }
    let Ok(mut modes) = tcgetattr(io::stdin()) else { return };
    *saved = Some(modes.clone());
    cfmakeraw(&mut modes);
    let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, &modes);
}

pub(super) fn restore() {
    if let Some(modes) = saved_modes().take() {
        let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, &modes);
    }
}

/// For text that has not come through a terminal: a raw one does not go back to the margin at a newline.
pub fn fit_newlines(text: &[u8]) -> Cow<'_, [u8]> {
    let is_raw = saved_modes().is_some();
    if !is_raw {
        return text.into();
    }
    let lines = Vec::from_iter(text.split(|&byte| byte == b'\n'));
    lines.join(b"\r\n".as_slice()).into()
}

fn saved_modes() -> MutexGuard<'static, Option<Termios>> {
    SAVED.lock().unwrap_or_else(PoisonError::into_inner)
}
