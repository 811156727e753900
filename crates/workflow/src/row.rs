//! A row of a `set` or a `for_each`, whose columns become parameters.

use anabranch_core::Result;
use anabranch_core::columns::column_type;
use anabranch_core::types::{TEXT, cast};
use anabranch_pipeline::{ColumnType, Diagnostic, Parameter, Parameters, Span, masked_parameter};
use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Schema;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

/// By column, its type and its value. The value is a template, so it holds nothing of the environment.
// A stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Row(IndexMap<String, (String, Option<String>)>);

impl Row {
    pub(crate) fn push(
        &mut self,
        name: &str,
        column_type: ColumnType,
        text: Option<&str>,
        params: &Parameters,
    ) {
        let template = text.map(|text| params.template_of(text));
        self.0
            .insert(name.to_owned(), (column_type.to_string(), template));
    }

    pub(crate) fn of_texts<const N: usize>(
        names: [&str; N],
        texts: [Option<&str>; N],
        params: &Parameters,
    ) -> Self {
        let mut row = Self::default();
        for (name, text) in names.into_iter().zip(texts) {
            row.push(name, ColumnType::Text, text, params);
        }
        row
    }

    /// A row of nulls.
    pub(crate) fn of_schema(schema: &Schema) -> Self {
        let columns = schema.fields().iter().map(|field| {
            let kind = column_type(field.data_type()).unwrap_or(ColumnType::Text);
            (field.name().clone(), (kind.to_string(), None))
        });
        Self(columns.collect())
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The template of its first value.
    pub(crate) fn first(&self) -> Option<&str> {
        self.0.first()?.1.1.as_deref()
    }

    /// What people know it by: its first value, unless that is a secret.
    pub(crate) fn label(&self, params: &Parameters) -> Option<String> {
        let (name, (_, value)) = self.0.first()?;
        let value = params.redact(value.as_ref()?);
        Some(masked_parameter(name, &value).unwrap_or(value))
    }

    /// What tells it from other rows.
    pub(crate) fn values_as_json(&self) -> String {
        serde_json::Value::from_iter(self.0.values().map(|(_, value)| value.clone())).to_string()
    }

    /// The parameters that the key at `span` gives with this row.
    pub(crate) fn parameters(
        &self,
        params: &Parameters,
        span: Span,
    ) -> Result<Vec<(&str, Parameter)>, Diagnostic> {
        let columns = self.0.iter().map(|(name, (column_type, template))| {
            let parameter = Parameter {
                text: template.as_ref().map(|it| params.filled(it)).transpose()?,
                column_type: column_type.parse()?,
                span: Some(span),
                may_be_data: true,
            };
            Ok((name.as_str(), parameter))
        });
        columns.collect()
    }

    pub(crate) fn bytes(&self) -> usize {
        let lengths = self
            .0
            .iter()
            .map(|(name, (_, text))| name.len() + text.as_ref().map_or(0, String::len));
        lengths.sum()
    }
}

pub(crate) fn rows_of(batch: &RecordBatch, params: &Parameters) -> Result<Vec<Row>> {
    let mut rows = vec![Row::default(); batch.num_rows()];
    for (field, values) in batch.schema().fields().iter().zip(batch.columns()) {
        let kind = column_type(field.data_type()).unwrap_or(ColumnType::Text);
        let texts = cast(values, &TEXT)?;
        for (row, text) in rows.iter_mut().zip(texts.as_string_view()) {
            row.push(field.name(), kind, text, params);
        }
    }
    Ok(rows)
}
