//! Sets this process up for work.

use std::sync::Arc;

use anabranch_core::{Monitor, OrLog};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::Error;

const MAX_NAME_LENGTH: usize = 100;

/// A monitor that Ctrl-C and SIGTERM cancel.
pub(super) fn prepare() -> Result<Arc<Monitor>, Error> {
    prepare_with(Monitor::default())
}

/// Has Ctrl-C and SIGTERM cancel `monitor`.
pub(super) fn prepare_with(monitor: Monitor) -> Result<Arc<Monitor>, Error> {
    let monitor = Arc::new(monitor);
    let cancelled = monitor.clone();
    prepare_to(move || cancelled.cancel()).map(|()| monitor)
}

/// A token that Ctrl-C and SIGTERM cancel.
pub(super) fn stop_token() -> Result<CancellationToken, Error> {
    let token = CancellationToken::new();
    let cancelled = token.clone();
    prepare_to(move || cancelled.cancel()).map(|()| token)
}

/// The name of an executor or a worker: the `given` one, or else the host's name and this process's
/// id.
pub(super) fn name(given: Option<String>) -> Result<String, Error> {
    let name = given.unwrap_or_else(|| {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        format!("{}-{}", host.trim(), std::process::id())
    });
    if !(1..=MAX_NAME_LENGTH).contains(&name.len())
        || name.contains(|c: char| c.is_control() || c == '`')
    {
        return Err(Error::invalid(format!(
            "a name has 1 to {MAX_NAME_LENGTH} bytes, and no backtick or control code"
        )));
    }
    Ok(name)
}

/// Each target holds a file open, and there may be one for each partition. A scheduler has sockets
/// for each executor.
pub(super) fn allow_many_files() {
    let most = getrlimit(Resource::Nofile).maximum;
    // The lower limit serves where this fails.
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: most,
            maximum: most,
        },
    )
    .or_log("raise the limit of open files");
}

/// The first signal calls `stop`. A second ends the process at once, which is as safe as a kill.
fn prepare_to(stop: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    allow_many_files();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()
        .map_err(Error::failed)?;
    let listen = |kind| {
        let _entered = runtime.enter();
        signal(kind).map_err(Error::failed)
    };
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    // With a handler, going past a limit on file size is an error like a full disk, and not the end
    // of the process.
    drop(listen(SignalKind::from_raw(Signal::XFSZ.as_raw()))?);

    std::thread::spawn(move || {
        let mut next_signal = || {
            runtime.block_on(async {
                tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            })
        };
        next_signal();
        stop();
        next_signal();
        std::process::exit(1);
    });
    Ok(())
}
