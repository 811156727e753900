//! `if`, which asks a question. The task succeeds if the answer is yes, and is skipped otherwise.

use anabranch_pipeline::{
    ColumnType, Diagnostic, FilePattern, Node, Parameter, Span, Spanned, Sql,
};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio_util::sync::CancellationToken;

use super::{Action, Options};
use crate::fault::Fault;
use crate::host::Host;
use crate::paths::LocalFiles;
use crate::row_source::{RowOptions, RowSource};
use crate::scope::{Condition, Scope};

/// The parameter that has the number of the `rows`.
const ROW_COUNT: &str = "rows";

/// Succeeds if all that it is given holds. If not, the task is skipped.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct If {
    /// A SQL condition on the parameters. With `rows`, `$rows` is their number.
    condition: Option<Spanned<Sql>>,
    /// Rows, as for a `for_each`. Without a `condition`, the first value must be there, and not null, false or 0.
    #[schemars(with = "Option<RowOptions>")]
    rows: Option<IgnoredAny>,
    /// Paths or globs, at each of which there must be something.
    #[serde(default)]
    exists: Vec<Spanned<FilePattern>>,
    /// Whether the task fails, and is not just skipped, if the answer is no.
    #[serde(default)]
    required: bool,
}

pub(crate) struct Question {
    condition: Option<Condition>,
    rows: Option<RowSource>,
    files: Vec<LocalFiles>,
    pub is_required: bool,
    span: Span,
}

impl Options for If {
    const NAME: &str = "if";
    const SHORT_FOR: Option<&str> = Some("condition");

    fn into_action(self, scope: &Scope<'_>, node: &Node) -> Result<Action, Fault> {
        if self.condition.is_none() && self.rows.is_none() && !node.has_key("exists") {
            let empty = Diagnostic::new("this `if` asks nothing").at(node.span);
            return Err(scope.invalid(empty.help("give a `condition`, `rows` or `exists`")));
        }
        let files = self.exists.iter();
        let files = files.map(|it| LocalFiles::new(it, &scope.workflow.folder));
        let rows = node.get("rows").map(|it| RowSource::decode(scope, it));
        Ok(Action::If(Box::new(Question {
            condition: self.condition.map(Condition),
            rows: rows.transpose()?,
            files: files.try_collect().map_err(|error| scope.invalid(error))?,
            is_required: self.required,
            span: node.span,
        })))
    }
}

impl Question {
    pub fn answer(
        &self,
        scope: &Scope<'_>,
        host: &dyn Host,
        token: &CancellationToken,
    ) -> Result<bool, Fault> {
        for files in &self.files {
            let found = files.existing();
            if found.map_err(|it| scope.failed(it, self.span))?.is_empty() {
                return Ok(false);
            }
        }
        match (&self.rows, &self.condition) {
            (None, None) => Ok(true),
            (None, Some(condition)) => condition.holds(scope, host, token),
            (Some(rows), None) => rows.starts_with_truth(scope, host, token),
            (Some(rows), Some(condition)) => {
                let count = Parameter {
                    text: Some(rows.all(scope, host, token)?.len().to_string()),
                    column_type: ColumnType::BigInt,
                    span: Some(self.span),
                    may_be_data: true,
                };
                let scope = scope
                    .with([(ROW_COUNT, count)])
                    .map_err(|it| scope.invalid(it))?;
                condition.holds(&scope, host, token)
            }
        }
    }
}
