//! What options say about the ranks' input and output.

use std::collections::BTreeMap;

use rlaunch_wire::Rank;
use rlaunch_wire::job::Stdin;
use rlaunch_wire::output::Stream;

/// torchrun's bits.
const STDOUT: u8 = 1;
const STDERR: u8 = 2;

/// The streams that torchrun's `--redirects` or `--tee` names.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StreamChoice {
    by_rank: BTreeMap<Rank, u8>,
    /// For the ranks that are not named.
    of_others: u8,
}

impl StreamChoice {
    pub fn named_ranks(&self) -> impl Iterator<Item = Rank> {
        self.by_rank.keys().copied()
    }

    /// A rank of `None` stands for all that are not named.
    pub fn has(&self, rank: Option<Rank>, stream: Stream) -> bool {
        let own_bits = rank.and_then(|rank| self.by_rank.get(&rank));
        let bits = own_bits.unwrap_or(&self.of_others);
        let bit = if stream == Stream::Stdout { STDOUT } else { STDERR };
        bits & bit != 0
    }
}

pub fn stream_choice(text: &str) -> Result<StreamChoice, &'static str> {
    const EXPECTED: &str = "expected 0, 1, 2 or 3, or one for each rank as in 0:1,1:2";
    let parse_bits = |text: &str| match text.parse() {
        Ok(bits) if bits <= STDOUT | STDERR => Ok(bits),
        _ => Err(EXPECTED),
    };

    let mut choice = StreamChoice::default();
    for item in text.split(',') {
        if let Some((rank, bits)) = item.split_once(':') {
            let rank = rank.parse().map_err(|_| EXPECTED)?;
            choice.by_rank.insert(rank, parse_bits(bits)?);
        } else {
            choice.of_others = parse_bits(item)?;
        }
    }
    Ok(choice)
}

pub fn stdin(text: &str) -> Result<Stdin, &'static str> {
    match text {
        "all" => Ok(Stdin::All),
        "none" => Ok(Stdin::None),
        rank => rank.parse().map(Stdin::Rank).map_err(|_| "expected a rank, all or none"),
    }
}

/// The pattern for a label or a file's name that stands for just this text.
pub fn escape_pattern(text: &str) -> String {
    text.replace('%', "%%")
}
