//! `log` and `fail`.

use anabranch_core::{Error, Result};
use anabranch_pipeline::Node;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, Context, Effect, Options};
use crate::fault::Fault;
use crate::scope::Scope;

/// Prints a message.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Log {
    message: String,
}

/// Fails with a message.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Fail {
    message: String,
}

impl Options for Log {
    const NAME: &str = "log";
    const SHORT_FOR: Option<&str> = Some("message");

    fn into_action(self, scope: &Scope<'_>, node: &Node) -> Result<Action, Fault> {
        Action::effect(Ok(self), scope, node)
    }
}

impl Options for Fail {
    const NAME: &str = "fail";
    const SHORT_FOR: Option<&str> = Some("message");

    fn into_action(self, scope: &Scope<'_>, node: &Node) -> Result<Action, Fault> {
        Action::effect(Ok(self), scope, node)
    }
}

impl Effect for Log {
    fn perform(&self, context: &Context<'_>) -> Result<()> {
        context.print(&self.message);
        Ok(())
    }

    fn lands_once(&self) -> bool {
        true
    }
}

impl Effect for Fail {
    fn perform(&self, _: &Context<'_>) -> Result<()> {
        Err(Error::user(&self.message))
    }

    fn lands_once(&self) -> bool {
        true
    }
}
