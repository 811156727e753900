//! Secrets appear in no output.
