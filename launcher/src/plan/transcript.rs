//! Where a job's output and result go.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rlaunch_os as os;
use rlaunch_wire::Rank;
use rlaunch_wire::output::Stream;
use rlaunch_wire::transcript::{OutputRule, Transcript};

use super::environment::{absolute, current_directory, working_directory};
use super::torch::{TorchPlan, tee_label};
use crate::failure::Failure;
use crate::settings::Options;
use crate::settings::values::StreamChoice;

/// Where torchrun writes a stream, under the directory of the run.
const TORCH_LOG_PATTERN: &str = "attempt_%a/%r/%s.log";

pub(super) fn plan(options: &Options, torch: Option<&TorchPlan>) -> Result<Transcript, Failure> {
    let streams = &options.streams;
    let torch_node = torch.and_then(|torch| torch.needs.node);
    Ok(Transcript {
        label: streams.label,
        label_format: streams.label_format.clone(),
        timestamp: streams.timestamp_output,
        output_dir: absolute_if_given(streams.output_dir.as_deref())?,
        // Only a job that is detached needs it, so a directory that was deleted is no error yet.
        submit_dir: current_directory().unwrap_or_default().into(),
        result_file: absolute_if_given(options.job.result_file.as_deref())?,
        has_summary: options.job.summary,
        is_verbose: options.general.verbose,
        rules: Rules::new(options).all()?,
        node_rank: torch_node.map_or(0, |node| node.rank),
        fetch_dir: fetch_dir(options)?,
    })
}

fn absolute_if_given(path: Option<&Path>) -> Result<Option<OsString>, Failure> {
    let Some(path) = path else { return Ok(None) };
    Ok(Some(absolute(path)?.into()))
}

fn fetch_dir(options: &Options) -> Result<Option<OsString>, Failure> {
    if options.preparation.fetch.is_empty() {
        return Ok(None);
    }
    Ok(Some(working_directory(options.preparation.fetch_dir.as_deref())?.into()))
}

/// Works out, for each rank and stream, the file that it goes to and whether it is shown.
struct Rules<'a> {
    options: &'a Options,
    /// `None` shows all ranks.
    shown_ranks: Option<BTreeSet<Rank>>,
    /// The name of the directory that torchrun makes for the logs of one run.
    torch_run: String,
}

impl<'a> Rules<'a> {
    fn new(options: &'a Options) -> Self {
        let run_id = options.torch.rdzv_id.as_deref().unwrap_or("none");
        Self {
            options,
            shown_ranks: options.streams.show_ranks.as_ref().map(|ranks| ranks.each().collect()),
            torch_run: format!("{run_id}_{:08x}", os::random_seed() as u32),
        }
    }

    /// The rules of each rank that an option names, and then those of all others. Empty if all
    /// output is simply shown.
    fn all(&self) -> Result<Vec<OutputRule>, Failure> {
        let torch = &self.options.torch;
        let mut named_ranks = self.shown_ranks.clone().unwrap_or_default();
        for choice in torch.redirects.iter().chain(&torch.tee) {
            named_ranks.extend(choice.named_ranks());
        }

        let mut rules = Vec::new();
        for rank in named_ranks.into_iter().map(Some).chain([None]) {
            rules.push(self.rule(rank, Stream::Stdout)?);
            rules.push(self.rule(rank, Stream::Stderr)?);
        }
        if rules.iter().all(|rule| rule.is_shown && rule.file.is_none()) {
            rules.clear();
        }
        Ok(rules)
    }

    fn rule(&self, rank: Option<Rank>, stream: Stream) -> Result<OutputRule, Failure> {
        let Options { streams, torch, .. } = self.options;
        let is_in = |choice: &Option<StreamChoice>| {
            choice.as_ref().is_some_and(|choice| choice.has(rank, stream))
        };
        let is_teed = is_in(&torch.tee);

        let pattern =
            if stream == Stream::Stdout { &streams.stdout_file } else { &streams.stderr_file };
        let file = match pattern {
            Some(pattern) if Path::new(pattern).is_absolute() => Some(pattern.clone()),
            Some(pattern) => Some(under(&current_directory()?, pattern)),
            None if is_teed || is_in(&torch.redirects) => Some(self.torch_log()?),
            None => None,
        };

        let is_wanted = match &self.shown_ranks {
            Some(shown) => rank.is_some_and(|rank| shown.contains(&rank)),
            None => true,
        };
        let is_shown = is_wanted && (file.is_none() || is_teed || streams.show_output);
        let label = is_teed.then(|| tee_label(torch));
        Ok(OutputRule { stream, rank, file, is_shown, label })
    }

    fn torch_log(&self) -> Result<OsString, Failure> {
        let logs = self.options.torch.log_dir.clone().unwrap_or_else(std::env::temp_dir);
        let run = absolute(&logs)?.join(&self.torch_run);
        Ok(under(&run, TORCH_LOG_PATTERN.as_ref()))
    }
}

/// A pattern for files in this directory, whose own name is no pattern.
fn under(directory: &Path, pattern: &OsStr) -> OsString {
    let mut escaped = Vec::new();
    for &byte in directory.as_os_str().as_bytes() {
        escaped.push(byte);
        if byte == b'%' {
            escaped.push(b'%');
        }
    }
    PathBuf::from(OsString::from_vec(escaped)).join(pattern).into()
}
