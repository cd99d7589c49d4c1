//! Every option of a job has its effect in every mode, or is refused there.
