//! Gets a host ready for a job's ranks. Whatever may block is done off the daemon's thread.

pub(super) mod devices;

mod cpus;
mod credentials;
mod files;
mod gpus;
mod health;
mod rendezvous;
mod site_command;
mod topology;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::Arc;

use actix::{Addr, Recipient};
use bytes::Bytes;
use futures_util::future::{OptionFuture, join_all};
use rlaunch_core::daemon::{DaemonInput, JobInput};
use rlaunch_wire::job::{JobSpec, Share, StartError};
use rlaunch_wire::needs::Rendezvous;
use rlaunch_wire::{AttemptId, JobId, Rank};
use tokio::sync::oneshot;

use self::credentials::CredentialCache;
use self::files::Download;
pub(super) use self::files::Folder;
pub(super) use self::topology::TopologyFile;
use super::host::HostInfo;
use super::log::HostLog;
use super::processes::start_error::{no_thread, permanent};
use super::processes::{ProcessRequest, Processes, Programs, RankResources, resolve_programs};
use super::reporter::Reporter;
use crate::driver::{Feed, off_thread};

/// The GPUs and CPUs that a job's ranks hold. Dropping an entry frees it for other ranks.
#[derive(Default)]
pub(super) struct HeldResources {
    gpus: BTreeMap<Rank, gpus::GpuClaim>,
    cpus: BTreeMap<Rank, cpus::Claim>,
}

impl HeldResources {
    pub fn release(&mut self, ranks: RangeInclusive<Rank>) {
        self.gpus.extract_if(ranks.clone(), |_, _| true).for_each(drop);
        self.cpus.extract_if(ranks, |_, _| true).for_each(drop);
    }
}

/// Hands out this host's GPUs, CPUs, credentials and preloaded files.
pub(super) struct Preparer {
    pub host: HostInfo,
    daemon: Recipient<Feed<DaemonInput>>,
    processes: Addr<Processes>,
    credentials: Rc<CredentialCache>,
    pub gpus: gpus::Pool,
    pub topology: Rc<TopologyFile>,
    downloads: RefCell<BTreeMap<JobId, Download>>,
}

impl Preparer {
    pub fn new(
        host: HostInfo,
        daemon: Recipient<Feed<DaemonInput>>,
        processes: Addr<Processes>,
    ) -> Self {
        let credentials = CredentialCache::new(host.name.clone(), processes.clone()).into();
        Self {
            host,
            daemon,
            processes: processes.clone(),
            credentials,
            gpus: gpus::Pool::discover(),
            topology: TopologyFile::new(processes).into(),
            downloads: RefCell::default(),
        }
    }

    /// Returns once the head has said `go`. The files' first piece may come right after the call.
    pub fn prepare(
        self: Rc<Self>,
        spec: Arc<JobSpec>,
        share: Share,
        reporter: Reporter,
        go: oneshot::Receiver<Option<Rendezvous>>,
    ) -> impl Future<Output = Result<(RankResources, Programs, HeldResources), StartError>> {
        let files = spec.launch.needs.preload.as_ref().map(|preload| {
            let mut downloads = self.downloads.borrow_mut();
            let download = match downloads.entry(spec.id.job) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(
                    Download::start(&spec, preload.clone(), self.daemon.clone())
                        .map_err(no_thread)?,
                ),
            };
            Ok(download.completion())
        });
        async move {
            let (needs, mut resources, mut claims) =
                (&spec.launch.needs, RankResources::default(), HeldResources::default());
            let fabric = async {
                devices::await_all(&needs.fabric.devices, &reporter).await?;
                health::check_all(&self.host.name, &spec, &self.processes, &reporter).await?;
                self.credentials.fetch_all(&spec).await.map_err(permanent)
            };
            let files = OptionFuture::from(files.transpose()?);
            let files = async { files.await.transpose().map_err(permanent) };
            (resources.credentials, resources.folder) = tokio::try_join!(fabric, files)?;
            (resources.gpus, claims.gpus) = self.gpus.claim(&spec, &share).map_err(permanent)?;
            let mut reserved = None;
            if needs.torch.is_some() && share.ranks().any(|(rank, _)| rank == 0) {
                let host = self.host.clone();
                let chosen = off_thread(move || rendezvous::choose(&host)).await;
                reserved = Some(chosen.map_err(no_thread)?.map_err(permanent)?);
            }
            if needs.are_any() {
                reporter.tell(JobInput::Prepared(reserved.as_ref().map(|(at, _)| at.clone())));
                resources.rendezvous = go.await.unwrap_or_default();
            }
            drop(reserved);
            if needs.torch.is_some() {
                gpus::share_all(&mut resources.gpus);
            }
            if spec.binding.is_some() || spec.launch.pinning.is_some() {
                let (host, spec, share) = (self.host.clone(), spec.clone(), share.clone());
                let bound = off_thread(move || cpus::bind(&host, &spec, &share));
                let bound = bound.await.map_err(no_thread)??;
                if !bound.notes.is_empty() {
                    reporter.tell(JobInput::Notes(bound.notes));
                }
                (resources.cpus, claims.cpus) = (bound.cpus, bound.claims);
                resources.local_ranks = bound.local_ranks;
            }
            let resolve = move || (resolve_programs(&spec, &share, &resources), resources);
            let (programs, resources) = off_thread(resolve).await.map_err(no_thread)?;
            Ok((resources, programs, claims))
        }
    }

    pub fn store(&self, job: JobId, piece: Bytes) {
        self.downloads.borrow().get(&job).inspect(|download| download.store(piece));
    }

    pub fn read(
        &self,
        job: JobId,
        number: u64,
    ) -> impl Future<Output = Result<Bytes, String>> + use<> {
        let piece = OptionFuture::from(self.downloads.borrow().get(&job).map(|it| it.read(number)));
        let host = self.host.name.clone();
        async move {
            let piece = piece.await.unwrap_or(Err("it has given the preloaded files up".into()));
            piece.map_err(|why| format!("{host}, which was to pass its copy on: {why}"))
        }
    }

    /// `None` unless all the job's preloaded files are here.
    pub fn folder(&self, job: JobId) -> Option<Folder> {
        self.downloads.borrow().get(&job)?.folder()
    }

    /// What the attempt has sent back is stored.
    pub fn note_fetched(&self, attempt: AttemptId) {
        if let Some(folder) = self.folder(attempt.job) {
            folder.note_stored(attempt);
        }
    }

    pub fn forget_download(&self, job: JobId) {
        self.downloads.borrow_mut().remove(&job);
    }

    /// Gives up what one job has here, or all that the daemon has. Resolves to warnings.
    pub fn clean_up(&self, job: Option<JobId>) -> impl Future<Output = Vec<String>> + use<> {
        let mut downloads = self.downloads.borrow_mut();
        let downloads = downloads.extract_if(.., |&id, _| job.is_none_or(|job| job == id));
        let folders = Vec::from_iter(downloads.map(|(_, download)| download.give_up()));
        let processes = self.processes.clone();
        let releases = self.credentials.release(job);
        async move {
            let (folders, warnings) = tokio::join!(join_all(folders), releases);
            // The job's status names them too, but its front end may have been killed.
            for folder in folders.into_iter().flatten() {
                let message = format!("{} is kept, since it holds results", folder.display());
                let _ = processes.send(ProcessRequest::Log(HostLog::entry(true, &message))).await;
            }
            warnings
        }
    }
}
