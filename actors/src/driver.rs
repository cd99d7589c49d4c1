//! What the two actors that own a state machine have in common.

use std::io;
use std::thread;
use std::time::Duration;

use actix::dev::channel::channel;
use actix::prelude::*;
use rlaunch_core::Time;
use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use tokio::task::LocalSet;

use crate::os;

/// As for any other actor.
const MAILBOX_CAPACITY: usize = 16;

/// An input for the state machine that the receiving actor owns.
#[derive(Debug)]
pub(crate) struct Feed<I>(pub I);

impl<I: 'static> Message for Feed<I> {
    type Result = ();
}

/// Wakes an actor no later than its state machine asks.
#[derive(Debug, Default)]
pub(crate) struct Alarm(Option<(Time, SpawnHandle)>);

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
        if self.0.is_some_and(|(armed, _)| now < armed && armed <= deadline) {
            return;
        }
        let delay = (deadline - now).min(Duration::from_secs(3600));
        if let Some((_, old)) = self.0.replace((now + delay, ctx.run_later(delay, ring))) {
            ctx.cancel_future(old);
        }
    }

    pub fn rang(&mut self) {
        self.0 = None;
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

/// Unlike an `Arbiter`, it does not wait for the thread, and leaves the runtime to the caller.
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
    let thread = thread::Builder::new().spawn(move || drop(finish.send(work()))).map(drop);
    async move {
        thread?;
        Ok(finished.await.expect("a panic ends the process"))
    }
}
