//! The names of columns. A name that starts with a NUL is hidden from the user: it belongs to the
//! plan.

use anabranch_pipeline::Diagnostic;
use itertools::Itertools;

pub fn is_hidden(name: &str) -> bool {
    name.starts_with('\0')
}

/// A column's name as a message shows it.
pub fn shown(name: &str) -> &str {
    name.rsplit('\0').next().unwrap_or(name)
}

/// The one of `known` that `name` means: the exact match, else the only one that differs in letter
/// case alone.
pub fn resolve<'a>(
    name: &str,
    known: impl Iterator<Item = &'a str> + Clone,
) -> Result<&'a str, Diagnostic> {
    if let Some(exact) = known.clone().find(|known| *known == name) {
        return Ok(exact);
    }
    let lower = name.to_lowercase();
    match known
        .clone()
        .filter(|known| known.to_lowercase() == lower)
        .collect_vec()[..]
    {
        [only] => Ok(only),
        [] => Err(Diagnostic::unknown(
            "column",
            name,
            known.filter(|known| !is_hidden(known)),
        )),
        ref several => Err(Diagnostic::new(format!(
            "`{name}` could mean `{}`",
            several.join("` or `")
        ))
        .help("write it in the column's own letter case")),
    }
}
