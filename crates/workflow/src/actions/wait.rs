//! `wait`.

use std::time::Duration;

use anabranch_core::Result;
use anabranch_pipeline::{Connection, Diagnostic, FilePattern, Name, Node, Spanned, Sql};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, Context, Effect, Options};
use crate::fault::Fault;
use crate::paths::{LocalFiles, Resource};
use crate::row_source::RowSource;
use crate::scope::Scope;
use crate::time::Length;

const FILE_PAUSE: Duration = Duration::from_millis(250);
const QUERY_PAUSE: Duration = Duration::from_secs(5);

/// Waits. Give one of `time`, `file` and `query`. The task's `timeout` ends the wait with a failure.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Wait {
    /// For so long.
    time: Option<Length>,
    /// Until there is a file at this path or glob.
    file: Option<Spanned<FilePattern>>,
    /// The database of the `query`.
    database: Option<Connection<Name>>,
    /// Until this gives a row whose first value is not null, false or 0.
    query: Option<Spanned<Sql>>,
    /// The pause between looks. Default: 250ms for a file, and 5s for a query.
    every: Option<Length>,
}

enum Until {
    Time(Duration),
    File(LocalFiles, Duration),
    Row(Box<RowSource>, Duration),
}

impl Options for Wait {
    const NAME: &str = "wait";
    const SHORT_FOR: Option<&str> = Some("time");

    fn into_action(self, scope: &Scope<'_>, node: &Node) -> Result<Action, Fault> {
        let pause = |default| self.every.map_or(default, |it| it.0);
        let until = match (self.time, self.file, self.query, self.database) {
            (Some(Length(time)), None, None, None) if self.every.is_none() => Ok(Until::Time(time)),
            (None, Some(file), None, None) => LocalFiles::new(&file, &scope.workflow.folder)
                .map(|files| Until::File(files, pause(FILE_PAUSE))),
            (None, None, Some(query), database) => {
                let source = RowSource::of_query(scope, database, query);
                Ok(Until::Row(Box::new(source), pause(QUERY_PAUSE)))
            }
            _ => Err(Diagnostic::new("these keys name nothing to wait for")
                .help("give a time such as 30s, or {file, every}, or {database, query, every}")),
        };
        Action::effect(until, scope, node)
    }
}

impl Effect for Until {
    fn perform(&self, context: &Context<'_>) -> Result<()> {
        match self {
            Self::Time(time) => context.sleep(*time)?,
            Self::File(files, pause) => {
                while files.existing()?.is_empty() {
                    context.sleep(*pause)?;
                }
            }
            Self::Row(source, pause) => {
                while !has_true_row(source, context)? {
                    context.sleep(*pause)?;
                }
            }
        }
        Ok(())
    }

    fn lands_once(&self) -> bool {
        true
    }

    /// Somebody else is at work meanwhile.
    fn makes(&self) -> Option<Resource> {
        Some(Resource::Anything)
    }
}

fn has_true_row(source: &RowSource, context: &Context<'_>) -> Result<bool, Diagnostic> {
    let answer = source.starts_with_truth(context.scope, context.host, context.token);
    answer.map_err(|fault| {
        fault
            .errors
            .into_iter()
            .next()
            .unwrap_or(Diagnostic::new("the query failed"))
    })
}
