//! Lists of CPUs, as each launcher writes them.

use std::ops::RangeInclusive;

use rlaunch_wire::cpus::{CpuList, CpuRange, Level};

use crate::failure::quote;

/// The most that Linux can be built for.
const MAX_CPUS: u32 = 8192;
/// Ranges and repeats multiply, so a short text could otherwise ask for gigabytes.
const MAX_MENTIONS: usize = 1 << 16;

/// A list such as `0,2,4-7`.
#[derive(Clone, Debug, PartialEq)]
pub struct Numbers {
    ranges: Vec<RangeInclusive<u32>>,
}

impl Numbers {
    /// One list of CPUs that has them all. A level of `None` means the kernel's numbers.
    pub fn together(&self, level: Option<Level>) -> CpuList {
        self.ranges.iter().map(|range| cpu_range(level, range.clone())).collect()
    }

    /// A list of CPUs for each number.
    pub fn apart(&self, level: Option<Level>) -> Vec<CpuList> {
        self.each().map(|number| vec![cpu_range(level, number..=number)]).collect()
    }

    pub fn each(&self) -> impl Iterator<Item = u32> {
        self.ranges.iter().cloned().flatten()
    }
}

fn cpu_range(level: Option<Level>, numbers: RangeInclusive<u32>) -> CpuRange {
    CpuRange { level, sockets: None, numbers }
}

pub fn numbers(text: &str) -> Result<Numbers, String> {
    let ranges = text.split(',').map(range).collect::<Result<_, _>>()?;
    let numbers = Numbers { ranges };
    check_mentions(numbers.each().count())?;
    Ok(numbers)
}

fn check_mentions(count: usize) -> Result<(), String> {
    if count > MAX_MENTIONS {
        return Err(format!("that is over the limit of {MAX_MENTIONS} entries in a list of CPUs"));
    }
    Ok(())
}

fn range(text: &str) -> Result<RangeInclusive<u32>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last && last < MAX_CPUS => Ok(first..=last),
        _ => Err(format!(
            "{}: expected a number below {MAX_CPUS}, or a range as in 0-3",
            quote(text)
        )),
    }
}

/// Hydra's `0+2,4-7,1x2`: an item for each rank, which `x` repeats.
pub fn of_hydra(text: &str) -> Result<Vec<CpuList>, String> {
    let mut lists = Vec::new();
    let mut mentions = 0;
    for item in text.split(',') {
        let (cpus, times) = item.split_once('x').unwrap_or((item, "1"));
        let list = numbers(&cpus.replace('+', ","))?.together(None);
        let times = *range(times)?.start() as usize;
        let times = times.max(1);

        mentions += list.len() * times;
        check_mentions(mentions)?;
        lists.extend(std::iter::repeat_n(list, times));
    }
    Ok(lists)
}

/// A rankfile's `0-2,5`, `1:0-2`, `0:*` or `0:0;1:0`, where a socket comes before the colon.
pub fn of_rankfile(text: &str, level: Level) -> Result<CpuList, String> {
    let range_or_all = |text| if text == "*" { Ok(0..=MAX_CPUS) } else { range(text) };
    let mut list = CpuList::new();
    // A socket holds for the items that follow it, too.
    let mut sockets = None;
    for item in text.split([',', ';']) {
        let mut cores = item;
        if let Some((socket, rest)) = item.split_once(':') {
            sockets = Some(range_or_all(socket.trim_start_matches(['s', 'S']))?);
            cores = rest.trim_start_matches(['c', 'C']);
        }
        let numbers = range_or_all(cores)?;
        list.push(CpuRange { level: Some(level), sockets: sockets.clone(), numbers });
    }
    Ok(list)
}

/// Intel's `[0f,f0]`: a hexadecimal mask for each rank.
pub fn of_masks(text: &str) -> Result<Vec<CpuList>, String> {
    text.trim_matches(['[', ']']).split(',').map(of_mask).collect()
}

fn of_mask(mask: &str) -> Result<CpuList, String> {
    let expected = || format!("{}: expected a hexadecimal mask of CPUs", quote(mask));
    let digits = mask.trim().trim_start_matches("0x");

    let mut list = CpuList::new();
    for (place, digit) in (0..).zip(digits.chars().rev()) {
        let bits = digit.to_digit(16).ok_or_else(expected)?;
        for bit in 0..4 {
            let cpu = 4 * place + bit;
            if bits & (1 << bit) != 0 && cpu < MAX_CPUS {
                list.push(cpu_range(None, cpu..=cpu));
            }
        }
    }
    if list.is_empty() {
        return Err(expected());
    }
    Ok(list)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_and_repeats_cannot_multiply_without_limit() {
        assert_eq!(numbers(&["0-1023"; 64].join(",")).unwrap().each().count(), MAX_MENTIONS);
        assert!(numbers(&["0-1023"; 65].join(",")).unwrap_err().contains("over the limit"));
        assert_eq!(of_hydra("0+2x1023").unwrap().len(), 1023);
        let repeated = ["0"; 100].join("+") + "x1023";
        assert!(of_hydra(&repeated).unwrap_err().contains("over the limit"));
    }
}
