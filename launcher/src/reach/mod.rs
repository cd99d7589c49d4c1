//! Finds a way to a DVM: its head's socket on this machine, its daemon on this host, or the agent to one
//! of its hosts.

mod line;
mod local;
mod proxies;

use std::sync::OnceLock;
use std::time::Duration;

use rlaunch_actors::head::{Agent, Forwarding};
use rlaunch_os::state_dir::StateDir;
use rlaunch_wire::host::HostSpec;

pub use self::line::{GREETING_WAIT, Line, Obstacle, read_greeting};
use self::local::nearest_dvms;
pub use self::local::{all_dvms, dial_here};
pub use self::proxies::PROXY_MARK;
use self::proxies::{follow, race_proxies};
use crate::failure::Failure;

static VIA: OnceLock<Via> = OnceLock::new();

/// The host that `--via` names, and the way there.
struct Via {
    agent: Agent,
    host: HostSpec,
}

/// From here on, all DVMs are looked for on that host.
pub fn set_via(agent: Agent, host: HostSpec) {
    VIA.get_or_init(|| Via { agent, host });
}

pub fn is_via() -> bool {
    VIA.get().is_some()
}

/// The DVM with this name, or else the user's only one. Under `--via` that is left to the far end, by an
/// empty name.
pub fn choose_dvm(name: Option<&str>) -> Result<String, Failure> {
    if name.is_some() || is_via() {
        return Ok(name.unwrap_or_default().to_owned());
    }
    let mut names = nearest_dvms()?;
    if names.len() > 1 {
        names.retain(|name| runs_elsewhere(name) != Some(false));
    }
    match &names[..] {
        [only] => Ok(only.clone()),
        [] => Err(Failure::usage("no DVM is running here; `rlaunch dvm start` starts one")),
        several => Err(Failure::usage(format!(
            "several DVMs are running here: {}\nname one, or set RLAUNCH_DVM",
            several.join(", ")
        ))),
    }
}

/// Whether a DVM with several heads that was started here still runs. `None` if there was none, or if
/// its hosts cannot be asked.
pub fn runs_elsewhere(dvm: &str) -> Option<bool> {
    Forwarding::read(&StateDir::open().ok()?, dvm)?;
    match dial(dvm, GREETING_WAIT, None) {
        Err(Obstacle::Absent(_)) => Some(false),
        Err(Obstacle::Failure(_)) => None,
        _ => Some(true),
    }
}

/// With an `identity`, no other DVM of that name will do.
pub fn dial(dvm: &str, patience: Duration, identity: Option<u64>) -> Result<Line, Obstacle> {
    if let Some(Via { agent, host }) = VIA.get() {
        return race_proxies(agent, std::slice::from_ref(host), dvm, identity);
    }
    let forwarding = Forwarding::read(&StateDir::open()?, dvm)
        .filter(|forwarding| identity.is_none_or(|wanted| wanted == forwarding.identity));
    let Some(forwarding) = forwarding else { return dial_here(dvm, patience, identity) };

    // The DVM has other heads, so this machine's is not waited for long.
    let obstacle_here = match dial_here(dvm, GREETING_WAIT / 3, identity) {
        Err(obstacle @ (Obstacle::Silence | Obstacle::Absent(_) | Obstacle::Refused(_))) => {
            obstacle
        }
        result => return result,
    };
    let was_served = identity.is_some();
    match follow(&forwarding, dvm, was_served) {
        Err(Obstacle::Absent(_)) => Err(obstacle_here),
        // A refusal shows that the DVM still runs, which a failed login leaves open.
        Err(Obstacle::Failure(_)) if matches!(obstacle_here, Obstacle::Refused(_)) => {
            Err(obstacle_here)
        }
        result => result,
    }
}
