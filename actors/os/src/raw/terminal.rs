//! A terminal's rows and columns.

use std::os::fd::{AsFd, AsRawFd};

use rlaunch_wire::job::TerminalSize;

/// `None` unless the descriptor is a terminal.
pub fn terminal_size(terminal: impl AsFd) -> Option<TerminalSize> {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: this request writes one `winsize`.
    let result = unsafe { libc::ioctl(terminal.as_fd().as_raw_fd(), libc::TIOCGWINSZ, &mut size) };
    (result == 0).then_some(TerminalSize { rows: size.ws_row, columns: size.ws_col })
}

/// Resizes a pseudo-terminal, whose foreground processes then get SIGWINCH.
pub fn set_terminal_size(terminal: impl AsFd, size: TerminalSize) {
    let size =
        libc::winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: this request reads one `winsize`.
    unsafe { libc::ioctl(terminal.as_fd().as_raw_fd(), libc::TIOCSWINSZ, &size) };
}
