//! Knows the last error of a rank that has failed only because a peer did.

/// In lower case. They come from the C library, gloo, NCCL and PyTorch's store.
const PHRASES: [&str; 8] = [
    "connection closed",
    "connection reset",
    "connection was likely closed",
    "broken pipe",
    "remote process exited",
    "failed to recv, got 0 bytes",
    "for recv operation to complete",
    "collective operation timeout",
];

pub(super) fn is_echo(error: &str) -> bool {
    let error = error.to_lowercase();
    PHRASES.iter().any(|phrase| error.contains(phrase))
}
