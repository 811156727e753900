//! How a variable's value is kept out of the name of a pipeline or a cursor. Targets store these
//! names, and find their runs and cursors by them, so the rule here is a stored format.

use std::cmp::Reverse;

use super::Secrets;

/// A shorter value stays in the name.
const MIN_LENGTH: usize = 4;
/// So many characters of a value, with `...` after them, count as the value.
const START_LENGTH: usize = 60;

impl Secrets {
    /// `text` as it is stored in a name: each variable's value is replaced by the reference to it,
    /// even inside a word.
    pub fn with_variable_names(&self, text: &str) -> String {
        let mut variables: Vec<_> = self
            .variables
            .iter()
            .filter(|(_, value)| value.len() >= MIN_LENGTH)
            .collect();
        variables.sort_by_key(|(_, value)| Reverse(value.len()));
        let named = variables
            .iter()
            .fold(text.to_owned(), |text, (name, value)| {
                let reference = format!("${{env.{name}}}");
                let start: String = value.chars().take(START_LENGTH).collect();
                text.replace(*value, &reference)
                    .replace(&format!("{start}..."), &reference)
            });
        named
            .split_inclusive(char::is_whitespace)
            .map(mask_password)
            .collect()
    }

    /// A name that [`Self::with_variable_names`] has made, as a message shows it.
    pub fn redact_stored_name(&self, stored: &str) -> String {
        let with_value = |text: String, (name, value): (&String, &String)| {
            let is_hidden = self.hidden.contains_key(value.trim());
            if is_hidden {
                text.replace(&format!("${{env.{name}}}"), value)
            } else {
                text
            }
        };
        self.redact(&self.variables.iter().fold(stored.to_owned(), with_value))
    }
}

fn mask_password(word: &str) -> String {
    let masked = || {
        let (scheme, rest) = word.split_once("://")?;
        let (credentials, host) = rest.rsplit_once('@')?;
        let (user, password) = credentials.split_once(':')?;
        Some(format!(
            "{scheme}://{user}:{}@{host}",
            "*".repeat(password.len())
        ))
    };
    let word = masked().unwrap_or_else(|| word.to_owned());
    let Some(start) = ["?password=", "&password="]
        .iter()
        .find_map(|key| Some(word.find(key)? + key.len()))
    else {
        return word;
    };
    // An `&` that no option follows is the password's own.
    let parts = word[start..]
        .trim_end()
        .split('&')
        .enumerate()
        .take_while(|(at, part)| *at == 0 || !part.contains('='));
    let length = parts
        .map(|(at, part)| part.len() + usize::from(at > 0))
        .sum();
    format!(
        "{}{}{}",
        &word[..start],
        "*".repeat(length),
        &word[start + length..]
    )
}
