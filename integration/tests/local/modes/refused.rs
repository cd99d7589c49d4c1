//! What each mode refuses.

use super::rig::{Mode, Work};

pub struct Refusal {
    /// With values, for one command line. Each must be named in the error.
    pub options: &'static str,
    pub holds_in: fn(Mode) -> bool,
}

pub const REFUSALS: &[Refusal] = &[
    Refusal {
        options: "--retries 1 --task-timeout 1 --keep-order --ranks-per-task 1 --task-log l --resume \
                  --shell sh --replace @ --colsep , --header --null --halt-after 1",
        holds_in: |mode| mode.work == Work::Ranks,
    },
    Refusal {
        options: "--pty --stdin all --on-failure continue --max-restarts 1 --with-ft ulfm \
                  --spares 1 --nnodes 1 --rankfile f --hang-timeout 1 --silence-timeout 1 \
                  --debugger true --stop-in-init --stop-on-exec",
        holds_in: |mode| mode.work != Work::Ranks,
    },
    Refusal {
        options: "--rank-by node --display-map --torch --module --master-addr a --master-port 1 \
                  --node-rank 0 --standalone --no-python --log-dir d --redirects 1 --tee 1",
        holds_in: |mode| mode.work == Work::List,
    },
    Refusal {
        options: "--np 1 --master-addr a --master-port 1 --node-rank 0",
        holds_in: |mode| mode.work == Work::Ensemble,
    },
    Refusal { options: "--mem-per-task 1M", holds_in: |mode| mode.work != Work::List },
    Refusal { options: "--via a", holds_in: |mode| !mode.is_standing },
    Refusal {
        options: "--name n --heads 3 --launch-agent ssh --standalone --node-rank 0",
        holds_in: |mode| mode.is_standing,
    },
    Refusal { options: "--pty --stdin 0", holds_in: |mode| mode.is_detached },
];
