//! torchrun's templates, which are those of Python's `string.Template`.

/// Replaces each `$name` and `${name}` that `value_of` knows, and keeps all other text. `$$` has
/// the name `$`.
pub fn fill(template: &str, value_of: impl Fn(&str) -> Option<String>) -> String {
    let mut filled = String::new();
    let mut rest = template;
    while let Some((before, after)) = rest.split_once('$') {
        filled += before;
        let Placeholder { name, bytes } = Placeholder::at_start_of(after);
        match value_of(name) {
            Some(value) => filled += &value,
            None => {
                filled.push('$');
                filled += &after[..bytes];
            }
        }
        rest = &after[bytes..];
    }
    filled + rest
}

/// What follows a `$`.
struct Placeholder<'a> {
    /// Empty if no name follows.
    name: &'a str,
    /// How much text it takes, with its braces.
    bytes: usize,
}

impl<'a> Placeholder<'a> {
    fn at_start_of(text: &'a str) -> Self {
        if text.starts_with('$') {
            return Self { name: "$", bytes: 1 };
        }
        let Some(inside) = text.strip_prefix('{') else {
            let name = leading_name(text);
            return Self { name, bytes: name.len() };
        };
        let name = leading_name(inside);
        let is_closed = inside[name.len()..].starts_with('}');
        if is_closed { Self { name, bytes: name.len() + 2 } } else { Self { name: "", bytes: 0 } }
    }
}

fn leading_name(text: &str) -> &str {
    let end = text.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    &text[..end.unwrap_or(text.len())]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_names_that_are_known_are_replaced() {
        let value_of = |name: &str| match name {
            "rank" => Some("7".to_owned()),
            "$" => Some("$".to_owned()),
            _ => None,
        };
        for (template, filled) in [
            ("[${rank}]$rank.", "[7]7."),
            ("$ranks ${other} ${rank $", "$ranks ${other} ${rank $"),
            ("$$rank $$$rank ${$rank}", "$rank $7 ${7}"),
            ("é$é${}", "é$é${}"),
        ] {
            assert_eq!(fill(template, value_of), filled);
        }
    }

    #[test]
    fn any_text_is_kept_if_no_name_is_known() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let letters = (0..rng.usize(..12)).flat_map(|_| rng.choice(['$', '{', '}', 'a', 'é']));
            let template = String::from_iter(letters);
            assert_eq!(fill(&template, |_| None), template);
        }
    }
}
