//! Respells the texts of times, so that Arrow's cast reads them as PostgreSQL's and DuckDB's do.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use anabranch_core::types::TEXT;
use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, AsArray, ListArray, StringViewArray};
use arrow::compute::cast;
use datafusion::common::Result;
use regex::Regex;

/// A date, and maybe a time of day and a zone. Only the year needs all its digits.
static TIME: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let date = r"([0-9]{4})[-/]([0-9]{1,2})[-/]([0-9]{1,2})";
    let clock = r"([0-9]{1,2}):([0-9]{1,2})(?::([0-9]{1,2})(\.[0-9]+)?)?";
    Regex::new(&format!(r"^ *{date}(?:[ T]+{clock} *(\S*))? *$")).ok()
});

/// Unless it `keeps_zone`, a time is that on the clocks of the zone which it names.
pub(super) fn respelt(values: &ArrayRef, keeps_zone: bool) -> Result<ArrayRef> {
    if let Some(lists) = values.as_list_opt::<i32>() {
        let (item, offsets, items, nulls) = lists.clone().into_parts();
        let items = respelt(&items, keeps_zone)?;
        return Ok(Arc::new(ListArray::try_new(item, offsets, items, nulls)?));
    }
    let texts = cast(values, &TEXT)?;
    let texts = texts.as_string_view();
    let is_fit = |text: &str| is_in_full(text, keeps_zone);
    if texts.iter().flatten().all(is_fit) {
        return Ok(values.clone());
    }
    let each = texts.iter().map(|text| {
        let unfit = text.filter(|text| !is_fit(text));
        let changed = unfit.and_then(|text| in_full(text, keeps_zone));
        changed.map(Cow::Owned).or(text.map(Cow::Borrowed))
    });
    Ok(cast(
        &each.collect::<StringViewArray>(),
        values.data_type(),
    )?)
}

fn is_in_full(text: &str, may_have_zone: bool) -> bool {
    let [_, _, _, _, b'-', _, _, b'-', _, b'0'..=b'9', clock @ ..] = text.as_bytes() else {
        return false;
    };
    match clock {
        [_, _, _, b':', _, _, b':', _, _, rest @ ..] => rest
            .iter()
            .all(|&byte| byte == b'.' || byte.is_ascii_digit() || may_have_zone && byte != b' '),
        other => other.is_empty(),
    }
}

/// `None` if the cast is left to read or to refuse the text as it is.
fn in_full(text: &str, keeps_zone: bool) -> Option<String> {
    let found = TIME.as_ref()?.captures(text)?;
    let part = |index: usize| found.get(index).map(|part| part.as_str());
    let date = format!("{}-{:0>2}-{:0>2}", part(1)?, part(2)?, part(3)?);
    let Some((hour, minute)) = part(4).zip(part(5)) else {
        return Some(date);
    };
    let second = part(6).unwrap_or_default();
    let fraction = part(7).unwrap_or_default();
    let is_zone = |name: &&str| name.eq_ignore_ascii_case("z") || name.parse::<Tz>().is_ok();
    let zone = part(8).filter(|name| keeps_zone || !is_zone(name));
    Some(format!(
        "{date} {hour:0>2}:{minute:0>2}:{second:0>2}{fraction}{}",
        zone.unwrap_or_default()
    ))
}
