//! Standard output and standard error. A reader that has gone away is no error.

use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anabranch_core::Monitor;
use anabranch_pipeline::Diagnostic;
use indicatif::{HumanCount, ProgressBar};
use miette::Severity;

use crate::Error;
use crate::origin::Origin;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

pub(super) fn data(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Error> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::failed(format!("standard output: {error}")))
        }
        _ => Ok(()),
    }
}

pub(super) fn note(text: &str) {
    io::stderr().write_all(text.as_bytes()).ok();
}

pub(super) fn error(error: &Error) {
    note(&rendered(error));
}

pub(super) fn rendered(error: &Error) -> String {
    error.render(is_in_colour())
}

pub(super) fn warnings(origin: &Origin, warnings: &[Diagnostic]) {
    note(&origin.render(warnings, Severity::Warning, is_in_colour()));
}

fn is_in_colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Does `work`, and meanwhile shows on a terminal how far it is.
pub(super) fn with_progress<T>(monitor: &Monitor, is_wanted: bool, work: impl FnOnce() -> T) -> T {
    if !is_wanted || !io::stderr().is_terminal() {
        return work();
    }
    let (working, ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let spinner = ProgressBar::new_spinner();
            while ended.recv_timeout(PROGRESS_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                spinner.set_message(format!(
                    "{} rows read in {} s",
                    HumanCount(monitor.rows_read()),
                    spinner.elapsed().as_secs()
                ));
                spinner.tick();
            }
            spinner.finish_and_clear();
        });
        let _working = working;
        work()
    })
}
