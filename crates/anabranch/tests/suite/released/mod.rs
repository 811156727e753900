//! What a release has stored opens whole, and its manual's examples still hold.
//!
//! Each release has a folder in `tests/releases`, with two archives that never change:
//!
//! - `manual.tar.gz`, from `git archive --format=tar.gz RELEASE README.md 'docs/*.md' examples`.
//! - `stored.tar.gz`: four pipelines and their inputs, with the tables, folders, database and job
//!   state that the release's program has made of them. `stored` says what those hold.
//!
//! To add a release, make the two archives in a new folder, and name that folder in `releases!`
//! below.

mod manual;
mod stored;

use crate::sandbox::{Sandbox, repository};

macro_rules! releases {
    ($($name:ident: $folder:literal,)*) => {
        $(
            mod $name {
                super::manual::tests!($folder);
                super::stored::tests!($folder);
            }
        )*

        #[test]
        fn every_release_is_listed() {
            let folders = std::fs::read_dir(repository().join(RELEASES)).unwrap();
            let folders = folders.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
            assert_eq!(crate::sandbox::sorted(folders), crate::sandbox::sorted(vec![$($folder),*]));
        }
    };
}

releases! {
    release_18ffe3c: "18ffe3c",
}

const RELEASES: &str = "crates/anabranch/tests/releases";

/// A sandbox that holds the content of one of a release's archives.
fn unpacked(release: &str, archive: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let archive = repository().join(RELEASES).join(release).join(archive);
    let mut tar = sandbox.command("tar");
    assert!(
        tar.args(["--no-same-owner", "-xzf"])
            .arg(archive)
            .status()
            .unwrap()
            .success()
    );
    sandbox
}
