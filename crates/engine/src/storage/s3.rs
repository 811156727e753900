//! Objects in S3 and the stores that speak its protocol. The `AWS_` variables say where, and as whom.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anabranch_pipeline::Diagnostic;
use futures::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path as Key;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutResult, RetryConfig};
use parking_lot::Mutex;

use super::Stamp;
use crate::error::{Error, Result};
use crate::threads::wait;

pub(super) const SCHEME: &str = "s3://";
/// How long a request is repeated while the store does not answer, or asks for patience.
const RETRY_FOR: Duration = Duration::from_secs(30);
/// One request moves 16 MiB at most.
const REQUEST_TIMEOUT: &str = "5min";

#[derive(Clone)]
pub(crate) struct Object {
    pub(super) bucket: AmazonS3,
    pub(super) key: Key,
    url: PathBuf,
}

/// The bucket and the key.
pub(super) fn split(url: &Path) -> Result<(String, Key)> {
    let text = url.to_string_lossy();
    let rest = text.strip_prefix(SCHEME).unwrap_or_default();
    let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
    if bucket.is_empty() || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c)) {
        let invalid = Diagnostic::new("this URL names no bucket");
        return Err(invalid.help("write s3://bucket/key; credentials belong in the AWS_ variables").into());
    }
    let invalid = |_| Error::user(format!("{text} has an empty part, `.`, `..` or a control character"));
    Ok((bucket.to_owned(), Key::parse(key).map_err(invalid)?))
}

fn connect(bucket: &str) -> object_store::Result<AmazonS3> {
    static BUCKETS: LazyLock<Mutex<HashMap<String, AmazonS3>>> = LazyLock::new(Mutex::default);
    let mut buckets = BUCKETS.lock();
    if let Some(known) = buckets.get(bucket) {
        return Ok(known.clone());
    }
    let store = AmazonS3Builder::from_env()
        .with_bucket_name(bucket)
        // Only an endpoint that the user has given can be plain HTTP.
        .with_allow_http(true)
        .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), REQUEST_TIMEOUT)
        .with_retry(RetryConfig { retry_timeout: RETRY_FOR, ..RetryConfig::default() })
        .build()?;
    Ok(buckets.entry(bucket.to_owned()).or_insert(store).clone())
}

/// The store's own words, without the rest of its answer, which may repeat the credentials.
fn failure(url: &Path, error: &object_store::Error) -> Error {
    let text = error.to_string();
    let element = |name| Some(text.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
    let root = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source()).last();
    let cause = match (element("Code"), element("Message"), error) {
        (Some(code), message, _) => format!("{} ({code})", message.unwrap_or_default().trim_end_matches('.')),
        (.., object_store::Error::PermissionDenied { .. }) => "access is denied".to_owned(),
        _ => root.map(ToString::to_string).unwrap_or_default(),
    };
    let failure = Diagnostic::new(format!("{}: {cause}", url.display()));
    match error {
        object_store::Error::NotFound { .. } => failure.into(),
        object_store::Error::Precondition { .. } => Error::user(format!("{} changed as it was read", url.display())),
        _ => Error::Unreachable(
            failure.help("check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and AWS_ENDPOINT_URL"),
        ),
    }
}

impl From<ObjectMeta> for Stamp {
    fn from(found: ObjectMeta) -> Self {
        Self { bytes: found.size, version: found.e_tag.unwrap_or_default() }
    }
}

impl Object {
    /// `None` for a path on disk.
    pub fn at(path: &Path) -> Result<Option<Self>> {
        super::is_object(path).then(|| Self::new(path)).transpose()
    }

    pub fn new(url: &Path) -> Result<Self> {
        let (bucket, key) = split(url)?;
        Ok(Self { bucket: connect(&bucket).map_err(|error| failure(url, &error))?, key, url: url.to_owned() })
    }

    pub(super) fn call<T>(&self, call: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        wait(call)?.map_err(|error| failure(&self.url, &error))
    }

    /// `None` if the store answers that there is no such thing.
    pub(super) fn find<T>(&self, call: impl Future<Output = object_store::Result<T>>) -> Result<Option<T>> {
        self.call(async {
            match call.await {
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                other => other.map(Some),
            }
        })
    }

    pub(super) fn head(&self) -> Result<Option<ObjectMeta>> {
        if self.key.as_ref().is_empty() { Ok(None) } else { self.find(self.bucket.head(&self.key)) }
    }

    pub(super) fn get(&self) -> Result<Option<Vec<u8>>> {
        self.find(async { Ok(self.bucket.get(&self.key).await?.bytes().await?.into()) })
    }

    /// `None` if the condition of `mode` is not met.
    pub(super) fn put(&self, text: &str, mode: PutMode) -> Result<Option<PutResult>> {
        use object_store::Error::{AlreadyExists, Precondition};
        self.call(async {
            match self.bucket.put_opts(&self.key, text.to_owned().into(), mode.into()).await {
                Err(AlreadyExists { .. } | Precondition { .. }) => Ok(None),
                other => other.map(Some),
            }
        })
    }

    pub(super) fn delete(&self) -> Result<()> {
        self.find(self.bucket.delete(&self.key)).map(drop)
    }

    pub(super) fn has_children(&self) -> Result<bool> {
        self.call(async { self.bucket.list(Some(&self.key)).next().await.transpose() }).map(|first| first.is_some())
    }

    pub(super) fn children(&self) -> Result<Vec<String>> {
        let found = self.call(self.bucket.list_with_delimiter(Some(&self.key)))?;
        let keys = found.objects.into_iter().map(|object| object.location).chain(found.common_prefixes);
        Ok(keys.filter(|key| *key != self.key).filter_map(|key| Some(key.filename()?.to_owned())).collect())
    }

    /// Every object below it, with its path from there.
    pub fn descendants(&self) -> Result<Vec<(PathBuf, Stamp)>> {
        let objects: Vec<ObjectMeta> = self.call(self.bucket.list(Some(&self.key)).try_collect())?;
        let below = objects.into_iter().filter_map(|object| {
            let path = Path::new(object.location.as_ref()).strip_prefix(self.key.as_ref()).ok()?.to_owned();
            // Consoles make an empty object for a folder.
            (object.size > 0 || path.extension().is_some()).then(|| (path, object.into()))
        });
        Ok(below.collect())
    }

    /// Removes the objects that have these paths below it.
    pub fn delete_below<'a>(&self, paths: impl Iterator<Item = &'a PathBuf>) -> Result<()> {
        let keys: Vec<Key> = paths.map(|path| Ok(split(&self.url.join(path))?.1)).collect::<Result<_>>()?;
        self.call(self.bucket.delete_stream(futures::stream::iter(keys).map(Ok).boxed()).try_collect::<Vec<_>>())?;
        Ok(())
    }

    pub(super) fn into_store(self) -> Arc<dyn ObjectStore> {
        Arc::new(PrefixStore::new(self.bucket, self.key))
    }
}
