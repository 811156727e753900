//! `anabranch cursor`.

use anabranch_engine::CursorView;
use anabranch_engine::connector::counted;
use clap::{Args, Subcommand};

use super::args::FileArgs;
use super::listing::Listing;
use super::{console, process};
use crate::{Error, Registry};

#[derive(Subcommand)]
pub(super) enum CursorCommand {
    /// Show how far each incremental read has come
    #[command(after_help = "Example:\n  anabranch cursor show nightly.yaml --json")]
    Show(CursorArgs),
    /// Forget the cursors, so that the next run reads everything again. The targets keep their rows
    #[command(after_help = "Example:\n  anabranch cursor reset nightly.yaml --step orders")]
    Reset(CursorArgs),
}

#[derive(Args)]
pub(super) struct CursorArgs {
    #[command(flatten)]
    pipeline: FileArgs,
    /// Only the cursor of this step
    #[arg(long)]
    step: Option<String>,
    #[command(flatten)]
    listing: Listing,
}

pub(super) fn execute(command: CursorCommand, registry: Registry) -> Result<(), Error> {
    let resets = matches!(command, CursorCommand::Reset(_));
    let (CursorCommand::Show(arguments) | CursorCommand::Reset(arguments)) = command;
    let CursorArgs { pipeline, step, listing } = arguments;
    let cursors = pipeline.load(registry)?.with_job(process::prepare()?, |job| job.cursors(step.as_deref(), resets))?;
    listing.print(&cursors, ["step", "position", "kept in", "moved by run"], |cursor| {
        [cursor.step.clone(), position(cursor), cursor.target.clone(), cursor.run_id.clone().unwrap_or_default()]
    })?;
    if resets {
        let count = cursors.iter().filter(|cursor| cursor.run_id.is_some()).count();
        console::note(&format!("reset {}\n", counted(count as u64, "cursor")));
    }
    Ok(())
}

fn position(cursor: &CursorView) -> String {
    match (&cursor.files, &cursor.column, &cursor.value) {
        (Some(files), ..) => counted(files.len() as u64, "file"),
        (_, Some(column), Some(value)) => format!("{column} = {value}"),
        _ => "at the start".to_owned(),
    }
}
