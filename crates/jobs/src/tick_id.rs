//! The run id of a tick. It follows from the job and the interval, so a state that is restored from
//! a backup, or made anew, gives the tick the same id again. Targets hold these ids, so their
//! layout is a stored format.
//!
//! It is a UUID of version 8:
//!
//! | Bits | Hold |
//! |---|---|
//! | 36 | the interval's start, in seconds since 1970, with a sign |
//! | 12 | the high bits of the job's hash |
//! | 18 | the version, a mark that tells these ids from other UUIDs, and the variant |
//! | 30 | the interval's length in seconds |
//! | 32 | the low bits of the job's hash |

use std::collections::BTreeSet;
use std::fmt;

use twox_hash::XxHash3_64;
use uuid::Uuid;

use crate::{JobSpec, Time};

const START_SHIFT: u32 = 92;
const JOB_HIGH_SHIFT: u32 = 80;
const MARK_SHIFT: u32 = 62;
const LENGTH_SHIFT: u32 = 32;
const MARK: u128 = (0x8ab7 << 2) | 0b10;
const MAX_START: i64 = (1 << 35) - 1;
const MAX_LENGTH: i64 = (1 << 30) - 1;

/// The id under which the rows of one interval of one job land.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TickId {
    /// In seconds since 1970.
    start: i64,
    end: i64,
    job: u64,
}

impl TickId {
    /// `None` for an interval that no schedule has, such as the empty one of a run by hand.
    ///
    /// A job is its name and its parameters, since other parameters load other rows. Its pipeline
    /// may move.
    pub(crate) fn new(job: &JobSpec, start: Time, end: Time) -> Option<Self> {
        let seconds = |time: Time| (time.0 % 1000 == 0).then_some(time.0 / 1000);
        let identity = serde_json::json!([job.name, Vec::from_iter(&job.params)]).to_string();
        let job = XxHash3_64::oneshot(identity.as_bytes()) >> 20;
        let id = Self {
            start: seconds(start)?,
            end: seconds(end)?,
            job,
        };
        (id.start.abs() <= MAX_START && (1..=MAX_LENGTH).contains(&(id.end - id.start)))
            .then_some(id)
    }

    /// `None` for any other run id.
    pub fn parse(text: &str) -> Option<Self> {
        let bits = Uuid::try_parse(text).ok()?.as_u128();
        let field = |shift: u32, width: u32| (bits >> shift) & ((1 << width) - 1);
        let start = (bits.cast_signed() >> START_SHIFT) as i64;
        let end = start + field(LENGTH_SHIFT, 30) as i64;
        let job = ((field(JOB_HIGH_SHIFT, 12) << 32) | field(0, 32)) as u64;
        (field(MARK_SHIFT, 18) == MARK).then_some(Self { start, end, job })
    }

    /// `run_start` and `run_end`.
    pub fn interval(self) -> [Time; 2] {
        [self.start, self.end].map(|seconds| Time(seconds * 1000))
    }

    /// The stretches of its interval that none of the `landed` runs covers, in order. If there is
    /// none, the last of those runs stands in, since it lands nothing again.
    pub fn remainder(self, landed: &[String]) -> Vec<Self> {
        let is_part = |other: &Self| {
            other.job == self.job && self.start <= other.start && other.end <= self.end
        };
        let parts: BTreeSet<Self> = landed
            .iter()
            .filter_map(|id| Self::parse(id))
            .filter(is_part)
            .collect();
        if parts.contains(&self) {
            return vec![self];
        }
        let mut gaps = Vec::new();
        let mut start = self.start;
        for part in &parts {
            gaps.extend((start < part.start).then_some(Self {
                start,
                end: part.start,
                ..self
            }));
            start = start.max(part.end);
        }
        gaps.extend((start < self.end).then_some(Self { start, ..self }));
        if gaps.is_empty() {
            parts.last().copied().into_iter().collect()
        } else {
            gaps
        }
    }
}

impl fmt::Display for TickId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let job = u128::from(self.job);
        let bits = (i128::from(self.start) << START_SHIFT).cast_unsigned()
            | ((job >> 32) << JOB_HIGH_SHIFT)
            | (MARK << MARK_SHIFT)
            | (((self.end - self.start) as u128) << LENGTH_SHIFT)
            | (job & u128::from(u32::MAX));
        Uuid::from_u128(bits).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected ids were worked out with Python's `xxhash` and `uuid`.
    #[test]
    fn the_layout_stays_as_targets_hold_it() {
        let mut job = JobSpec::new("orders".to_owned(), "/srv/orders.yaml".to_owned());
        job.params.insert("shop".to_owned(), "north".to_owned());
        for (start, expected) in [
            (1_772_323_200_000, "069a3818-0d6a-8ab7-8001-5180b7fa2b3c"),
            (-86_400_000, "ffffeae8-0d6a-8ab7-8001-5180b7fa2b3c"),
        ] {
            let interval = [Time(start), Time(start + 86_400_000)];
            let id = TickId::new(&job, interval[0], interval[1]).unwrap();
            assert_eq!(id.to_string(), expected);
            assert_eq!(TickId::parse(expected), Some(id));
            assert_eq!(id.interval(), interval);
        }
        assert_eq!(TickId::parse("01a2c4e4-ca0d-74d3-a0d1-19fc7937ea66"), None);
    }

    #[test]
    fn a_merged_interval_leaves_out_the_ticks_that_have_landed() {
        let id = |job: &str, [start, end]: [i64; 2]| {
            TickId::new(
                &JobSpec::new(job.to_owned(), String::new()),
                Time(start * 1000),
                Time(end * 1000),
            )
            .unwrap()
        };
        let remainder = |job: &str, landed: &[[i64; 2]]| {
            let landed: Vec<_> = landed
                .iter()
                .map(|interval| id(job, *interval).to_string())
                .collect();
            id("ours", [10, 50])
                .remainder(&landed)
                .iter()
                .map(|part| [part.start, part.end])
                .collect::<Vec<_>>()
        };
        assert_eq!(
            remainder("ours", &[[0, 10], [10, 20], [30, 40]]),
            [[20, 30], [40, 50]]
        );
        assert_eq!(remainder("ours", &[[10, 30], [30, 50]]), [[30, 50]]);
        assert_eq!(remainder("ours", &[[10, 20], [10, 50]]), [[10, 50]]);
        assert_eq!(remainder("theirs", &[[10, 20]]), [[10, 50]]);
    }
}
