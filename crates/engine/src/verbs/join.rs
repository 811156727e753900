use std::ops::RangeInclusive;

use anabranch_pipeline::{Diagnostic, ListOrMap, Spanned, Sql};
use arrow::datatypes::SchemaRef;
use datafusion::common::JoinType;
use datafusion::functions::core::expr_fn::coalesce;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Planned, Verb};
use crate::columns::{self, ORDINAL, common_type, field, schema_of, type_name};
use crate::exchange::KeyMethod;
use crate::operators::join;
use crate::plan::{Distribution, Edge, StepPlanner, listed};
use crate::sql::{Expression, Scope};

/// A side with no more rows than this goes whole to every copy, however small the other side is.
const SMALL_ROWS: u64 = 100_000;

/// Pairs the rows of two inputs: `from: [left, right]`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Join {
    /// The keys that must be equal: `[key]`, or `{left_key: right_key}`. Null keys never match.
    #[serde(default)]
    on: ListOrMap,
    #[serde(default, rename = "type")]
    kind: Kind,
    /// A further condition for a pair of rows to match. It can name a column as `step.column`.
    #[serde(rename = "where")]
    condition: Option<Spanned<Sql>>,
}

/// Which rows a join gives.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// The pairs that match.
    #[default]
    Inner,
    /// Also each left row that has no match.
    Left,
    /// Also each right row that has no match.
    Right,
    /// Also the rows of both sides that have no match.
    Full,
    /// The left rows that have a match.
    Semi,
    /// The left rows that have no match.
    Anti,
    /// Every pair.
    Cross,
}

impl Kind {
    /// Whether every copy may have all rows of `side`: only if none of them can appear without a partner.
    fn may_repeat(self, side: usize) -> bool {
        match self {
            Self::Inner | Self::Cross => true,
            Self::Left | Self::Semi | Self::Anti => side == 1,
            Self::Right => side == 0,
            Self::Full => false,
        }
    }

    fn join_type(self) -> JoinType {
        match self {
            Self::Inner | Self::Cross => JoinType::Inner,
            Self::Left => JoinType::Left,
            Self::Right => JoinType::Right,
            Self::Full => JoinType::Full,
            Self::Semi => JoinType::LeftSemi,
            Self::Anti => JoinType::LeftAnti,
        }
    }
}

/// One input, with columns named so that none clashes with the other's.
#[derive(Clone)]
pub struct Side {
    /// What an explanation calls it.
    pub name: String,
    pub edge: Edge,
    pub keys: Vec<String>,
}

impl Verb for Join {
    const NAME: &str = "join";
    const INPUTS: RangeInclusive<usize> = 2..=2;

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        match (self.on.0.first(), self.kind) {
            (Some((key, _)), Kind::Cross) => {
                return Err(key.error("a cross join has no keys").help("remove `on` or `type`"));
            }
            (None, kind) if kind != Kind::Cross && self.condition.is_none() => {
                return Err(Diagnostic::new("give `on` or `where`").help("for every pair of rows, use `type: cross`"));
            }
            _ => {}
        }
        let Some(pairs) = self.key_pairs(step, inputs) else { return Err(step.reported()) };
        let shared = pairs.iter().filter(|[left, right]| left.to_lowercase() == right.to_lowercase()).collect_vec();
        let right_names = right_names(step, inputs, |name| shared.iter().any(|[_, right]| right == name));
        let left_names = inputs[0].visible_names().map(str::to_owned).collect_vec();
        let names = [left_names, right_names];

        let sides = [0, 1].map(|side| {
            let mut outputs = names[side]
                .iter()
                .cloned()
                .zip(Expression::visible_columns(&inputs[side]).map(|(_, value)| value))
                .collect_vec();
            let keys = pairs.iter().map(|pair| {
                let key = Expression::column(&inputs[side], &pair[side]);
                let common = common_type(&inputs[0].type_of(&pair[0]), &inputs[1].type_of(&pair[1]))
                    .unwrap_or(key.data_type.clone());
                let key = key.cast(&common);
                outputs.iter().find(|(_, value)| value.expr == key.expr).map(|(name, _)| name.clone()).unwrap_or_else(
                    || {
                        outputs.push((step.hidden(&pair[side]), key));
                        outputs[outputs.len() - 1].0.clone()
                    },
                )
            });
            let keys = keys.collect();
            let once = step.once(&inputs[side]);
            Side { name: format!("`{}`", step.step.inputs[side].step), edge: step.project(&once, outputs), keys }
        });
        let qualified =
            (0..2).flat_map(|side| inputs[side].visible_names().zip(&names[side]).map(move |column| (side, column)));
        let qualified = qualified
            .map(|(side, (column, name))| (step.step.inputs[side].step.clone(), column.to_owned(), name.clone()));
        let scope = Scope::new(&both(&sides.each_ref()), qualified.collect());
        let condition = self.condition.as_ref().map(|sql| step.predicate(sql, &scope));

        let keys = sides.each_ref().map(|side| side.keys.clone());
        let joined = join(step, sides, self.kind, condition)?;

        let mut outputs = Expression::visible_columns(&joined).collect_vec();
        for (index, [name, _]) in pairs.iter().enumerate().filter(|(_, pair)| shared.contains(pair)) {
            let [left, right] = [0, 1].map(|side| Expression::column(&joined, &keys[side][index]));
            let value = match self.kind {
                Kind::Right => right,
                Kind::Full => step
                    .sql
                    .prepare(coalesce(vec![left.expr, right.expr]), &Scope::of(&joined))?
                    .labelled("the key of either side"),
                _ => continue,
            };
            outputs.iter_mut().filter(|(output, _)| output == name).for_each(|(_, old)| *old = value.clone());
        }
        Ok(step.project(&joined, outputs).into())
    }
}

/// The columns of both sides.
fn both(sides: &[&Side; 2]) -> SchemaRef {
    let fields = sides.iter().flat_map(|side| side.edge.schema.fields()).filter(|column| column.name() != ORDINAL);
    schema_of(fields.map(|column| field(column.name(), column.data_type())))
}

/// Pairs the rows of two sides whose keys have the same types.
pub fn join(
    step: &mut StepPlanner<'_, '_>,
    sides: [Side; 2],
    kind: Kind,
    condition: Option<Expression>,
) -> Result<Edge, Diagnostic> {
    let ([left, right], build) = arrange(step, sides, kind)?;
    let is_left_only = matches!(kind, Kind::Semi | Kind::Anti);
    let schema =
        if is_left_only { columns::retain(&left.edge.schema, |name| name != ORDINAL) } else { both(&[&left, &right]) };
    let estimated_rows = left.edge.estimated_rows.max(if is_left_only { 0 } else { right.edge.estimated_rows });
    // A side's placement survives where each of its rows stays in its copy, and none is filled with nulls.
    let kept =
        if kind == Kind::Right || left.edge.distribution == Distribution::Full { &right.edge } else { &left.edge };
    let distribution = if kind == Kind::Full { Distribution::Random } else { kept.distribution.clone() };
    let Edge { partitions, is_placed, .. } =
        [&left.edge, &right.edge].into_iter().find(|side| side.is_placed).unwrap_or(kept).clone();
    let output = step.unordered(&Edge { schema, partitions, distribution, is_placed, estimated_rows, ..kept.clone() });
    let keys = [left.keys, right.keys];
    let is_volatile = condition.as_ref().is_some_and(|condition| condition.expr.is_volatile());
    let joined =
        step.stream(join::Join { kind: kind.join_type(), keys, condition, build }, &[&left.edge, &right.edge], output);
    Ok(step.share_if(is_volatile, joined))
}

impl Join {
    /// The columns that `on` names, unless one is unknown or they cannot be compared.
    fn key_pairs(&self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Option<Vec<[String; 2]>> {
        let pairs = self.on.0.iter().map(|(left, right)| {
            let [ours, theirs] = [(0, left), (1, right)].map(|(side, name)| {
                let input = &step.step.inputs[side].step;
                step.recover(
                    inputs[side]
                        .resolve(name)
                        .map_err(|error| Diagnostic { message: format!("{} in `{input}`", error.message), ..error }),
                )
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
                .help("give both one type, under `columns` or with a cast in a `derive`")
            };
            step.recover(common_type(&types[0], &types[1]).ok_or_else(mismatch))?;
            Some(pair)
        });
        pairs.collect_vec().into_iter().collect()
    }
}

/// The output's names for the right columns. A key that is named alike on both sides is hidden.
fn right_names(step: &mut StepPlanner<'_, '_>, inputs: &[Edge], is_shared_key: impl Fn(&str) -> bool) -> Vec<String> {
    let on_left: std::collections::HashSet<String> = inputs[0].visible_names().map(str::to_lowercase).collect();
    let mut taken = on_left.clone();
    taken.extend(inputs[1].visible_names().map(str::to_lowercase));
    let names = inputs[1].visible_names().map(|name| match name {
        _ if is_shared_key(name) => step.hidden(name),
        _ if !on_left.contains(&name.to_lowercase()) => name.to_owned(),
        _ => (1..)
            .map(|times| name.to_owned() + &"_right".repeat(times))
            .find(|name| taken.insert(name.to_lowercase()))
            .unwrap_or_default(),
    });
    names.collect()
}

/// Brings matching rows into the same copy, and says which side to hold in memory.
fn arrange(step: &mut StepPlanner<'_, '_>, mut sides: [Side; 2], kind: Kind) -> Result<([Side; 2], usize), Diagnostic> {
    let small = usize::from(sides[1].edge.estimated_rows <= sides[0].edge.estimated_rows);
    let partitions = step.partitions_for(&[&sides[1 - small].edge, &sides[small].edge]);
    let has_keys = !sides[0].keys.is_empty();
    let placement = [1 - small, small].into_iter().find_map(|side| Placement::of(&sides[side], partitions.len()));
    let repeated = [small, 1 - small].into_iter().filter(|side| kind.may_repeat(*side)).find(|&side| {
        let (rows, other_rows) = (sides[side].edge.estimated_rows, sides[1 - side].edge.estimated_rows);
        let is_small = rows <= other_rows && rows.saturating_mul(partitions.len() as u64) <= other_rows.max(SMALL_ROWS);
        // The user's copies each get the rows of their own keys.
        !has_keys || is_small && placement.is_none() && step.copies().is_none()
    });

    if partitions.len() == 1 || !has_keys && repeated.is_none() {
        step.refuse_copies("a full join with no keys needs all rows in one copy", "add `on`, or remove `copies`")?;
        for side in &mut sides {
            side.edge = step.single(&side.edge, "`join` runs in one copy");
        }
        return Ok((sides, small));
    }
    if let Some(repeated) = repeated {
        let other = &sides[1 - repeated].edge;
        if other.copies() != partitions.len() || step.copies().is_some() && !other.is_placed {
            sides[1 - repeated].edge =
                step.dealt(other, partitions.clone(), &format!("`join` runs in {} copies", partitions.len()));
        }
        let reason = format!(
            "`join` needs all of {} in each copy, which is cheaper than moving both sides",
            sides[repeated].name
        );
        sides[repeated].edge = step.mirrored(&sides[repeated].edge, partitions, &reason);
        return Ok((sides, small));
    }
    let Placement { method, keys } =
        placement.unwrap_or(Placement { method: KeyMethod::Hash, keys: (0..sides[0].keys.len()).collect() });
    for side in &mut sides {
        let keys = keys.iter().map(|&key| side.keys[key].clone()).collect_vec();
        let reason = format!(
            "`join` needs both sides placed alike by {}, and this one is {}",
            listed(&keys),
            side.edge.distribution
        );
        side.edge = step.hashed(&side.edge, method, &keys, partitions.clone(), &reason);
    }
    Ok((sides, small))
}

/// A side's placement by some of its keys, which the other side can follow.
struct Placement {
    method: KeyMethod,
    /// Positions among the join's keys.
    keys: Vec<usize>,
}

impl Placement {
    fn of(side: &Side, copies: usize) -> Option<Self> {
        let Distribution::Hashed(method, columns) = &side.edge.distribution else { return None };
        let keys =
            columns.iter().map(|column| side.keys.iter().position(|key| key == column)).collect::<Option<_>>()?;
        (side.edge.copies() == copies && side.edge.keeps_together(&side.keys)).then_some(Self { method: *method, keys })
    }
}
