//! Incremental loads take each row once. `tests/scripts/cursors.md` has the cases that need only a
//! shell.

mod databases;
mod evolution;
mod kills;

use crate::sandbox::Sandbox;

/// Runs the `anabranch cursor` command called `name` that `refusal` names.
fn settle(sandbox: &Sandbox, refusal: &str, name: &str) {
    let command = refusal
        .split('`')
        .find(|part| part.starts_with(&format!("anabranch cursor {name} ")));
    sandbox.printed(
        command.unwrap_or_else(|| panic!("the refusal names no `cursor {name}`:\n{refusal}")),
    );
}
