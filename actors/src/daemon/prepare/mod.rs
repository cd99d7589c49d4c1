//! Gets a host ready for a job's ranks or tasks. Whatever may block is done off the daemon's thread.

pub(super) mod devices;

mod cpus;
mod credentials;
mod files;
mod gpus;
mod health;
mod rendezvous;
mod site_command;
mod slots;
mod topology;

use std::cell::RefCell;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use actix::{Addr, Recipient};
use bytes::Bytes;
use futures_util::future::join_all;
use rlaunch_core::daemon::{DaemonInput, JobInput};
use rlaunch_wire::job::{Environment, JobSpec, Share, StartError};
use rlaunch_wire::needs::Rendezvous;
use rlaunch_wire::{AttemptId, JobId, Rank};
use tokio::sync::oneshot;

use self::credentials::CredentialCache;
use self::files::Download;
pub(super) use self::files::Folder;
pub(super) use self::slots::{Placement, SlotClaims, SlotError};
pub(super) use self::topology::TopologyFile;
use super::host::HostInfo;
use super::processes::start_error::{no_thread, permanent};
use super::processes::{Processes, Programs, RankResources, resolve_programs};
use super::reporter::Reporter;
use crate::driver::{Feed, off_thread};

/// All that a job's ranks need here.
pub(super) struct Prepared {
    pub resources: RankResources,
    pub held: HeldResources,
}

/// The GPUs and CPUs that a job's ranks hold. Dropping an entry frees it for other ranks.
#[derive(Default)]
pub(super) struct HeldResources {
    gpus: BTreeMap<Rank, gpus::GpuClaim>,
    cpus: BTreeMap<Rank, cpus::Claim>,
}

impl HeldResources {
    pub fn release(&mut self, ranks: RangeInclusive<Rank>) {
        // Unlike `retain`, this does not visit the other ranks.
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
    ) -> impl Future<Output = Result<Prepared, StartError>> {
        let folder = self.await_folder(&spec);
        async move {
            let mut resources = self.gather(&spec, &reporter, folder?).await?;
            let mut held = HeldResources::default();

            let mut gpus = self.gpus.assign(&spec, &share).map_err(permanent)?;
            if spec.launch.needs.torch.is_some() {
                gpus.show_all_to_each();
            }
            resources.gpus = gpus.visible;
            held.gpus = gpus.claims;

            if spec.launch.needs.are_any() {
                resources.rendezvous = self.await_other_hosts(&spec, &share, &reporter, go).await?;
            }

            if spec.binding.is_some() || spec.launch.pinning.is_some() {
                let bound = self.bind(spec.clone(), share.clone()).await?;
                if !bound.notes.is_empty() {
                    reporter.tell(JobInput::Notes(bound.notes));
                }
                resources.cpus = bound.cpus;
                resources.local_ranks = bound.local_ranks;
                held.cpus = bound.claims;
            }

            let programs = share.runs.iter().map(|run| run.program as usize).collect();
            Ok(Prepared { resources: resolve(spec, programs, resources).await?, held })
        }
    }

    /// As [`Self::prepare`], for a list. Its batches claim their GPUs and CPUs as they start.
    pub fn prepare_for_tasks(
        self: Rc<Self>,
        spec: Arc<JobSpec>,
        reporter: Reporter,
        go: oneshot::Receiver<Option<Rendezvous>>,
    ) -> impl Future<Output = Result<Programs, StartError>> {
        let folder = self.await_folder(&spec);
        async move {
            let resources = self.gather(&spec, &reporter, folder?).await?;
            if spec.launch.needs.are_any() {
                self.await_other_hosts(&spec, &Share::default(), &reporter, go).await?;
            }
            Ok(resolve(spec, BTreeSet::from([0]), resources).await?.programs)
        }
    }

    /// What any job needs first: a fit host, its credentials and its preloaded files.
    async fn gather(
        &self,
        spec: &Arc<JobSpec>,
        reporter: &Reporter,
        folder: impl Future<Output = Result<Option<PathBuf>, StartError>>,
    ) -> Result<RankResources, StartError> {
        let (credentials, folder) = tokio::try_join!(self.prepare_fabric(spec, reporter), folder)?;
        Ok(RankResources { credentials, folder, ..RankResources::default() })
    }

    /// Starts the job's download at once, unless an earlier attempt has. The future resolves to the
    /// folder when all files are in it, or to `None` if the job preloads nothing.
    fn await_folder(
        &self,
        spec: &JobSpec,
    ) -> Result<impl Future<Output = Result<Option<PathBuf>, StartError>> + use<>, StartError> {
        let mut completion = None;
        if let Some(preload) = &spec.launch.needs.preload {
            let mut downloads = self.downloads.borrow_mut();
            let download = match downloads.entry(spec.id.job) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let started = Download::start(spec, preload.clone(), self.daemon.clone());
                    new.insert(started.map_err(no_thread)?)
                }
            };
            completion = Some(download.completion());
        }
        Ok(async move {
            let Some(completion) = completion else { return Ok(None) };
            completion.await.map(Some).map_err(permanent)
        })
    }

    /// Waits for devices, checks the host's health, and returns the variables of the credentials.
    async fn prepare_fabric(
        &self,
        spec: &Arc<JobSpec>,
        reporter: &Reporter,
    ) -> Result<Environment, StartError> {
        devices::await_all(&spec.launch.needs.fabric.devices, reporter).await?;
        health::check_all(&self.host.name, spec, &self.processes, reporter).await?;
        self.credentials.fetch_all(spec).await.map_err(permanent)
    }

    /// Tells the head that this host is ready, and waits for its `go`. Returns where PyTorch's ranks
    /// are to meet. Rank 0's host chooses that, and holds the port until then.
    async fn await_other_hosts(
        &self,
        spec: &JobSpec,
        share: &Share,
        reporter: &Reporter,
        go: oneshot::Receiver<Option<Rendezvous>>,
    ) -> Result<Option<Rendezvous>, StartError> {
        let mut reservation = None;
        if spec.launch.needs.torch.is_some() && share.ranks().any(|(rank, _)| rank == 0) {
            let host = self.host.clone();
            let reserved =
                off_thread(move || rendezvous::reserve(&host)).await.map_err(no_thread)?;
            reservation = Some(reserved.map_err(permanent)?);
        }
        let offered = reservation.as_ref().map(|reserved| reserved.rendezvous.clone());
        reporter.tell(JobInput::Prepared(offered));
        Ok(go.await.unwrap_or_default())
    }

    async fn bind(&self, spec: Arc<JobSpec>, share: Share) -> Result<cpus::Bound, StartError> {
        let host = self.host.clone();
        off_thread(move || cpus::bind(&host, &spec, &share)).await.map_err(no_thread)?
    }

    /// Takes the next piece of a job's preloaded files.
    pub fn store(&self, job: JobId, piece: Bytes) {
        if let Some(download) = self.downloads.borrow().get(&job) {
            download.store(piece);
        }
    }

    /// Reads a piece of this host's copy of a job's preloaded files, for another host.
    pub fn read(
        &self,
        job: JobId,
        number: u64,
    ) -> impl Future<Output = Result<Bytes, String>> + use<> {
        let reading = self.downloads.borrow().get(&job).map(|download| download.read(number));
        let host = self.host.name.clone();
        async move {
            let piece = match reading {
                Some(reading) => reading.await,
                None => Err("it has given the preloaded files up".into()),
            };
            piece.map_err(|why| format!("{host}, which was to pass its copy on: {why}"))
        }
    }

    /// `None` unless all the job's preloaded files are here.
    pub fn folder(&self, job: JobId) -> Option<Folder> {
        self.downloads.borrow().get(&job)?.folder()
    }

    /// The files that the attempt has sent back are stored, so their copies here may go.
    pub fn note_fetched(&self, attempt: AttemptId) {
        if let Some(folder) = self.folder(attempt.job) {
            folder.note_stored(attempt);
        }
    }

    pub fn forget_download(&self, job: JobId) {
        self.downloads.borrow_mut().remove(&job);
    }

    /// Gives up what one job has here, or with `None` all that the daemon has. Resolves to warnings.
    pub fn clean_up(&self, job: Option<JobId>) -> impl Future<Output = Vec<String>> + use<> {
        let mut downloads = self.downloads.borrow_mut();
        let downloads = downloads.extract_if(.., |&id, _| job.is_none_or(|job| job == id));
        let folders: Vec<_> = downloads.map(|(_, download)| download.give_up()).collect();
        let processes = self.processes.clone();
        let releases = self.credentials.release(job);
        async move {
            let (folders, warnings) = tokio::join!(join_all(folders), releases);
            // The job's status names them too, but its front end may have been killed.
            for folder in folders.into_iter().flatten() {
                let message = format!("{} is kept, since it holds results", folder.display());
                Processes::log_warning(&processes, &message).await;
            }
            warnings
        }
    }
}

/// Adds the job's programs that have these indices.
async fn resolve(
    spec: Arc<JobSpec>,
    programs: BTreeSet<usize>,
    mut resources: RankResources,
) -> Result<RankResources, StartError> {
    let resolving = off_thread(move || {
        resources.programs = resolve_programs(&spec, programs, &resources);
        resources
    });
    resolving.await.map_err(no_thread)
}
