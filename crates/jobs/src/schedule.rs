//! When a job's ticks are.

use anabranch_pipeline::{Period, moment};
use chrono::{DateTime, SubsecRound, Utc};
use chrono_tz::Tz;
use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};

use crate::{Error, Result, Time};

const SHORTEST: u32 = 30;

pub(crate) enum Schedule {
    /// In milliseconds. Its ticks are the multiples of that since 1970, so they are the same
    /// whenever it was added.
    Every(i64),
    Cron(Box<Cron>, Tz),
}

impl Schedule {
    pub fn parse(text: &str, zone: Option<&str>) -> Result<Self> {
        let invalid =
            |cause: &str| Error::Invalid(format!("the schedule `{text}` is invalid: {cause}"));
        if let Ok(Period { seconds }) = text
            .trim()
            .trim_start_matches('@')
            .trim_start_matches("every")
            .trim()
            .parse()
        {
            return match zone {
                _ if seconds < SHORTEST => Err(invalid("the shortest interval is 30s")),
                Some(_) => Err(invalid(
                    "an interval has no time zone; for a time of day, write a cron line",
                )),
                None => Ok(Self::Every(i64::from(seconds) * 1000)),
            };
        }
        let unknown =
            |name| Error::Invalid(format!("`{name}` is no time zone, such as Europe/Berlin"));
        let zone = zone.map_or(Ok(Tz::UTC), |name| name.parse().map_err(|_| unknown(name)))?;
        let parser = CronParser::builder()
            .seconds(Seconds::Disallowed)
            .year(Year::Disallowed);
        let cron = parser
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .build()
            .parse(text);
        let cron = cron.map_err(|cause| {
            invalid(&format!(
                "{cause} Write five fields, as `0 2 * * *`, or an interval, as `15m`"
            ))
        })?;
        let schedule = Self::Cron(Box::new(cron), zone);
        if schedule.after(Utc::now().into()).is_some() {
            Ok(schedule)
        } else {
            Err(invalid("there is no such day"))
        }
    }

    /// The first tick that is later than `time`.
    pub fn after(&self, time: Time) -> Option<Time> {
        match self {
            Self::Every(length) => Some(Time((time.0.div_euclid(*length) + 1) * length)),
            Self::Cron(cron, zone) => cron
                .find_next_occurrence(&local(time, zone), false)
                .ok()
                .map(Time::from),
        }
    }

    /// The last tick that is not later than `time`.
    pub fn latest(&self, time: Time) -> Option<Time> {
        match self {
            Self::Every(length) => Some(Time(time.0.div_euclid(*length) * length)),
            Self::Cron(cron, zone) => cron
                .find_previous_occurrence(&local(time, zone), true)
                .ok()
                .map(Time::from),
        }
    }

    /// The intervals between its ticks, from the first that starts at or after `start`.
    pub fn intervals(&self, start: Time) -> impl Iterator<Item = (Time, Time)> {
        let ticks = std::iter::successors(self.after(Time(start.0 - 1)), |tick| self.after(*tick));
        itertools::Itertools::tuple_windows(ticks)
    }

    /// A moment as a user gives it, in this schedule's zone.
    pub fn moment(&self, text: &str) -> Result<Time> {
        let zone = if let Self::Cron(_, zone) = self {
            *zone
        } else {
            Tz::UTC
        };
        moment(text, &zone)
            .map(Time::from)
            .map_err(|error| Error::Invalid(error.message))
    }
}

fn local(time: Time, zone: &Tz) -> DateTime<Tz> {
    time.utc().trunc_subsecs(0).with_timezone(zone)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(cron: &str, zone: &str, start: &str, expected: &[&str]) {
        let schedule = Schedule::parse(cron, Some(zone)).unwrap();
        let intervals: Vec<_> = schedule
            .intervals(schedule.moment(start).unwrap())
            .take(expected.len())
            .collect();
        assert_eq!(
            intervals
                .iter()
                .map(|(tick, _)| tick.to_string())
                .collect::<Vec<_>>(),
            expected
        );
        for (tick, next) in intervals {
            assert_eq!(
                [schedule.latest(tick), schedule.latest(Time(next.0 - 1))],
                [Some(tick); 2]
            );
        }
    }

    // In 2026, Berlin's clocks skip 02:00 to 03:00 on 29 March, and repeat that hour on 25 October.
    #[test]
    fn a_time_of_day_fires_once_when_the_clocks_skip_or_repeat_it() {
        check(
            "30 2 * * *",
            "Europe/Berlin",
            "2026-03-28",
            &[
                "2026-03-28T01:30:00Z",
                "2026-03-29T01:00:00Z",
                "2026-03-30T00:30:00Z",
            ],
        );
        check(
            "30 2 * * *",
            "Europe/Berlin",
            "2026-10-24",
            &[
                "2026-10-24T00:30:00Z",
                "2026-10-25T00:30:00Z",
                "2026-10-26T01:30:00Z",
            ],
        );
        check(
            "30 2,14 * * *",
            "Europe/Berlin",
            "2026-10-25",
            &["2026-10-25T00:30:00Z", "2026-10-25T13:30:00Z"],
        );
    }

    #[test]
    fn an_hourly_line_fires_every_hour_all_the_same() {
        check(
            "0 * * * *",
            "Europe/Berlin",
            "2026-03-29 01:00:00",
            &[
                "2026-03-29T00:00:00Z",
                "2026-03-29T01:00:00Z",
                "2026-03-29T02:00:00Z",
            ],
        );
        check(
            "0 * * * *",
            "Europe/Berlin",
            "2026-10-25 02:00:00",
            &[
                "2026-10-25T00:00:00Z",
                "2026-10-25T01:00:00Z",
                "2026-10-25T02:00:00Z",
            ],
        );
    }

    // Santiago's skip the first hour of 6 September.
    #[test]
    fn a_day_without_a_midnight_starts_at_one() {
        check(
            "@daily",
            "America/Santiago",
            "2026-09-06",
            &["2026-09-06T04:00:00Z", "2026-09-07T03:00:00Z"],
        );
    }
}
