//! Where a cluster's key is kept, and who makes it.

use std::path::PathBuf;

use anabranch_cluster::Key;
use anabranch_pipeline::Diagnostic;

use crate::{Error, private};

/// Names the key's file, for every process and client of a cluster.
pub(super) const KEY_VARIABLE: &str = "ANABRANCH_CLUSTER_KEY";

pub(super) struct KeyFile {
    pub path: PathBuf,
    is_default: bool,
}

impl KeyFile {
    /// The file that the user has `named`, or else the one in which all of this user's processes
    /// look.
    pub fn new(named: Option<PathBuf>) -> Result<Self, Error> {
        if let Some(path) = named {
            return Ok(Self {
                path,
                is_default: false,
            });
        }
        let config = std::env::var_os("XDG_CONFIG_HOME")
            .map(PathBuf::from)
            .filter(|folder| folder.is_absolute());
        let config = config.or_else(|| Some(std::env::home_dir()?.join(".config")));
        let config = config.ok_or_else(|| {
            Error::failed(format!(
                "there is no home folder for the cluster key; name its file in {KEY_VARIABLE}"
            ))
        })?;
        Ok(Self {
            path: config.join("anabranch/cluster.key"),
            is_default: true,
        })
    }

    pub fn read(&self) -> Result<Key, Error> {
        if self.is_missing() {
            let help = format!(
                "copy the scheduler's key there, or name its file in {KEY_VARIABLE}; `anabranch cluster key` makes one"
            );
            let missing = Diagnostic::new(format!(
                "there is no cluster key at {}",
                self.path.display()
            ));
            return Err(Error::failed_because(missing.help(help)));
        }
        Key::parse(&private::read_secret(&self.path)?, &self.path).map_err(Error::failed_because)
    }

    /// The key for a client. If there is neither a key nor a scheduler, it is the scheduler that
    /// the user must start.
    pub async fn read_for(&self, scheduler: &str) -> Result<Key, Error> {
        if self.is_missing() {
            anabranch_cluster::probe(scheduler)
                .await
                .map_err(Error::failed_because)?;
        }
        self.read()
    }

    /// The key for a server. A file that was named and is missing is a mistake, which a new key
    /// would only hide.
    pub fn read_or_make_default(&self) -> Result<Key, Error> {
        if self.is_default {
            self.read_or_make()
        } else {
            self.read()
        }
    }

    pub fn read_or_make(&self) -> Result<Key, Error> {
        if self.is_missing() {
            let pem = Key::generate().map_err(Error::failed_because)?;
            private::create_secret(&self.path, pem.as_bytes()).map_err(|error| {
                let cause = Diagnostic::new(format!(
                    "the cluster key {} cannot be made: {error}",
                    self.path.display()
                ));
                Error::failed_because(cause.help(format!(
                    "run `anabranch cluster key FILE`, and name that file in {KEY_VARIABLE}"
                )))
            })?;
        }
        self.read()
    }

    fn is_missing(&self) -> bool {
        matches!(self.path.try_exists(), Ok(false))
    }
}
