//! `sql`.

use anabranch_core::{AtPath, Monitor, Result};
use anabranch_database::{Script, Sending};
use anabranch_pipeline::{Connection, Diagnostic, Name, Node, Spanned, Sql, read_plain_file};
use anabranch_storage::locate;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, Context, Effect, Options};
use crate::fault::Fault;
use crate::paths::Resource;
use crate::properties::replace_references;
use crate::scope::Scope;

/// Runs statements in a database, in one transaction.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Statements {
    /// A URL, or one of the project's connections.
    database: Connection<Name>,
    /// SQL of the database's own. `$name` binds a parameter as a value, and `identifier($name)` as a name.
    #[serde(default)]
    statements: Vec<Spanned<Sql>>,
    /// In place of `statements`: a file that has them. It is read when the task starts.
    file: Option<Name>,
    /// With `file`: whether each `${name}` in it is replaced, as `${name:sql}` is.
    #[serde(default)]
    substitute: bool,
    /// With false, each entry is sent whole and on its own, as a block such as `begin ... end;` needs.
    split: Option<bool>,
    /// With false, each statement commits on its own, as a procedure that commits needs. Default: true.
    transaction: Option<bool>,
}

impl Options for Statements {
    const NAME: &str = "sql";

    fn into_action(self, scope: &Scope<'_>, node: &Node) -> Result<Action, Fault> {
        let sending = match (self.split, self.transaction) {
            (Some(false), Some(true)) => {
                Err("a block commits on its own, so it takes no `transaction`")
            }
            (Some(false), _) => Ok(Sending::AsBlocks),
            (_, Some(false)) => Ok(Sending::OneByOne),
            _ => Ok(Sending::InTransaction),
        };
        let sending = match &self.file {
            Some(_) if !self.statements.is_empty() => Err("give either `statements` or `file`"),
            None if self.substitute => Err("`substitute` goes with `file`"),
            _ => sending,
        };
        let sending =
            sending.map_err(|cause| scope.invalid(Diagnostic::new(cause).at(node.span)))?;
        let Some(file) = self.file else {
            let script = parse(&self.database, &self.statements, sending, scope);
            return Action::effect(script, scope, node);
        };
        let script = ScriptFile {
            database: self.database.0,
            file,
            substitutes: self.substitute,
            sending,
        };
        Action::effect(Ok(script), scope, node)
    }
}

fn parse(
    database: &Name,
    statements: &[Spanned<Sql>],
    sending: Sending,
    scope: &Scope<'_>,
) -> Result<Script, Diagnostic> {
    let folder = scope.folder_at(database.span);
    Script::parse(database, &folder, statements, &scope.params, sending)
}

impl Effect for Script {
    fn perform(&self, context: &Context<'_>) -> Result<()> {
        self.run(context.id, &Monitor::default().under(context.token))
    }

    fn lands_once(&self) -> bool {
        Script::lands_once(self)
    }

    fn makes(&self) -> Option<Resource> {
        Some(Resource::Tables)
    }
}

struct ScriptFile {
    database: Name,
    file: Name,
    substitutes: bool,
    sending: Sending,
}

impl Effect for ScriptFile {
    fn perform(&self, context: &Context<'_>) -> Result<()> {
        let path = locate(&self.file, &context.scope.workflow.folder)?;
        let mut text = read_plain_file(&path).at_path(&path)?;
        if self.substitutes {
            text = replace_references(&text, |name| Some(format!("${{{name}:sql}}")));
        }
        let statements = [Spanned {
            value: Sql(text),
            span: self.file.span,
        }];
        parse(&self.database, &statements, self.sending, context.scope)?.perform(context)
    }

    /// Only the file's text would tell.
    fn lands_once(&self) -> bool {
        false
    }

    fn makes(&self) -> Option<Resource> {
        Some(Resource::Tables)
    }
}
