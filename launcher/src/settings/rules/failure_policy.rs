//! Options that need a certain failure policy, or do nothing under another.

use rlaunch_wire::policy::OnFailure;

use crate::failure::Failure;
use crate::settings::options::Options;

pub fn check(options: &Options, policy: OnFailure) -> Result<(), Failure> {
    if options.is_elastic() && policy != OnFailure::RestartJob {
        return Err(Failure::usage(
            "--nnodes MIN:MAX means --on-failure restart-job; give one number, or no other policy",
        ));
    }
    if options.faults.ulfm && policy != OnFailure::Continue {
        return Err(Failure::usage("--with-ft ulfm means --on-failure continue; give only one"));
    }

    if options.is_elastic() && options.of_each_program().any(|program| program.ranks.is_some()) {
        log::warn!(
            "-n fixes the number of ranks, however many hosts there are; with --ppn it follows them"
        );
    }
    if matches!(policy, OnFailure::Abort | OnFailure::Continue) {
        let remedy = "without --on-failure restart-job or restart-rank";
        if options.faults.max_restarts.is_some() {
            log::warn!("--max-restarts does nothing {remedy}");
        }
        if options.faults.spares > 0 {
            log::warn!("--spares replaces no host once the job has started, {remedy}");
        }
    }
    Ok(())
}
