use std::ops::RangeInclusive;

use anabranch_core::columns::type_name;
use anabranch_core::types::common_type;
use anabranch_engine::plan::join::{JoinKind, PairOrder, Pairing, Side, both, join};
use anabranch_engine::plan::{Edge, Planned, StepPlanner, Verb};
use anabranch_pipeline::{Diagnostic, ListOrMap, Spanned, Sql};
use anabranch_sql::Scope;
use datafusion::functions::core::expr_fn::coalesce;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::join_order::Chain;

/// Pairs the rows of two inputs: `from: [left, right]`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Join {
    /// The keys that must be equal: `[key]`, or `{left_key: right_key}`.
    #[serde(default)]
    on: ListOrMap,
    #[serde(default, rename = "type")]
    kind: JoinKind,
    /// A further condition for a pair of rows to match. It can name a column as `step.column`.
    #[serde(rename = "where")]
    condition: Option<Spanned<Sql>>,
    /// Whether a null key matches a null key.
    #[serde(default)]
    nulls_match: bool,
    /// Whether the pairs come in the left input's order, and then in the right input's. Default:
    /// the order is open.
    #[serde(default)]
    keep_order: bool,
    #[serde(default)]
    names: Names,
}

/// What becomes of a right column whose name the left input has too.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Names {
    /// A key appears once, and any other column gets `_right`.
    #[default]
    Merged,
    /// Each gets `_1`, or the next number that is free.
    Numbered,
}

impl Verb for Join {
    const NAME: &str = "join";
    const INPUTS: RangeInclusive<usize> = 2..=2;

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        match (self.on.0.first(), self.kind) {
            (Some((key, _)), JoinKind::Cross) => {
                return Err(key
                    .error("a cross join has no keys")
                    .help("remove `on` or `type`"));
            }
            (None, kind) if kind != JoinKind::Cross && self.condition.is_none() => {
                return Err(Diagnostic::new("give `on` or `where`")
                    .help("for every pair of rows, use `type: cross`"));
            }
            _ => {}
        }
        let Some(pairs) = key_pairs(&self.on, step, inputs) else {
            return Err(step.reported());
        };
        let is_shared = |[left, right]: &&[String; 2]| left.to_lowercase() == right.to_lowercase();
        let shared = pairs
            .iter()
            .filter(|pair| self.names == Names::Merged && is_shared(pair))
            .collect_vec();
        let right_names = right_names(step, inputs, self.names, |name| {
            shared.iter().any(|[_, right]| right == name)
        });
        let left_names = inputs[0].visible_names().map(str::to_owned).collect_vec();
        let names = [left_names, right_names];
        let (sides, scope) = named_sides(step, inputs, &names, &pairs);
        let chain = self.may_move(step).then(|| {
            let types = sides[0].keys.iter().map(|key| sides[0].edge.type_of(key));
            let keys = pairs.iter().cloned().zip(types).collect_vec();
            Chain::of(step, inputs, &names, &keys)
        });
        let condition = self
            .condition
            .as_ref()
            .map(|sql| step.predicate(sql, &scope));

        let keys = sides.each_ref().map(|side| side.keys.clone());
        let Self {
            kind, nulls_match, ..
        } = self;
        let joined = join(
            step,
            sides,
            Pairing {
                kind,
                condition,
                as_of: None,
                nulls_match,
                order: if self.keep_order {
                    PairOrder::Both
                } else {
                    PairOrder::Open
                },
            },
        )?;

        let mut outputs = joined.visible_columns().collect_vec();
        for (index, [name, _]) in pairs
            .iter()
            .enumerate()
            .filter(|(_, pair)| shared.contains(pair))
        {
            let [left, right] = [0, 1].map(|side| joined.column(&keys[side][index]));
            let value = match self.kind {
                JoinKind::Right => right,
                JoinKind::Full => step
                    .sql
                    .prepare(coalesce(vec![left.expr, right.expr]), &joined.scope())?
                    .labelled("the key of either side"),
                _ => continue,
            };
            outputs
                .iter_mut()
                .filter(|(output, _)| output == name)
                .for_each(|(_, old)| *old = value.clone());
        }
        let written = step.project(&joined, outputs);
        Ok(match chain.flatten() {
            Some(chain) => chain.planned(step, written)?.into(),
            None => written.into(),
        })
    }
}

impl Join {
    /// Whether it may change places with the joins around it.
    fn may_move(&self, step: &StepPlanner<'_, '_>) -> bool {
        let is_plain = self.condition.is_none() && !self.nulls_match && !self.keep_order;
        is_plain
            && matches!(self.kind, JoinKind::Inner | JoinKind::Cross)
            && step.copies().is_none()
    }
}

/// The output's names for the right columns. A key that is named alike on both sides is hidden.
fn right_names(
    step: &mut StepPlanner<'_, '_>,
    inputs: &[Edge],
    style: Names,
    is_shared_key: impl Fn(&str) -> bool,
) -> Vec<String> {
    let on_left: std::collections::HashSet<String> =
        inputs[0].visible_names().map(str::to_lowercase).collect();
    let mut taken = on_left.clone();
    taken.extend(inputs[1].visible_names().map(str::to_lowercase));
    let names = inputs[1].visible_names().map(|name| match name {
        _ if is_shared_key(name) => step.hidden(name),
        _ if !on_left.contains(&name.to_lowercase()) => name.to_owned(),
        _ => (1..)
            .map(|times| match style {
                Names::Merged => name.to_owned() + &"_right".repeat(times),
                Names::Numbered => format!("{name}_{times}"),
            })
            .find(|name| taken.insert(name.to_lowercase()))
            .unwrap_or_default(),
    });
    names.collect()
}

/// The columns that `on` names, unless one is unknown or they cannot be compared.
pub(crate) fn key_pairs(
    on: &ListOrMap,
    step: &mut StepPlanner<'_, '_>,
    inputs: &[Edge],
) -> Option<Vec<[String; 2]>> {
    let pairs = on.0.iter().map(|(left, right)| {
        let [ours, theirs] = [(0, left), (1, right)].map(|(side, name)| {
            let input = step.step.inputs[side].local_step();
            step.recover(inputs[side].resolve(name).map_err(|error| Diagnostic {
                message: format!("{} in `{input}`", error.message),
                ..error
            }))
        });
        let pair = [ours?, theirs?];
        let types = [0, 1].map(|side| inputs[side].type_of(&pair[side]));
        let mismatch = || {
            left.error(format!(
                "`{}` is {} on the left, and `{}` is {} on the right",
                pair[0],
                type_name(&types[0]),
                pair[1],
                type_name(&types[1])
            ))
            .of_wrong_type()
            .help("give both one type, under `columns` or with a cast in a `derive`")
        };
        step.recover(common_type(&types[0], &types[1]).ok_or_else(mismatch))?;
        Some(pair)
    });
    pairs.collect_vec().into_iter().collect()
}

/// The inputs with their columns called by `names`, and the scope of a condition on both.
pub(crate) fn named_sides(
    step: &mut StepPlanner<'_, '_>,
    inputs: &[Edge],
    names: &[Vec<String>; 2],
    pairs: &[[String; 2]],
) -> ([Side; 2], Scope) {
    let sides = [0, 1].map(|side| {
        let mut outputs = names[side]
            .iter()
            .cloned()
            .zip(inputs[side].visible_columns().map(|(_, value)| value))
            .collect_vec();
        let keys = pairs.iter().map(|pair| {
            let key = inputs[side].column(&pair[side]);
            let common = common_type(&inputs[0].type_of(&pair[0]), &inputs[1].type_of(&pair[1]))
                .unwrap_or(key.data_type.clone());
            let key = key.cast(&common);
            outputs
                .iter()
                .find(|(_, value)| value.expr == key.expr)
                .map(|(name, _)| name.clone())
                .unwrap_or_else(|| {
                    outputs.push((step.hidden(&pair[side]), key));
                    outputs[outputs.len() - 1].0.clone()
                })
        });
        let keys = keys.collect();
        let once = step.once(&inputs[side]);
        Side {
            name: format!("`{}`", step.step.inputs[side].local_step()),
            edge: step.project(&once, outputs),
            keys,
        }
    });
    let qualified = (0..2).flat_map(|side| {
        inputs[side]
            .visible_names()
            .zip(&names[side])
            .map(move |column| (side, column))
    });
    let qualified = qualified.map(|(side, (column, name))| {
        (
            step.step.inputs[side].local_step().to_owned(),
            column.to_owned(),
            name.clone(),
        )
    });
    let scope = Scope::new(&both(&sides.each_ref()), qualified.collect());
    (sides, scope)
}
