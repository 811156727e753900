//! Regular expressions as Java writes and applies them. They take linear time, so none can look
//! around or refer back.

use regex::{Captures, Regex};

const SPACE: &str = r" \t\n\x0B\f\r";
const POSIX: [&str; 13] = [
    "Lower", "Upper", "ASCII", "Alpha", "Digit", "Alnum", "Punct", "Graph", "Print", "Blank",
    "Cntrl", "XDigit", "Space",
];

/// A regular expression of `java.util.regex`, in which `\d`, `\s` and `\w` are ASCII unless the
/// flag `U` is set.
#[derive(Debug)]
pub struct Pattern {
    anywhere: Regex,
    whole: Regex,
}

impl Pattern {
    /// Fails with the reason.
    pub fn new(pattern: &str) -> Result<Self, String> {
        let compile = |pattern: &str| {
            Regex::new(pattern).map_err(|error| {
                error
                    .to_string()
                    .rsplit("error: ")
                    .next()
                    .unwrap_or_default()
                    .to_owned()
            })
        };
        let ours = respelt(pattern)?;
        // The line break ends a comment, and is nothing else under the flag before it.
        Ok(Self {
            anywhere: compile(&ours)?,
            whole: compile(&format!("\\A(?:{ours}(?x)\n)\\z"))?,
        })
    }

    /// The pattern that matches `text` and nothing else.
    pub fn quote(text: &str) -> String {
        format!(r"\Q{}\E", text.replace(r"\E", r"\E\\E\Q"))
    }

    /// How many groups it captures.
    pub fn groups(&self) -> usize {
        self.whole.captures_len() - 1
    }

    /// Whether all of `text` matches.
    pub fn matches(&self, text: &str) -> bool {
        self.whole.is_match(text)
    }

    /// What each group has captured, if all of `text` matches.
    pub fn captures<'t>(&self, text: &'t str) -> Option<Vec<Option<&'t str>>> {
        Some(
            self.whole
                .captures(text)?
                .iter()
                .skip(1)
                .map(|group| Some(group?.as_str()))
                .collect(),
        )
    }

    /// The parts of `text` between the matches. An empty match at either end parts nothing.
    pub fn split<'t>(&self, text: &'t str) -> Vec<&'t str> {
        let mut parts = Vec::new();
        let mut start = 0;
        for found in self
            .anywhere
            .find_iter(text)
            .filter(|found| found.end() > 0 && found.start() < text.len())
        {
            parts.push(&text[start..found.start()]);
            start = found.end();
        }
        parts.push(&text[start..]);
        parts
    }

    /// Replaces each match, even an empty one that follows another. In `template`, `$1` and
    /// `${name}` are groups, and a backslash makes the next character plain.
    pub fn replace_all(&self, text: &str, template: &str) -> Result<String, String> {
        let mut result = String::new();
        let mut copied = 0;
        let mut from = 0;
        while let Some(found) = (from <= text.len())
            .then(|| self.anywhere.captures_at(text, from))
            .flatten()
        {
            let all = found.get_match();
            result.push_str(&text[copied..all.start()]);
            self.expand(template, &found, &mut result)?;
            copied = all.end();
            from = copied
                + if all.is_empty() {
                    text[copied..].chars().next().map_or(1, char::len_utf8)
                } else {
                    0
                };
        }
        Ok(result + &text[copied..])
    }

    fn expand(
        &self,
        mut template: &str,
        found: &Captures<'_>,
        out: &mut String,
    ) -> Result<(), String> {
        while let Some(at) = template.find(['$', '\\']) {
            let after = &template[at + 1..];
            let is_escape = template[at..].starts_with('\\');
            out.push_str(&template[..at]);
            // A number goes on for as long as there is such a group.
            let is_group = |length: &usize| {
                after
                    .get(..*length)
                    .and_then(|it| it.parse().ok())
                    .is_some_and(|it: usize| it < found.len())
            };
            let digits = (1..=crate::split_digits(after).0.len())
                .take_while(is_group)
                .last();
            let (value, length) = match (after.chars().next(), digits, after.split_once('}')) {
                (Some(plain), ..) if is_escape => (&after[..plain.len_utf8()], plain.len_utf8()),
                (_, Some(length), _) => (
                    after[..length]
                        .parse()
                        .ok()
                        .and_then(|it| found.get(it))
                        .map_or("", |it| it.as_str()),
                    length,
                ),
                (Some('{'), _, Some((name, _)))
                    if self
                        .anywhere
                        .capture_names()
                        .any(|known| known == Some(&name[1..])) =>
                {
                    (
                        found.name(&name[1..]).map_or("", |it| it.as_str()),
                        name.len() + 1,
                    )
                }
                _ => {
                    return Err(
                        "a `$` names no group, or a backslash ends it; write `\\$` and `\\\\` for the characters"
                            .to_owned(),
                    );
                }
            };
            out.push_str(value);
            template = &after[length..];
        }
        out.push_str(template);
        Ok(())
    }
}

/// The same pattern as the `regex` crate spells it.
fn respelt(pattern: &str) -> Result<String, String> {
    let mut ours = String::new();
    let mut rest = pattern;
    let mut class_depth = 0_usize;
    let mut is_unicode = false;
    while let Some(next) = rest.chars().next() {
        rest = &rest[next.len_utf8()..];
        match next {
            '\\' => rest = escape(rest, is_unicode, &mut ours),
            '[' => {
                class_depth += 1;
                let start = ["^]", "]"]
                    .into_iter()
                    .find(|start| rest.starts_with(start))
                    .unwrap_or_default();
                ours.extend(["[", start]);
                rest = &rest[start.len()..];
            }
            ']' if class_depth > 0 => {
                class_depth -= 1;
                ours.push(next);
            }
            '~' if class_depth > 0 => ours.push_str("\\~"),
            '*' | '+' | '?' | '}' if class_depth == 0 && rest.starts_with('+') => {
                return Err("a possessive quantifier is not supported".to_owned());
            }
            '(' if class_depth == 0 && rest.starts_with('?') => {
                let length = rest[1..]
                    .find(|c: char| !"idmsuxU-".contains(c))
                    .map_or(rest.len(), |length| length + 1);
                is_unicode |= rest[..length].contains('U');
                // Only `\n` ends a line here, and letter case is always Unicode's.
                let flags = rest[..length].replace(['d', 'u', 'U'], "");
                let flags = flags.trim_end_matches('-');
                rest = &rest[length..];
                match rest.strip_prefix(')').filter(|_| flags == "?") {
                    Some(after) => rest = after,
                    None => ours.extend(["(", flags]),
                }
            }
            _ => ours.push(next),
        }
    }
    Ok(ours)
}

/// Appends what a backslash before `rest` stands for, and returns what follows that.
fn escape<'p>(rest: &'p str, is_unicode: bool, ours: &mut String) -> &'p str {
    let letter = rest.chars().next().unwrap_or('\\');
    let after = rest.get(letter.len_utf8()..).unwrap_or_default();
    let negation = if letter.is_ascii_uppercase() { "^" } else { "" };
    let braced = after.strip_prefix('{').and_then(|it| it.split_once('}'));
    let (spelt, after) = match (letter, braced) {
        ('Q', _) => {
            let (quoted, after) = after.split_once("\\E").unwrap_or((after, ""));
            (quoted.chars().map(literal).collect(), after)
        }
        ('d' | 'D', _) if !is_unicode => (format!("[{negation}0-9]"), after),
        ('w' | 'W', _) if !is_unicode => (format!("[{negation}0-9A-Za-z_]"), after),
        ('s' | 'S', _) if !is_unicode => (
            format!("[{negation}{}]", SPACE.replace(' ', r"\x20")),
            after,
        ),
        ('h' | 'H', _) => (format!(r"[{negation}\t\p{{Zs}}]"), after),
        ('p' | 'P', Some((name, after))) if POSIX.contains(&name) => {
            (format!("[[:{negation}{}:]]", name.to_lowercase()), after)
        }
        ('p' | 'P' | 'x', Some((name, after))) => (format!("\\{letter}{{{name}}}"), after),
        ('R', _) => (r"(?:\r\n|[\n\x0B\f\r\x85\u2028\u2029])".to_owned(), after),
        ('e', _) => (literal('\x1b'), after),
        _ if rest.is_empty() || letter.is_ascii_alphanumeric() => {
            (format!("\\{}", &rest[..rest.len().min(1)]), after)
        }
        _ => (literal(letter), after),
    };
    ours.push_str(&spelt);
    after
}

/// In a form that no flag changes.
fn literal(character: char) -> String {
    if character.is_alphanumeric() {
        character.into()
    } else {
        format!("\\x{{{:x}}}", u32::from(character))
    }
}
