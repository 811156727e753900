//! Finds a join's keys among its conditions.

use anabranch_core::Result;
use datafusion::logical_expr::{Expr, lit};

use super::conditions::{across, all, equality, reads_only};
use super::relation::Relation;
use crate::calls::may_fail;
use crate::typing::Typer;

pub struct Matching {
    /// The left's value and the right's, of one type.
    pub keys: Vec<[Expr; 2]>,
    pub nulls_match: bool,
    /// The conditions that are left.
    pub rest: Vec<Expr>,
}

impl Matching {
    pub(super) fn new(typer: &Typer, inputs: &[Relation], conditions: &[Expr]) -> Result<Self> {
        let sides = [0, 1].map(|side| inputs[side].column_set());
        let mut keys = Vec::new();
        let mut null_safe_keys = Vec::new();
        let mut rest = Vec::new();
        for condition in conditions {
            let found = equality(condition).and_then(|(operands, nulls_match)| {
                Some((across(operands, sides.each_ref())?, nulls_match))
            });
            // An earlier condition on one side may be what keeps its key from failing.
            let guarded = |key: &Expr, side: usize| {
                let guards = rest
                    .iter()
                    .filter(|it| reads_only(it, &sides[side]) && !it.is_volatile());
                match all(guards.cloned()).filter(|_| may_fail(key, &typer.schema)) {
                    Some(guard) => typer.case(vec![(guard, key.clone())], None),
                    None => Ok(key.clone()),
                }
            };
            match found {
                Some(([left, right], false)) => keys.push([guarded(left, 0)?, guarded(right, 1)?]),
                Some((operands, true)) => null_safe_keys.push(operands.map(Expr::clone)),
                None => rest.push(condition.clone()),
            }
        }
        let nulls_match = !null_safe_keys.is_empty();
        // Nulls match in all keys or in none. So one more key sets apart the rows whose nulls must not.
        let [left, right] = [0, 1].map(|side| {
            let is_whole = all(keys.iter().map(|pair| pair[side].clone().is_not_null()))?;
            Some(typer.case(vec![(is_whole, lit(0))], Some(lit(side as i32 + 1))))
        });
        if let (true, Some(left), Some(right)) = (nulls_match, left, right) {
            keys.push([left?, right?]);
        }
        keys.extend(null_safe_keys);
        Ok(Self {
            keys,
            nulls_match,
            rest,
        })
    }
}
