//! The numbers of `--array`.

/// Of a number, with its zeros. It is the longest name that a file can have.
const MAX_DIGITS: usize = 255;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ArrayRange {
    first: u32,
    last: u32,
    step: u32,
    /// Each number is filled up with zeros to this many digits.
    width: usize,
}

impl ArrayRange {
    pub fn each(self) -> impl Iterator<Item = String> {
        let numbers = (self.first..=self.last).step_by(self.step as usize);
        numbers.map(move |number| format!("{number:0width$}", width = self.width))
    }

    pub fn count(self) -> u64 {
        u64::from((self.last - self.first) / self.step) + 1
    }
}

pub fn array_range(text: &str) -> Result<ArrayRange, &'static str> {
    const EXPECTED: &str =
        "expected a rising range of numbers below 4294967296, as in 1-1000 or 0-90:10";
    let (range, step) = text.split_once(':').unwrap_or((text, "1"));
    let (first, last) = range.split_once('-').ok_or(EXPECTED)?;

    // As in bash's `{001..120}`.
    let has_zeros = |end: &str| end.len() > 1 && end.starts_with('0');
    let width = if has_zeros(first) || has_zeros(last) { first.len().max(last.len()) } else { 0 };

    let number = |text: &str| text.parse().map_err(|_| EXPECTED);
    let range =
        ArrayRange { first: number(first)?, last: number(last)?, step: number(step)?, width };
    if range.first > range.last || range.step == 0 || width > MAX_DIGITS {
        return Err(EXPECTED);
    }
    Ok(range)
}
