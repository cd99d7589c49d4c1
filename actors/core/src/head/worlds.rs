//! A job's PMIx name spaces: its own ranks, those that they spawn, and its debuggers.
//!
//! An added world is more parts of the same job, so it shares the job's output, signals and end.

use std::path::Path;

use rlaunch_wire::client::EventKind;
use rlaunch_wire::cpus::Binding;
use rlaunch_wire::job::{Demand, Layout, MAX_RANKS, MapBy, Program, Setup, Signal, Stop};
use rlaunch_wire::needs::{FolderUse, When};
use rlaunch_wire::pmix::{self, Answer, Mail, Proc, Refusal, Role};
use rlaunch_wire::{AttemptId, JobId, PartId, Position, Rank, exit};

use super::Head;
use super::failure::Kind;
use super::ledger::{Change, Fate, World};
use crate::placement::{self, Placement};
use crate::text::count;

impl Head {
    /// A world is described only once some rank wants a server, since that takes room in
    /// proportion to its size.
    pub(super) fn serve_world(&mut self, part: PartId) {
        let (id, job) = (part.job(), &self.ledger.jobs[part.job()]);
        let Some(world) = job.worlds.get(&part.attempt) else {
            return self.blame_loner(part);
        };
        if !world.is_served {
            self.ledger.change_job(id, Change::Served(part.attempt));
            self.send_world(part.attempt);
            self.arm_unfinalized(id);
        }
    }

    /// A server ignores it the second time.
    fn send_world(&mut self, id: AttemptId) {
        let parts = Vec::from_iter(self.ledger.jobs[id.job].parts_of(id).map(|(part, _)| part));
        if let Some(world) = self.describe(id) {
            self.post(parts, Mail::World(world));
        }
    }

    pub(super) fn blame_loner(&mut self, part: PartId) {
        let how = "was restarted alone, so it cannot meet the other ranks\n\
                   an MPI program needs --on-failure restart-job";
        self.blame_part(part, Kind::Collective, exit::FAILED, how);
    }

    pub(super) fn describe(&self, id: AttemptId) -> Option<pmix::World> {
        let job = self.ledger.jobs.get(id.job)?;
        let &World { role, first_rank, .. } = job.worlds.get(&id)?;
        let command = |program: &Program| program.argv.join(" ".as_ref()).to_string_lossy().into();
        let homes = job.homes_of(id).iter();
        let mut hosts = Vec::from_iter(
            homes.map(|(at, share)| (self.ledger.hosts.name(*at).to_owned(), share.clone())),
        );
        hosts.sort_by_key(|(_, share)| share.host_index);
        let (universe_size, commands) =
            (job.start.as_ref()?.universe_size, job.programs_of(id).iter().map(command).collect());
        Some(pmix::World { id, role, first_rank, universe_size, commands, hosts })
    }

    pub(super) fn spawn(
        &mut self,
        from: PartId,
        parent: Rank,
        programs: Vec<(Program, Demand)>,
        map_by: Option<MapBy>,
        oversubscribe: bool,
    ) -> Answer {
        let (id, job) = (from.job(), &self.ledger.jobs[from.job()]);
        let own_number = parent + job.first_rank_of(from.attempt);
        let own = job.parts[&from].share.ranks().find(|&(rank, _)| rank == own_number);
        let (Some((_, program)), false) = (own, job.is_stopping()) else {
            return Answer::Refused(Refusal::NotFound);
        };
        let (model, given) = (&job.programs_of(from.attempt)[program], &job.request.layout);
        let inherit = |(program, mut demand): (Program, Demand)| {
            if demand.hosts.is_empty() && given.demands.iter().all(|own| !own.hosts.is_empty()) {
                let hosts = given.demands.iter().flat_map(|own| &own.hosts).map(|(name, _)| name);
                let up = hosts
                    .filter(|name| self.ledger.hosts.find(name).is_some_and(|at| self.is_up(at)));
                demand.hosts = up.map(|name| (name.clone(), None)).collect();
            }
            let as_directory = match model.folder.as_directory {
                When::Always if !program.directory.is_empty() => When::Never,
                inherited => inherited,
            };
            let directory = Path::new(&model.directory).join(program.directory).into();
            (
                Program {
                    argv: program.argv,
                    env: [model.env.clone(), program.env].concat(),
                    directory,
                    folder: FolderUse { as_directory, ..program.folder },
                },
                demand,
            )
        };
        let (programs, demands) = programs.into_iter().map(inherit).unzip();
        let layout = Layout {
            demands,
            map_by: map_by.unwrap_or(given.map_by),
            oversubscribe: oversubscribe || given.oversubscribe,
            binding: given
                .binding
                .map(|binding| Binding { may_overload: true, ..binding.for_any_number() }),
            ..Layout::default()
        };
        let (positions, mut offers) =
            self.offers(&self.usage(None), |position| self.is_up(position));
        // Most of what is in use is this job's own.
        offers.iter_mut().for_each(|offer| offer.rivals = 0);
        let room = MAX_RANKS.saturating_sub(self.next_rank(id)) as usize;
        let placed =
            placement::place(&layout, &offers).and_then(|placement| match placement.hosts.len() {
                ranks if ranks > room => Err(placement::PlacementError::TooManyRanks(
                    ranks as u64 + u64::from(self.next_rank(id)),
                )),
                _ => Ok(placement),
            });
        match placed {
            Ok(placement) => {
                let message =
                    format!("rank {own_number} spawned {}", count(placement.hosts.len(), "rank"));
                self.event(EventKind::JobSpawned, None, Some(id), message);
                let role =
                    Role::Spawned { parent: Proc { world: from.attempt, rank: Some(parent) } };
                let world = self.add_world(id, role, programs, &positions, &placement);
                self.introduce(world, [from]);
                Answer::Spawned(world)
            }
            Err(why) => {
                let message = format!("rank {own_number} could not spawn: {why}");
                self.announce(id, EventKind::JobSpawned, None, message);
                Answer::Refused(Refusal::NoRoom)
            }
        }
    }

    pub(super) fn start_debuggers(&mut self, target: AttemptId) {
        let job = &self.ledger.jobs[target.job];
        let Some(debugger) = job.request.launch.debugging.debugger.clone() else { return };
        let positions = Vec::from_iter(job.homes_of(target).iter().map(|&(position, _)| position));
        let (hosts, program_sizes) = ((0..positions.len()).collect(), vec![positions.len() as u32]);
        let placement = Placement { hosts, program_sizes };
        self.add_world(
            target.job,
            Role::Debugger { target },
            vec![debugger],
            &positions,
            &placement,
        );
    }

    /// Debuggers that have outlived all ranks get the grace period to finish, and no say in the result.
    pub(super) fn see_debuggers_out(&mut self, id: JobId) {
        let job = &self.ledger.jobs[id];
        let is_debugger =
            |part: &PartId| matches!(job.role_of(part.attempt), Role::Debugger { .. });
        if job.is_restarting() || !job.parts.keys().all(is_debugger) {
            return;
        }
        let stop = Stop { signal: Signal::CONT, grace: job.request.launch.kill_grace };
        let unstopped = job.parts.iter().filter(|(_, part)| part.stop.is_none());
        for (part, ranks) in
            Vec::from_iter(unstopped.map(|(&id, part)| (id, part.running().collect())))
        {
            self.ledger.change_job(id, Change::Fate(part, ranks, Fate::Settled));
            self.stop_part(part, stop);
        }
    }

    fn next_rank(&self, id: JobId) -> Rank {
        let job = &self.ledger.jobs[id];
        job.start.as_ref().map_or(0, |start| start.size) + job.added_ranks
    }

    fn add_world(
        &mut self,
        id: JobId,
        role: Role,
        programs: Vec<Program>,
        positions: &[Position],
        placement: &Placement,
    ) -> AttemptId {
        let (attempt, first_rank) = (self.ledger.jobs.next_attempt(id), self.next_rank(id));
        let mut homes = Vec::from_iter(
            placement.shares().into_iter().map(|(at, share)| (positions[at], share)),
        );
        for run in homes.iter_mut().flat_map(|(_, share)| &mut share.runs) {
            run.ranks = run.ranks.start + first_rank..run.ranks.end + first_rank;
        }
        let world = World { role, first_rank, programs, homes, ..World::default() };
        self.ledger.change_job(id, Change::WorldAdded(attempt, world));
        self.handle_start(id);
        self.launch_world(attempt);
        attempt
    }

    pub(super) fn launch_world(&mut self, id: AttemptId) {
        let parts = Vec::from_iter(self.ledger.jobs[id.job].parts_of(id).map(|(part, _)| part));
        self.launch(&parts);
        if self.setup_of(id) != Setup::Never {
            self.send_world(id);
        }
    }

    pub(super) fn setup_of(&self, id: AttemptId) -> Setup {
        let job = &self.ledger.jobs[id.job];
        let has_fabric =
            || job.homes_of(id).iter().any(|&(at, _)| self.ledger.hosts[at].has_fabric);
        match (job.worlds.get(&id).map(|world| world.role), job.request.launch.pmix.setup) {
            (None | Some(Role::Debugger { .. }), _) => Setup::Never,
            (_, Setup::Auto) if !has_fabric() => Setup::Never,
            (_, setup) => setup,
        }
    }

    /// Under ULFM, the survivors must hear of each rank that fails.
    pub(super) fn report_losses(&mut self, part: PartId, ranks: &[Rank]) {
        let (world, job) = (part.attempt, &self.ledger.jobs[part.job()]);
        if job.request.launch.pmix.ulfm && !ranks.is_empty() {
            let lost = ranks
                .iter()
                .map(|rank| Proc { world, rank: Some(rank - job.first_rank_of(world)) });
            self.post(Vec::from_iter(job.parts.keys().copied()), Mail::Lost(lost.collect()));
        }
    }
}
