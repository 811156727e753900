//! Objects in S3 and the stores that speak its protocol.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anabranch_core::threads::{thread_refused, wait};
use anabranch_core::{Error, Result};
use anabranch_pipeline::Diagnostic;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use object_store::aws::AmazonS3;
use object_store::path::Path as Key;
use object_store::prefix::PrefixStore;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutResult, UpdateVersion};

use crate::bucket::{connect, failure, is_missing};
use crate::path::{SCHEME, Stamp};

const CALLS_AT_ONCE: usize = 16;

#[derive(Clone)]
pub struct Object {
    pub(crate) bucket: AmazonS3,
    pub key: Key,
    url: PathBuf,
}

/// The bucket and the key.
pub(crate) fn split(url: &Path) -> Result<(String, Key)> {
    let text = url.to_string_lossy();
    let rest = text.strip_prefix(SCHEME).unwrap_or_default();
    let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
    if bucket.is_empty()
        || !bucket
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c))
    {
        let invalid = Diagnostic::new("this URL names no bucket");
        return Err(invalid
            .help("write s3://bucket/key; credentials belong in the AWS_ variables")
            .into());
    }
    let invalid = |_| {
        Error::user(format!(
            "{text} has an empty part, `.`, `..` or a control character"
        ))
    };
    Ok((bucket.to_owned(), Key::parse(key).map_err(invalid)?))
}

/// Makes a call for each item, several at a time, since each mostly waits for the store.
pub(crate) fn side_by_side<T: Sync, R: Send>(
    items: &[T],
    call: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let work = |share: &[T]| share.iter().map(&call).collect::<Result<Vec<R>>>();
    std::thread::scope(|scope| {
        let shares = items.chunks(items.len().div_ceil(CALLS_AT_ONCE).max(1));
        let threads =
            shares.map(|share| std::thread::Builder::new().spawn_scoped(scope, || work(share)));
        let threads = threads
            .collect::<Result<Vec<_>, _>>()
            .map_err(thread_refused)?
            .into_iter();
        let panicked = |_| Err(Error::Bug("a call to the store panicked".to_owned()));
        threads
            .map(|thread| thread.join().unwrap_or_else(panicked))
            .flatten_ok()
            .collect()
    })
}

impl From<ObjectMeta> for Stamp {
    fn from(found: ObjectMeta) -> Self {
        Self {
            bytes: found.size,
            version: found.e_tag.unwrap_or_default(),
        }
    }
}

impl Object {
    /// `None` for a path on disk.
    pub fn at(path: &Path) -> Result<Option<Self>> {
        crate::path::is_object(path)
            .then(|| Self::new(path))
            .transpose()
    }

    pub fn new(url: &Path) -> Result<Self> {
        let (bucket, key) = split(url)?;
        Ok(Self {
            bucket: connect(&bucket, url)?,
            key,
            url: url.to_owned(),
        })
    }

    pub fn call<T>(&self, call: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        wait(call)?.map_err(|error| failure(&self.url, &error))
    }

    /// `None` if the store answers that there is no such thing.
    pub fn find<T>(
        &self,
        call: impl Future<Output = object_store::Result<T>>,
    ) -> Result<Option<T>> {
        self.call(async {
            match call.await {
                Err(error) if is_missing(&error) => Ok(None),
                other => other.map(Some),
            }
        })
    }

    pub fn head(&self) -> Result<Option<ObjectMeta>> {
        if self.key.as_ref().is_empty() {
            Ok(None)
        } else {
            self.find(self.bucket.head(&self.key))
        }
    }

    pub fn get(&self) -> Result<Option<Vec<u8>>> {
        self.find(async { Ok(self.bucket.get(&self.key).await?.bytes().await?.into()) })
    }

    /// `None` also if these credentials may not read it.
    pub fn get_if_allowed(&self) -> Result<Option<Vec<u8>>> {
        let found = self.find(async {
            match self.bucket.get(&self.key).await {
                Err(object_store::Error::PermissionDenied { .. }) => Ok(None),
                other => Ok(Some(other?.bytes().await?.into())),
            }
        });
        found.map(Option::flatten)
    }

    /// `None` if the condition of `mode` is not met.
    pub fn put(&self, text: &str, mode: PutMode) -> Result<Option<PutResult>> {
        use object_store::Error::{AlreadyExists, Precondition};
        self.call(async {
            match self
                .bucket
                .put_opts(&self.key, text.to_owned().into(), mode.into())
                .await
            {
                Err(AlreadyExists { .. } | Precondition { .. }) => Ok(None),
                other => other.map(Some),
            }
        })
    }

    /// Writes it, unless it has changed from `old`.
    pub fn put_over(&self, old: Option<Stamp>, text: &str) -> Result<()> {
        let update = |old: Stamp| {
            PutMode::Update(UpdateVersion {
                e_tag: Some(old.version),
                version: None,
            })
        };
        self.put(text, old.map_or(PutMode::Create, update))
            .map(drop)
    }

    /// `url` is in the same bucket.
    pub fn copy_to(&self, url: &Path) -> Result<()> {
        self.call(self.bucket.copy(&self.key, &split(url)?.1))
    }

    pub fn delete(&self) -> Result<()> {
        self.find(self.bucket.delete(&self.key)).map(drop)
    }

    pub(crate) fn has_children(&self) -> Result<bool> {
        self.call(async { self.bucket.list(Some(&self.key)).next().await.transpose() })
            .map(|first| first.is_some())
    }

    pub fn children(&self) -> Result<Vec<String>> {
        let found = self.call(self.bucket.list_with_delimiter(Some(&self.key)))?;
        let keys = found
            .objects
            .into_iter()
            .map(|object| object.location)
            .chain(found.common_prefixes);
        Ok(keys
            .filter(|key| *key != self.key)
            .filter_map(|key| Some(key.filename()?.to_owned()))
            .collect())
    }

    /// Every object below it, with its path from there.
    pub fn descendants(&self) -> Result<Vec<(PathBuf, Stamp)>> {
        let objects: Vec<ObjectMeta> =
            self.call(self.bucket.list(Some(&self.key)).try_collect())?;
        let below = objects.into_iter().filter_map(|object| {
            let path = Path::new(object.location.as_ref())
                .strip_prefix(self.key.as_ref())
                .ok()?
                .to_owned();
            Some((path, Stamp::from(object)))
        });
        let mut below = below.collect_vec();
        // Consoles make an empty object for a folder, and the library drops the `/` that would tell
        // it from a file.
        let folders: HashSet<PathBuf> = below
            .iter()
            .flat_map(|(path, _)| path.ancestors().skip(1))
            .unique()
            .map(Path::to_owned)
            .collect();
        below.retain(|(path, stamp)| {
            stamp.bytes > 0 || path.extension().is_some() && !folders.contains(path)
        });
        Ok(below)
    }

    /// Removes the objects that have these paths below it.
    pub fn delete_below<'a>(&self, paths: impl Iterator<Item = &'a PathBuf>) -> Result<()> {
        let keys: Vec<Key> = paths
            .map(|path| Ok(split(&self.url.join(path))?.1))
            .collect::<Result<_>>()?;
        self.call(
            self.bucket
                .delete_stream(futures::stream::iter(keys).map(Ok).boxed())
                .try_collect::<Vec<_>>(),
        )?;
        Ok(())
    }

    pub(crate) fn into_store(self) -> Arc<dyn ObjectStore> {
        Arc::new(PrefixStore::new(self.bucket, self.key))
    }
}
