//! One item of a host list: `[^][user@]name[:N]`, where the name may hold ranges as in `n[01-16,20]`.

use std::net::Ipv6Addr;

use rlaunch_wire::host::MAX_HOSTS;
use rlaunch_wire::job::MAX_RANKS;

use crate::failure::quote;

/// The longest name that DNS can hold.
const MAX_NAME_BYTES: usize = 253;
/// Linux's `LOGIN_NAME_MAX`, less its NUL.
const MAX_USER_BYTES: usize = 255;

#[derive(Debug)]
pub(super) struct Pattern<'a> {
    pub excludes: bool,
    pub user: Option<&'a str>,
    pub names: Vec<String>,
    pub slots: Option<u32>,
}

/// Splits at the commas that are outside brackets.
pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut in_brackets = false;
    let items = list.split(move |c| {
        in_brackets = c == '[' || (in_brackets && c != ']');
        c == ',' && !in_brackets
    });
    items.map(str::trim).filter(|item| !item.is_empty())
}

pub(super) fn parse(item: &str) -> Result<Pattern<'_>, String> {
    let parse = || {
        let (excludes, rest) = item.strip_prefix('^').map_or((false, item), |rest| (true, rest));
        let (user, rest) =
            rest.rsplit_once('@').map_or((None, rest), |(user, rest)| (Some(user), rest));
        let (names, slots) = names_and_count(rest)?;
        let slots = slots.map(slot_count).transpose()?;
        Ok(Pattern { excludes, user: user.map(check_user).transpose()?, names, slots })
    };
    parse().map_err(|expected: String| format!("{}: {expected}", quote(item)))
}

fn names_and_count(text: &str) -> Result<(Vec<String>, Option<&str>), String> {
    if let Some(address) = ipv6(text) {
        return Ok((vec![address], None));
    }
    let (name, count) = match text.rsplit_once(':') {
        Some((name, count)) if !count.contains(']') => (name, Some(count)),
        _ => (text, None),
    };
    let bracketed = name.strip_prefix('[').and_then(|name| ipv6(name.strip_suffix(']')?));
    Ok((bracketed.map_or_else(|| expand(name), |address| Ok(vec![address]))?, count))
}

fn ipv6(text: &str) -> Option<String> {
    let (address, zone) = text.split_once('%').unwrap_or((text, "0"));
    (address.parse::<Ipv6Addr>().is_ok() && is_plain(zone) && text.len() <= MAX_NAME_BYTES)
        .then(|| text.to_owned())
}

fn expand(pattern: &str) -> Result<Vec<String>, String> {
    let too_long = || format!("a host's name has at most {MAX_NAME_BYTES} characters");
    let (mut names, mut rest) = (vec![String::new()], pattern);
    loop {
        let (literal, ranges) = rest.split_once('[').map_or((rest, None), |(l, r)| (l, Some(r)));
        if names.iter().map(String::len).max().unwrap_or_default() + literal.len() > MAX_NAME_BYTES
        {
            return Err(too_long());
        }
        names.iter_mut().for_each(|name| name.push_str(literal));
        let Some(ranges) = ranges else { break };
        let (ranges, after) = ranges.split_once(']').ok_or("expected a ] to close the [")?;
        let numbers = numbers(ranges, MAX_HOSTS / names.len())?;
        names = names
            .iter()
            .flat_map(|name| numbers.iter().map(move |n| format!("{name}{n}")))
            .collect();
        rest = after;
    }
    // This is what keeps a name from ever being taken for an option, or meaning something to a shell.
    match is_plain(&names[0]) {
        true => Ok(names),
        false => Err(
            "expected a host name: letters, digits, dots, underscores and, after the first, dashes"
                .into(),
        ),
    }
}

/// `09-11,20`, each as wide as the first of its range.
fn numbers(ranges: &str, room: usize) -> Result<Vec<String>, String> {
    let mut numbers = Vec::new();
    for range in ranges.split(',').map(str::trim) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let number = |text: &str| {
            text.parse::<u64>().ok().filter(|_| text.len() < 20 && !text.starts_with('+'))
        };
        let Some((low, high)) = number(first).zip(number(last)).filter(|(low, high)| low <= high)
        else {
            return Err(
                "expected numbers and rising ranges between the brackets, as in [01-16,20]".into(),
            );
        };
        if high - low >= (room - numbers.len()) as u64 {
            return Err(format!("that is over the limit of {MAX_HOSTS} hosts"));
        }
        numbers.extend((low..=high).map(|number| format!("{number:0width$}", width = first.len())));
    }
    Ok(numbers)
}

fn is_plain(word: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    !word.is_empty() && !word.starts_with('-') && word.chars().all(allowed)
}

/// A directory service's names can hold an `@` of their own.
pub(super) fn check_user(user: &str) -> Result<&str, String> {
    match user.split('@').all(is_plain) {
        _ if user.len() > MAX_USER_BYTES => {
            Err(format!("a user's name has at most {MAX_USER_BYTES} characters"))
        }
        true => Ok(user),
        false => Err(
            "expected a user name: letters, digits, dots, underscores and, after the first, dashes"
                .into(),
        ),
    }
}

pub(super) fn slot_count(text: &str) -> Result<u32, String> {
    let count = text.parse().ok().filter(|&count| count <= MAX_RANKS);
    count.ok_or_else(|| format!("expected a number of slots, up to the limit of {MAX_RANKS}"))
}
