//! A link that carries one message, and at most one answer.

use rlaunch_wire::frame::Message;
use rlaunch_wire::tree::Lane;
use tokio::sync::mpsc;

use super::connection::Connection;
use super::link::{self, Outgoing};

/// Returns the peer's answer, or `None` if it hangs up instead.
pub(crate) async fn ask<A: Message>(connection: Connection, question: impl Message) -> Option<A> {
    let (sender, outgoing) = link::sender();
    let (first_message, mut answers) = mpsc::channel(1);
    sender.send(Lane::Control, question);
    tokio::select! {
        () = run(connection, outgoing, first_message) => None,
        answer = answers.recv() => answer,
    }
}

/// Waits for the peer's question, and sends what `respond` returns. If that is `None`, it hangs up.
pub(crate) async fn answer<Q: Message, A: Message>(
    connection: Connection,
    respond: impl AsyncFnOnce(Q) -> Option<A>,
) {
    let (sender, outgoing) = link::sender();
    let (first_message, mut questions) = mpsc::channel(1);
    let answered = async {
        let Some(question) = questions.recv().await else { return };
        let Some(answer) = respond(question).await else { return };
        sender.send(Lane::Control, answer);
        // To hang up could drop the answer, so that is left to the peer.
        std::future::pending().await
    };
    tokio::select! {
        () = run(connection, outgoing, first_message) => {}
        () = answered => {}
    }
}

/// Runs the link until it ends. A message for which `received` has no room is dropped.
async fn run<T: Message>(connection: Connection, outgoing: Outgoing, received: mpsc::Sender<T>) {
    let deliver = |message| {
        let _ = received.try_send(message);
    };
    connection.run(outgoing, deliver, || {}).await;
}
