//! What can go wrong.

use std::io;
use std::path::{Path, PathBuf};

use anabranch_pipeline::{Diagnostic, DiagnosticKind, Name};
use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use parquet::errors::ParquetError;

use crate::library_errors::{describe, is_type_error};
use crate::restart::Restart;

/// Any error of a plug-in's.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A fault of the pipeline or its data, put in words for the user.
    #[error("{0}")]
    User(#[from] Diagnostic),
    /// A failure whose step is known.
    #[error("step `{step}`: {cause}")]
    Step { step: String, cause: Diagnostic },
    /// A database or a store that does not answer, or turns us away. The pipeline may well be
    /// valid.
    #[error("{0}")]
    Unreachable(Diagnostic),
    #[error("{}: {source}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error("{}", describe(.0))]
    Compute(DataFusionError),
    #[error("{0}")]
    Restart(#[from] Restart),
    #[error("the run was cancelled")]
    Cancelled,
    #[error("internal error, please report it: {0}")]
    Bug(String),
}

impl Error {
    pub fn user(message: impl Into<String>) -> Self {
        Self::User(Diagnostic::new(message))
    }

    /// A [`Restart::Conflict`].
    pub fn conflict(cause: impl Into<String>) -> Self {
        Restart::Conflict(cause.into()).into()
    }

    pub fn into_diagnostic(self) -> Diagnostic {
        match self {
            Self::User(diagnostic) => diagnostic,
            Self::Unreachable(diagnostic) if diagnostic.kind == DiagnosticKind::Denied => {
                diagnostic
            }
            Self::Unreachable(diagnostic) => diagnostic.of_kind(DiagnosticKind::Unreachable),
            Self::Step { step, cause } => Diagnostic {
                message: format!("step `{step}`: {}", cause.message),
                ..cause
            },
            Self::Compute(error)
                if matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)) =>
            {
                out_of_memory("this step does not fit in its share of the memory limit")
            }
            Self::Compute(ref error) if is_type_error(error) => {
                Diagnostic::new(self.to_string()).of_wrong_type()
            }
            other => Diagnostic::new(other.to_string()),
        }
    }

    /// Whether the rows or the pipeline are at fault, so that another start would fail too.
    pub fn is_of_the_rows(&self) -> bool {
        matches!(self, Self::User(_) | Self::Step { .. } | Self::Compute(_))
    }

    /// Names the step that failed, unless an operator further down the same task has named its own.
    pub fn in_step(self, step: &Name) -> Self {
        match self {
            Self::Restart(Restart::WholeFiles(_)) => {
                Restart::WholeFiles(Some(step.value.clone())).into()
            }
            Self::Step { .. } | Self::Restart(_) | Self::Cancelled => self,
            _ => Self::Step {
                step: step.value.clone(),
                cause: self.into_diagnostic().at(step.span),
            },
        }
    }
}

pub fn out_of_memory(message: &str) -> Diagnostic {
    Diagnostic::new(message).help("raise --memory, or lower --threads or `copies`")
}

impl From<Error> for Diagnostic {
    fn from(error: Error) -> Self {
        error.into_diagnostic()
    }
}

/// An error of ours that has passed through one of DataFusion's operators comes out as it went in.
impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        match error.find_root() {
            DataFusionError::External(cause)
                if let Some(Self::User(diagnostic)) = cause.downcast_ref() =>
            {
                diagnostic.clone().into()
            }
            DataFusionError::External(cause)
                if let Some(Self::Step { step, cause }) = cause.downcast_ref() =>
            {
                Self::Step {
                    step: step.clone(),
                    cause: cause.clone(),
                }
            }
            DataFusionError::External(cause)
                if let Some(Self::Restart(lost @ Restart::Lost { .. })) = cause.downcast_ref() =>
            {
                lost.clone().into()
            }
            _ => Self::Compute(error),
        }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::Compute(error.into())
    }
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        match error {
            ParquetError::External(cause) => Self::user(cause.to_string()),
            other => Self::user(other.to_string()),
        }
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Bug(error.to_string())
    }
}

/// Attaches a path to an I/O error.
pub trait AtPath<T> {
    fn at_path(self, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<io::Error>> AtPath<T> for Result<T, E> {
    fn at_path(self, path: impl AsRef<Path>) -> Result<T> {
        // An error of ours that has passed through `Read` or `Write` names its place already.
        let placed = |source| Error::File {
            path: path.as_ref().to_owned(),
            source,
        };
        self.map_err(|source| source.into().downcast().unwrap_or_else(placed))
    }
}
