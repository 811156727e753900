//! Everything that is guessed about a file, under one rule.
//!
//! Where a file can be read in two ways that give different values, take the way that the file's
//! own evidence settles, or refuse and name the option that settles it. What one column or file
//! shows never overrides what another shows. Evidence comes from a file's first
//! [`crate::files::chunks::SAMPLE_BYTES`] and its last rows, whatever the settings are.

pub(crate) mod delimiter;
pub(crate) mod ending;
pub(crate) mod header;

pub(crate) fn filled(row: &[String]) -> usize {
    row.iter().filter(|cell| !cell.is_empty()).count()
}
