//! Keeps the environment's values and the passwords of URLs out of all output.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The characters of a long value that a message shows, before `...`.
pub const ABBREVIATED_LENGTH: usize = 60;

/// The values that came from the environment, and so must appear in no output.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Secrets(BTreeMap<String, String>);

impl Secrets {
    /// A shorter value, such as a count, is no secret, and would match all over a message.
    const MIN_LENGTH: usize = 4;

    pub(crate) fn get(&self, name: &str) -> Option<String> {
        self.0.get(name).cloned()
    }

    pub(crate) fn insert(&mut self, name: &str, value: &str) {
        self.0.insert(name.to_owned(), value.to_owned());
    }

    /// `text` with each secret replaced by the reference to it, and with the passwords of URLs masked.
    pub fn redact(&self, text: &str) -> String {
        self.with_variable_names(text)
    }

    /// `text` as it is stored in the name of a pipeline or a cursor: each variable's value is replaced by the reference
    /// to it, wherever it occurs. Targets hold these names, so the rule must never change.
    pub fn with_variable_names(&self, text: &str) -> String {
        let mut secrets: Vec<_> = self.0.iter().filter(|(_, value)| value.len() >= Self::MIN_LENGTH).collect();
        secrets.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
        let named = secrets.iter().fold(text.to_owned(), |text, (name, value)| {
            let reference = format!("${{env.{name}}}");
            let start: String = value.chars().take(ABBREVIATED_LENGTH).collect();
            text.replace(*value, &reference).replace(&format!("{start}..."), &reference)
        });
        named.split_inclusive(char::is_whitespace).map(mask_password).collect()
    }
}

/// Keeps the length, so that places in a redacted file stay right.
fn mask_password(word: &str) -> String {
    let masked = || {
        let (scheme, rest) = word.split_once("://")?;
        let (credentials, host) = rest.rsplit_once('@')?;
        let (user, password) = credentials.split_once(':')?;
        Some(format!("{scheme}://{user}:{}@{host}", "*".repeat(password.len())))
    };
    let word = masked().unwrap_or_else(|| word.to_owned());
    let Some(start) = ["?password=", "&password="].iter().find_map(|key| Some(word.find(key)? + key.len())) else {
        return word;
    };
    // An `&` that no option follows is the password's own.
    let parts =
        word[start..].trim_end().split('&').enumerate().take_while(|(at, part)| *at == 0 || !part.contains('='));
    let length = parts.map(|(at, part)| part.len() + usize::from(at > 0)).sum();
    format!("{}{}{}", &word[..start], "*".repeat(length), &word[start + length..])
}
