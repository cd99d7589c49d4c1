//! Frames over any asynchronous byte stream.

use std::io;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use rlaunch_wire::frame::{self, Frame, Message};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::mpsc;
use tokio_util::codec::{Decoder, FramedRead};

/// A stream of the messages that the reader yields.
pub(crate) fn read<T: Message, R: AsyncRead>(reader: R) -> FramedRead<R, Frames<T>> {
    FramedRead::new(reader, Frames(PhantomData))
}

pub(crate) struct Frames<T>(PhantomData<T>);

impl<T: Message> Decoder for Frames<T> {
    type Item = T;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<T>> {
        frame::take(buffer)
    }
}

/// A queue that never blocks its sender, who must therefore watch [`FrameQueue::bytes`].
pub(crate) fn queue() -> (FrameQueue, QueuedFrames) {
    let (frames, backlog) = mpsc::unbounded_channel();
    let bytes = Arc::default();
    (FrameQueue { frames, bytes: Arc::clone(&bytes) }, QueuedFrames { frames: backlog, bytes })
}

pub(crate) struct FrameQueue {
    frames: mpsc::UnboundedSender<Frame>,
    bytes: Arc<AtomicUsize>,
}

impl FrameQueue {
    pub fn push(&self, message: impl Message) {
        let frame = frame::of(message);
        let length = frame.remaining();
        if self.frames.send(frame).is_ok() {
            self.bytes.fetch_add(length, Relaxed);
        }
    }

    /// How much has been pushed and not yet taken.
    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }
}

pub(crate) struct QueuedFrames {
    frames: mpsc::UnboundedReceiver<Frame>,
    bytes: Arc<AtomicUsize>,
}

impl QueuedFrames {
    /// `None` once the queue has been dropped and is empty.
    pub async fn next(&mut self) -> Option<Frame> {
        std::future::poll_fn(|cx| self.poll_next(cx)).await
    }

    pub fn poll_next(&mut self, cx: &mut Context) -> Poll<Option<Frame>> {
        let frame = ready!(self.frames.poll_recv(cx));
        if let Some(frame) = &frame {
            self.bytes.fetch_sub(frame.remaining(), Relaxed);
        }
        Poll::Ready(frame)
    }

    /// Returns once the queue has been dropped and all that was in it is written.
    pub async fn write_to(mut self, writer: impl AsyncWrite + Unpin) -> io::Result<()> {
        let mut writer = BufWriter::new(writer);
        while let Some(mut frame) = self.next().await {
            writer.write_all_buf(&mut frame).await?;
            if self.frames.is_empty() {
                writer.flush().await?;
            }
        }
        Ok(())
    }
}
