//! Works out partitions that do not fit in memory.
//!
//! Each call is made of parts that need only earlier rows, or only later ones, and so can be streamed in a
//! `pass` forwards or backwards. For example, a row's numbers from both ends give the size of its
//! partition, and so its `ntile`.

mod carried;
mod library;
mod pass;

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::columns::{batch_of, cast};
use arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch, UInt64Array};
use arrow::compute::is_not_null;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::UInt64Type;
use datafusion::common::ScalarValue;
use datafusion::functions_window::lead_lag::lag_udwf;
use datafusion::functions_window::nth_value::{first_value_udwf, last_value_udwf};
use datafusion::functions_window::rank::rank_udwf;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction};
use datafusion::logical_expr::{
    Expr, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition, WindowUDF,
};
use indexmap::IndexMap;
use itertools::{Itertools, izip};

use self::pass::Pass;
use super::call::{Call, count_of, tile};
use super::{Bound, PARTITION, Window};
use crate::plan::SortKey;
use crate::runtime::{Held, HeldRows, Task};

/// Each row's place in the order in which the rows came.
const PLACE: &str = "\0place";
/// The number of each row's stretch of peers.
const PEERS: &str = "\0peers";

/// How the calls of a window are streamed.
pub(super) struct Recipes {
    passes: IndexMap<Pass, Vec<WindowFunction>>,
    /// For each call, the pass of each of its parts and the part's place there.
    calls: Vec<(Vec<[usize; 2]>, Finish)>,
}

/// The parts have the order of the window. A backward one is turned around later.
struct Recipe {
    forward: Vec<WindowFunction>,
    backward: Vec<WindowFunction>,
    finish: Finish,
}

/// What makes the result, from the forward and then the backward results.
#[derive(Clone, Copy)]
enum Finish {
    FirstNotNull,
    LastNotNull,
    /// This and the next two get the size of the partition from the row's numbers at both ends.
    Tiles(u64),
    PercentRank,
    CumulativeShare,
}

impl Recipes {
    /// `None` if a call needs all of its partition at once.
    pub fn of(bound: &Bound) -> Option<Self> {
        let mut passes: IndexMap<_, Vec<_>> = IndexMap::new();
        let mut calls = Vec::new();
        for call in &bound.calls {
            let recipe = Recipe::of(call)?;
            let forward = recipe.forward.into_iter().map(|part| in_pass(part, false));
            let backward = recipe
                .backward
                .iter()
                .map(|part| in_pass(turned(part), true));
            let places = forward.chain(backward).map(|(pass, part)| {
                let entry = passes.entry(pass);
                let index = entry.index();
                let parts = entry.or_default();
                parts.push(part);
                [index, parts.len() - 1]
            });
            calls.push((places.collect(), recipe.finish));
        }
        Some(Self { passes, calls })
    }

    /// The results for each batch of `rows`.
    pub async fn results(self, bound: &Bound, task: &Task, rows: Vec<Held>) -> Result<Vec<Held>> {
        let lengths = rows.iter().map(Held::rows).collect_vec();
        let shared = std::iter::repeat_n(HeldRows::from(rows), self.passes.len());
        let mut results = Vec::new();
        for ((pass, parts), rows) in self.passes.into_iter().zip(shared) {
            let window = match pass.is_backward {
                true => with_calls(&reversed(&bound.window), parts),
                false => with_calls(&bound.window, parts),
            };
            let own = Arc::new(window.bind(&bound.read)?);
            results.push(
                pass::results(&own, pass, task, rows, &lengths)
                    .await?
                    .into_iter(),
            );
        }
        let finished = lengths.into_iter().map(|length| {
            let of_passes = results.iter_mut().filter_map(Iterator::next);
            let of_passes: Vec<RecordBatch> = of_passes.map(Held::into_batch).try_collect()?;
            let columns = self
                .calls
                .iter()
                .zip(&bound.calls)
                .map(|((places, finish), call)| {
                    let parts = places.iter().map(|&[pass, at]| of_passes[pass].column(at));
                    cast(&finish.apply(&parts.collect_vec())?, &call.result)
                });
            task.run
                .store
                .hold(batch_of(&bound.results, columns.try_collect()?, length)?)
        });
        finished.collect()
    }
}

/// The pass for a `part`, and the part as that runs it. DataFusion would hold all of a row's peers, so a
/// frame that ends with those ends with the row itself.
fn in_pass(mut part: WindowFunction, is_backward: bool) -> (Pass, WindowFunction) {
    let has_frame = part.fun.name().ends_with("_value")
        || matches!(part.fun, WindowFunctionDefinition::AggregateUDF(_));
    let frame = &part.params.window_frame;
    let ends_with_peers = has_frame
        && frame.units != WindowFrameUnits::Rows
        && frame.start_bound.is_unbounded()
        && frame.end_bound == WindowFrameBound::CurrentRow;
    if ends_with_peers {
        [part, _] = halves(&part);
    }
    let pass = Pass {
        is_backward,
        is_carried: carried::reach(&part).is_some(),
        ends_with_peers,
    };
    (pass, part)
}

impl Recipe {
    fn of(call: &Call) -> Option<Self> {
        let written = &call.written;
        let recipe = |forward, backward, finish| {
            Some(Self {
                forward,
                backward,
                finish,
            })
        };
        let skips_nulls = written.params.null_treatment == Some(NullTreatment::IgnoreNulls);
        if written.fun.name() == "lead" && skips_nulls {
            return recipe(Vec::new(), vec![written.clone()], Finish::FirstNotNull);
        }
        if call.library.uses_bounded_memory() {
            return recipe(vec![written.clone()], Vec::new(), Finish::FirstNotNull);
        }
        let ranking = |function: Arc<WindowUDF>| {
            let mut call = written.clone();
            call.fun = function.into();
            call.params.args.clear();
            call.params.window_frame = WindowFrame::new(Some(true));
            call
        };
        let number = || ranking(row_number_udwf());
        let rank = || ranking(rank_udwf());
        let frame = &written.params.window_frame;
        match written.fun.name() {
            "ntile" => {
                let tiles = count_of(written)?
                    .try_into()
                    .ok()
                    .filter(|tiles| *tiles > 0)?;
                recipe(vec![number()], vec![number()], Finish::Tiles(tiles))
            }
            "percent_rank" => recipe(vec![number(), rank()], vec![number()], Finish::PercentRank),
            "cume_dist" => {
                let backward = vec![number(), rank()];
                recipe(vec![number()], backward, Finish::CumulativeShare)
            }
            name @ ("first_value" | "last_value") if frame.start_bound.is_unbounded() => {
                // Where nulls are skipped, the value may be on either side of the row.
                let [before, after] = halves(written);
                let before =
                    Vec::from_iter((skips_nulls || name == "first_value").then_some(before));
                let after = Vec::from_iter((skips_nulls || name == "last_value").then_some(after));
                match name {
                    "first_value" => recipe(before, after, Finish::FirstNotNull),
                    _ => recipe(before, after, Finish::LastNotNull),
                }
            }
            _ if frame.start_bound.is_unbounded() || !can_turn(written) => None,
            _ => recipe(Vec::new(), vec![written.clone()], Finish::FirstNotNull),
        }
    }
}

/// The same call over the rows up to the current one, and over those from there on.
fn halves(call: &WindowFunction) -> [WindowFunction; 2] {
    let unbounded = || ScalarValue::UInt64(None);
    let bounds = [
        (
            WindowFrameBound::Preceding(unbounded()),
            WindowFrameBound::CurrentRow,
        ),
        (
            WindowFrameBound::CurrentRow,
            WindowFrameBound::Following(unbounded()),
        ),
    ];
    bounds.map(|(start, end)| {
        let mut half = call.clone();
        half.params.window_frame = WindowFrame::new_bounds(WindowFrameUnits::Rows, start, end);
        half
    })
}

fn can_turn(call: &WindowFunction) -> bool {
    ["first_value", "last_value"].contains(&call.fun.name())
        || matches!(&call.fun, WindowFunctionDefinition::AggregateUDF(function)
            if !anabranch_sql::depends_on_order(&function.call(Vec::new())))
}

/// The same call, for rows in the opposite order. A rank then counts from the end.
fn turned(call: &WindowFunction) -> WindowFunction {
    let mut call = call.clone();
    let params = &mut call.params;
    params.order_by = params.order_by.iter().map(|key| key.reverse()).collect();
    match call.fun.name() {
        "row_number" | "rank" => return call,
        "lead" => {
            return WindowFunction {
                fun: lag_udwf().into(),
                ..call
            };
        }
        "first_value" => call.fun = last_value_udwf().into(),
        "last_value" => call.fun = first_value_udwf().into(),
        _ => {}
    }
    call.params.window_frame = call.params.window_frame.reverse();
    call
}

fn reversed(window: &Window) -> Window {
    let opposite = |key: &SortKey| SortKey {
        column: key.column.clone(),
        options: !key.options,
    };
    let place = SortKey::ascending(PLACE);
    let tie_breakers = window.tie_breakers.iter().chain([&place]);
    Window {
        within: window.within.iter().map(opposite).collect(),
        tie_breakers: tie_breakers.map(opposite).collect(),
        ..window.clone()
    }
}

fn with_calls(window: &Window, calls: Vec<WindowFunction>) -> Window {
    let calls = calls.into_iter().enumerate();
    let calls = calls.map(|(at, call)| (format!("\0part {at}"), Expr::from(call)));
    Window {
        calls: calls.collect(),
        ..window.clone()
    }
}

impl Finish {
    fn apply(self, parts: &[&ArrayRef]) -> Result<ArrayRef> {
        let numbers = |at: usize| parts[at].as_primitive::<UInt64Type>().values().iter();
        let either = |one: &ArrayRef, other: &ArrayRef| zip(&is_not_null(one)?, one, other);
        Ok(match (self, parts) {
            (Self::FirstNotNull, [one, other]) => either(one, other)?,
            (Self::LastNotNull, [one, other]) => either(other, one)?,
            (Self::FirstNotNull | Self::LastNotNull, _) => parts[0].clone(),
            (Self::Tiles(tiles), _) => {
                let each = izip!(numbers(0), numbers(1))
                    .map(|(number, from_end)| tile(number - 1, number + from_end - 1, tiles));
                Arc::new(UInt64Array::from_iter_values(each))
            }
            (Self::PercentRank, _) => {
                let each =
                    izip!(numbers(0), numbers(1), numbers(2)).map(|(number, rank, from_end)| {
                        (rank - 1) as f64 / (number + from_end - 2).max(1) as f64
                    });
                Arc::new(Float64Array::from_iter_values(each))
            }
            (Self::CumulativeShare, _) => {
                let each =
                    izip!(numbers(0), numbers(1), numbers(2)).map(|(number, from_end, rank)| {
                        let rows = number + from_end - 1;
                        (rows + 1 - rank) as f64 / rows as f64
                    });
                Arc::new(Float64Array::from_iter_values(each))
            }
        })
    }
}
