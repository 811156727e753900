//! Lists of evenly spaced integers or times. The last argument says whether the stop itself is
//! `included`.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Int64Type, IntervalMonthDayNanoType, TimestampMicrosecondType,
};
use chrono::NaiveDateTime;
use datafusion::common::{Result, exec_err};
use itertools::Itertools;

use super::calendar::{microseconds, plus, time_at, zoned_like};
use super::{Arguments, Function, Kind};

const MAX_VALUES: usize = 10_000_000;
const END: (&str, Kind) = ("end", Kind::Text);

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(
        "integer_series",
        &[
            ("start", Kind::Integer),
            ("stop", Kind::Integer),
            ("step", Kind::Integer),
            END,
        ],
        |_| DataType::new_list(DataType::Int64, true),
        integer_series,
    ),
    Function::new(
        "time_series",
        &[
            ("start", Kind::Time),
            ("stop", Kind::Time),
            ("step", Kind::Interval),
            END,
        ],
        |given| DataType::new_list(zoned_like(&given[0]), true),
        time_series,
    ),
];

fn integer_series(arguments: &Arguments) -> Result<ArrayRef> {
    lists::<Int64Type>(arguments, |row| {
        let [start, stop, step] =
            [0, 1, 2].map(|index| i128::from(arguments.primitives::<Int64Type>(index).value(row)));
        let numbers = series(arguments, row, [start, stop], |number| Some(number + step))?;
        // Each lies between two bigints.
        Ok(numbers.into_iter().map(|number| number as i64).collect())
    })
}

fn time_series(arguments: &Arguments) -> Result<ArrayRef> {
    let steps = arguments.primitives::<IntervalMonthDayNanoType>(2);
    lists::<TimestampMicrosecondType>(arguments, |row| {
        let ends = [time_at(arguments, 0, row)?, time_at(arguments, 1, row)?];
        let next = |time: &NaiveDateTime| plus(*time, steps.value(row));
        let times = series(arguments, row, ends, next)?;
        Ok(times.into_iter().map(microseconds).collect())
    })
}

fn lists<T: ArrowPrimitiveType>(
    arguments: &Arguments,
    list: impl Fn(usize) -> Result<Vec<T::Native>>,
) -> Result<ArrayRef> {
    let lists = arguments.values(|row| Ok(Some(list(row)?.into_iter().map(Some))))?;
    Ok(Arc::new(ListArray::from_iter_primitive::<T, _, _>(lists)))
}

fn series<T: Ord + Copy>(
    arguments: &Arguments,
    row: usize,
    [start, stop]: [T; 2],
    next: impl Fn(&T) -> Option<T>,
) -> Result<Vec<T>> {
    let direction = next(&start).map(|second| start.cmp(&second));
    if direction.is_none_or(|direction| direction.is_eq()) {
        return exec_err!("a series needs a step that moves");
    }
    let includes_stop = arguments.texts(3).value(row) == "included";
    let values = std::iter::successors(Some(start), next)
        .take_while(|value| Some(value.cmp(&stop)) == direction || includes_stop && *value == stop)
        .take(MAX_VALUES + 1)
        .collect_vec();
    if values.len() > MAX_VALUES {
        return exec_err!("a series may have 10,000,000 values");
    }
    Ok(values)
}
