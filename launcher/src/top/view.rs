//! What `rlaunch top` draws: the tree, the jobs and the last events.

use std::collections::{BTreeMap, VecDeque};
use std::time::SystemTime;

use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::Constraint::{Fill, Length, Min};
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Cell, Row, Table};
use rlaunch_core::text::{fold, size};
use rlaunch_wire::client::{Event, HostState, HostStatus, JobState, Status};
use rlaunch_wire::survey::Load;

use crate::ctl::status::{describe_attempt, describe_size, describe_work, size_header};
use crate::ctl::tree::{self, Branch, Leaves, census};
use crate::verbosity::subject;

const EVENTS_KEPT: usize = 1000;

pub(super) struct View {
    status: Status,
    loads: BTreeMap<String, Load>,
    /// The share of each host's CPUs that was busy between the last two samples.
    busy: BTreeMap<String, f64>,
    /// Newest first.
    events: VecDeque<Event>,
    /// Whether the user wants the tree folded. `None` folds it if it does not fit.
    folding: Option<bool>,
    is_folded: bool,
    first_row: usize,
    page_rows: usize,
    has_colour: bool,
}

impl View {
    pub fn new(status: Status) -> Self {
        Self {
            status,
            loads: BTreeMap::new(),
            busy: BTreeMap::new(),
            events: VecDeque::new(),
            folding: None,
            is_folded: false,
            first_row: 0,
            page_rows: 0,
            has_colour: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
        }
    }

    pub fn update(&mut self, status: Status, loads: BTreeMap<String, Load>) {
        self.busy.clear();
        for (host, new) in &loads {
            let Some(old) = self.loads.get(host) else { continue };
            let busy = new.busy_seconds - old.busy_seconds;
            let idle = new.idle_seconds - old.idle_seconds;
            if busy + idle > 0.0 {
                let share = busy / (busy + idle);
                self.busy.insert(host.clone(), share.clamp(0.0, 1.0));
            }
        }
        self.status = status;
        self.loads = loads;
    }

    pub fn add_event(&mut self, event: Event) {
        self.events.push_front(event);
        self.events.truncate(EVENTS_KEPT);
    }

    pub fn press(&mut self, key: KeyCode) {
        let page = self.page_rows as isize;
        let step = match key {
            KeyCode::Char('f') => {
                self.folding = Some(!self.is_folded);
                return;
            }
            KeyCode::Up | KeyCode::Char('k') => -1,
            KeyCode::Down | KeyCode::Char('j') => 1,
            KeyCode::PageUp => -page,
            KeyCode::PageDown | KeyCode::Char(' ') => page,
            KeyCode::Home => isize::MIN,
            KeyCode::End => isize::MAX,
            _ => 0,
        };
        self.first_row = self.first_row.saturating_add_signed(step);
    }

    pub fn draw(&mut self, frame: &mut Frame) {
        // The tree has what it needs of the room that the others can spare.
        let quarter = frame.area().height / 4;
        let jobs = quarter.min(self.status.jobs.len().min(100) as u16 + 1);
        let room = frame.area().height.saturating_sub(jobs + quarter + 2);
        let hosts = room.min(self.status.hosts.len().min(1000) as u16 + 2);
        let [title, hosts, jobs, events, keys] =
            Layout::vertical([Length(1), Length(hosts), Length(jobs), Fill(1), Length(1)])
                .areas(frame.area());
        let heading = format!("DVM {}, {}", self.status.dvm, census(&self.status.hosts));
        frame.render_widget(Line::from(heading).bold(), title);
        let rows = self.draw_hosts(frame, hosts);
        frame.render_widget(self.jobs(), jobs);
        frame.render_widget(self.events(), events);
        let fold = if self.is_folded { "unfold" } else { "fold" };
        let first = self.first_row + 1;
        let last = rows.min(self.first_row + self.page_rows);
        let help = format!("q quit   f {fold}   arrows scroll   lines {first}-{last} of {rows}");
        frame.render_widget(Line::from(help).dim(), keys);
    }

    /// Returns how many lines the tree has.
    fn draw_hosts(&mut self, frame: &mut Frame, area: Rect) -> usize {
        self.page_rows = area.height.saturating_sub(1).into();
        self.is_folded = self.folding.unwrap_or(self.status.hosts.len() >= self.page_rows);
        let leaves = if self.is_folded { Leaves::Folded } else { Leaves::Apart };
        let mut branches = tree::branches(&self.status, leaves);
        // Hosts that have failed must not be scrolled out of sight. Below the root they would pass for it.
        let has_failed = |host: &&HostStatus| {
            host.parent.is_none()
                && host.state != HostState::Drained
                && host.name != self.status.head_host
        };
        if branches.len() > self.page_rows {
            branches.sort_by_key(|branch| !branch.hosts.first().is_some_and(has_failed));
        }
        self.first_row = self.first_row.min(branches.len().saturating_sub(self.page_rows));
        let rows = branches
            .iter()
            .skip(self.first_row)
            .take(self.page_rows)
            .map(|branch| self.host_row(branch));
        let widths = [Min(12), Length(11), Length(11), Length(4), Length(19)];
        frame.render_widget(
            table(["HOST", "STATE", "SLOTS USED", "CPU", "MEMORY"], widths, rows),
            area,
        );
        branches.len()
    }

    /// Hosts that share a line show their mean.
    fn host_row(&self, branch: &Branch) -> Row<'static> {
        let names = || branch.hosts.iter().map(|host| &host.name);
        let cpu = mean(names().filter_map(|name| self.busy.get(name).copied()));
        let memory = |bytes: fn(&Load) -> u64| {
            mean(names().filter_map(|name| Some(bytes(self.loads.get(name)?) as f64)))
        };
        let used = memory(|load| load.memory_bytes.saturating_sub(load.available_bytes));
        let memory = match (used, memory(|load| load.memory_bytes)) {
            (Some(used), Some(all)) => format!("{} / {}", size(used as u64), size(all as u64)),
            _ => String::new(),
        };
        let cpu = cpu.map(|share| format!("{:3.0}%", share * 100.0)).unwrap_or_default();
        let colour = match branch.hosts.first().map(|host| host.state) {
            None | Some(HostState::Drained) => Color::Reset,
            Some(HostState::Up) => Color::Green,
            Some(HostState::Lost | HostState::Quarantined) => Color::Red,
            Some(_) => Color::Yellow,
        };
        let [label, state, slots] = branch.cells();
        let state = self.coloured(state, colour);
        Row::new([label.into(), state, slots.into(), cpu.into(), memory.into()])
    }

    /// The jobs that have not ended, and then the newest of the rest.
    fn jobs(&self) -> Table<'static> {
        let (live, ended): (Vec<_>, Vec<_>) =
            self.status.jobs.iter().partition(|job| job.exit_code.is_none());
        let rows = live.into_iter().chain(ended.into_iter().rev()).take(100).map(|job| {
            let colour = match job.state {
                JobState::Running => Color::Green,
                JobState::Queued | JobState::Restarting => Color::Yellow,
                JobState::Failed => Color::Red,
                JobState::Succeeded | JobState::Cancelled => Color::Reset,
            };
            Row::new([
                job.id.to_string().into(),
                self.coloured(job.state.to_string(), colour),
                describe_size(job).into(),
                describe_attempt(job).into(),
                describe_work(job).into(),
            ])
        });
        table(
            ["JOB", "STATE", size_header(self.status.jobs.iter()), "ATTEMPT", "COMMAND"],
            [Length(6), Length(11), Length(11), Length(7), Fill(1)],
            rows,
        )
    }

    /// One loss rewires many hosts, which share a line so that the loss stays in view.
    fn events(&self) -> Table<'static> {
        let events = Vec::from_iter(&self.events);
        let runs =
            events.chunk_by(|a, b| (a.kind, &a.message, a.job) == (b.kind, &b.message, b.job));
        let rows = runs.map(|run| {
            let event = run[0];
            let subject = if event.job.is_none() && run.len() > 1 {
                fold(run.iter().filter_map(|event| event.host.as_deref()))
            } else {
                subject(event)
            };
            let ago = age_of(event);
            let message = event.message.replace(char::is_control, " ");
            Row::new([ago, event.kind.to_string(), format!("{subject}: {message}")])
        });
        table(["AGO", "EVENT", ""], [Length(6), Length(16), Fill(1)], rows)
    }

    fn coloured(&self, text: String, colour: Color) -> Cell<'static> {
        Cell::from(text).fg(if self.has_colour { colour } else { Color::Reset })
    }
}

fn table<const N: usize>(
    header: [&'static str; N],
    widths: [Constraint; N],
    rows: impl Iterator<Item = Row<'static>>,
) -> Table<'static> {
    Table::new(rows, widths).header(Row::new(header).style(Style::new().reversed()))
}

fn age_of(event: &Event) -> String {
    let seconds = SystemTime::now().duration_since(event.time).unwrap_or_default().as_secs();
    match seconds {
        0..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        _ => format!("{}h", seconds / 3600),
    }
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let values = Vec::from_iter(values);
    if values.is_empty() {
        return None;
    }
    Some(values.iter().sum::<f64>() / values.len() as f64)
}
