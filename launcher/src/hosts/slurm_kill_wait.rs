//! How long Slurm lets a job's processes live after it has sent them SIGTERM.

use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::process::{ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rlaunch_core::text::span;
use rlaunch_wire::client::Request;

/// slurmd waits this long even if `KillWait` is less.
const SHORTEST: Duration = Duration::from_secs(5);
/// Half of Slurm's default `MessageTimeout`, after which scontrol would only try again.
const ANSWER_WAIT: Duration = Duration::from_secs(5);

/// The `KillWait` for a DVM that is made for `first_request`. `None` if that DVM has no use for it,
/// outside an allocation, and where Slurm cannot be asked, as in a container.
pub fn slurm_kill_wait(first_request: &Request) -> Option<Duration> {
    let is_needed = match first_request {
        // Other jobs may be sent to a detached job's DVM.
        Request::Submit(job) => job.launch.has_default_grace || job.detached,
        // Any job of a standing DVM may leave its grace open.
        Request::AwaitStart => true,
        _ => false,
    };
    if !is_needed || std::env::var_os("SLURM_JOB_ID").is_none() {
        return None;
    }

    match show_config() {
        Ok(config) => parse(&String::from_utf8_lossy(&config)),
        Err(error) if error.kind() == ErrorKind::TimedOut => {
            log::warn!(
                "scontrol did not answer within {}, so Slurm's KillWait is not known\n\
                 give --grace if ranks need time to stop",
                span(ANSWER_WAIT)
            );
            None
        }
        Err(_) => None,
    }
}

fn show_config() -> io::Result<Vec<u8>> {
    let mut command = Command::new("scontrol");
    command.args(["show", "config"]);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut scontrol = command.spawn()?;

    let stdout = scontrol.stdout.take().expect("stdout is piped");
    let config = read_until(stdout, Instant::now() + ANSWER_WAIT);

    // Killing fails only if scontrol has already ended.
    let _ = scontrol.kill();
    scontrol.wait()?;
    config
}

/// Reads to the end with no thread, since the caller is about to fork.
fn read_until(mut stdout: ChildStdout, deadline: Instant) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    let mut block = [0; 8192];
    while let Some(time_left) = deadline.checked_duration_since(Instant::now()) {
        let timeout = PollTimeout::try_from(time_left).unwrap_or(PollTimeout::MAX);
        match poll(&mut [PollFd::new(stdout.as_fd(), PollFlags::POLLIN)], timeout) {
            Ok(0) => break,
            Ok(_) => {}
            Err(Errno::EINTR) => continue,
            Err(error) => return Err(error.into()),
        }

        let length = stdout.read(&mut block)?;
        if length == 0 {
            return Ok(text);
        }
        text.extend_from_slice(&block[..length]);
    }
    Err(ErrorKind::TimedOut.into())
}

fn parse(config: &str) -> Option<Duration> {
    let mut settings = config.lines().filter_map(|line| line.split_once('='));
    let (_, value) = settings.find(|(key, _)| key.trim() == "KillWait")?;
    let seconds = value.split_whitespace().next()?.parse().ok()?;
    Some(Duration::from_secs(seconds).max(SHORTEST))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_is_read_from_among_the_other_settings() {
        let config =
            |wait| format!("KillOnBadExit = 0\nKillWait      = {wait} sec\nWaitTime = 0 sec");
        assert_eq!(parse(&config("120")), Some(Duration::from_secs(120)));
        assert_eq!(parse(&config("0")), Some(SHORTEST));
        assert_eq!(parse(&config("soon")), None);
        assert_eq!(parse(""), None);
    }
}
