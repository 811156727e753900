//! `dialect: kettle`, for the scripts of Kettle's and Hop's JavaScript step.
//!
//! There a script is global code that runs again for each row: the columns are variables, and every
//! variable lasts from row to row. Here it becomes a function whose own `var`s are global, between
//! two calls into `javascript/kettle/rows.js`, which set the variables and read the results.

mod masks;

use anabranch_core::types::TEXT;
use anabranch_pipeline::Diagnostic;
use arrow::datatypes::DataType;
use itertools::Itertools;
use rquickjs::{Ctx, Function, Object};
use tree_sitter::Node;

use crate::code::{Code, is_in_name};
use crate::program::{Kettle, Program};
use crate::sandbox::evaluate;
use crate::syntax::{Edits, descendants, parse};

/// The nodes whose `var`s are their own.
const FUNCTIONS: [&str; 6] = [
    "arrow_function",
    "function_declaration",
    "function_expression",
    "generator_function",
    "generator_function_declaration",
    "method_definition",
];

impl Kettle {
    /// The function that runs `code` for one row.
    pub fn function_for_row(&self, code: &Code) -> Result<String, Diagnostic> {
        let read = |(_, variable): &(String, String)| {
            let is_name =
                variable.chars().all(is_in_name) && !variable.starts_with(char::is_numeric);
            match is_name {
                true => format!("typeof {variable} === 'undefined' ? null : {variable}"),
                false => format!("this[{variable:?}]"),
            }
        };
        Ok(format!(
            "{} $kettle.begin($row); {}\n;return $kettle.end($row, [{}]); }}",
            opening(code)?,
            with_global_variables(code)?,
            self.outputs.iter().map(read).join(", ")
        ))
    }
}

/// The function that runs `code` after the last row.
pub(crate) fn function_for_end(code: &Code) -> Result<String, Diagnostic> {
    Ok(format!(
        "{} {}\n}}",
        opening(code)?,
        with_global_variables(code)?
    ))
}

/// Declares the script's variables, and opens its function.
fn opening(code: &Code) -> Result<String, Diagnostic> {
    let tree = parse(code)?;
    let names = top_declarations(tree.root_node())
        .into_iter()
        .flat_map(|(_, names)| names);
    let declarations = names.map(|name| format!("var {};", &code.text[name.byte_range()]));
    Ok(format!("{} ($row) => {{", declarations.unique().join("")))
}

/// The script without the word `var` before its own variables.
fn with_global_variables(code: &Code) -> Result<String, Diagnostic> {
    let tree = parse(code)?;
    let mut edits = Edits::default();
    for (keyword, _) in top_declarations(tree.root_node()) {
        edits.replace(keyword, " ");
    }
    Ok(edits.apply(&code.text))
}

/// Each `var` outside a function that declares plain names, and those names.
fn top_declarations(root: Node<'_>) -> Vec<(Node<'_>, Vec<Node<'_>>)> {
    let nodes = descendants(root, |node| !FUNCTIONS.contains(&node.kind()));
    let declarations = nodes.into_iter().filter_map(|node| match node.kind() {
        "variable_declaration" => {
            let mut cursor = node.walk();
            let declarators = node.named_children(&mut cursor);
            let names = declarators.filter_map(|it| it.child_by_field_name("name"));
            Some((node.child(0)?, names.collect_vec()))
        }
        "for_in_statement" => Some((
            node.child_by_field_name("kind")?,
            vec![node.child_by_field_name("left")?],
        )),
        _ => None,
    });
    let is_plain = |(keyword, names): &(Node<'_>, Vec<Node<'_>>)| {
        keyword.kind() == "var" && names.iter().all(|name| name.kind() == "identifier")
    };
    declarations.filter(is_plain).collect()
}

/// Adds Kettle's functions, and `$kettle`.
pub(crate) fn install<'js>(
    ctx: &Ctx<'js>,
    host: &Object<'js>,
    program: &Program,
    kettle: &Kettle,
) -> rquickjs::Result<()> {
    let outputs = kettle.outputs.iter().filter_map(|(name, _)| {
        let column = program.columns.iter().find(|it| it.name == *name)?;
        Some(vec![name.as_str(), kettle_type(&column.output_type)])
    });
    host.set("outputs", outputs.collect_vec())?;
    host.set("inputs", program.inputs().cloned().collect_vec())?;
    host.set("hasValueObjects", kettle.has_value_objects)?;
    masks::install(ctx, host)?;
    for source in [
        include_str!("../javascript/kettle/java.js"),
        include_str!("../javascript/kettle/texts.js"),
        include_str!("../javascript/kettle/dates.js"),
        include_str!("../javascript/kettle/value.js"),
        include_str!("../javascript/kettle/rows.js"),
    ] {
        evaluate::<Function<'js>>(ctx, "built-in", source, true)?.call::<_, ()>((host.clone(),))?;
    }
    Ok(())
}

/// The name of the conversion in `rows.js` that gives a value of this type.
fn kettle_type(data_type: &DataType) -> &'static str {
    match data_type {
        _ if *data_type == TEXT => "String",
        _ if data_type.is_integer() => "Integer",
        _ if data_type.is_floating() => "Number",
        _ if data_type.is_decimal() => "BigNumber",
        DataType::Date32 | DataType::Timestamp(..) => "Date",
        _ => "Other",
    }
}
