//! What a release has stored opens whole, and its manual's examples still hold.
