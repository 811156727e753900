//! Lengths of time, and waiting that a cancellation ends.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use anabranch_core::{Error, Result, threads};
use anabranch_pipeline::Period;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{Deserialize, Deserializer, Error as _};
use tokio_util::sync::CancellationToken;

/// A [`Period`], a number of seconds, or a number and `ms`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Length(pub Duration);

impl<'de> Deserialize<'de> for Length {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = String::deserialize(from)?;
        let in_unit = |unit: &str| text.strip_suffix(unit)?.trim().parse::<f32>().ok();
        let seconds = in_unit("ms").map(|it| it / 1000.0);
        let seconds = seconds.or_else(|| in_unit("s")).or_else(|| in_unit(""));
        match seconds.filter(|it| (0.0..1e6).contains(it)) {
            Some(seconds) => Ok(Self(Duration::from_millis(
                (seconds * 1000.0).round() as u64
            ))),
            None => {
                let period: Period = text.parse().map_err(D::Error::custom)?;
                Ok(Self(Duration::from_secs(period.seconds.into())))
            }
        }
    }
}

impl JsonSchema for Length {
    fn schema_name() -> Cow<'static, str> {
        "Length".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "number"], "description": "Such as 500ms, 90s, 15m or 2h."})
    }
}

impl fmt::Display for Length {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match u32::try_from(self.0.as_secs()) {
            Ok(seconds) if self.0.subsec_millis() == 0 => Period { seconds }.fmt(f),
            _ => write!(f, "{}ms", self.0.as_millis()),
        }
    }
}

/// Waits for `work`, unless `token` is cancelled first.
pub(crate) fn unless_cancelled<T>(
    token: &CancellationToken,
    work: impl Future<Output = T>,
) -> Result<T> {
    threads::wait(token.run_until_cancelled(work))?.ok_or(Error::Cancelled)
}

/// Either token ends it early.
pub(crate) fn sleep(length: Duration, [one, other]: [&CancellationToken; 2]) -> Result<()> {
    let slept = other.run_until_cancelled(async { tokio::time::sleep(length).await });
    unless_cancelled(one, slept)?.ok_or(Error::Cancelled)
}

/// Cancels `token` after `length`, unless it is cancelled before.
pub(crate) fn cancel_after(length: Duration, token: &CancellationToken) -> Result<()> {
    let token = token.clone();
    threads::network()?.spawn(async move {
        token.run_until_cancelled(tokio::time::sleep(length)).await;
        token.cancel();
    });
    Ok(())
}
