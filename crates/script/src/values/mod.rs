//! Values on their way between Arrow and JavaScript.
//!
//! `inward` gives a script each value as what holds it exactly. `outward` reads a script's value as a
//! [`Datum`] of its column's type, or refuses it, with the rules of `exact` for integers and decimals.
//! `datum` then builds the column.

mod datum;
mod exact;
mod inward;
mod outward;

use arrow::datatypes::TimeUnit;
use rquickjs::{Ctx, Function, Object};

pub(crate) use datum::{Datum, array_of};
pub(crate) use outward::{Misfit, Reader};

/// Up to here, a Number holds every integer.
const MAX_SAFE_INTEGER: i64 = (1 << 53) - 1;
const NANOS_PER_MILLI: i128 = 1_000_000;
const NANOS_PER_DAY: i128 = 86_400_000_000_000;

/// The functions in the `javascript` folder that make values and take them apart.
pub(crate) struct Bridge<'js> {
    ctx: Ctx<'js>,
    make_decimal: Function<'js>,
    make_date: Function<'js>,
    make_map: Function<'js>,
    digits_of: Function<'js>,
    time_of: Function<'js>,
    entries_of: Function<'js>,
    is_same: Function<'js>,
    show: Function<'js>,
}

impl<'js> Bridge<'js> {
    pub fn new(host: &Object<'js>) -> rquickjs::Result<Self> {
        Ok(Self {
            ctx: host.ctx().clone(),
            make_decimal: host.get("makeDecimal")?,
            make_date: host.get("makeDate")?,
            make_map: host.get("makeMap")?,
            digits_of: host.get("digitsOf")?,
            time_of: host.get("timeOf")?,
            entries_of: host.get("entriesOf")?,
            is_same: host.get("isSame")?,
            show: host.get("show")?,
        })
    }
}

/// The digits of a second that `unit` has.
fn scale_of(unit: TimeUnit) -> u8 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}

fn nanos_in(unit: TimeUnit) -> i128 {
    10_i128.pow(u32::from(9 - scale_of(unit)))
}
