//! `--torch`: reads torchrun's options and commands as torchrun does.

use std::ffi::OsString;
use std::path::Path;

use rlaunch_wire::job::JobRequest;
use rlaunch_wire::needs::Torch;
use rlaunch_wire::policy::{OnFailure, Tries};

use crate::cli::options::TorchOptions;
use crate::failure::Failure;

pub(super) fn adapt(options: &TorchOptions, request: &mut JobRequest) -> Result<(), Failure> {
    let TorchOptions { torch, module, master_addr, master_port, .. } = options;
    if !torch {
        return match *module || master_addr.is_some() || master_port.is_some() {
            true => Err(Failure::usage("-m, --master-addr and --master-port go with --torch")),
            false => Ok(()),
        };
    }
    let max_restarts = match request.recovery.on_failure {
        OnFailure::RestartJob => request.recovery.max_restarts,
        OnFailure::Abort | OnFailure::Continue => Tries::Limited(0),
        OnFailure::RestartRank => {
            return Err(Failure::usage(
                "a PyTorch rank cannot start again alone; use --on-failure restart-job",
            ));
        }
    };
    request.launch.needs.torch = Some(Torch { max_restarts });
    let python = std::env::var_os("PYTHON_EXEC").unwrap_or("python3".into());
    let chosen = [
        ("MASTER_ADDR", master_addr.clone()),
        ("MASTER_PORT", master_port.map(|port| port.to_string())),
    ];
    for program in &mut request.launch.programs {
        program.env.extend(
            chosen.iter().filter_map(|(name, value)| Some((name.into(), value.as_ref()?.into()))),
        );
        if *module || Path::new(&program.argv[0]).extension() == Some("py".as_ref()) {
            if program.folder.binary.is_some() {
                return Err(Failure::usage("a Python script is no binary; copy it with --preload"));
            }
            let flags = ["-u"].into_iter().chain(module.then_some("-m")).map(OsString::from);
            program.argv.splice(..0, [python.clone()].into_iter().chain(flags));
        }
    }
    Ok(())
}
