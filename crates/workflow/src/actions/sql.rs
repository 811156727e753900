//! `sql`.

use anabranch_core::{Monitor, Result};
use anabranch_database::Script;
use anabranch_pipeline::{Connection, Name, Node, Spanned, Sql};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, Context, Effect, Options};
use crate::fault::Fault;
use crate::paths::Resource;
use crate::scope::Scope;

/// Runs statements in a database, in one transaction.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Statements {
    /// A URL, or one of the project's connections.
    database: Connection<Name>,
    /// SQL of the database's own. `$name` binds a parameter as a value, and `identifier($name)` as a name.
    statements: Vec<Spanned<Sql>>,
    /// With false, each statement commits on its own, as a procedure that commits needs. Default: true.
    transaction: Option<bool>,
}

impl Options for Statements {
    const NAME: &str = "sql";

    fn into_action(self, scope: &Scope<'_>, node: &Node) -> Result<Action, Fault> {
        let folder = scope.folder_at(self.database.span);
        let wants_transaction = self.transaction.unwrap_or(true);
        let script = Script::parse(
            &self.database,
            &folder,
            &self.statements,
            &scope.params,
            wants_transaction,
        );
        Action::effect(script, scope, node)
    }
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
