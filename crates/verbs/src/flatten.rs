use anabranch_core::columns::type_name;
use anabranch_core::names::is_hidden;
use anabranch_engine::plan::{Edge, Planned, StepPlanner, Verb};
use anabranch_pipeline::{Diagnostic, Name};
use anabranch_sql::Expression;
use arrow::datatypes::DataType;
use datafusion::functions::core::expr_fn::get_field;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

/// Puts the fields of structs in their place as columns, at every depth.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Flatten {
    /// The structs. Default: all of them.
    columns: Option<Vec<Name>>,
    /// Whether every field is named with its struct, as in `address_city`. Default: only where
    /// names would clash.
    #[serde(default)]
    prefix: bool,
}

/// A column of the output.
struct Leaf {
    /// The input's column, and the fields on the way down from it.
    path: Vec<String>,
    value: Expression,
}

impl Verb for Flatten {
    const NAME: &str = "flatten";

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        let chosen = self.columns.map(|names| {
            names
                .iter()
                .map(|name| struct_column(&inputs[0], name))
                .try_collect()
        });
        let chosen: Option<Vec<String>> = chosen.transpose()?;
        let input = step.in_copies(&inputs[0]);
        let mut leaves = Vec::new();
        for (name, value) in input.visible_columns() {
            let is_chosen = chosen.as_ref().is_none_or(|chosen| chosen.contains(&name));
            let column = Leaf {
                path: vec![name],
                value,
            };
            if is_chosen {
                column.flatten_into(&mut leaves)
            } else {
                leaves.push(column)
            }
        }
        let counts = leaves
            .iter()
            .counts_by(|leaf| leaf.own_name().to_lowercase());
        let named = leaves.iter().map(|leaf| {
            let is_clear = !self.prefix && counts[&leaf.own_name().to_lowercase()] == 1;
            (
                if is_clear {
                    leaf.own_name().to_owned()
                } else {
                    leaf.path.join("_")
                },
                leaf.value.clone(),
            )
        });
        let outputs = named.collect_vec();
        let names = outputs.iter().map(|(name, _)| name);
        if let Some(name) = names
            .clone()
            .duplicates()
            .chain(names.filter(|name| is_hidden(name)))
            .next()
        {
            let clash = Diagnostic::new(format!(
                "two columns would be called `{}`",
                name.escape_debug()
            ));
            return Err(clash.help("rename one of them first"));
        }
        Ok(step.project(&input, outputs).into())
    }
}

fn struct_column(input: &Edge, name: &Name) -> Result<String, Diagnostic> {
    let column = input.resolve(name)?;
    match input.type_of(&column) {
        DataType::Struct(_) => Ok(column),
        other => Err(name
            .error(format!(
                "`{column}` is {}, and no struct",
                type_name(&other)
            ))
            .of_wrong_type()
            .help(
                "`explode` a list first, or give the column's type under `columns` in the `read`",
            )),
    }
}

impl Leaf {
    fn own_name(&self) -> &str {
        self.path.last().map_or("", String::as_str)
    }

    fn flatten_into(self, leaves: &mut Vec<Self>) {
        let DataType::Struct(fields) = &self.value.data_type else {
            return leaves.push(self);
        };
        for field in fields {
            let path = [&self.path[..], &[field.name().clone()]].concat();
            let value = Expression::new(
                get_field(self.value.expr.clone(), field.name().as_str()),
                field.data_type(),
            );
            Self {
                value: value.labelled(&path.join(".")),
                path,
            }
            .flatten_into(leaves);
        }
    }
}
