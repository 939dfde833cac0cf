//! One chart: its finding, its axes and its points.

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

/// A chart cannot show more digits than this, and a page holds many thousands of points.
const DIGITS: usize = 5;

#[derive(Default, Serialize)]
pub struct Chart {
    #[serde(skip)]
    pub title: String,
    /// Whether it is shown before any filter is chosen.
    pub leads: bool,
    pub x: Axis,
    pub y: Axis,
    pub series: Vec<Series>,
    pub rules: Vec<Rule>,
    /// If there are any, each series is a part of these bars, and a point's `x` is its bar's place.
    pub bars: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct Axis {
    /// With its unit.
    pub name: String,
    pub is_logarithmic: bool,
}

#[derive(Default, Serialize)]
pub struct Series {
    /// Series of one name look alike in every chart.
    pub name: String,
    pub role: Role,
    pub points: Vec<Point>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[default]
    Plain,
    /// No filter hides these two.
    Best,
    Frontier,
}

/// A line across the chart, such as a limit.
#[derive(Serialize)]
pub struct Rule {
    pub is_upright: bool,
    pub at: f64,
    pub name: String,
}

#[derive(Clone, Default)]
pub struct Point {
    pub x: f64,
    /// With none it is a failure, and is marked on the axis.
    pub y: Option<f64>,
    pub interval: Option<(f64, f64)>,
    /// That of its cell, in the summary.
    pub row: Option<usize>,
    pub mark: Mark,
    pub note: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mark {
    #[default]
    Plain,
    /// It misses the SLO, or cannot bear an answer.
    Hollow,
    /// The answer points at it.
    Ringed,
    /// Trouble begins there.
    Crossed,
}

/// As a list, in the order of `POINT` in `chart.js`, less any nulls at its end.
impl Serialize for Point {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (low, high) = self.interval.unzip();
        let mark = (self.mark != Mark::Plain).then_some(self.mark as u8);
        let mut all = vec![
            short(Some(self.x)),
            short(self.y),
            json!(self.row),
            short(low),
            short(high),
            json!(mark),
            json!(self.note),
        ];
        while all.pop_if(|last| last.is_null()).is_some() {}
        all.serialize(serializer)
    }
}

pub fn short(value: Option<f64>) -> Value {
    match value.and_then(|value| format!("{value:.DIGITS$e}").parse::<f64>().ok()) {
        Some(whole) if whole.fract() == 0.0 => json!(whole as i64),
        other => json!(other),
    }
}

impl Point {
    /// For a chart that no load is chosen from.
    pub fn unringed(self) -> Self {
        if self.mark == Mark::Ringed {
            Self { mark: Mark::Plain, note: None, ..self }
        } else {
            self
        }
    }
}

impl Axis {
    pub fn linear(name: impl Into<String>) -> Self {
        Self { name: name.into(), is_logarithmic: false }
    }

    pub fn logarithmic(name: impl Into<String>) -> Self {
        Self { name: name.into(), is_logarithmic: true }
    }
}

impl Chart {
    /// None unless it has something to set against something else.
    pub fn if_telling(mut self) -> Option<Self> {
        self.series.retain(|series| !series.points.is_empty());
        let points = || self.series.iter().flat_map(|series| &series.points);
        let has_a_line = self.series.iter().any(|series| series.points.len() > 1);
        (has_a_line && points().any(|point| point.y.is_some())).then_some(self)
    }
}
