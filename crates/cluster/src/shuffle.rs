//! Blocks as Ballista's shuffle files: Arrow streams in an executor's work folder, which its Flight
//! service serves.

use std::fs::{self, File};
use std::io::BufWriter;
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anabranch_core::{AtPath, Error, Restart, Result};
use anabranch_engine::runtime::{BlockId, Shuffle};
use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use arrow::ipc::writer::StreamWriter;
use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::client::{BallistaClient, BlockDataStream};
use ballista_core::error::BallistaError;
use ballista_core::execution_plans::create_shuffle_path;
use ballista_core::extension::BallistaConfigGrpcEndpoint;
use ballista_core::serde::scheduler::{PartitionId, ShuffleLayout};
use futures::{TryStreamExt, stream};
use tokio::runtime::Handle;
use tokio::sync::OnceCell;

use crate::Key;
use crate::address::host;
use crate::wire::{MAX_MESSAGE_BYTES, Peer, Submission, watchful};

/// Enough that a block crosses a fast link with no pause.
const STREAM_WINDOW: u32 = 8 << 20;
/// So large that no block that waits to be read holds up another.
const CONNECTION_WINDOW: u32 = i32::MAX as u32;

/// The blocks of one attempt.
pub(crate) struct Blocks {
    key: String,
    peers: Vec<Arc<Remote>>,
    /// Set on a worker.
    home: Option<Home>,
    /// Where connections live. The engine's threads do no network I/O.
    network: Handle,
}

/// Where a worker keeps its blocks.
pub(crate) struct Home {
    pub work_folder: PathBuf,
    pub worker: usize,
}

struct Remote {
    peer: Peer,
    cluster_key: Key,
    client: OnceCell<BallistaClient>,
}

/// A block's name, in Ballista's terms.
struct Name {
    partition: PartitionId,
    file: u64,
}

impl Name {
    fn path(&self, work_folder: &Path) -> Result<PathBuf> {
        let PartitionId {
            job_id,
            stage_id,
            partition_id,
        } = &self.partition;
        Ok(create_shuffle_path(
            work_folder,
            job_id,
            *stage_id,
            *partition_id,
            Some(self.file),
            false,
        )?)
    }
}

impl Blocks {
    pub fn new(submission: &Submission, cluster_key: &Key, home: Option<Home>) -> Self {
        let remote = |peer: &Peer| {
            Arc::new(Remote {
                peer: peer.clone(),
                cluster_key: cluster_key.clone(),
                client: OnceCell::new(),
            })
        };
        let peers = submission.workers.iter().map(remote).collect();
        Self {
            key: submission.key.clone(),
            peers,
            home,
            network: Handle::current(),
        }
    }

    /// One executor may stand for several workers, so each has a folder.
    fn folder(&self, worker: usize) -> String {
        format!("{}-{worker}", self.key)
    }

    fn own_folder(&self) -> Option<PathBuf> {
        self.home
            .as_ref()
            .map(|home| home.work_folder.join(self.folder(home.worker)))
    }

    fn name(&self, worker: usize, BlockId { stream, number }: BlockId) -> Name {
        let job_id = JobId::new(self.folder(worker));
        let partition = PartitionId {
            job_id,
            stage_id: stream.group,
            partition_id: stream.sender,
        };
        Name {
            partition,
            file: (stream.receiver as u64) << 32 | number as u64,
        }
    }
}

#[async_trait]
impl Shuffle for Blocks {
    fn put(&self, block: BlockId, batches: &[RecordBatch]) -> Result<()> {
        let (Some(home), [first, ..]) = (&self.home, batches) else {
            return Err(Error::Bug(
                "a block is empty, or was written on the client".to_owned(),
            ));
        };
        let path = self.name(home.worker, block).path(&home.work_folder)?;
        let create = || {
            File::options()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o600)
                .open(&path)
        };
        let file = path
            .parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| create());
        let file = BufWriter::new(file.at_path(&home.work_folder)?);
        let written = StreamWriter::try_new(file, first.schema_ref()).and_then(|mut writer| {
            batches.iter().try_for_each(|batch| writer.write(batch))?;
            writer.finish().and_then(|()| writer.flush())
        });
        match written {
            Err(ArrowError::IoError(_, cause)) => Err(cause).at_path(&home.work_folder),
            other => Ok(other?),
        }
    }

    fn discard(&self, group: usize) {
        // Whatever stays goes with the attempt.
        self.own_folder()
            .map(|folder| fs::remove_dir_all(folder.join(group.to_string())));
    }

    async fn get(&self, worker: usize, block: BlockId) -> Result<Vec<RecordBatch>> {
        let name = self.name(worker, block);
        let remote = self.peers[worker].clone();
        let fetched = match self
            .home
            .as_ref()
            .filter(|home| self.peers[home.worker].peer.id == remote.peer.id)
        {
            Some(home) => read(&name.path(&home.work_folder)?).await,
            None => {
                self.network
                    .spawn(async move { remote.fetch(name).await })
                    .await?
            }
        };
        fetched.map_err(|error| {
            Error::Restart(Restart::Lost {
                worker: Some(worker),
                cause: describe(&error, self.peers[worker].peer.address),
            })
        })
    }
}

impl Drop for Blocks {
    fn drop(&mut self) {
        // Whatever stays goes with the executor's work folder.
        self.own_folder().map(fs::remove_dir_all);
    }
}

async fn read(path: &Path) -> Result<Vec<RecordBatch>, BallistaError> {
    Ok(
        BlockDataStream::try_new(stream::iter([Ok(fs::read(path)?.into())]))
            .await?
            .try_collect()
            .await?,
    )
}

impl Remote {
    async fn fetch(
        &self,
        Name { partition, file }: Name,
    ) -> Result<Vec<RecordBatch>, BallistaError> {
        let Peer { id, address } = &self.peer;
        let connect = async || {
            let key = self.cluster_key.clone();
            let endpoint = BallistaConfigGrpcEndpoint::new(Arc::new(move |plain| {
                Ok(key.secure(watchful(plain))?)
            }));
            let uses_tls = true;
            let tries = 1;
            let pause = 0;
            BallistaClient::try_new(
                &host(address.ip()),
                address.port(),
                MAX_MESSAGE_BYTES,
                uses_tls,
                Some(Arc::new(endpoint)),
                tries,
                pause,
                CONNECTION_WINDOW,
                STREAM_WINDOW,
            )
            .await
        };
        let mut client = self.client.get_or_try_init(connect).await?.clone();
        let batches = client
            .fetch_partition(
                id,
                &partition,
                Some(file),
                ShuffleLayout::Passthrough,
                false,
            )
            .await?;
        Ok(batches.try_collect().await?)
    }
}

/// Ballista's own messages are dumps of gRPC's structures.
fn describe(error: &BallistaError, address: SocketAddr) -> String {
    match error {
        BallistaError::IoError(cause) => format!("a shuffle file cannot be read: {cause}"),
        BallistaError::GrpcConnectionError(_) => format!("{address} cannot be reached"),
        _ => format!("the connection to {address} broke, or a shuffle file is gone"),
    }
}
