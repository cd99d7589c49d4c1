//! Starts each try, and turns what its starter and its processes show into events for the core.

use std::io;
use std::time::SystemTime;

use nix::unistd::Pid;
use rlaunch_core::Time;
use rlaunch_core::executor::{ExecutorInput, LocalSlot, TryEvent};
use rlaunch_core::text::format_message;
use rlaunch_os::{self as os, children, limits};
use rlaunch_wire::inspection::Consumption;
use rlaunch_wire::job::Signal;
use rlaunch_wire::output::Stream;
use rlaunch_wire::tasks::{Task, TaskNeeds, TaskNumber};

use super::Driver;
use crate::daemon::executor::channel::StarterNews;
use crate::daemon::executor::remote::FromDriver;
use crate::daemon::executor::starters::{Family, StarterId};
use crate::daemon::executor::try_processes::TryProcesses;
use crate::daemon::prepare::SlotError;
use crate::daemon::processes::{Outputs, RESERVED_DESCRIPTORS, Trouble};

pub(super) struct RunningTry {
    task: TaskNumber,
    started: SystemTime,
    has_begun: bool,
    starter: StarterId,
    /// `None` until a new starter has said who it is.
    family: Option<Family>,
    processes: TryProcesses,
}

impl Driver {
    pub(super) fn start(&mut self, slot: LocalSlot, needs: TaskNeeds, task: Task) {
        let program = self.program.as_ref().expect("no task starts before the host is prepared");
        let placement = match self.claims.claim(slot, needs) {
            Ok(placement) => placement,
            Err(SlotError::Taken(why)) => return self.tell_core(slot, TryEvent::Short(why)),
            Err(SlotError::Unfit(error)) => {
                let why = error.message.clone();
                self.inputs.push_back(ExecutorInput::Failed(error));
                return self.tell_core(slot, TryEvent::Short(why));
            }
        };

        let number = task.number;
        let handed_over = Outputs::new(None, self.spec.launch.merge_stderr).and_then(|outputs| {
            limits::spare_descriptors(&outputs.stderr, RESERVED_DESCRIPTORS)?;
            let starter = self.starters.spawn(slot, task, program, placement, &outputs)?;
            Ok((starter, outputs.readers))
        });
        let (starter, readers) = match handed_over {
            Ok(handed_over) => handed_over,
            Err(error) => return self.fall_short(slot, &error),
        };

        self.outputs.add(slot, readers);
        let running = RunningTry {
            task: number,
            started: SystemTime::now(),
            has_begun: false,
            starter,
            family: self.starters.get_mut(starter).and_then(|starter| starter.family),
            processes: TryProcesses::new(),
        };
        self.tries.insert(slot, running);

        let notes = self.claims.take_notes();
        if !notes.is_empty() {
            self.tell_actor(FromDriver::Notes(notes));
        }
    }

    /// For a try that could not be started for a reason of the host's, and not of the task's.
    fn fall_short(&mut self, slot: LocalSlot, error: &io::Error) {
        if let Some(unstarted) = self.tries.remove(&slot) {
            self.starters.dismiss(unstarted.starter);
            self.outputs.finish(slot);
            self.alarms.remove(&slot);
        }
        self.starters.dismiss_idle();
        // Only a fork server that has died breaks a pipe, and that is no shortage to warn of.
        if error.kind() == io::ErrorKind::BrokenPipe {
            self.note_fork_server_died();
        }
        self.tell_core(slot, TryEvent::Short(os::diagnose(error)));
    }

    pub(super) fn hear_from(&mut self, id: StarterId) {
        let Some(starter) = self.starters.get_mut(id) else { return };
        let has_died = starter.channel.receive().is_err();
        let all_news = Vec::from_iter(std::iter::from_fn(|| starter.channel.next()));
        let slot = starter.slot;
        if has_died {
            self.starters.dismiss(id);
        }
        let Some(slot) = slot else { return };

        for news in all_news {
            self.follow(slot, news);
        }
        if has_died {
            self.follow_starters_death(slot);
        }
        if self.tries.get(&slot).is_some_and(|running| running.has_begun)
            && let Err(error) = self.outputs.watch(slot)
        {
            self.print(slot, &format!("cannot read the task's output: {}", os::diagnose(&error)));
            self.with_processes(slot, |processes| processes.stop(os::now(), Signal::KILL));
        }
        self.look_at(slot);
    }

    fn follow(&mut self, slot: LocalSlot, news: StarterNews) {
        let Some(running) = self.tries.get_mut(&slot) else { return };
        let starter = running.starter;
        match news {
            StarterNews::Forked { pid, fork_server } => {
                let family =
                    Family { starter: Pid::from_raw(pid), fork_server: Pid::from_raw(fork_server) };
                running.family = Some(family);
                if let Some(starter) = self.starters.get_mut(starter) {
                    starter.family = Some(family);
                }
            }
            StarterNews::NotForked(error) => self.fall_short(slot, &error.into()),
            StarterNews::Spawned { pid } => {
                running.processes.note_spawned(Pid::from_raw(pid));
                self.begin(slot, Some(pid.cast_unsigned()));
            }
            StarterNews::NotSpawned(error) => {
                self.follow_failed_spawn(slot, starter, &error.into())
            }
            StarterNews::Terminated => {
                self.inputs.push_back(ExecutorInput::BeginGrace(Signal::TERM));
            }
            StarterNews::Exited(status) => {
                running.processes.note_exited(os::now(), &status, &self.spec.launch);
            }
            // A look follows any news.
            StarterNews::Reaped => {}
            StarterNews::Emptied(consumption) => {
                let exit_code = running.processes.exit_code();
                self.starters.keep(starter);
                self.end(slot, exit_code, consumption);
            }
        }
    }

    fn follow_failed_spawn(&mut self, slot: LocalSlot, starter: StarterId, error: &io::Error) {
        if limits::is_shortage(error) {
            return self.fall_short(slot, error);
        }
        let program = self.program.as_ref().expect("a task was started");
        let failure = program.resolved.explain_failure(error);
        self.starters.keep(starter);
        self.begin(slot, None);
        self.print(slot, &failure.message);
        self.end(slot, failure.exit_code, Consumption::default());
    }

    fn follow_starters_death(&mut self, slot: LocalSlot) {
        let Some(running) = self.tries.get_mut(&slot) else { return };
        // A starter says who it is before it spawns anything.
        if running.family.is_none() {
            return self.fall_short(slot, &io::Error::other("a process of rlaunch's was killed"));
        }
        running.processes.note_starter_died();
        self.begin(slot, None);
        self.print(slot, "the task's parent process was killed, and so the task was too");
    }

    /// Does nothing for a try that has begun already.
    fn begin(&mut self, slot: LocalSlot, pid: Option<u32>) {
        if let Some(running) = self.tries.get_mut(&slot)
            && !running.has_begun
        {
            running.has_begun = true;
            let started = running.started;
            self.tell_core(slot, TryEvent::Began { started, pid });
        }
    }

    /// Adds a message of rlaunch's to the try's standard error.
    fn print(&mut self, slot: LocalSlot, message: &str) {
        let bytes = format_message(message).into();
        self.tell_core(slot, TryEvent::Output { stream: Stream::Stderr, bytes });
    }

    /// The core may order something for a try whose end it has yet to hear of.
    pub(super) fn with_processes(&mut self, slot: LocalSlot, act: impl FnOnce(&mut TryProcesses)) {
        if let Some(running) = self.tries.get_mut(&slot) {
            act(&mut running.processes);
            self.look_at(slot);
        }
    }

    pub(super) fn look_at(&mut self, slot: LocalSlot) {
        let Some(running) = self.tries.get_mut(&slot) else { return };
        let Some(family) = running.family else { return };
        let look = running.processes.look(os::now(), family, self.outputs.is_open(slot));
        let RunningTry { task, starter, has_begun, .. } = *running;
        let exit_code = running.processes.exit_code();

        if look.alarm == Time::NEVER {
            self.alarms.remove(&slot);
        } else {
            self.alarms.insert(slot, look.alarm);
        }
        if let Some(news) = look.news {
            self.tell_core(slot, TryEvent::Leftovers(news));
        }
        if look.is_settled && has_begun {
            self.tell_core(slot, TryEvent::Settled);
        }
        for (pid, trouble) in look.troubles {
            if trouble == Trouble::Survives {
                self.begin(slot, None);
                self.tell_core(slot, TryEvent::Survivor);
            }
            if let Some(note) = trouble.describe(pid, Some(format!("task {task}"))) {
                self.tell_actor(FromDriver::Notes(vec![note]));
            }
        }

        if look.is_over {
            // A starter that has a child which does not die could not tell the next try's end.
            if self.starters.get_mut(starter).is_some() {
                children::end(family.starter);
                self.starters.dismiss(starter);
            }
            self.begin(slot, None);
            self.end(slot, exit_code, Consumption::default());
        }
    }

    fn end(&mut self, slot: LocalSlot, exit_code: u8, consumption: Consumption) {
        self.tries.remove(&slot);
        self.alarms.remove(&slot);
        for (stream, bytes) in self.outputs.finish(slot) {
            self.tell_core(slot, TryEvent::Output { stream, bytes });
        }
        self.tell_core(slot, TryEvent::Ended { exit_code, consumption });
    }
}
