//! A read sees one version of its source.
