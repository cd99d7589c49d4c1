//! Labels under `--as torchrun`, beside torchrun.
