//! What a task can do. `run`, `set` and `if` change how the workflow goes on, and every other action is an
//! [`Effect`].

mod condition;
mod files;
mod http;
mod mail;
mod messages;
mod shell;
mod sql;
mod unzip;
mod wait;
mod zip;

use anabranch_core::Result;
use anabranch_pipeline::{Argument, Diagnostic, Keys, Map, Name, Node, RunIdentity, Size};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use crate::definition::Task;
use crate::fault::Fault;
use crate::host::{Call, Event, Host};
use crate::paths::Resource;
use crate::row_source::{RowOptions, RowSource};
use crate::scope::{Scope, is_of_failure};

pub(crate) use condition::Question;

pub(crate) enum Action {
    Run(Run),
    Set(RowSource),
    If(Box<condition::Question>),
    Effect(Box<dyn Effect>),
}

/// The value of an action's key.
trait Options: DeserializeOwned + JsonSchema {
    const NAME: &str;
    /// The key that a value which is no map stands for.
    const SHORT_FOR: Option<&str> = None;

    /// `node` is the map that it was decoded from.
    fn into_action(self, scope: &Scope<'_>, node: &Node) -> Result<Action, Fault>;
}

pub(crate) trait Effect {
    fn perform(&self, context: &Context<'_>) -> Result<()>;

    /// Fails if a first try could not begin.
    fn check_start(&self) -> Result<()> {
        Ok(())
    }

    /// Whether a crash can never make its work happen twice.
    fn lands_once(&self) -> bool;

    /// What a later pipeline may find because of it.
    fn makes(&self) -> Option<Resource> {
        None
    }
}

/// One try at an effect.
pub(crate) struct Context<'a> {
    pub scope: &'a Scope<'a>,
    pub host: &'a dyn Host,
    /// The same for every try, in every attempt of the run.
    pub id: &'a str,
    pub label: &'a str,
    /// Whether an earlier try may have done some of the work.
    pub is_repeat: bool,
    pub token: &'a CancellationToken,
    /// Cancelled once the run starts no further task.
    pub halted: &'a CancellationToken,
}

impl Context<'_> {
    /// Its id in a form that fits any header.
    fn fingerprint(&self) -> String {
        format!(
            "{:032x}",
            twox_hash::XxHash3_128::oneshot(self.id.as_bytes())
        )
    }

    fn sleep(&self, length: std::time::Duration) -> Result<()> {
        crate::time::sleep(length, [self.token, self.halted])
    }

    fn print(&self, text: &str) {
        self.host
            .tell(self.label, Event::Printed(&self.scope.params.redact(text)));
    }
}

/// Runs a pipeline or a workflow.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Run {
    /// The file.
    pub path: Name,
    /// Values for the file's parameters.
    #[serde(default)]
    pub params: Map<Argument>,
    /// Whether the file gets all of the workflow's parameters that it declares, and later tasks get what it exports.
    #[serde(default)]
    pub share: bool,
    /// The pipeline's memory, such as 2GB. In the queue, its run reserves this.
    pub memory: Option<Size>,
}

impl Run {
    pub fn call(&self, scope: &Scope<'_>, run: RunIdentity) -> Call {
        let mut call = scope.call(&self.path, &self.params, run);
        if self.share {
            let declared = scope
                .params
                .iter()
                .filter(|(name, it)| it.span.is_some() && !is_of_failure(name));
            for (name, text) in declared.filter_map(|(name, it)| Some((name, it.text.as_ref()?))) {
                let template = || scope.params.template_of(text);
                call.params.entry(name.to_owned()).or_insert_with(template);
            }
            call.shares = true;
        }
        call
    }
}

impl Options for Run {
    const NAME: &str = "run";
    const SHORT_FOR: Option<&str> = Some("path");

    fn into_action(self, _: &Scope<'_>, _: &Node) -> Result<Action, Fault> {
        Ok(Action::Run(self))
    }
}

impl Options for RowOptions {
    const NAME: &str = "set";

    fn into_action(self, scope: &Scope<'_>, node: &Node) -> Result<Action, Fault> {
        RowSource::decode(scope, node).map(Action::Set)
    }
}

struct Kind {
    name: &'static str,
    decode: fn(&Scope<'_>, &Node) -> Result<Action, Fault>,
    schema: fn(&mut SchemaGenerator) -> Schema,
}

const KINDS: [Kind; 15] = [
    kind::<Run>(),
    kind::<sql::Statements>(),
    kind::<RowOptions>(),
    kind::<condition::If>(),
    kind::<shell::Shell>(),
    kind::<http::Http>(),
    kind::<mail::Mail>(),
    kind::<files::CopyFiles>(),
    kind::<files::MoveFiles>(),
    kind::<files::DeleteFiles>(),
    kind::<zip::ZipFiles>(),
    kind::<unzip::UnzipFiles>(),
    kind::<wait::Wait>(),
    kind::<messages::Log>(),
    kind::<messages::Fail>(),
];

const fn kind<T: Options>() -> Kind {
    Kind {
        name: T::NAME,
        decode: |scope, node| {
            let long = T::SHORT_FOR
                .filter(|_| !node.is_map())
                .map(|key| node.under(key));
            let node = long.as_ref().unwrap_or(node);
            scope.decode::<T>(node)?.into_action(scope, node)
        },
        schema: |generator| match T::SHORT_FOR {
            Some(_) => {
                json_schema!({"anyOf": [{"not": {"type": "object"}}, generator.subschema_for::<T>()]})
            }
            None => generator.subschema_for::<T>(),
        },
    }
}

impl Action {
    pub fn decode(scope: &Scope<'_>, task: &Task) -> Result<Self, Fault> {
        let kind = KINDS.iter().find(|kind| kind.name == task.action);
        let unknown = || Diagnostic::unknown("action", task.action, KINDS.map(|kind| kind.name));
        (kind.ok_or_else(|| scope.invalid(unknown()))?.decode)(scope, task.value())
    }

    fn effect(
        effect: Result<impl Effect + 'static, Diagnostic>,
        scope: &Scope<'_>,
        node: &Node,
    ) -> Result<Self, Fault> {
        let effect = effect.map_err(|error| scope.invalid(error.at(node.span)))?;
        Ok(Self::Effect(Box::new(effect)))
    }

    pub fn lands_once(&self) -> bool {
        match self {
            Self::Run(_) | Self::Set(_) | Self::If(_) => true,
            Self::Effect(effect) => effect.lands_once(),
        }
    }
}

/// Each action, with the schema of its value.
pub(crate) fn schemas(generator: &mut SchemaGenerator) -> Keys {
    KINDS
        .iter()
        .map(|kind| (kind.name.to_owned(), (kind.schema)(generator)))
        .collect()
}
