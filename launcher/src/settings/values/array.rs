//! The numbers of `--array`.

/// Of a number, with its zeros. It is the longest name that a file can have.
const MAX_DIGITS: usize = 255;
const EXPECTED: &str = "expected numbers below 4294967296, each alone or in a rising range, \
                        as in 1-1000, 0-90:10 or 1,3,5-7";

/// Numbers and ranges, in the order in which they were given.
#[derive(Clone, Debug, PartialEq)]
pub struct ArrayNumbers(Vec<Range>);

#[derive(Clone, Copy, Debug, PartialEq)]
struct Range {
    first: u32,
    last: u32,
    step: u32,
    /// Each number is filled up with zeros to this many digits.
    width: usize,
}

impl ArrayNumbers {
    pub fn each(self) -> impl Iterator<Item = String> {
        self.0.into_iter().flat_map(|Range { first, last, step, width }| {
            (first..=last).step_by(step as usize).map(move |number| format!("{number:0width$}"))
        })
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|range| u64::from((range.last - range.first) / range.step) + 1).sum()
    }
}

pub fn array_numbers(text: &str) -> Result<ArrayNumbers, &'static str> {
    if text.contains('%') {
        return Err("Slurm's %N is not supported; -n N limits the tasks that run at once");
    }
    text.split(',').map(range).collect::<Result<_, _>>().map(ArrayNumbers)
}

fn range(text: &str) -> Result<Range, &'static str> {
    let (first, last, step) = match text.split_once('-') {
        Some((first, rest)) => {
            let (last, step) = rest.split_once(':').unwrap_or((rest, "1"));
            (first, last, step)
        }
        None => (text, text, "1"),
    };

    // As in bash's `{001..120}`.
    let has_zeros = |end: &str| end.len() > 1 && end.starts_with('0');
    let width = if has_zeros(first) || has_zeros(last) { first.len().max(last.len()) } else { 0 };

    let number = |text: &str| text.parse().map_err(|_| EXPECTED);
    let range = Range { first: number(first)?, last: number(last)?, step: number(step)?, width };
    if range.first > range.last || range.step == 0 || width > MAX_DIGITS {
        return Err(EXPECTED);
    }
    Ok(range)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_list_keeps_its_order_and_its_zeros() {
        let numbers = array_numbers("7,1,03,5-9:2,098-100").unwrap();
        assert_eq!(Vec::from_iter(numbers.each()).join(" "), "7 1 03 5 7 9 098 099 100");
    }

    #[test]
    fn what_is_no_list_of_numbers_is_refused() {
        for text in ["", "1,", ",1", "1,,2", "1-", "-1", "2-1", "1:2", "1-2:0", "1-2-3", "1, 2"] {
            assert_eq!(array_numbers(text), Err(EXPECTED), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_count_is_that_of_the_numbers(text in "([0-9](-[1-9][0-9](:[1-9])?)?,){0,3}[0-9]{1,3}") {
            let numbers = array_numbers(&text).unwrap();
            prop_assert_eq!(numbers.count(), numbers.each().count() as u64);
        }
    }
}
