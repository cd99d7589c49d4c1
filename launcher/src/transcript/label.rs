//! Puts a label, such as `[3] `, before each line of output.

use std::borrow::Cow;

use memchr::memchr;
use rlaunch_wire::Rank;
use rlaunch_wire::output::Chunk;
use rlaunch_wire::transcript::Transcript;

/// The pattern of the job's label. It is empty if the user wants none.
pub(super) fn pattern(transcript: &Transcript) -> String {
    let time = if transcript.timestamp { "%t " } else { "" };
    let rank = if transcript.label { "[%r] " } else { "" };
    let rest = transcript.label_format.as_deref().unwrap_or(rank);
    format!("{time}{rest}")
}

/// `in_line_of` is the rank whose unfinished line the destination ends with.
pub(super) fn put<'a>(label: &[u8], chunk: &'a Chunk, in_line_of: Option<Rank>) -> Cow<'a, [u8]> {
    if label.is_empty() {
        return Cow::Borrowed(&chunk.bytes);
    }
    let mut labelled = Vec::with_capacity(chunk.bytes.len() * 2);
    let mut rest = &chunk.bytes[..];
    match in_line_of {
        // That line has its label already.
        Some(rank) if rank == chunk.rank => labelled.extend_from_slice(take_line(&mut rest)),
        Some(_) => labelled.push(b'\n'),
        None => {}
    }
    while !rest.is_empty() {
        labelled.extend_from_slice(label);
        labelled.extend_from_slice(take_line(&mut rest));
    }
    Cow::Owned(labelled)
}

/// Takes the first line with its newline, or all the text if it has none.
fn take_line<'a>(text: &mut &'a [u8]) -> &'a [u8] {
    let end = memchr(b'\n', text).map_or(text.len(), |newline| newline + 1);
    let (line, rest) = text.split_at(end);
    *text = rest;
    line
}
