//! Replaces `${name}` and `${env.NAME}`, in the way that keeps a value text where it is used.

use std::fmt::Write;
use std::ops::Range;

use chrono::Utc;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::secrets::{Substitution, is_password_name};
use crate::values::COLUMN_MARK;
use crate::{Diagnostic, MASK, Parameters, moment};

/// The characters of a value that are percent-encoded in a URL.
pub const RESERVED_IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Where a `${...}` has put its value, and what stood between its braces.
type Reference<'t> = (Range<usize>, &'t str);

/// What a text is for.
#[derive(Clone, Copy)]
pub(crate) enum Usage<'a> {
    Text,
    /// A target, in which these columns may stand. They are marked, and `${partition}` becomes a NUL.
    Target(&'a [&'a str]),
    /// A file that is copied, moved or deleted.
    Path,
    /// The same as a glob, in which a value matches only itself.
    Glob,
    /// A URL, in whose path and query a value is percent-encoded.
    Url,
}

/// A part of a text that has `${...}` in it.
#[derive(Clone, Debug)]
pub enum Piece {
    /// What the file's author wrote.
    Written(String),
    /// The value of a parameter or of an environment variable.
    Value(String),
    /// What stood between the braces of a `${...}` that gets its value later.
    Deferred(String),
}

impl Parameters {
    /// Replaces each `${...}` once; `$${` stands for `${`.
    pub(crate) fn substitute(&self, text: &str, usage: Usage<'_>) -> Result<String, Diagnostic> {
        self.expand(text, usage, &|_| false).map(|(text, _)| text)
    }

    /// Cuts `text` at each `${...}`, and looks up the references that are not deferred. In a URL's
    /// path and query, their values are percent-encoded.
    pub fn pieces(
        &self,
        text: &str,
        is_url: bool,
        is_deferred: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<Piece>, Diagnostic> {
        let usage = if is_url { Usage::Url } else { Usage::Text };
        let (expanded, references) = self.expand(text, usage, is_deferred)?;
        let mut pieces = Vec::new();
        let mut done = 0;
        for (place, reference) in references {
            pieces.push(Piece::Written(expanded[done..place.start].to_owned()));
            done = place.end;
            pieces.push(match is_deferred(reference) {
                true => Piece::Deferred(reference.to_owned()),
                false => Piece::Value(expanded[place].to_owned()),
            });
        }
        pieces.push(Piece::Written(expanded[done..].to_owned()));
        pieces.retain(|piece| !matches!(piece, Piece::Written(text) if text.is_empty()));
        Ok(pieces)
    }

    /// The substituted text, and the place in it of each reference. A deferred one leaves no text.
    fn expand<'t>(
        &self,
        text: &'t str,
        usage: Usage<'_>,
        is_deferred: &dyn Fn(&str) -> bool,
    ) -> Result<(String, Vec<Reference<'t>>), Diagnostic> {
        let mut result = String::new();
        let mut references = Vec::new();
        let mut substitutions = Vec::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            result.push_str(before);
            if before.ends_with('$') {
                result.push('{');
                rest = after;
                continue;
            }
            let unclosed = || {
                Diagnostic::new("`${` has no closing `}`")
                    .help("for the characters themselves, write `$${`")
            };
            let (reference, after) = after.split_once('}').ok_or_else(unclosed)?;
            let start = result.len();
            match (reference, usage) {
                _ if is_deferred(reference) => {}
                (column, Usage::Target(columns)) if columns.contains(&column) => {
                    result.extend(
                        [COLUMN_MARK]
                            .into_iter()
                            .chain(column.chars())
                            .chain([COLUMN_MARK]),
                    );
                }
                ("partition", Usage::Target(_)) => result.push('\0'),
                ("partition", _) => {
                    return Err(Diagnostic::new(
                        "`${partition}` can stand only in the target of a `write`",
                    ));
                }
                _ => {
                    let value = self.look_up(reference)?;
                    self.check_place(reference, [&result, &value, after], usage)?;
                    result += &quoted(reference, value, &result, usage);
                    substitutions.push(Substitution {
                        range: start..result.len(),
                        replacement: replacement(reference),
                    });
                }
            }
            references.push((start..result.len(), reference));
            if result.len() > crate::MAX_FILE_BYTES {
                return Err(Diagnostic::new(
                    "this value grows larger than a pipeline file may be",
                ));
            }
            rest = after;
        }
        result.push_str(rest);
        self.secrets.lock().learn(&result, &substitutions);
        Ok((result, references))
    }

    /// The way back from [`Self::template_of`].
    pub fn filled(&self, template: &str) -> Result<String, Diagnostic> {
        self.substitute(template, Usage::Text)
    }

    /// The URL of the project's connection of this name, if there is one.
    pub fn connection(&self, name: &str) -> Option<Result<String, Diagnostic>> {
        let connections = self.connections.as_ref()?;
        let node = connections.nodes.get(name)?;
        let url = connections.params.filled(node.text().unwrap_or_default());
        Some(url.map_err(|error| error.at(node.span)))
    }

    /// Refuses a value that would make a path lead elsewhere than its author meant.
    fn check_place(
        &self,
        reference: &str,
        [before, value, after]: [&str; 3],
        usage: Usage<'_>,
    ) -> Result<(), Diagnostic> {
        if matches!(usage, Usage::Text) {
            return Ok(());
        }
        let is_whole_name = (before.is_empty() || before.ends_with('/'))
            && (after.is_empty() || after.starts_with('/'));
        let is_nothing = value.split('/').all(|name| ["", "."].contains(&name));
        let may_be_data = self.values.get(reference).is_some_and(|it| it.may_be_data);
        let is_inside = may_be_data && !before.is_empty();
        let cause = match usage {
            _ if is_inside && value.split('/').any(|name| name == "..") => {
                "leads out of the folder"
            }
            Usage::Url => return Ok(()),
            _ if is_inside && is_whole_name && is_nothing => "names nothing in the folder",
            Usage::Path | Usage::Glob if is_whole_name && value.is_empty() => "is empty",
            _ => return Ok(()),
        };
        Err(Diagnostic::new(format!(
            "the value of `{reference}` {cause}, so it cannot stand in this path"
        )))
    }

    /// Whether `${reference}` names a parameter that is null, or with a `?` an unset variable of the
    /// environment.
    pub(crate) fn is_null(&self, reference: &str) -> bool {
        let name = reference.trim_end_matches('?');
        match name.starts_with("env.") {
            true => name != reference && self.look_up(name).is_err(),
            false => self.get(name).is_ok_and(|it| it.text.is_none()),
        }
    }

    fn look_up(&self, reference: &str) -> Result<String, Diagnostic> {
        if let Some(plain) = reference.strip_suffix('?').filter(|it| !it.contains(':')) {
            return match self.is_null(reference) {
                true => Ok(String::new()),
                false => self.look_up(plain),
            };
        }
        if let Some(plain) = reference.strip_suffix(":url") {
            let value = self.look_up(plain)?;
            let Some(name) = reference.strip_prefix("env.") else {
                return Ok(utf8_percent_encode(&value, RESERVED_IN_URL).to_string());
            };
            let encoded = utf8_percent_encode(&value, NON_ALPHANUMERIC).to_string();
            self.secrets.lock().insert(name, &encoded);
            return Ok(encoded);
        }
        if let Some(name) = reference.strip_prefix("env.") {
            let value = self
                .environment
                .as_ref()
                .map_or_else(|| std::env::var(name).ok(), |given| given.get(name));
            let value = value.ok_or_else(|| {
                Diagnostic::new(format!("the environment variable `{name}` is not set"))
            })?;
            self.secrets.lock().insert(name, &value);
            return Ok(value);
        }
        let (name, format) = reference
            .split_once(':')
            .map_or((reference, None), |(name, format)| (name, Some(format)));
        let text = self.text_of(name)?;
        let Some(format) = format else {
            return Ok(text);
        };
        let time = moment(&text, &Utc).map_err(|_| {
            Diagnostic::new(format!(
                "only a date or a time takes a format, and `{name}` is neither"
            ))
        })?;
        let mut formatted = String::new();
        write!(formatted, "{}", time.format(format)).map_err(|_| {
            Diagnostic::new(format!("`{format}` is not a time format")).help("an example: %Y/%m/%d")
        })?;
        Ok(formatted)
    }
}

/// The `value` of `reference`, as it stands after `before`.
fn quoted(reference: &str, value: String, before: &str, usage: Usage<'_>) -> String {
    let is_past_host = || {
        before
            .split_once("://")
            .is_some_and(|(_, rest)| rest.contains(['/', '?']))
    };
    match usage {
        Usage::Glob => glob::Pattern::escape(&value),
        // A time's format may well hold slashes, and `:url` has encoded its value.
        Usage::Url if is_past_host() && !reference.contains(':') => {
            utf8_percent_encode(&value, RESERVED_IN_URL).to_string()
        }
        _ => value,
    }
}

/// What output shows in place of the value of `${reference}`, if that value is a secret.
fn replacement(reference: &str) -> Option<String> {
    match reference.starts_with("env.") {
        true => Some(format!("${{{}}}", reference.trim_end_matches('?'))),
        false => is_password_name(reference.trim_end_matches(":url")).then(|| MASK.to_owned()),
    }
}
