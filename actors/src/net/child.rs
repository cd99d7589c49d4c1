//! The supervised actor that stands for one remote child in its parent.
//!
//! It runs the child's link, and stops when that is lost. Its supervisor then restarts it into the
//! reconnect window. It only reports: what a loss means for the host is the core's to decide.
//!
//! | In state | A new link | The link ends | The window ends |
//! |---|---|---|---|
//! | `New` | `Connected` | | |
//! | `Linked` | `Replaced` | `Lost`, to `Waiting` | |
//! | `Waiting` | `Reconnected` | | `Expired` |

use std::fmt;
use std::time::Duration;

use actix::prelude::*;
use futures_util::future::BoxFuture;
use rlaunch_core::text::span;
use rlaunch_wire::Position;
use tokio::time::Instant;

use super::link::LinkError;

/// A change in one child's link. It is worded to follow the child's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum LinkChange {
    Connected,
    /// The child has dialled again while its link still looked sound from here.
    Replaced,
    Lost(LinkError),
    /// After this long without a link.
    Reconnected(Duration),
    /// The reconnect window, of this length, has passed.
    Expired(Duration),
}

impl fmt::Display for LinkChange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Connected => write!(f, "link up"),
            Self::Replaced => write!(f, "link replaced by a new one"),
            Self::Lost(cause) => write!(f, "link down: {cause}"),
            Self::Reconnected(outage) => write!(f, "link up again after {}", span(*outage)),
            Self::Expired(window) => write!(f, "no new link within {}", span(*window)),
        }
    }
}

#[derive(Debug, Message)]
#[rtype(result = "()")]
pub(crate) struct LinkEvent {
    pub child: Position,
    /// The transport and address of its latest link, for a log.
    pub way: String,
    pub change: LinkChange,
    /// [`Link::number`] of its latest link.
    pub(super) number: u64,
}

/// Hands the actor a link, which takes the place of any that it has.
#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct Link {
    /// Unique among the parent's links.
    pub number: u64,
    /// The link's transport and address, for a log.
    pub way: String,
    /// Carries the messages until the link ends. Dropping it closes the link.
    pub run: BoxFuture<'static, LinkError>,
}

enum LinkState {
    New,
    Linked(SpawnHandle),
    /// Between the stop and the restart.
    Failed(LinkError),
    Waiting {
        since: Instant,
        window: SpawnHandle,
    },
}

pub(super) struct ChildActor {
    position: Position,
    parent: Recipient<LinkEvent>,
    /// How long the child has to dial again after it has lost its link.
    window: Duration,
    /// [`Link::number`] of the latest link.
    number: u64,
    /// [`Link::way`] of the latest link.
    way: String,
    state: LinkState,
}

impl ChildActor {
    /// The supervisor ends when the last address is dropped.
    pub fn supervise(
        position: Position,
        parent: Recipient<LinkEvent>,
        window: Duration,
    ) -> Addr<Self> {
        Supervisor::start(move |_| Self {
            position,
            parent,
            window,
            number: 0,
            way: String::new(),
            state: LinkState::New,
        })
    }

    fn report(&self, change: LinkChange) {
        let way = self.way.clone();
        self.parent.do_send(LinkEvent { child: self.position, way, change, number: self.number });
    }

    fn handle_end(&mut self, number: u64, cause: LinkError, ctx: &mut Context<Self>) {
        // actix polls a cancelled future once more, so a link that was replaced can still end here.
        if number == self.number {
            self.state = LinkState::Failed(cause);
            ctx.stop();
        }
    }
}

impl Actor for ChildActor {
    type Context = Context<Self>;
}

impl Supervised for ChildActor {
    fn restarting(&mut self, ctx: &mut Context<Self>) {
        let LinkState::Failed(cause) = &self.state else { return };
        self.report(LinkChange::Lost(cause.clone()));
        let lost_number = self.number;
        let expired = LinkChange::Expired(self.window);
        let window = ctx.run_later(self.window, move |child, _| {
            // The same race as in `handle_end`: this timer may have been cancelled.
            if child.number == lost_number {
                child.report(expired);
            }
        });
        self.state = LinkState::Waiting { since: Instant::now(), window };
    }
}

impl Handler<Link> for ChildActor {
    type Result = ();

    fn handle(&mut self, link: Link, ctx: &mut Context<Self>) {
        let Link { number, way, run } = link;
        let run = run.into_actor(self);
        let task =
            ctx.spawn(run.map(move |cause, child, ctx| child.handle_end(number, cause, ctx)));
        self.number = number;
        self.way = way;

        let change = match std::mem::replace(&mut self.state, LinkState::Linked(task)) {
            LinkState::New | LinkState::Failed(_) => LinkChange::Connected,
            LinkState::Linked(old) => {
                ctx.cancel_future(old);
                LinkChange::Replaced
            }
            LinkState::Waiting { since, window } => {
                ctx.cancel_future(window);
                LinkChange::Reconnected(since.elapsed())
            }
        };
        self.report(change);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::sync::{mpsc, oneshot};

    use super::LinkChange::*;
    use super::*;

    const WINDOW: Duration = Duration::from_secs(30);

    struct FakeParent(mpsc::UnboundedSender<LinkEvent>);

    impl Actor for FakeParent {
        type Context = Context<Self>;
    }

    impl Handler<LinkEvent> for FakeParent {
        type Result = ();

        fn handle(&mut self, event: LinkEvent, _: &mut Context<Self>) {
            let _ = self.0.send(event);
        }
    }

    struct Fixture {
        child: Addr<ChildActor>,
        events: mpsc::UnboundedReceiver<LinkEvent>,
    }

    impl Fixture {
        /// The clock stands still, and jumps ahead whenever all tasks wait.
        fn new() -> Self {
            tokio::time::pause();
            let (sender, events) = mpsc::unbounded_channel();
            let parent = FakeParent(sender).start().recipient();
            Self { child: ChildActor::supervise(Position(1), parent, WINDOW), events }
        }

        /// Returns the means to end the link.
        fn link(&self, number: u64) -> oneshot::Sender<LinkError> {
            let (end, ended) = oneshot::channel();
            let run = ended.map(|cause| cause.unwrap_or(LinkError::Closed)).boxed();
            self.child.do_send(Link { number, way: String::new(), run });
            end
        }

        /// All that is reported within this time, each with its link's number.
        async fn changes_in(&mut self, time: Duration) -> Vec<(u64, LinkChange)> {
            tokio::time::sleep(time).await;
            let events = std::iter::from_fn(|| self.events.try_recv().ok());
            events.map(|event| (event.number, event.change)).collect()
        }
    }

    #[actix::test]
    async fn a_loss_is_reported_with_its_cause_and_the_window_then_expires() {
        let mut fixture = Fixture::new();
        fixture.link(1).send(LinkError::Refused).unwrap();
        let lost = Lost(LinkError::Refused);
        assert_eq!(fixture.changes_in(WINDOW / 2).await, [(1, Connected), (1, lost)]);
        assert_eq!(fixture.changes_in(WINDOW * 9).await, [(1, Expired(WINDOW))]);
    }

    #[actix::test]
    async fn a_new_link_closes_the_window_and_the_next_loss_opens_a_whole_one() {
        let mut fixture = Fixture::new();
        fixture.link(1).send(LinkError::Reset).unwrap();
        fixture.changes_in(WINDOW / 2).await;
        let second = fixture.link(2);
        let [(2, Reconnected(outage))] = fixture.changes_in(WINDOW).await[..] else { panic!() };
        assert_eq!(outage.as_secs(), WINDOW.as_secs() / 2);
        second.send(LinkError::TimedOut).unwrap();
        assert_eq!(fixture.changes_in(WINDOW * 9 / 10).await, [(2, Lost(LinkError::TimedOut))]);
        assert_eq!(fixture.changes_in(WINDOW).await, [(2, Expired(WINDOW))]);
    }

    #[actix::test]
    async fn a_link_that_is_replaced_is_closed_and_is_no_loss() {
        let mut fixture = Fixture::new();
        let first = fixture.link(1);
        let second = fixture.link(2);
        assert_eq!(fixture.changes_in(WINDOW * 2).await, [(1, Connected), (2, Replaced)]);
        assert!(first.is_closed() && !second.is_closed());
    }

    #[actix::test]
    async fn the_end_of_a_link_as_it_is_replaced_spares_the_new_one() {
        let mut fixture = Fixture::new();
        let first = fixture.link(1);
        fixture.changes_in(WINDOW).await;
        let second = fixture.link(2);
        first.send(LinkError::Closed).unwrap();
        assert_eq!(fixture.changes_in(WINDOW * 2).await, [(2, Replaced)]);
        assert!(!second.is_closed());
    }
}
