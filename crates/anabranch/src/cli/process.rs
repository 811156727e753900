//! Sets this process up for a run.

use std::sync::Arc;

use anabranch_engine::Monitor;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::Error;

/// A monitor that Ctrl-C and SIGTERM cancel. A second signal ends the process at once, which is as safe as a kill.
pub(super) fn prepare() -> Result<Arc<Monitor>, Error> {
    // Each target holds a file open, and there may be one for each partition. The lower limit serves where this fails.
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).ok();

    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().map_err(Error::failed)?;
    let listen = |kind| {
        let _entered = runtime.enter();
        signal(kind).map_err(Error::failed)
    };
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    // With a handler, going past a limit on file size is an error like a full disk, and not the end of the process.
    drop(listen(SignalKind::from_raw(Signal::XFSZ.as_raw()))?);

    let monitor = Arc::new(Monitor::default());
    let cancelled = monitor.clone();
    std::thread::spawn(move || {
        let mut next_signal = || {
            runtime.block_on(async {
                tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            })
        };
        next_signal();
        cancelled.cancel();
        next_signal();
        std::process::exit(1);
    });
    Ok(monitor)
}
