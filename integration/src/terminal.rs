//! An interactive shell on a pseudo-terminal.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use nix::fcntl::OFlag;
use nix::pty::{posix_openpt, ptsname_r, unlockpt};

use crate::running::Capture;
use crate::{Sandbox, wait_until};

pub struct Terminal {
    keyboard: File,
    screen: Capture,
    shell: std::process::Child,
}

impl Terminal {
    pub fn open(sandbox: &Sandbox) -> Self {
        let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        unlockpt(&master).unwrap();
        let mut options = File::options();
        options.read(true).write(true).custom_flags(OFlag::O_NOCTTY.bits());
        let tty = || options.open(ptsname_r(&master).unwrap()).unwrap();
        let mut shell = sandbox.command("setsid");
        shell.args(["--ctty", "bash", "--norc", "--noediting", "-i"]).env("PS1", "ready> ");
        let shell = shell.stdin(tty()).stdout(tty()).stderr(tty()).spawn().unwrap();
        let keyboard = File::from(std::os::fd::OwnedFd::from(master));
        let terminal = Self { screen: Capture::of(keyboard.try_clone().unwrap()), keyboard, shell };
        terminal.await_text("ready> ");
        terminal
    }

    /// All that has been written to it.
    pub fn screen(&self) -> String {
        self.screen.text()
    }

    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    #[track_caller]
    pub fn await_text(&self, text: &str) {
        wait_until(&format!("the screen shows {text:?}"), || self.screen.text().contains(text));
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the screen: {:?}", self.screen.text());
        }
        let _ = self.shell.kill().and_then(|()| self.shell.wait());
    }
}
