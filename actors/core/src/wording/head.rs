//! What is said about a DVM's heads.

use std::fmt::{self, Display, Formatter};

use crate::head::{EndCause, HeadNote, HeadShortage, PassedOver};
use crate::text::{count, fold_messages};

impl Display for EndCause {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Stopped => f.write_str("the DVM was stopped"),
            Self::OwnJobEnded => f.write_str("the job that this DVM was made for has ended"),
            Self::FrontEndDied => f.write_str("the front end died"),
            Self::SlurmSigterm => {
                f.write_str("stopped by Slurm's SIGTERM, as on scancel or at the time limit")
            }
            Self::Sigterm => f.write_str("the head got SIGTERM"),
            Self::AllocationEnded => f.write_str("its Slurm allocation has ended"),
            Self::FirstHeadLost => {
                f.write_str("the first head was lost before the DVM had started")
            }
            Self::TooFewHeads(shortage) => shortage.fmt(f),
        }
    }
}

impl Display for HeadNote {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Restarted => "the head died, and a new one has taken over from its journal",
            Self::Elected => "its head now leads",
            Self::Added => "it holds a copy of the ledger, and can lead",
            Self::FellSilent => "its head has fallen silent",
            Self::Retired => "its head has retired",
        })
    }
}

impl Display for HeadShortage {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let wanted = count(self.wanted, "head");
        write!(f, "the DVM has {} of {wanted}, and no other host can hold one", self.serving)?;

        let reasons = self.passed_over.iter().map(|(host, why)| (host.as_str(), reason(why)));
        for line in fold_messages(reasons) {
            write!(f, "\n{line}")?;
        }
        Ok(())
    }
}

fn reason(why: &PassedOver) -> &str {
    match why {
        PassedOver::JustRetired => "a head there has just retired",
        PassedOver::RecruitFailed(error) => error,
    }
}
