//! Gets a host ready for a job's ranks. Whatever may block is done off the daemon's thread.

pub(super) mod devices;

mod cpus;
mod credentials;
mod folder;
mod gpus;
mod rendezvous;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use actix::Addr;
use bytes::Bytes;
use futures_util::future::{OptionFuture, join_all};
use nix::sched::CpuSet;
use rlaunch_core::daemon::JobInput;
use rlaunch_wire::job::{Environment, JobSpec, Share, StartError};
use rlaunch_wire::needs::Rendezvous;
use rlaunch_wire::{JobId, Rank, exit};
use tokio::sync::oneshot;

use self::credentials::Wallet;
use self::folder::Download;
pub(super) use self::gpus::Visibility;
use super::actor::DaemonActor;
use super::job::JobContext;
use super::processes::Processes;
use super::program::{self, Programs};
use super::site::Site;
use crate::driver::off_thread;

/// What the ranks of one part are started with.
#[derive(Debug, Default)]
pub(super) struct Outfit {
    pub credentials: Environment,
    pub folder: Option<PathBuf>,
    pub gpus: BTreeMap<Rank, Visibility>,
    pub cpus: BTreeMap<Rank, CpuSet>,
    pub rendezvous: Option<Rendezvous>,
}

/// What each rank keeps from other ranks, until its entry is dropped.
#[derive(Default)]
pub(super) struct Holdings {
    gpus: BTreeMap<Rank, gpus::Claim>,
    cpus: BTreeMap<Rank, cpus::Claim>,
}

impl Holdings {
    pub fn give_up(&mut self, is_gone: impl Fn(&Rank) -> bool) {
        self.gpus.retain(|rank, _| !is_gone(rank));
        self.cpus.retain(|rank, _| !is_gone(rank));
    }
}

/// All that a daemon hands out.
pub(super) struct Provisions {
    pub site: Site,
    daemon: Addr<DaemonActor>,
    wallet: Rc<Wallet>,
    pub gpus: gpus::Pool,
    downloads: RefCell<BTreeMap<JobId, Download>>,
}

impl Provisions {
    pub fn new(site: Site, daemon: Addr<DaemonActor>, processes: Addr<Processes>) -> Self {
        let wallet = Wallet::new(site.host.clone(), processes).into();
        Self { site, daemon, wallet, gpus: gpus::Pool::discover(), downloads: RefCell::default() }
    }

    /// Returns once the head has said `go`. The files' first piece may come right after the call.
    pub fn prepare(
        self: Rc<Self>,
        spec: Arc<JobSpec>,
        share: Share,
        context: JobContext,
        go: oneshot::Receiver<Option<Rendezvous>>,
    ) -> impl Future<Output = Result<(Outfit, Programs, Holdings), StartError>> {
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
            let (needs, mut outfit, mut holdings) =
                (&spec.launch.needs, Outfit::default(), Holdings::default());
            let fabric = async {
                devices::await_all(&needs.fabric.devices, &context).await?;
                self.wallet.fetch_all(&spec).await.map_err(lasting)
            };
            let files = OptionFuture::from(files.transpose()?);
            let files = async { files.await.transpose().map_err(lasting) };
            (outfit.credentials, outfit.folder) = tokio::try_join!(fabric, files)?;
            (outfit.gpus, holdings.gpus) = self.gpus.claim(&spec, &share).map_err(lasting)?;
            let mut reserved = None;
            if needs.torch.is_some() && share.ranks().any(|(rank, _)| rank == 0) {
                let site = self.site.clone();
                let chosen = off_thread(move || rendezvous::choose(&site)).await;
                reserved = Some(chosen.map_err(no_thread)?.map_err(lasting)?);
            }
            if needs.are_any() {
                context.tell(JobInput::Prepared(reserved.as_ref().map(|(at, _)| at.clone())));
                outfit.rendezvous = go.await.unwrap_or_default();
            }
            drop(reserved);
            if needs.torch.is_some() {
                gpus::share_all(&mut outfit.gpus);
            }
            if let Some(binding) = spec.binding.filter(|b| b.bind_to.is_some() || b.is_reported) {
                let (site, share) = (self.site.clone(), share.clone());
                let bound = off_thread(move || cpus::bind(&site, &binding, &share))
                    .await
                    .map_err(no_thread)?;
                if !bound.notes.is_empty() {
                    context.tell(JobInput::Notes(bound.notes));
                }
                (outfit.cpus, holdings.cpus) = (bound.masks, bound.claims);
            }
            let locate = move || (program::locate_all(&spec, &share, &outfit), outfit);
            let (programs, outfit) = off_thread(locate).await.map_err(no_thread)?;
            Ok((outfit, programs, holdings))
        }
    }

    pub fn store(&self, job: JobId, piece: Bytes) {
        self.downloads.borrow().get(&job).inspect(|download| download.store(piece));
    }

    pub fn forget_download(&self, job: JobId) {
        self.downloads.borrow_mut().remove(&job);
    }

    /// Gives up what one job has here, or all that the daemon has. Resolves to warnings.
    pub fn vacate(&self, job: Option<JobId>) -> impl Future<Output = Vec<String>> + use<> {
        let mut downloads = self.downloads.borrow_mut();
        let downloads = downloads.extract_if(.., |&id, _| job.is_none_or(|job| job == id));
        let removals = Vec::from_iter(downloads.map(|(_, download)| download.remove()));
        let releases = self.wallet.release(job);
        async move {
            let (removals, releases) = tokio::join!(join_all(removals), releases);
            removals.into_iter().flatten().chain(releases).collect()
        }
    }
}

fn lasting(message: String) -> StartError {
    StartError::lasting(exit::FAILED, message)
}

fn no_thread(error: io::Error) -> StartError {
    program::failure("cannot start all ranks", &error)
}
