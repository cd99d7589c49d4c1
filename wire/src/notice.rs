//! A keeper's word to the head, written to the agent's standard output.
//!
//! Notices are marked lines of text, because they share that stream with whatever the remote
//! shell prints, and must be understood across protocol versions.

const MARKER: &str = "@rlaunch ";
/// Begins the line of a keeper's input that holds its settings.
pub(crate) const WELCOME: &str = "@rlaunch welcome ";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// The right rlaunch runs there, and has its settings.
    Started,
    /// The agent has put a terminal in the way, which would alter what is sent.
    Terminal,
    /// This agent now leads to the keeper that an earlier launch, of this number, has started.
    Rejoined(u32),
    /// The daemon cannot start, and another try would end the same way.
    Failed(String),
    /// The daemon with this [`crate::Incarnation::respawn`] died, and so has all that it started.
    Crashed { respawn: u32, how: String },
    /// The keeper is exiting, and leaves no process behind.
    Gone,
}

impl Notice {
    /// The leading newline ends any unfinished line of the shell's.
    pub fn encode(&self) -> String {
        let text = match self {
            Self::Failed(reason) => format!("failed {}", reason.replace('\n', "\t")),
            Self::Crashed { respawn, how } => format!("crashed {respawn} {how}"),
            Self::Started => "started".to_owned(),
            Self::Terminal => "terminal".to_owned(),
            Self::Rejoined(launch) => format!("rejoined {launch}"),
            Self::Gone => "gone".to_owned(),
        };
        format!("\n{MARKER}{text}\n")
    }

    pub fn parse(line: &str) -> Option<Self> {
        let text = line.trim_end().strip_prefix(MARKER)?;
        let (word, rest) = text.split_once(' ').unwrap_or((text, ""));
        match word {
            "failed" => Some(Self::Failed(rest.replace('\t', "\n"))),
            "crashed" => {
                let (respawn, how) = rest.split_once(' ')?;
                Some(Self::Crashed { respawn: respawn.parse().ok()?, how: how.to_owned() })
            }
            "started" => Some(Self::Started),
            // Only a terminal echoes the keeper's input.
            "terminal" | "welcome" => Some(Self::Terminal),
            "rejoined" => rest.parse().ok().map(Self::Rejoined),
            "gone" => Some(Self::Gone),
            _ => None,
        }
    }
}
