//! Reading a trace's timestamps. Few files state their unit, so it is inferred from the first row: from the
//! field names and the size of the number. A file is refused if its timestamps contradict that unit.

use crate::input::formats::{Times, USUAL_BLOCK_TOKENS};
use crate::input::names::Name;
use crate::input::object::{self, Field};
use crate::input::time::{TimeUnit, date, unix_unit};
use serde_json::Value;
use std::ops::Range;

/// Words that state the unit when they end a field's name. A stated unit overrides any guess.
const NAMED_UNITS: [(&str, TimeUnit); 4] = [
    ("s sec second timestampsec", TimeUnit::Seconds),
    ("ms msec milli millisecond timestampms", TimeUnit::Milliseconds),
    ("us usec micro microsecond timestampus", TimeUnit::Microseconds),
    ("ns nsec nano nanosecond timestampns", TimeUnit::Nanoseconds),
];

/// The years from 2015 to 2040 as a spreadsheet's serial days.
const SERIAL_DAYS: Range<f64> = 42_005.0..51_136.0;
const DAYS_IN_A_YEAR: f64 = 366.0;

/// Serial days with at most this many decimals have lost their fractions of a second. Excel's General format
/// saves this many decimals.
const COARSE_DAY_DECIMALS: i32 = 5;

/// A remainder below this fraction of the last coarse decimal is only floating-point error.
const FLOAT_ERROR: f64 = 1e-4;

/// An upper limit for a time value. It exceeds any Unix time in nanoseconds, and can be scaled without
/// overflow.
const LARGEST_NUMBER: f64 = 1e19;

/// The largest plausible relative time. A larger number is more likely a date without separators, or a clock
/// in another unit.
const LARGEST_RELATIVE_TIME: f64 = 1e10;

/// A Unix time that is written with fewer digits than this has lost whole seconds.
const DIGITS_OF_UNIX_SECONDS: usize = 10;

/// Times with decimals may really be seconds if their mean gap, read as milliseconds, is below this value.
const AMBIGUOUS_GAP_MS: f64 = 10.0;

const NAME_THE_UNIT: &str = "rename the field to timestamp_s or timestamp_ms to give the unit";

/// Reads the times of one file, in order.
pub struct Clock {
    pub unit: TimeUnit,
    /// Whether the unit is only a guess: the usual unit for a file with these fields.
    is_assumed: bool,
    /// The range from the smallest time to the largest time, in the file's own unit.
    numbers: Range<f64>,
    count: u64,
    has_decimals: bool,
    /// Whether any time has more decimals than coarse serial days have.
    has_fine_decimals: bool,
}

impl Clock {
    pub fn new(first: &Field, times: Times) -> Self {
        let name = Name::new(&first.name);
        let named =
            NAMED_UNITS.iter().find(|(words, _)| name.ends_in(words)).map(|&(_, unit)| unit);
        let first = number(&first.value);
        let known = match (first, times) {
            (None, _) => Some(TimeUnit::Dates),
            (Some(first), Times::Dates) if SERIAL_DAYS.contains(&first) => {
                named.or(Some(TimeUnit::Days))
            }
            (Some(first), Times::Are(unit)) => named.or(unix_unit(first)).or(Some(unit)),
            (Some(first), _) => named.or(unix_unit(first)),
        };
        let usual = if let Times::Usually(unit) = times { unit } else { TimeUnit::Seconds };
        let first = first.unwrap_or_default();
        Self {
            unit: known.unwrap_or(usual),
            is_assumed: known.is_none(),
            numbers: first..first,
            count: 0,
            has_decimals: false,
            has_fine_decimals: false,
        }
    }

    /// Converts a timestamp to nanoseconds.
    pub fn read(&mut self, timestamp: &Value) -> Result<i128, String> {
        let unreadable = || {
            format!(
                "{timestamp} is not a time; write a number, or a date as 2024-05-10 13:45:00.25"
            )
        };
        let mixed =
            || format!("{timestamp} is not in {}, as the first row's time is", self.unit.name());
        let Some(number) = number(timestamp) else {
            let time = timestamp.as_str().and_then(date).ok_or_else(unreadable)?;
            return if self.unit == TimeUnit::Dates { Ok(time) } else { Err(mixed()) };
        };
        let time = self.unit.nanos(number).ok_or_else(mixed)?;
        if timestamp.as_str().is_some_and(|text| has_lost_digits(text, number)) {
            return Err(format!(
                "{timestamp} has lost its last digits; format the column as a number, and save it again"
            ));
        }
        let coarse = number * 10f64.powi(COARSE_DAY_DECIMALS);
        self.has_fine_decimals |= (coarse - coarse.round()).abs() > FLOAT_ERROR;
        self.has_decimals |= number.fract() != 0.0;
        self.numbers = self.numbers.start.min(number)..self.numbers.end.max(number);
        self.count += 1;
        Ok(time)
    }

    /// The reason why the unit may be wrong, or None if the unit is plausible. Call this after all the times
    /// have been read. Mooncake's block size counts as evidence for Mooncake's unit.
    pub fn unit_problem(&self, block_size: Option<u32>) -> Option<String> {
        let span = self.numbers.end - self.numbers.start;
        if self.count < 2 {
            return None;
        }
        let as_dates = "format the column as yyyy-mm-dd hh:mm:ss.000 and save it again";
        if self.unit == TimeUnit::Days && !self.has_fine_decimals {
            return Some(format!(
                "the times look like a spreadsheet's serial days, with too few decimals for \
                 fractions of a second; {as_dates}, or if they are seconds rename it to \
                 timestamp_s"
            ));
        }
        if self.is_assumed && self.numbers.start > LARGEST_RELATIVE_TIME {
            return Some(format!(
                "the times, such as {}, are not Unix times, and are too large to count from the \
                 log's start; write dates as 2024-05-10 13:45:00, or {NAME_THE_UNIT}",
                self.numbers.start
            ));
        }
        if !self.is_assumed || !self.has_decimals || span == 0.0 {
            return None;
        }
        let is_like_days = span < 1.0 || (self.has_fine_decimals && span < DAYS_IN_A_YEAR);
        if SERIAL_DAYS.contains(&self.numbers.start) && is_like_days {
            return Some(format!(
                "the times may be a spreadsheet's serial days; if so {as_dates}, and if not \
                 {NAME_THE_UNIT}"
            ));
        }
        let is_dense = span / ((self.count - 1) as f64) < AMBIGUOUS_GAP_MS;
        if self.unit == TimeUnit::Milliseconds && is_dense && block_size != Some(USUAL_BLOCK_TOKENS)
        {
            return Some(format!(
                "the times may be seconds, but the fields are in Mooncake's format, which uses \
                 milliseconds; {NAME_THE_UNIT}"
            ));
        }
        None
    }
}

fn number(value: &Value) -> Option<f64> {
    object::number(value).filter(|number| number.abs() < LARGEST_NUMBER)
}

/// Whether a Unix time has lost digits. A spreadsheet saves a Unix time in milliseconds as `1.70016E+12`.
fn has_lost_digits(text: &str, number: f64) -> bool {
    let Some((mantissa, _)) = text.split_once(['e', 'E']) else { return false };
    let digits = mantissa.bytes().filter(u8::is_ascii_digit).count();
    unix_unit(number).is_some() && digits < DIGITS_OF_UNIX_SECONDS
}
