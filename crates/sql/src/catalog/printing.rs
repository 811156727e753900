//! `format` and `printf`. The template is taken apart at planning, into texts that are joined.

use std::sync::LazyLock;

use arrow::datatypes::DataType;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::logical_expr::{Expr, Operator, lit};
use regex::{Captures, Regex};

use super::constant_text;
use crate::typing::Typer;

/// A `%` with its flag, width, places and letter, or what stands in braces.
static SLOT: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"%([-0]?)(\d{0,4})(?:\.(\d{1,2}))?(.?)|\{[^{}]*\}").ok());

pub(super) fn format(typer: &Typer, arguments: Vec<Expr>) -> Result<Expr> {
    let has_braces = constant_text(&arguments[0]).is_some_and(|template| template.contains("{}"));
    filled(typer, &arguments, |slot, next| {
        match (&slot[0], has_braces) {
            ("{}", _) => typer.text(next()?),
            (braced, true) if braced.starts_with('{') => unsupported(braced),
            (plain, _) if plain.starts_with('{') || has_braces => Ok(lit(plain)),
            ("%%", _) => Ok(lit("%")),
            _ if &slot[4] == "s" && slot.get(3).is_none() => padded(
                typer,
                typer.call("concat", vec![typer.text(next()?)?])?,
                slot,
            ),
            (other, _) => unsupported(other),
        }
    })
}

pub(super) fn printf(typer: &Typer, arguments: Vec<Expr>) -> Result<Expr> {
    filled(typer, &arguments, |slot, next| {
        let places = slot
            .get(3)
            .and_then(|places| places.as_str().parse::<i64>().ok());
        let text = match (slot.get(4).map(|letter| letter.as_str()), places) {
            (None, _) => return Ok(lit(&slot[0])),
            (Some("%"), _) => return Ok(lit("%")),
            (Some("s"), None) => typer.text(next()?)?,
            (Some("d" | "i"), None) => match next()? {
                whole if typer.type_of(&whole)?.is_integer() => typer.text(whole)?,
                other => return Err(typer.cannot_take(&slot[0], &[other])),
            },
            (Some("f"), _) => typer.call("with_places", vec![next()?, lit(places.unwrap_or(6))])?,
            _ => return unsupported(&slot[0]),
        };
        padded(typer, text, slot)
    })
}

fn unsupported(slot: &str) -> Result<Expr> {
    plan_err!("`{slot}` is not supported in a template")
}

/// The template, with the text that `fill` gives for each slot. `fill` can ask for the next value.
fn filled(
    typer: &Typer,
    arguments: &[Expr],
    fill: impl Fn(&Captures<'_>, &mut dyn FnMut() -> Result<Expr>) -> Result<Expr>,
) -> Result<Expr> {
    let Some(template) = constant_text(&arguments[0]) else {
        return plan_err!("a template must be a constant text");
    };
    let mut values = arguments[1..].iter().cloned();
    let mut next = || {
        values
            .next()
            .ok_or_else(|| plan_datafusion_err!("the template needs more values"))
    };
    let mut text = typer.cast(lit(""), &DataType::Utf8View)?;
    let mut start = 0;
    for slot in SLOT.iter().flat_map(|slot| slot.captures_iter(template)) {
        let place = slot.get_match().range();
        text = typer.binary(
            text,
            Operator::StringConcat,
            lit(&template[start..place.start]),
        )?;
        text = typer.binary(text, Operator::StringConcat, fill(&slot, &mut next)?)?;
        start = place.end;
    }
    typer.binary(text, Operator::StringConcat, lit(&template[start..]))
}

/// `text` in the slot's width at least. Zeros go behind a minus.
fn padded(typer: &Typer, text: Expr, slot: &Captures<'_>) -> Result<Expr> {
    let Ok(width) = slot[2].parse::<i64>() else {
        return Ok(text);
    };
    let pad = |function, text: Expr, width: i64, filler| {
        let length = typer.call("character_length", vec![text.clone()])?;
        let width = typer.call("greatest", vec![length, lit(width)])?;
        typer.call(function, vec![text, width, lit(filler)])
    };
    match &slot[1] {
        "-" => pad("rpad", text, width, " "),
        "0" if &slot[4] != "s" => {
            let is_negative = typer.call("starts_with", vec![text.clone(), lit("-")])?;
            let digits = typer.call("substr", vec![text.clone(), lit(2_i64)])?;
            let signed = typer.binary(
                lit("-"),
                Operator::StringConcat,
                pad("lpad", digits, width - 1, "0")?,
            )?;
            typer.case(
                vec![(is_negative, signed)],
                Some(pad("lpad", text, width, "0")?),
            )
        }
        _ => pad("lpad", text, width, " "),
    }
}
