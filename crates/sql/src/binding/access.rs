//! Names, and making or reaching into lists, structs and maps.

use anabranch_core::Result;
use anabranch_core::names::resolve;
use anabranch_pipeline::Diagnostic;
use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, lit};
use datafusion::sql::sqlparser::ast::{self, AccessExpr, Ident, Subscript};
use itertools::Itertools;

use super::{Binder, unsupported};

impl Binder<'_> {
    /// A column, and the fields of it that follow.
    pub(super) fn named(&mut self, parts: &[&Ident]) -> Result<Expr> {
        let (column, taken) = self.context.column(parts, self.is_in_aggregate)?;
        parts[taken..]
            .iter()
            .try_fold(column, |value, part| self.item(value, lit(&part.value)))
    }

    pub(super) fn accessed(&mut self, root: &ast::Expr, chain: &[AccessExpr]) -> Result<Expr> {
        let mut chain = chain.iter().peekable();
        let mut value = match root {
            ast::Expr::Identifier(first) => {
                let others = std::iter::from_fn(|| chain.next_if(|it| field_name(it).is_some()));
                self.named(
                    &[first]
                        .into_iter()
                        .chain(others.filter_map(field_name))
                        .collect_vec(),
                )?
            }
            other => self.bind(other)?,
        };
        for access in chain {
            value = match (access, field_name(access)) {
                (_, Some(name)) => self.item(value, lit(&name.value))?,
                (AccessExpr::Subscript(Subscript::Index { index }), _) => {
                    let key = self.bind(index)?;
                    self.item(value, key)?
                }
                (
                    AccessExpr::Subscript(Subscript::Slice {
                        lower_bound,
                        upper_bound,
                        stride,
                    }),
                    _,
                ) => {
                    let first = self.all(lower_bound)?.pop().unwrap_or(lit(1_i64));
                    let last = self.all(upper_bound)?.pop().unwrap_or(lit(-1_i64));
                    let arguments = [vec![value, first, last], self.all(stride)?].concat();
                    self.call("array_slice", arguments)?
                }
                (other, _) => return unsupported(other),
            };
        }
        Ok(value)
    }

    /// A list's item, a map's value or a struct's field.
    fn item(&mut self, whole: Expr, key: Expr) -> Result<Expr> {
        let name = key.as_literal().and_then(|key| key.try_as_str()?);
        match (self.typer().type_of(&whole)?, name) {
            (DataType::Struct(fields), Some(name)) => {
                let known = fields.iter().map(|field| field.name().as_str());
                let name = resolve(name, known.clone())
                    .map_err(|_| Diagnostic::unknown("field", name, known))?;
                self.call("get_field", vec![whole, lit(name)])
            }
            (DataType::Map(..), _) if key.as_literal().is_none() => {
                let values = self.call("map_extract", vec![whole, key])?;
                self.call("array_element", vec![values, lit(1_i64)])
            }
            (DataType::List(_), None) => self.call("array_element", vec![whole, key]),
            (DataType::Map(..) | DataType::Null, _) => self.call("get_field", vec![whole, key]),
            _ => Err(self.typer().cannot_take("`[]`", &[whole, key]).into()),
        }
    }

    pub(super) fn constructed(&mut self, syntax: &ast::Expr) -> Result<Expr> {
        let mut arguments = Vec::new();
        let function = match syntax {
            ast::Expr::Array(list) => {
                arguments = self.all(&list.elem)?;
                "make_array"
            }
            ast::Expr::Tuple(values) => return self.of_fields(values),
            ast::Expr::Struct { values, fields } if fields.is_empty() => {
                return self.of_fields(values);
            }
            ast::Expr::Dictionary(fields) => {
                for field in fields {
                    arguments.extend([lit(&field.key.value), self.bind(&field.value)?]);
                }
                "named_struct"
            }
            ast::Expr::Map(map) => {
                let keys = self.all(map.entries.iter().map(|entry| &*entry.key))?;
                let values = self.all(map.entries.iter().map(|entry| &*entry.value))?;
                arguments = vec![
                    self.call("make_array", keys)?,
                    self.call("make_array", values)?,
                ];
                "map"
            }
            other => return unsupported(other),
        };
        self.call(function, arguments)
    }

    fn of_fields(&mut self, values: &[ast::Expr]) -> Result<Expr> {
        let mut arguments = Vec::new();
        for (index, value) in values.iter().enumerate() {
            arguments.extend(match value {
                ast::Expr::Named { expr, name } => [lit(&name.value), self.bind(expr)?],
                unnamed => [lit(format!("c{index}")), self.bind(unnamed)?],
            });
        }
        self.call("named_struct", arguments)
    }
}

fn field_name(access: &AccessExpr) -> Option<&Ident> {
    match access {
        AccessExpr::Dot(ast::Expr::Identifier(name)) => Some(name),
        _ => None,
    }
}
