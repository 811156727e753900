//! Works out the calls that look to the end of a partition which does not fit in memory.
//!
//! Each is made of calls that can be `streamed`, some forwards and some backwards. For example, a row's
//! numbers from both ends give the size of its partition, and so its `ntile`.

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::columns::{batch_of, cast};
use arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch, UInt64Array};
use arrow::compute::is_not_null;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::UInt64Type;
use datafusion::common::ScalarValue;
use datafusion::functions_window::nth_value::{first_value_udwf, last_value_udwf};
use datafusion::functions_window::rank::rank_udwf;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction};
use datafusion::logical_expr::{
    Expr, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition, WindowUDF,
};
use itertools::{Itertools, izip};

use super::call::{Call, tile};
use super::{Bound, Window, streamed};
use crate::plan::SortKey;
use crate::runtime::{Held, HeldRows, Task};

/// How each call of a window is streamed.
pub(super) struct Recipes(Vec<Recipe>);

/// The calls have the order of the window. A backward one is turned around later.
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
        let recipes = bound.calls.iter().map(Recipe::of);
        recipes.collect::<Option<_>>().map(Self)
    }

    /// The results for each batch of `rows`.
    pub async fn results(self, bound: &Bound, task: &Task, rows: Vec<Held>) -> Result<Vec<Held>> {
        let lengths = rows.iter().map(Held::rows).collect_vec();
        let rows = HeldRows::from(rows);
        let window = &bound.window;
        if bound.calls.iter().all(Call::can_stream) {
            return streamed::results(bound, task, rows, &lengths).await;
        }
        let forward = self.0.iter().flat_map(|it| it.forward.iter().cloned());
        let forward = with_calls(window, forward).bind(&bound.read)?;
        let backward = self.0.iter().flat_map(|it| it.backward.iter().map(turned));
        let backward = with_calls(&reversed(window), backward).bind(&bound.read)?;
        let mut passes = Vec::new();
        for pass in [forward, backward] {
            let results = match pass.calls.is_empty() {
                true => Vec::new(),
                false => streamed::results(&pass, task, rows.clone(), &lengths).await?,
            };
            passes.push(results.into_iter());
        }
        drop(rows);
        let finished = lengths.into_iter().map(|length| {
            let parts = passes
                .iter_mut()
                .map(|pass| pass.next().map(Held::into_batch));
            let parts: Vec<_> = parts.map(Option::transpose).try_collect()?;
            task.run.store.hold(self.finished(bound, &parts, length)?)
        });
        finished.collect()
    }

    /// `parts` has the results of each pass, if there was one.
    fn finished(
        &self,
        bound: &Bound,
        parts: &[Option<RecordBatch>],
        rows: usize,
    ) -> Result<RecordBatch> {
        let [mut forward, mut backward] =
            [0, 1].map(|pass| parts[pass].iter().flat_map(RecordBatch::columns));
        let columns = self.0.iter().zip(&bound.calls).map(|(recipe, call)| {
            let forward = forward.by_ref().take(recipe.forward.len());
            let backward = backward.by_ref().take(recipe.backward.len());
            let results = recipe
                .finish
                .apply(&forward.chain(backward).collect_vec())?;
            cast(&results, &call.result)
        });
        batch_of(&bound.results, columns.try_collect()?, rows)
    }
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
        if call.can_stream() {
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
                let tiles = call.count()?.try_into().ok().filter(|tiles| *tiles > 0)?;
                recipe(vec![number()], vec![number()], Finish::Tiles(tiles))
            }
            "percent_rank" => recipe(vec![number(), rank()], vec![number()], Finish::PercentRank),
            "cume_dist" => {
                let backward = vec![number(), rank()];
                recipe(vec![number()], backward, Finish::CumulativeShare)
            }
            name @ ("first_value" | "last_value") if frame.start_bound.is_unbounded() => {
                // Where nulls are skipped, the value may be on either side of the row.
                let skips_nulls = written.params.null_treatment == Some(NullTreatment::IgnoreNulls);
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
    let place = SortKey::ascending(streamed::PLACE);
    let tie_breakers = window.tie_breakers.iter().chain([&place]);
    Window {
        within: window.within.iter().map(opposite).collect(),
        tie_breakers: tie_breakers.map(opposite).collect(),
        ..window.clone()
    }
}

fn with_calls(window: &Window, calls: impl Iterator<Item = WindowFunction>) -> Window {
    let calls = calls.enumerate();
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
