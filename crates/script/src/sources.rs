//! Turns the scripts of a program into the source that runs.

use anabranch_pipeline::Diagnostic;

use crate::code::Code;
use crate::program::Program;
use crate::{arithmetic, kettle, sandbox};

impl Program {
    /// Gives each script the source that runs for it.
    pub fn with_sources(mut self) -> Result<Self, Diagnostic> {
        let is_checked = self.checks_arithmetic();
        let body = |code: &Code| match is_checked {
            true => arithmetic::checked(code),
            false => Ok(code.text.clone()),
        };
        self.each_row.source = match &self.kettle {
            Some(kettle) => kettle.function_for_row(&self.each_row)?,
            None => sandbox::function_source(&body(&self.each_row)?),
        };
        if let Some(setup) = &mut self.setup {
            setup.source = body(setup)?;
        }
        if let Some(finish) = &mut self.finish {
            finish.source = match self.kettle {
                Some(_) => kettle::function_for_end(finish)?,
                None => sandbox::function_source(&body(finish)?),
            };
        }
        Ok(self)
    }
}
