//! A program with a verb of its own, which needs its rows hashed by one column and sorted by
//! another.
//!
//! ```text
//! cargo run --example operator -- run crates/anabranch/examples/operator.yaml
//! ```

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::Arc;

use anabranch::Registry;
use anabranch::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use anabranch::arrow::datatypes::{DataType, Field, Int64Type, Schema};
use anabranch_core::BoxError;
use anabranch_engine::operators::{Needs, Operator, OperatorCopy};
use serde::Deserialize;

/// Counts each visitor's visits. A click starts a new visit if it comes more than `gap` after the
/// one before.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Visits {
    visitor: String,
    time: String,
    gap: i64,
}

struct Counter {
    options: Visits,
    /// Each visitor's last click and number of visits.
    visitors: BTreeMap<String, (i64, i64)>,
}

impl Operator for Visits {
    fn needs(&self) -> Needs {
        Needs::default()
            .hashed_by([&self.visitor])
            .sorted_by([&self.time])
    }

    fn schema(&self, input: &Schema) -> Result<Schema, BoxError> {
        let has = |column: &str, data_type| {
            input
                .field_with_name(column)
                .is_ok_and(|field| *field.data_type() == data_type)
        };
        if !has(&self.visitor, DataType::Utf8View) || !has(&self.time, DataType::Int64) {
            return Err("`visitor` must name a text column, and `time` a bigint column".into());
        }
        Ok(Schema::new(vec![
            Field::new("visitor", DataType::Utf8, false),
            Field::new("visits", DataType::Int64, false),
        ]))
    }

    fn start(&self, _partition: &str) -> Result<Box<dyn OperatorCopy>, BoxError> {
        Ok(Box::new(Counter {
            options: self.clone(),
            visitors: BTreeMap::new(),
        }))
    }
}

impl OperatorCopy for Counter {
    fn push(&mut self, batch: RecordBatch) -> Result<Vec<RecordBatch>, BoxError> {
        let visitors = batch[self.options.visitor.as_str()].as_string_view();
        let times = batch[self.options.time.as_str()].as_primitive::<Int64Type>();
        for (visitor, time) in visitors
            .iter()
            .zip(times)
            .filter_map(|(visitor, time)| visitor.zip(time))
        {
            let (last, visits) = self.visitors.entry(visitor.to_owned()).or_insert((time, 1));
            *visits += i64::from(time - *last > self.options.gap);
            *last = time;
        }
        Ok(Vec::new())
    }

    fn finish(&mut self) -> Result<Vec<RecordBatch>, BoxError> {
        let visitors: ArrayRef = Arc::new(StringArray::from_iter_values(self.visitors.keys()));
        let visits: ArrayRef = Arc::new(Int64Array::from_iter_values(
            self.visitors.values().map(|(_, visits)| *visits),
        ));
        Ok(vec![RecordBatch::try_from_iter([
            ("visitor", visitors),
            ("visits", visits),
        ])?])
    }
}

fn main() -> ExitCode {
    anabranch::main(Registry::default().operator::<Visits>("visits"))
}
