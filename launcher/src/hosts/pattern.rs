//! One item of a host list: `[^][user@]name[:N]`, where the name may hold ranges as in `n[01-16,20]`.

use std::net::Ipv6Addr;

use rlaunch_wire::host::MAX_HOSTS;
use rlaunch_wire::job::MAX_RANKS;

use crate::failure::quote;

/// The longest name that DNS can hold.
const MAX_NAME_BYTES: usize = 253;
/// Linux's `LOGIN_NAME_MAX`, less its NUL.
const MAX_USER_BYTES: usize = 255;
/// Any number of this many digits fits in a `u64`.
const MAX_DIGITS: usize = 19;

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
    parse_parts(item).map_err(|expected| format!("{}: {expected}", quote(item)))
}

fn parse_parts(item: &str) -> Result<Pattern<'_>, String> {
    let excludes = item.starts_with('^');
    let rest = item.strip_prefix('^').unwrap_or(item);
    let (user, rest) = match rest.rsplit_once('@') {
        Some((user, rest)) => (Some(user), rest),
        None => (None, rest),
    };
    let (name, count) = match rest.rsplit_once(':') {
        Some((name, count)) if !is_ipv6(rest) && !count.contains(']') => (name, Some(count)),
        _ => (rest, None),
    };

    let bracketed = name.strip_prefix('[').and_then(|name| name.strip_suffix(']'));
    let names = match bracketed {
        Some(address) if is_ipv6(address) => vec![address.to_owned()],
        _ if is_ipv6(rest) => vec![rest.to_owned()],
        _ => expand(name)?,
    };
    let slots = count.map(slot_count).transpose()?;
    let user = user.map(check_user).transpose()?;
    Ok(Pattern { excludes, user, names, slots })
}

/// With or without a zone, as in `fe80::1%ib0`.
fn is_ipv6(text: &str) -> bool {
    let (address, zone) = text.split_once('%').unwrap_or((text, "0"));
    address.parse::<Ipv6Addr>().is_ok() && is_plain(zone) && text.len() <= MAX_NAME_BYTES
}

/// Every name that a pattern such as `r[1-2]n[01-16]` stands for.
fn expand(pattern: &str) -> Result<Vec<String>, String> {
    let mut names = vec![String::new()];
    let mut rest = pattern;
    while let Some((literal, bracketed)) = rest.split_once('[') {
        append_to_each(&mut names, literal)?;
        let (ranges, after) = bracketed.split_once(']').ok_or("expected a ] to close the [")?;
        let numbers = numbers(ranges, MAX_HOSTS / names.len())?;

        let mut longer = Vec::with_capacity(names.len() * numbers.len());
        for name in &names {
            longer.extend(numbers.iter().map(|number| format!("{name}{number}")));
        }
        names = longer;
        rest = after;
    }
    append_to_each(&mut names, rest)?;

    // This keeps a name from ever being taken for an option, or meaning something to a shell. The
    // names differ only in their digits, so the first stands for all.
    if !is_plain(&names[0]) {
        return Err(
            "expected a host name: letters, digits, dots, underscores and, after the first, dashes"
                .into(),
        );
    }
    Ok(names)
}

fn append_to_each(names: &mut [String], literal: &str) -> Result<(), String> {
    let longest = names.iter().map(String::len).max().unwrap_or_default();
    if longest + literal.len() > MAX_NAME_BYTES {
        return Err(format!("a host's name has at most {MAX_NAME_BYTES} characters"));
    }
    for name in names {
        name.push_str(literal);
    }
    Ok(())
}

/// At most `room` numbers, from ranges such as `09-11,20`. Each is as wide as the first of its range.
fn numbers(ranges: &str, room: usize) -> Result<Vec<String>, String> {
    const EXPECTED: &str =
        "expected numbers and rising ranges between the brackets, as in [01-16,20]";
    let mut numbers = Vec::new();
    for range in ranges.split(',').map(str::trim) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let low = number(first).ok_or(EXPECTED)?;
        let high = number(last).ok_or(EXPECTED)?;
        if low > high {
            return Err(EXPECTED.into());
        }
        if high - low >= (room - numbers.len()) as u64 {
            return Err(format!("that is over the limit of {MAX_HOSTS} hosts"));
        }

        let width = first.len();
        numbers.extend((low..=high).map(|number| format!("{number:0width$}")));
    }
    Ok(numbers)
}

fn number(text: &str) -> Option<u64> {
    if text.len() > MAX_DIGITS || text.starts_with('+') {
        return None;
    }
    text.parse().ok()
}

fn is_plain(word: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    !word.is_empty() && !word.starts_with('-') && word.chars().all(allowed)
}

pub(super) fn check_user(user: &str) -> Result<&str, String> {
    if user.len() > MAX_USER_BYTES {
        return Err(format!("a user's name has at most {MAX_USER_BYTES} characters"));
    }
    // A directory service's names can hold an `@` of their own.
    if !user.split('@').all(is_plain) {
        return Err(
            "expected a user name: letters, digits, dots, underscores and, after the first, dashes"
                .into(),
        );
    }
    Ok(user)
}

pub(super) fn slot_count(text: &str) -> Result<u32, String> {
    let count = text.parse().ok().filter(|&count| count <= MAX_RANKS);
    count.ok_or_else(|| format!("expected a number of slots, up to the limit of {MAX_RANKS}"))
}
