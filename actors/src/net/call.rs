//! A link that carries one message, and at most one answer.

use rlaunch_wire::frame::Message;
use rlaunch_wire::tree::Lane;
use tokio::sync::mpsc;

use super::connection::Connection;
use super::link;

/// `None` if the peer hangs up instead.
pub(crate) async fn ask<A: Message>(connection: Connection, question: impl Message) -> Option<A> {
    let ((sender, outgoing), (deliver, mut answers)) = (link::sender(), mpsc::channel(1));
    sender.send(Lane::Control, question);
    tokio::select! {
        _ = connection.run(outgoing, |answer| drop(deliver.try_send(answer)), || {}) => None,
        answer = answers.recv() => answer,
    }
}

pub(crate) async fn answer<Q: Message, A: Message>(
    connection: Connection,
    respond: impl AsyncFnOnce(Q) -> Option<A>,
) {
    let ((sender, outgoing), (deliver, mut questions)) = (link::sender(), mpsc::channel(1));
    let answered = async {
        sender.send(Lane::Control, respond(questions.recv().await?).await?);
        // To hang up could drop the answer, so that is left to the caller.
        std::future::pending::<Option<()>>().await
    };
    tokio::select! {
        _ = connection.run(outgoing, |question| drop(deliver.try_send(question)), || {}) => {}
        _ = answered => {}
    }
}
