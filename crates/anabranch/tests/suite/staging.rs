//! Who can read staged rows, and what a commit keeps of the file that it replaces.
