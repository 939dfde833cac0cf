//! Times as files write them: dates in several spellings, and numbers in several units.

use crate::model::time::{MICROSECOND, MILLISECOND, Nanos, SECOND};
use jiff::Timestamp;
use jiff::fmt::strtime;
use jiff::tz::Offset;
use std::ops::Range;

/// Unix times from 2015 to 2040, in seconds.
const UNIX_SECONDS: Range<f64> = 1.42e9..2.21e9;

const MILLISECONDS_IN_A_DAY: f64 = 86_400_000.0;

/// The accepted date formats besides ISO 8601. In none of them can the day and the month be confused.
const DATE_FORMATS: [&str; 10] = [
    "%Y/%m/%d %H:%M:%S%.f",
    "%Y.%m.%d %H:%M:%S%.f",
    "%d.%m.%Y %H:%M:%S%.f",
    "%d-%b-%Y %H:%M:%S%.f",
    "%d %b %Y %H:%M:%S%.f",
    "%d %B %Y %H:%M:%S%.f",
    "%b %d, %Y %H:%M:%S%.f",
    "%B %d, %Y %H:%M:%S%.f",
    "%d/%b/%Y:%H:%M:%S %z",
    "%b %d, %Y @ %H:%M:%S%.f",
];

#[derive(Clone, Copy, PartialEq)]
pub enum TimeUnit {
    Dates,
    Days,
    Seconds,
    Milliseconds,
    Microseconds,
    Nanoseconds,
}

impl TimeUnit {
    pub fn name(self) -> &'static str {
        match self {
            Self::Dates => "dates",
            Self::Days => "a spreadsheet's serial days",
            Self::Seconds => "seconds",
            Self::Milliseconds => "milliseconds",
            Self::Microseconds => "microseconds",
            Self::Nanoseconds => "nanoseconds",
        }
    }

    /// Converts a number in this unit to nanoseconds. None for dates, which are not numbers.
    pub fn nanos(self, number: f64) -> Option<i128> {
        let scaled = |unit: Nanos| (number * unit as f64).round() as i128;
        match self {
            Self::Dates => None,
            // A spreadsheet stores times to the millisecond, so any finer digits are rounding error.
            Self::Days => {
                Some((number * MILLISECONDS_IN_A_DAY).round() as i128 * i128::from(MILLISECOND))
            }
            Self::Seconds => Some(scaled(SECOND)),
            Self::Milliseconds => Some(scaled(MILLISECOND)),
            Self::Microseconds => Some(scaled(MICROSECOND)),
            Self::Nanoseconds => Some(scaled(1)),
        }
    }
}

/// The unit in which this number is a recent Unix time. None if there is no such unit.
pub fn unix_unit(number: f64) -> Option<TimeUnit> {
    let units =
        [TimeUnit::Seconds, TimeUnit::Milliseconds, TimeUnit::Microseconds, TimeUnit::Nanoseconds];
    let is_recent = |nanos: i128| UNIX_SECONDS.contains(&(nanos as f64 / SECOND as f64));
    units.into_iter().find(|unit| unit.nanos(number).is_some_and(is_recent))
}

/// Parses a date as a Unix time in nanoseconds. None if the text is not a date, or has no seconds.
/// Spreadsheets drop the seconds, and all the requests of a minute would then be sent at once.
pub fn date(text: &str) -> Option<i128> {
    let (_, time) = text.split_once(':')?;
    if time.as_bytes().get(2) != Some(&b':') {
        return None;
    }
    let text = text.trim().trim_end_matches(" UTC");
    // Parquet's times come with a space before their offset.
    let iso = text.replace(" +", "+").replace(" -", "-");
    let in_utc = |local| Offset::UTC.to_timestamp(local).ok();
    let parse_with = |format| {
        let parts = strtime::parse(format, text).ok()?;
        parts.to_timestamp().ok().or_else(|| in_utc(parts.to_datetime().ok()?))
    };
    let time = iso.parse::<Timestamp>().ok().or_else(|| in_utc(iso.parse().ok()?));
    Some(time.or_else(|| DATE_FORMATS.into_iter().find_map(parse_with))?.as_nanosecond())
}
