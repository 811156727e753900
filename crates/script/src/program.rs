//! All that planning has found out about a step's scripts. Every copy runs from the same program.

use anabranch_core::types::parts;
use anabranch_pipeline::{Length, Secrets};
use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use crate::code::Code;

/// What Kettle's dialect needs to know of a step.
pub(crate) struct Kettle {
    /// Whether a column is a `Value` object, as in the step's compatibility mode.
    pub has_value_objects: bool,
    /// Each column that the script gives, and the variable that holds it.
    pub outputs: Vec<(String, String)>,
}

pub(crate) struct Program {
    pub each_row: Code,
    pub setup: Option<Code>,
    pub finish: Option<Code>,
    /// Set for a script in Kettle's dialect.
    pub kettle: Option<Kettle>,
    /// The properties of `row`.
    pub columns: Vec<Column>,
    /// Each parameter's name, and its one value.
    pub params: Vec<(String, ArrayRef)>,
    pub secrets: Secrets,
    /// Whether values may last from row to row. If not, all that is global is frozen.
    pub keeps_state: bool,
    /// Whether a row goes on only if it is emitted or returned.
    pub uses_emit: bool,
    /// Whether the script may give other objects than `row`.
    pub may_make_rows: bool,
    /// Whether a row on which the script fails is set aside.
    pub rejects: bool,
    /// The longest that one call of a script may take.
    pub timeout: Length,
    /// The most bytes that one copy may hold.
    pub memory: usize,
}

/// A column that the script sees.
pub(crate) struct Column {
    pub name: String,
    /// Its type in the input, unless it is new.
    pub input_type: Option<DataType>,
    pub output_type: DataType,
    pub may_change: bool,
    /// The lines of the script for each row that seem to set it.
    pub lines: Vec<usize>,
}

impl Column {
    pub fn keeps_type(&self) -> bool {
        self.input_type.as_ref() == Some(&self.output_type)
    }
}

impl Program {
    pub fn scripts(&self) -> impl Iterator<Item = &Code> {
        let others = self.setup.iter().chain(&self.finish);
        [&self.each_row].into_iter().chain(others)
    }

    /// The names of the input's columns that the script sees.
    pub fn inputs(&self) -> impl Iterator<Item = &String> {
        let inputs = self.columns.iter().filter(|it| it.input_type.is_some());
        inputs.map(|it| &it.name)
    }

    pub fn changed(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|it| it.may_change)
    }

    /// The types of the columns and the parameters that the script sees.
    fn read_types(&self) -> impl Iterator<Item = &DataType> {
        let columns = self.columns.iter().filter_map(|it| it.input_type.as_ref());
        columns.chain(self.params.iter().map(|(_, value)| value.data_type()))
    }

    /// Whether the script reads or gives a decimal. Kettle makes a double of it.
    pub fn has_decimals(&self) -> bool {
        let outputs = self.columns.iter().map(|it| &it.output_type);
        self.kettle.is_none() && leaves(self.read_types().chain(outputs)).any(|it| it.is_decimal())
    }

    /// Whether the script has integers or decimals to keep exact. An integer that it works out from
    /// doubles is none, and neither is one of Kettle's.
    pub fn checks_arithmetic(&self) -> bool {
        let reads = |test: fn(&DataType) -> bool| leaves(self.read_types()).any(|it| test(&it));
        let gives_integers =
            leaves(self.columns.iter().map(|it| &it.output_type)).any(|it| it.is_integer());
        let has_integers =
            reads(DataType::is_integer) || gives_integers && !reads(DataType::is_floating);
        self.has_decimals() || has_integers && self.kettle.is_none()
    }
}

/// These `types`, and the types inside them at any depth.
fn leaves<'a>(types: impl Iterator<Item = &'a DataType>) -> impl Iterator<Item = DataType> {
    let mut pending: Vec<DataType> = types.cloned().collect();
    std::iter::from_fn(move || {
        let next = pending.pop()?;
        pending.extend(parts(&next).iter().map(|it| it.data_type().clone()));
        Some(next)
    })
}
