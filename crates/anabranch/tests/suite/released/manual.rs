//! The `console` blocks of a release's manual, run as they were against today's program.

use super::unpacked;
use crate::sandbox::Sandbox;
use crate::scripts::runner::run_script_of;
use crate::servers::{Kind, Server};

/// The pages whose examples need a server.
const SERVERS: [(&str, Kind); 2] = [
    ("docs/databases.md", Kind::Sqlite),
    ("docs/s3.md", Kind::S3),
];

/// An example that a later change has broken on purpose, with what `CHANGELOG.md` tells its users
/// to do.
struct Upgrade {
    release: &'static str,
    page: &'static str,
    /// It occurs once in the page.
    old: &'static str,
    new: &'static str,
}

const UPGRADES: &[Upgrade] = &[];

macro_rules! tests {
    ($release:literal) => {
        #[test]
        fn its_manual_still_holds() {
            super::manual::still_holds($release);
        }
    };
}
pub(super) use tests;

pub fn still_holds(release: &str) {
    let manual = unpacked(release, "manual.tar.gz");
    for Upgrade { page, old, new, .. } in
        UPGRADES.iter().filter(|upgrade| upgrade.release == release)
    {
        let text = manual.read(page);
        assert_eq!(text.matches(old).count(), 1, "{page}: {old}");
        manual.write(page, text.replace(old, new));
    }
    let pages = manual.printed("grep -l '^```console' README.md docs/*.md");
    // Each page has a thread, so that the failure of one does not hide those of the others.
    let failed: Vec<_> = pages
        .lines()
        .filter(|page| {
            std::thread::scope(|scope| scope.spawn(|| run_page(&manual, page)).join().is_err())
        })
        .collect();
    assert!(
        failed.is_empty(),
        "examples of {release} have changed in {failed:?}"
    );
}

fn run_page(manual: &Sandbox, page: &str) {
    let run = |sandbox: &Sandbox| run_script_of(&manual.path(""), sandbox, page, "", None);
    match SERVERS.iter().find(|(name, _)| *name == page) {
        Some((_, kind)) => run(&Server::start(*kind).sandbox),
        None => run(&Sandbox::new()),
    }
}
