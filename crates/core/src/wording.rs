//! Wording that messages share.

use itertools::Itertools;

use crate::names::shown;

/// `1 row` or `2 rows`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Column names as a message lists them.
pub fn listed(columns: &[String]) -> String {
    columns.iter().map(|column| shown(column)).join(", ")
}

/// Keeps a user's text from being read as Mermaid or HTML.
pub fn mermaid_text(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || " _,.:/()*+-='".contains(c);
    text.chars()
        .map(|c| {
            if is_plain(c) {
                c.to_string()
            } else {
                format!("#{};", u32::from(c))
            }
        })
        .collect()
}
