//! What a rank or task has started is waited for, as under the peers.
