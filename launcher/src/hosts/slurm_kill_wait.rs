//! How long Slurm lets a job's processes live after it has sent them SIGTERM.

use std::process::{Command, Stdio};
use std::time::Duration;

/// slurmd waits this long even if `KillWait` is less.
const SHORTEST: Duration = Duration::from_secs(5);

/// `None` outside an allocation, and where Slurm cannot be asked, as in a container.
pub fn slurm_kill_wait() -> Option<Duration> {
    std::env::var_os("SLURM_JOB_ID")?;
    let output = Command::new("scontrol").args(["show", "config"]).stdin(Stdio::null()).output();
    parse(&String::from_utf8_lossy(&output.ok()?.stdout))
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
