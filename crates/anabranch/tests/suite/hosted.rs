//! Databases as they are really run.
