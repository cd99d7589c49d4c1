//! How much of each host a task list gets. A task takes a slot for each of its CPUs, while `-n` and
//! `--ppn` count tasks.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rlaunch_wire::cpus::{Binding, Level};
use rlaunch_wire::host::Slots;
use rlaunch_wire::layout::Layout;
use rlaunch_wire::tasks::{Holding, Resources, SizedTask, TaskNumber};

use super::error::PlacementError;
use super::offer::Offer;
use super::seat::{Selection, seats};

/// The hosts that a list may use. An offer's `used` is what other jobs have there.
pub(crate) struct TaskHosts<'a> {
    hosts: Vec<TaskHost<'a>>,
    /// The value of `-n`.
    at_once: Option<u32>,
}

struct TaskHost<'a> {
    /// Its index among the offers.
    index: usize,
    offer: Offer<'a>,
    layout: &'a Layout,
    /// The number of slots that the list has named along with the host.
    selected: Option<u32>,
}

/// What a list is to hold of one host.
#[derive(Debug, PartialEq)]
pub(crate) struct Grant {
    pub offer: usize,
    pub resources: Resources,
    /// The most tasks that may run there at once.
    pub at_once: u32,
}

/// What one host can give to tasks of the sizes that are wanted.
struct Room {
    /// Those of the sizes that the host could take.
    sizes: Vec<Resources>,
    within_slots: Resources,
    /// More than that only where `-n` may go past the slots.
    at_most: Resources,
    /// How many tasks at once the list is to have room for.
    tasks: u32,
}

/// Refuses a list that names an unknown host, or has a task that none of these hosts could take.
pub fn check_tasks(layout: &Layout, offers: &[Offer]) -> Result<(), PlacementError> {
    if seats(layout, &layout.demands[0], offers)?.is_empty() {
        return Err(PlacementError::NoSlots);
    }
    let hosts = TaskHosts::new(layout, offers, &[]);
    for &SizedTask { task, size } in &layout.tasks.largest {
        hosts.check(size, Some(task))?;
    }
    Ok(())
}

impl<'a> TaskHosts<'a> {
    /// The `latecomers` were added after the list came, so it could not have named them.
    pub fn new(layout: &'a Layout, offers: &[Offer<'a>], latecomers: &[usize]) -> Self {
        let demand = &layout.demands[0];
        let selection = Selection::of(demand, offers).with(latecomers);
        let host = |(index, selected)| TaskHost { index, offer: offers[index], layout, selected };
        let mut hosts = Vec::from_iter(selection.offers.into_iter().map(host));
        hosts.retain(|host| host.largest_task().slots > 0);
        Self { hosts, at_once: demand.ranks }
    }

    pub fn is_empty(&self) -> bool {
        self.hosts.is_empty()
    }

    /// Fails unless some host could take a task of this size, if nothing else ran there.
    pub fn check(&self, size: Resources, task: Option<TaskNumber>) -> Result<(), PlacementError> {
        let largest = || self.hosts.iter().map(TaskHost::largest_task);
        if largest().any(|room| size.fits_in(room)) {
            return Ok(());
        }
        let most = largest().fold(Resources::NONE, Resources::at_least);
        Err(PlacementError::TaskTooLarge { task, size, most })
    }

    /// The hosts where the list is to have more than it `holds` of each offer.
    pub fn grants(&self, wanted: &[Resources], holds: impl Fn(usize) -> Holding) -> Vec<Grant> {
        let room_on = |host: &TaskHost| host.room(wanted, holds(host.index).finishing);
        let mut rooms = Vec::from_iter(self.hosts.iter().map(room_on));
        if let Some(at_once) = self.at_once {
            for (room, host) in rooms.iter_mut().zip(&self.hosts) {
                let own = holds(host.index);
                let sure_to_fit = room.tasks_sure_to_fit(own.resources - own.finishing);
                room.tasks = sure_to_fit.min(host.at_once());
            }
            let held: u64 = rooms.iter().map(|room| u64::from(room.tasks)).sum();
            let lacking = u64::from(at_once).saturating_sub(held) as u32;
            let lacking = self.deal_within_slots(&mut rooms, lacking);
            self.deal_past_slots(&mut rooms, lacking);
            make_room_for_each_size(&mut rooms, wanted);
        }

        let mut grants = Vec::new();
        for (room, host) in rooms.iter().zip(&self.hosts) {
            let own = holds(host.index);
            let useful = own.finishing + room.holding(self.at_once.is_some());
            let resources = useful.at_least(own.resources);
            let at_once = host.at_once();
            let is_more = resources != own.resources || at_once != own.at_once;
            if is_more && resources != Resources::NONE {
                grants.push(Grant { offer: host.index, resources, at_once });
            }
        }
        grants
    }

    /// Makes room for one task at a time, on the host that has the most slots left. Returns how
    /// many have found none.
    fn deal_within_slots(&self, rooms: &mut [Room], mut lacking: u32) -> u32 {
        let merit = |room: &Room, at: usize| {
            let has_more =
                room.tasks < room.most_tasks(room.within_slots).min(self.hosts[at].at_once());
            has_more.then(|| (room.within_slots.slots - room.holding(false).slots, Reverse(at)))
        };
        let merits = rooms.iter().enumerate().filter_map(|(at, room)| merit(room, at));
        let mut best_first = BinaryHeap::from_iter(merits);
        while lacking > 0
            && let Some((_, Reverse(at))) = best_first.pop()
        {
            rooms[at].tasks += 1;
            lacking -= 1;
            best_first.extend(merit(&rooms[at], at));
        }
        lacking
    }

    /// Shares the rest out evenly among the hosts whose slots are no limit.
    fn deal_past_slots(&self, rooms: &mut [Room], mut lacking: u32) {
        let spare = |room: &Room, host: &TaskHost| {
            room.most_tasks(room.at_most).min(host.at_once()).saturating_sub(room.tasks)
        };
        let mut open = Vec::from_iter(rooms.iter_mut().zip(&self.hosts));
        open.retain(|(room, host)| spare(room, host) > 0);
        // Those that can take the least come first, so that the others make up for them.
        open.sort_by_key(|(room, host)| spare(room, host));
        for (hosts_left, (room, host)) in (1..=open.len() as u32).rev().zip(open) {
            let more = lacking.div_ceil(hosts_left).min(spare(room, host));
            room.tasks += more;
            lacking -= more;
        }
    }
}

/// Under a small `-n`, all of a list's room may be on hosts that cannot take its widest tasks.
fn make_room_for_each_size(rooms: &mut [Room], wanted: &[Resources]) {
    for size in wanted {
        let fits = |room: &Room| room.sizes.contains(size) && size.fits_in(room.at_most);
        let has_room = rooms.iter().any(|room| room.tasks > 0 && fits(room));
        if !has_room && let Some(room) = rooms.iter_mut().find(|room| fits(room)) {
            room.tasks = 1;
        }
    }
}

impl Room {
    /// How many tasks of the smallest size this amount takes.
    fn most_tasks(&self, amount: Resources) -> u32 {
        self.sizes.iter().map(|size| size.count_in(amount)).max().unwrap_or(0)
    }

    /// How many tasks this amount takes, whichever of the sizes that fit in it they have.
    fn tasks_sure_to_fit(&self, amount: Resources) -> u32 {
        let counts = self.sizes.iter().map(|size| size.count_in(amount));
        counts.filter(|&count| count > 0).min().unwrap_or(0)
    }

    /// It goes past the slots only if the tasks cannot do with less.
    fn holding(&self, may_go_past_slots: bool) -> Resources {
        let holds_each_size = || {
            let mut possible = self.sizes.iter().filter(|size| size.fits_in(self.at_most));
            possible.all(|size| size.fits_in(self.within_slots))
        };
        let are_slots_enough =
            self.tasks <= self.most_tasks(self.within_slots) && holds_each_size();
        let available =
            if may_go_past_slots && !are_slots_enough { self.at_most } else { self.within_slots };
        available.useful_to(&self.sizes, self.tasks)
    }
}

impl TaskHost<'_> {
    fn at_once(&self) -> u32 {
        self.offer.ranks_asked(self.layout).unwrap_or(u32::MAX)
    }

    fn cpus(&self) -> u32 {
        self.offer.shape.count(self.layout.binding.map_or(Level::Core, |binding| binding.unit()))
    }

    fn strict_binding(&self) -> Option<Binding> {
        self.layout.binding.filter(Binding::is_strict)
    }

    /// The host's slots, if the user has given their number.
    fn declared_slots(&self) -> Option<u32> {
        match self.offer.host.slots {
            Slots::Declared(slots) => Some(slots),
            Slots::PerCore | Slots::One => self.selected,
        }
    }

    /// A host that has not been heard from may have any hardware.
    fn largest_task(&self) -> Resources {
        let shape = self.offer.shape;
        let hardware = if shape.is_known() {
            Resources { slots: self.cpus(), gpus: shape.gpus, memory_bytes: shape.memory_bytes }
        } else {
            Resources::UNLIMITED
        };

        let mut slots = match self.declared_slots() {
            Some(0) => 0,
            _ if self.layout.oversubscribe => u32::MAX,
            Some(declared) => declared.min(self.selected.unwrap_or(u32::MAX)),
            None => hardware.slots,
        };
        if self.strict_binding().is_some() {
            slots = slots.min(hardware.slots);
        }
        Resources {
            slots: slots.min(self.offer.host.slot_limit()),
            gpus: self.layout.tasks.listed_gpus.unwrap_or(hardware.gpus),
            memory_bytes: hardware.memory_bytes,
        }
    }

    /// The room beside the list's own tasks that are `finishing`.
    fn room(&self, wanted: &[Resources], finishing: Resources) -> Room {
        let Self { offer, layout, .. } = self;
        let largest = self.largest_task();
        let sizes = Vec::from_iter(wanted.iter().copied().filter(|size| size.fits_in(largest)));
        let widest = sizes.iter().map(|size| size.slots).max().unwrap_or(0);

        // If the slots are only a guess, `--ppn` says how many tasks they are good for.
        let slots_for = |tasks: u32| tasks.saturating_mul(widest).saturating_add(finishing.slots);
        let asked = offer.ranks_asked(layout).map(slots_for);
        let declared = self.declared_slots().or(asked);
        let slots = declared.unwrap_or(offer.host.slots.count(self.cpus())).max(widest);
        let are_limit = (declared.is_some() || layout.slots_are_limits) && !layout.oversubscribe;

        let mut limit = offer.host.slot_limit().saturating_sub(offer.used.slots);
        if let Some(binding) = self.strict_binding() {
            let free_cores = offer.shape.count(Level::Core).saturating_sub(offer.used.cores);
            limit = limit.min(binding.ranks_on(free_cores, offer.shape));
        }
        let own_share = self.selected.unwrap_or(u32::MAX).max(widest);
        let free_slots = slots.saturating_sub(offer.used.slots).min(own_share).min(limit);

        let within_slots = Resources {
            slots: free_slots,
            gpus: largest.gpus.saturating_sub(offer.used.gpus),
            memory_bytes: largest.memory_bytes.saturating_sub(offer.used.memory_bytes),
        };
        let at_most =
            if are_limit { within_slots } else { Resources { slots: limit, ..within_slots } };
        Room {
            sizes,
            within_slots: within_slots - finishing,
            at_most: at_most - finishing,
            tasks: self.at_once(),
        }
    }
}
