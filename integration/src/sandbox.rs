//! A home directory for one test, which also marks every process that the test starts.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::{Launch, Process, Signal, binary, wait_until};

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// For ranks that are shell scripts.
const PRELUDE: &str = r#"#!/bin/sh
pmi() { echo "cmd=$*" >&$PMI_FD; read -r reply <&$PMI_FD; }
await() { until [ -e "$1" ]; do sleep 0.01; done; }
"#;

pub struct Sandbox {
    home: TempDir,
    /// The words that put a command on the head's machine.
    pub(crate) prefix: Vec<String>,
    /// Whether the `local` agent plays the hosts, unless a test says otherwise.
    pub(crate) pretend: bool,
}

impl Default for Sandbox {
    fn default() -> Self {
        let home = tempfile::Builder::new().prefix("rlaunch-test-").tempdir().unwrap();
        let sandbox = Self { home, prefix: Vec::new(), pretend: true };
        fs::create_dir(sandbox.path("bin")).unwrap();
        std::os::unix::fs::symlink(binary(), sandbox.path("bin/rlaunch")).unwrap();
        sandbox
    }
}

impl Sandbox {
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home().join(name)
    }

    pub fn search_path(&self) -> String {
        format!("{}:{SYSTEM_PATH}", self.path("bin").display())
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    #[track_caller]
    pub fn await_lines(&self, name: &str, count: usize) {
        wait_until(&format!("{name} has {count} lines"), || {
            self.read(name).matches('\n').count() >= count
        });
    }

    /// Puts a shell script in the `PATH`.
    pub fn script(&self, name: &str, body: &str) {
        // Had this process opened it for writing, another test's fork could keep it "busy".
        self.write("draft", format!("{PRELUDE}{body}\n"));
        self.command("install").arg("draft").arg(self.path("bin").join(name)).run().succeeds();
    }

    /// Puts a C program in the `PATH`. It is named without `.c`, from `programs/`.
    pub fn compile(&self, compiler_and_flags: &str, name: &str) {
        let source = format!("{}/programs/{name}.c", env!("CARGO_MANIFEST_DIR"));
        let program = self.path("bin").join(Path::new(name).file_name().unwrap());
        let (compiler, flags) =
            compiler_and_flags.split_once(' ').unwrap_or((compiler_and_flags, ""));
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!(r#"{compiler} "$0" -o "$1" {flags}"#), &source]).arg(program);
        // conda-forge's wrappers would look for a compiler of its own.
        shell.env("MPICH_CC", "cc").env("OMPI_CC", "cc").run().ends(0, &[]);
    }

    /// An `ssh` that logs its arguments to `ssh.log`, runs `before` with `$host` set, and then
    /// plays that host on this machine.
    pub fn fake_ssh(&mut self, before: &str) {
        self.pretend = false;
        self.write(".config/rlaunch/config.toml", "network.interfaces = ['lo']");
        let find_host = "for word; do host=$command; command=$word; done";
        self.script(
            "ssh",
            &format!("echo \"$*\" >>ssh.log\n{find_host}\n{before}\nsh -c \"$command\""),
        );
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.command_after(&self.prefix, program.as_ref())
    }

    pub(crate) fn command_after(&self, prefix: &[String], program: &OsStr) -> Command {
        let mut words = prefix.iter().map(OsStr::new).chain([program]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(self.home()).stdin(Stdio::null()).env_clear();
        command.env("HOME", self.home()).env("PATH", self.search_path());
        command.env("RLAUNCH_STATE_DIR", self.path("state"));
        // No name server need hear of made-up hosts.
        command.env("RES_OPTIONS", "attempts:0");
        command.envs(self.pretend.then_some(("RLAUNCH_CONFIG_LAUNCH_AGENT", "local")));
        command
    }

    /// The arguments are split as a shell would split them.
    pub fn rlaunch(&self, arguments: &str) -> Command {
        let mut command = self.command("rlaunch");
        command.args(shlex::split(arguments).expect("the quotes are closed"));
        command
    }

    pub fn shell(&self, line: &str) -> Command {
        let mut command = self.command("bash");
        command.args(["-o", "pipefail", "-c", line]);
        command
    }

    /// Every live process that this test has caused, on any host.
    pub fn processes(&self) -> Vec<Process> {
        let mark = [b"HOME=", self.home().as_os_str().as_encoded_bytes()].concat();
        let marked =
            |process: &Process| process.read("environ").split(|&b| b == 0).any(|v| v == mark);
        Process::all().filter(marked).collect()
    }

    pub fn processes_named(&self, name: &str) -> Vec<Process> {
        self.processes().into_iter().filter(|process| process.name() == name).collect()
    }

    #[track_caller]
    pub fn assert_nothing_left(&self) {
        assert_eq!(self.processes(), []);
    }

    #[track_caller]
    pub fn await_nothing_left(&self) {
        wait_until("no process is left", || self.processes().is_empty());
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        while let left @ [_, ..] = &self.processes()[..] {
            left.iter().for_each(|process| process.signal(Signal::SIGKILL));
        }
    }
}
