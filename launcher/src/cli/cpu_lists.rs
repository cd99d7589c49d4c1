//! Lists of CPUs, as each launcher writes them.

use std::ops::RangeInclusive;

use rlaunch_wire::cpus::{CpuList, CpuRange, Level};

use crate::failure::quote;

/// As many as a mask of the C library holds.
const MAX_CPUS: u32 = 1024;
/// Ranges and repeats multiply, so a short text could otherwise ask for gigabytes.
const MAX_MENTIONS: usize = 64 * MAX_CPUS as usize;

#[derive(Clone, Debug, PartialEq)]
pub struct Numbers(pub Vec<RangeInclusive<u32>>);

impl Numbers {
    /// One list that has them all. A level of `None` means the kernel's numbers.
    pub fn together(&self, level: Option<Level>) -> CpuList {
        let range = |numbers| CpuRange { level, sockets: None, numbers };
        self.0.iter().cloned().map(range).collect()
    }

    /// A list for each.
    pub fn apart(&self, level: Option<Level>) -> Vec<CpuList> {
        self.each().map(|number| Self(vec![number..=number]).together(level)).collect()
    }

    pub fn each(&self) -> impl Iterator<Item = u32> {
        self.0.iter().cloned().flatten()
    }
}

/// `0,2,4-7`.
pub fn numbers(text: &str) -> Result<Numbers, String> {
    let numbers = Numbers(text.split(',').map(range).collect::<Result<_, _>>()?);
    check_mentions(numbers.each().count()).map(|()| numbers)
}

fn check_mentions(count: usize) -> Result<(), String> {
    match count <= MAX_MENTIONS {
        true => Ok(()),
        false => Err(format!("that is over the limit of {MAX_MENTIONS} entries in a list of CPUs")),
    }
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

/// `0+2,4-7,1x2`: an item for each rank, which `x` repeats.
pub fn of_hydra(text: &str) -> Result<Vec<CpuList>, String> {
    let (mut lists, mut mentions) = (Vec::new(), 0);
    for item in text.split(',') {
        let (cpus, times) = item.split_once('x').unwrap_or((item, "1"));
        let list = numbers(&cpus.replace('+', ","))?.together(None);
        let times = (*range(times)?.start()).max(1) as usize;
        mentions += list.len() * times;
        check_mentions(mentions)?;
        lists.extend(std::iter::repeat_n(list, times));
    }
    Ok(lists)
}

/// A rankfile's `0-2,5`, `1:0-2`, `0:*` or `0:0;1:0`, where a socket comes before the colon.
pub fn of_rankfile(text: &str, level: Level) -> Result<CpuList, String> {
    let any_or = |text| if text == "*" { Ok(0..=MAX_CPUS) } else { range(text) };
    let (mut list, mut sockets) = (CpuList::new(), None);
    for item in text.split([',', ';']) {
        let cores = match item.split_once(':') {
            Some((socket, cores)) => {
                sockets = Some(any_or(socket.trim_start_matches(['s', 'S']))?);
                cores.trim_start_matches(['c', 'C'])
            }
            None => item,
        };
        list.push(CpuRange {
            level: Some(level),
            sockets: sockets.clone(),
            numbers: any_or(cores)?,
        });
    }
    Ok(list)
}

/// Intel's `[0f,f0]`: a hexadecimal mask for each rank.
pub fn of_masks(text: &str) -> Result<Vec<CpuList>, String> {
    let list = |mask: &str| {
        let digits = mask.trim().trim_start_matches("0x").chars().rev().map(|c| c.to_digit(16));
        let digits = digits.collect::<Option<Vec<_>>>().unwrap_or_default();
        let is_set =
            |&cpu: &u32| digits.get(cpu as usize / 4).is_some_and(|d| d >> (cpu % 4) & 1 == 1);
        let cpus = Numbers((0..MAX_CPUS).filter(is_set).map(|cpu| cpu..=cpu).collect());
        Some(cpus.together(None))
            .filter(|list| !list.is_empty())
            .ok_or(format!("{}: expected a hexadecimal mask of CPUs", quote(mask)))
    };
    text.trim_matches(['[', ']']).split(',').map(list).collect()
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
