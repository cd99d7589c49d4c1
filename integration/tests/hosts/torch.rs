//! Signals under `--torch`, beside torchrun.
