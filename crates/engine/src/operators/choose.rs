//! Passes on, in each copy, the rows of one of several inputs that have the same columns and
//! partitions.

use anabranch_core::{Error, Result};
use arrow::datatypes::Schema;
use async_trait::async_trait;

use super::StreamOperator;
use crate::plan::Demand;
use crate::runtime::{Input, Output, Task};

pub(crate) struct Choose {
    /// For each copy, the position of its input.
    pub input_of_copies: Vec<usize>,
}

#[async_trait]
impl StreamOperator for Choose {
    fn describe(&self) -> String {
        "give each partition the rows that its target lacks".to_owned()
    }

    fn demand(&self, wanted: &Demand, _: usize, _: &Schema) -> Demand {
        wanted.clone()
    }

    async fn run(&self, task: &Task, inputs: Vec<Input>, output: &mut Output) -> Result<()> {
        let chosen = inputs.into_iter().nth(self.input_of_copies[task.copy]);
        output
            .push_all(
                chosen
                    .ok_or_else(|| Error::Bug("a partition has no input".to_owned()))?
                    .batches(),
            )
            .await
    }
}
