//! An amount of memory, as `--mem-per-task` takes it.

const EXPECTED: &str = "expected a size above 0 with K, M, G or T, as in 500M or 1.5G";
/// Each is 1024 times the one before, as in Slurm.
const UNITS: [char; 4] = ['k', 'm', 'g', 't'];
/// Far more than any host has. The sizes of all tasks on a host still add up within a `u64`.
const MAX_BYTES: u64 = 1 << 50;

/// In bytes, rounded up. `32G`, `32GB` and `32GiB` are the same.
pub fn memory_size(text: &str) -> Result<u64, &'static str> {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number: f64 = text[..text.len() - unit.len()].parse().map_err(|_| EXPECTED)?;
    if unit.is_empty() {
        // To Slurm it would be megabytes, and to GNU parallel bytes.
        return Err("a bare number could be bytes or megabytes; add K, M, G or T, as in 500M");
    }

    let bytes = (number * bytes_in(unit).ok_or(EXPECTED)? as f64).ceil() as u64;
    match bytes {
        0 => Err(EXPECTED),
        1..=MAX_BYTES => Ok(bytes),
        _ => Err("that is over the limit of 1024T"),
    }
}

fn bytes_in(unit: &str) -> Option<u64> {
    let unit = unit.to_ascii_lowercase();
    let index = UNITS.iter().position(|&letter| unit.starts_with(letter))?;
    ["", "b", "ib"].contains(&&unit[1..]).then_some(1024 << (10 * index))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn units_are_powers_of_1024_however_they_are_spelled() {
        for text in ["32G", "32g", "32GB", "32gb", "32GiB", "32768M", "0.03125T"] {
            assert_eq!(memory_size(text), Ok(32 << 30), "{text}");
        }
        assert_eq!(memory_size("1.5G"), Ok(3 << 29));
        assert_eq!(memory_size("0.0001K"), Ok(1));
    }

    #[test]
    fn what_is_no_size_is_refused() {
        for text in ["", "G", "0G", "-1G", "1e3G", "1.2.3G", "1 G", "1Gi", "1X", "1é", "infG"] {
            assert_eq!(memory_size(text), Err(EXPECTED), "{text}");
        }
        assert!(memory_size("4096").unwrap_err().contains("bare number"));
        assert!(memory_size("99999999999999999999999T").unwrap_err().contains("limit"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn whole_numbers_are_exact(count in 1..=1024u64, index in 0..UNITS.len()) {
            let expected = count * 1024u64.pow(index as u32 + 1);
            prop_assert_eq!(memory_size(&format!("{count}{}", UNITS[index])), Ok(expected));
        }
    }
}
