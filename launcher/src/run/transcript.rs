//! What the options say about a job's output and result, and the files that those need.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};
use rlaunch_actors::os;
use rlaunch_wire::Rank;
use rlaunch_wire::job::JobRequest;
use rlaunch_wire::needs::Torch;
use rlaunch_wire::output::Stream;
use rlaunch_wire::transcript::{OutputRule, Transcript};

use super::environment::working_directory;
use super::torch_label;
use crate::cli::options::{RunOptions, StreamChoice};
use crate::failure::Failure;
use crate::transcript::files::naming;
use crate::transcript::result_file;
use crate::verbosity;

pub(super) fn plan(options: &RunOptions, torch: Option<&Torch>) -> Result<Transcript, Failure> {
    let absolute = |path: &Option<PathBuf>| {
        let path = path.as_deref().map(|path| working_directory(Some(path)));
        path.map(|path| path.map(OsString::from)).transpose()
    };
    Ok(Transcript {
        label: options.streams.label,
        label_format: options.streams.label_format.clone(),
        timestamp: options.streams.timestamp_output,
        output_dir: absolute(&options.streams.output_dir)?,
        // Only a job that is detached needs it, so a directory that was deleted is no error yet.
        submit_dir: working_directory(None).unwrap_or_default().into(),
        result_file: absolute(&options.job.result_file)?,
        has_summary: options.job.summary,
        is_verbose: verbosity::is_verbose(),
        rules: rules(options)?,
        node_rank: torch.and_then(|torch| torch.node).map_or(0, |node| node.rank),
        fetch_dir: match &options.preparation {
            preparation if preparation.fetch.is_empty() => None,
            preparation => Some(working_directory(preparation.fetch_dir.as_deref())?.into()),
        },
    })
}

fn rules(RunOptions { streams, torch, .. }: &RunOptions) -> Result<Vec<OutputRule>, Failure> {
    let shown = streams.show_ranks.as_ref().map(|ranks| BTreeSet::from_iter(ranks.each()));
    let by_rank =
        torch.redirects.iter().chain(&torch.tee).flat_map(|choice| choice.keys().flatten());
    let named = BTreeSet::from_iter(shown.iter().flatten().chain(by_rank).copied());
    let run =
        format!("{}_{:08x}", torch.rdzv_id.as_deref().unwrap_or("none"), os::random_seed() as u32);
    let tee_label = torch_label::pattern(torch);
    let mut rules = Vec::new();
    for rank in named.into_iter().map(Some).chain([None]) {
        for (stream, file) in
            [(Stream::Stdout, &streams.stdout_file), (Stream::Stderr, &streams.stderr_file)]
        {
            let [is_redirected, is_teed] =
                [&torch.redirects, &torch.tee].map(|choice| has(choice, rank, stream));
            let file = match file {
                Some(pattern) if Path::new(pattern).is_absolute() => Some(pattern.clone()),
                Some(pattern) => Some(under(&working_directory(None)?, pattern)),
                None if is_redirected || is_teed => {
                    let logs = torch.log_dir.clone().unwrap_or_else(std::env::temp_dir);
                    Some(under(
                        &working_directory(Some(&logs))?.join(&run),
                        "attempt_%a/%r/%s.log".as_ref(),
                    ))
                }
                None => None,
            };
            let is_wanted =
                shown.as_ref().is_none_or(|shown| rank.is_some_and(|rank| shown.contains(&rank)));
            let is_shown = is_wanted && (file.is_none() || is_teed || streams.show_output);
            let label = is_teed.then(|| tee_label.clone());
            rules.push(OutputRule { stream, rank, file, is_shown, label });
        }
    }
    let does_nothing = rules.iter().all(|rule| rule.is_shown && rule.file.is_none());
    Ok(if does_nothing { Vec::new() } else { rules })
}

fn has(choice: &Option<StreamChoice>, rank: Option<Rank>, stream: Stream) -> bool {
    let bits = choice.as_ref().and_then(|choice| choice.get(&rank).or(choice.get(&None)));
    bits.is_some_and(|bits| bits & if stream == Stream::Stdout { 1 } else { 2 } != 0)
}

/// The directory's own name is no pattern.
fn under(directory: &Path, pattern: &OsStr) -> OsString {
    let pieces = Vec::from_iter(directory.as_os_str().as_bytes().split(|&byte| byte == b'%'));
    PathBuf::from(OsString::from_vec(pieces.join(&b"%%"[..]))).join(pattern).into()
}

/// So that a job does not run for hours only to find that it has nowhere to write.
pub(super) fn prepare_files(
    JobRequest { transcript, detached, .. }: &JobRequest,
) -> Result<(), Failure> {
    if let Some(path) = &transcript.fetch_dir {
        let made =
            std::fs::create_dir_all(path).and_then(|()| Ok(access(&**path, AccessFlags::W_OK)?));
        made.map_err(|error| {
            Failure::usage(format!(
                "--fetch-dir: cannot write to {}",
                naming(path.as_ref(), &error)
            ))
        })?;
    }
    if let Some(path) = &transcript.output_dir {
        std::fs::create_dir_all(path).map_err(|error| {
            Failure::usage(format!("--output-dir: cannot create {}", naming(path.as_ref(), &error)))
        })?;
    } else if *detached
        && let Err(error) = access(transcript.submit_dir.as_os_str(), AccessFlags::W_OK)
    {
        let error = naming(transcript.submit_dir.as_ref(), &error.into());
        return Err(Failure::usage(format!(
            "--detach: cannot write to {error}; give --output-dir"
        )));
    }
    transcript
        .result_file
        .as_ref()
        .map_or(Ok(()), |path| result_file::prepare(path.as_ref(), *detached))
}
