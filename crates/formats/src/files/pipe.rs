//! Turns code that writes bytes into something that can be read, with a thread between the two.

use std::io::{self, BufWriter, Cursor, Read, Write};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use anabranch_core::panics::guarded;
use anabranch_core::{AtPath, Error, Result, threads};

const BLOCK_BYTES: usize = 64 << 10;
const BLOCKS_AHEAD: usize = 8;

struct Inlet(SyncSender<Result<Vec<u8>>>);

struct Outlet {
    blocks: Receiver<Result<Vec<u8>>>,
    current: Cursor<Vec<u8>>,
}

/// What `produce` writes from the file called `name`, and then its error. Its writes fail once the
/// reader is dropped.
pub(crate) fn piped(
    name: &str,
    produce: impl FnOnce(&mut dyn Write) -> Result<()> + Send + 'static,
) -> Result<Box<dyn Read + Send>> {
    let (sender, blocks) = sync_channel(BLOCKS_AHEAD);
    let name = name.to_owned();
    let work = move || {
        let mut out = BufWriter::with_capacity(BLOCK_BYTES, Inlet(sender.clone()));
        let produced = guarded(|| produce(&mut out))
            .unwrap_or_else(|| Err(Error::user(format!("{name} is damaged"))));
        if let Err(error) = out.flush().at_path(&name).and(produced) {
            // If this fails too, nobody is reading any more.
            sender.send(Err(error)).ok();
        }
    };
    threads::planner()
        .spawn(work)
        .map_err(threads::thread_refused)?;
    Ok(Box::new(Outlet {
        blocks,
        current: Cursor::default(),
    }))
}

impl Write for Inlet {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0
            .send(Ok(bytes.to_vec()))
            .map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Outlet {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.position() == self.current.get_ref().len() as u64 {
            let Ok(block) = self.blocks.recv() else { break };
            self.current = Cursor::new(block.map_err(io::Error::other)?);
        }
        self.current.read(buffer)
    }
}
