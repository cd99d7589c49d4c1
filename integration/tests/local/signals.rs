//! A signal that asks for a checkpoint gets one.
