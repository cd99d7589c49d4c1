//! What the two actors that own a state machine have in common.

use std::io;
use std::thread;
use std::time::Duration;

use actix::dev::channel::channel;
use actix::prelude::*;
use rlaunch_core::Time;
use rlaunch_os as os;
use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use tokio::task::LocalSet;

/// actix's default, which it does not export.
const MAILBOX_CAPACITY: usize = 16;
/// A deadline may be never, which no timer can be set for.
const LONGEST_ALARM: Duration = Duration::from_secs(3600);

/// An input for the state machine that the receiving actor owns.
#[derive(Debug)]
pub(crate) struct Feed<I>(pub I);

impl<I: 'static> Message for Feed<I> {
    type Result = ();
}

/// Wakes an actor no later than its state machine asks.
#[derive(Debug, Default)]
pub(crate) struct Alarm {
    armed: Option<Armed>,
}

#[derive(Debug)]
struct Armed {
    rings_at: Time,
    timer: SpawnHandle,
}

impl Alarm {
    /// A deadline that only moves later, as most do with each message, costs nothing.
    pub fn set<A>(
        &mut self,
        deadline: Time,
        ctx: &mut Context<A>,
        ring: fn(&mut A, &mut Context<A>),
    ) where
        A: Actor<Context = Context<A>>,
    {
        let now = os::now();
        if let Some(armed) = &self.armed {
            if now < armed.rings_at && armed.rings_at <= deadline {
                return;
            }
            ctx.cancel_future(armed.timer);
        }
        let delay = (deadline - now).min(LONGEST_ALARM);
        self.armed = Some(Armed { rings_at: now + delay, timer: ctx.run_later(delay, ring) });
    }

    /// `ring` must call this first.
    pub fn rang(&mut self) {
        self.armed = None;
    }
}

/// Runs the actors that `start` makes until one of them ends the process.
///
/// A panic in a task would otherwise leave the process alive with a part missing, where nothing
/// restarts it.
pub(crate) fn run_system<E>(start: impl FnOnce() -> Result<(), E>) -> E {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    System::new().block_on(async {
        match start() {
            Ok(()) => std::future::pending().await,
            Err(error) => error,
        }
    })
}

/// Gives an actor a thread of its own. Unlike an `Arbiter`, it does not wait for the thread, and leaves the runtime to the caller.
pub(crate) fn start_on_thread<A: Actor<Context = Context<A>>>(
    name: &str,
    runtime: Runtime,
    new: impl FnOnce() -> A + Send + 'static,
) -> io::Result<Addr<A>> {
    let (sender, mailbox) = channel(MAILBOX_CAPACITY);
    thread::Builder::new().name(name.into()).spawn(move || {
        LocalSet::new().block_on(&runtime, async {
            Context::with_receiver(mailbox).into_future(new()).await;
        });
    })?;
    Ok(Addr::new(sender))
}

/// For whatever may block, which an actor that owns a state machine must never do. The work begins at
/// once. It fails if no thread can be had, where tokio's `spawn_blocking` would panic.
pub(crate) fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = io::Result<T>> {
    let (finish, finished) = oneshot::channel();
    let spawned = thread::Builder::new().spawn(move || {
        // The caller may have stopped waiting.
        let _ = finish.send(work());
    });
    // Dropping the handle detaches the thread.
    let spawned = spawned.map(drop);
    async move {
        spawned?;
        Ok(finished.await.expect("a panic ends the process"))
    }
}
