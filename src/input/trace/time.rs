//! A trace's times. Few files say their unit, so it is told from the first row: by the names of
//! its fields and the size of its number. A file whose times then belie that is refused.

use super::blocks::MOONCAKE;
use crate::input::object::{Field, Object};
use crate::model::time::{MICROSECOND, MILLISECOND, Nanos, SECOND};
use jiff::Timestamp;
use jiff::tz::Offset;
use serde_json::Value;
use std::ops::Range;

/// Names that say the unit, and so settle any doubt.
const NAMED_UNITS: [(&str, TimeUnit); 5] = [
    ("timestamps", TimeUnit::Seconds),
    ("timestampsec", TimeUnit::Seconds),
    ("timestampms", TimeUnit::Milliseconds),
    ("timestampus", TimeUnit::Microseconds),
    ("timestampns", TimeUnit::Nanoseconds),
];

/// Unix times from 2015 to 2040, in seconds.
const UNIX_SECONDS: Range<f64> = 1.42e9..2.21e9;

/// The same years as a spreadsheet's serial days.
const SERIAL_DAYS: Range<f64> = 42_005.0..51_136.0;
const DAYS_IN_A_YEAR: f64 = 366.0;
const MILLISECONDS_IN_A_DAY: f64 = 86_400_000.0;

/// With this many decimals or fewer, which is what Excel's General format saves, serial days have
/// lost their fractions of a second.
const COARSE_DAY_DECIMALS: i32 = 5;

/// A remainder below this share of the last of those decimals is only the error of a float.
const FLOAT_ERROR: f64 = 1e-4;

/// More than any Unix time in nanoseconds, and small enough to be scaled without overflow.
const LARGEST_NUMBER: f64 = 1e19;

/// A Unix time that is written with fewer digits than this has lost whole seconds.
const DIGITS_OF_UNIX_SECONDS: usize = 10;

/// Times with decimals that are this close on average, if read as milliseconds, may be seconds.
const DOUBTFUL_GAP_MS: f64 = 10.0;

const NAME_THE_UNIT: &str = "rename the field to timestamp_s or timestamp_ms to say which";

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

    /// None for dates, which are not numbers.
    fn nanos(self, number: f64) -> Option<i128> {
        let scaled = |unit: Nanos| (number * unit as f64).round() as i128;
        match self {
            Self::Dates => None,
            // A spreadsheet keeps times to the millisecond; the rest is the rounding of decimals.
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

/// Reads the times of one file, in order.
pub struct Clock {
    pub unit: TimeUnit,
    /// The unit is only the usual one for a file with these fields.
    is_assumed: bool,
    /// From the first time to the greatest, as they are written.
    numbers: Range<f64>,
    count: u64,
    has_decimals: bool,
    /// Whether any time has more decimals than coarse serial days have.
    is_fine: bool,
}

impl Clock {
    pub fn new(first_row: &Object, stamp: &Field) -> Self {
        let first = number(&stamp.value);
        let named = NAMED_UNITS.iter().find(|(name, _)| *name == stamp.plain);
        let is_azure = first_row.has("contexttokens");
        let known = match (first, named) {
            (None, _) => Some(TimeUnit::Dates),
            (Some(_), Some(&(_, unit))) => Some(unit),
            (Some(first), None) if is_azure && SERIAL_DAYS.contains(&first) => Some(TimeUnit::Days),
            (Some(first), None) => unix_unit(first).or(unit_of_format(first_row)),
        };
        let usual =
            if first_row.has("inputlength") { TimeUnit::Milliseconds } else { TimeUnit::Seconds };
        let first = first.unwrap_or_default();
        Self {
            unit: known.unwrap_or(usual),
            is_assumed: known.is_none(),
            numbers: first..first,
            count: 0,
            has_decimals: false,
            is_fine: false,
        }
    }

    /// A time in nanoseconds.
    pub fn read(&mut self, stamp: &Value) -> Result<i128, String> {
        let unreadable = || {
            format!("{stamp} is not a time; write a number, or a date as 2024-05-10 13:45:00.25")
        };
        let mixed =
            || format!("{stamp} is not in {}, as the first row's time is", self.unit.name());
        let Some(number) = number(stamp) else {
            let time = stamp.as_str().and_then(date).ok_or_else(unreadable)?;
            return if self.unit == TimeUnit::Dates { Ok(time) } else { Err(mixed()) };
        };
        let time = self.unit.nanos(number).ok_or_else(mixed)?;
        if stamp.as_str().is_some_and(|text| has_lost_digits(text, number)) {
            return Err(format!(
                "{stamp} has lost its last digits; format the column as a number, and save it again"
            ));
        }
        let coarse = number * 10f64.powi(COARSE_DAY_DECIMALS);
        self.is_fine |= (coarse - coarse.round()).abs() > FLOAT_ERROR;
        self.has_decimals |= number.fract() != 0.0;
        self.numbers.end = self.numbers.end.max(number);
        self.count += 1;
        Ok(time)
    }

    /// What is wrong with the unit, once all times are read. Blocks of Mooncake's size vouch
    /// for Mooncake's unit.
    pub fn objection(&self, block_size: Option<u32>) -> Option<String> {
        let span = self.numbers.end - self.numbers.start;
        if self.count < 2 {
            return None;
        }
        let as_dates = "format the column as yyyy-mm-dd hh:mm:ss.000 and save it again";
        if self.unit == TimeUnit::Days && !self.is_fine {
            return Some(format!(
                "its times look like a spreadsheet's serial days, with too few decimals to tell \
                 fractions of a second; {as_dates}, or if they are seconds rename it to timestamp_s"
            ));
        }
        if !self.is_assumed || !self.has_decimals || span == 0.0 {
            return None;
        }
        let is_like_days = span < 1.0 || (self.is_fine && span < DAYS_IN_A_YEAR);
        if SERIAL_DAYS.contains(&self.numbers.start) && is_like_days {
            return Some(format!(
                "its times may be a spreadsheet's serial days; if so {as_dates}, and if not \
                 {NAME_THE_UNIT}"
            ));
        }
        let is_dense = span / ((self.count - 1) as f64) < DOUBTFUL_GAP_MS;
        if self.unit == TimeUnit::Milliseconds && is_dense && block_size != Some(MOONCAKE) {
            return Some(format!(
                "its times may be seconds, though its fields are those of Mooncake, which counts \
                 milliseconds; {NAME_THE_UNIT}"
            ));
        }
        None
    }
}

pub fn is_time_name(plain: &str) -> bool {
    plain == "timestamp" || NAMED_UNITS.iter().any(|(name, _)| *name == plain)
}

pub fn field(row: &Object) -> Option<&Field> {
    row.get(&NAMED_UNITS.map(|(name, _)| name)).or_else(|| row.get(&["timestamp"]))
}

/// Alibaba's Bailian traces have Mooncake's fields and these.
pub fn is_bailian(row: &Object) -> bool {
    row.has("chatid") || row.has("parentchatid")
}

fn unit_of_format(row: &Object) -> Option<TimeUnit> {
    if row.has("body") {
        Some(TimeUnit::Milliseconds)
    } else if is_bailian(row) {
        Some(TimeUnit::Seconds)
    } else {
        None
    }
}

fn unix_unit(number: f64) -> Option<TimeUnit> {
    let units =
        [TimeUnit::Seconds, TimeUnit::Milliseconds, TimeUnit::Microseconds, TimeUnit::Nanoseconds];
    let is_recent = |nanos: i128| UNIX_SECONDS.contains(&(nanos as f64 / SECOND as f64));
    units.into_iter().find(|unit| unit.nanos(number).is_some_and(is_recent))
}

fn number(value: &Value) -> Option<f64> {
    let number = match value.as_str() {
        None => value.as_f64()?,
        // A decimal comma is taken only where it cannot be a thousands separator.
        Some(text) => match text.split_once(',') {
            Some((whole, decimals)) if decimals.len() != 3 || whole == "0" => {
                format!("{whole}.{decimals}").parse().ok()?
            }
            _ => text.parse().ok()?,
        },
    };
    (number.abs() < LARGEST_NUMBER).then_some(number)
}

/// A spreadsheet saves a Unix time in milliseconds as `1.70016E+12`.
fn has_lost_digits(text: &str, number: f64) -> bool {
    let Some((mantissa, _)) = text.split_once(['e', 'E']) else { return false };
    let digits = mantissa.bytes().filter(u8::is_ascii_digit).count();
    unix_unit(number).is_some() && digits < DIGITS_OF_UNIX_SECONDS
}

/// None without seconds, which a spreadsheet drops: a minute's requests would all go at once.
fn date(text: &str) -> Option<i128> {
    let (_, time) = text.split_once(':')?;
    if time.as_bytes().get(2) != Some(&b':') {
        return None;
    }
    // Parquet's times come with a space before their offset.
    let text = text.replace(" +", "+");
    let in_utc = || Offset::UTC.to_timestamp(text.parse().ok()?).ok();
    Some(text.parse::<Timestamp>().ok().or_else(in_utc)?.as_nanosecond())
}
