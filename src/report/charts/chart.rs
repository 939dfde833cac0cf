//! One chart: its finding, its axes and its points.

use crate::report::wording::charts;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

/// A chart cannot show more digits than this, and a page holds many thousands of points.
const DIGITS: usize = 5;

#[derive(Default, Serialize)]
pub struct Chart {
    /// States what the chart shows.
    #[serde(skip)]
    pub title: String,
    /// What all the series have in common. With the names of the axes, it is the title of a filtered chart.
    pub subject: String,
    /// Whether the chart is shown when no filter is set.
    pub is_shown_unfiltered: bool,
    pub x: Axis,
    pub y: Axis,
    pub series: Vec<Series>,
    pub rules: Vec<Rule>,
    /// The names of the bars. If there are any, each point's `x` is the index of its bar, and the series are stacked.
    pub bars: Vec<String>,
    /// Whether the bars are horizontal, which suits long names. Such a chart has only one series.
    pub has_horizontal_bars: bool,
}

#[derive(Default, Serialize)]
pub struct Axis {
    /// The name of the axis, including its unit.
    pub name: String,
    pub is_logarithmic: bool,
}

#[derive(Default, Serialize)]
pub struct Series {
    /// Series with the same name have the same colour and shape in every chart.
    pub name: String,
    pub role: Role,
    pub points: Vec<Point>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[default]
    Plain,
    /// Drawn with a thicker line.
    Best,
    /// A pale line behind the others, with no points.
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
    /// None for a failed cell, which is marked on the x axis.
    pub y: Option<f64>,
    pub interval: Option<(f64, f64)>,
    /// The index of the point's cell in `Rows::cells`.
    pub row: Option<usize>,
    pub mark: Mark,
    /// Explains the mark.
    pub note: Option<String>,
    /// Written beside the point.
    pub label: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mark {
    #[default]
    Plain,
    /// The level fails the SLO, or is excluded.
    Hollow,
    /// The level that the result names.
    Ringed,
    /// The cell failed, or the server reached a limit.
    Crossed,
}

/// A point is serialised as a list, in the order of `POINT` in `chart.js`. Trailing nulls are left out.
impl Serialize for Point {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (low, high) = self.interval.unzip();
        let mark = (self.mark != Mark::Plain).then_some(self.mark as u8);
        let mut fields = vec![
            short(Some(self.x)),
            short(self.y),
            json!(self.row),
            short(low),
            short(high),
            json!(mark),
            json!(self.note),
            json!(self.label),
        ];
        while fields.pop_if(|last| last.is_null()).is_some() {}
        fields.serialize(serializer)
    }
}

/// A number rounded for the page, or null. A whole number is written without a decimal point.
pub fn short(value: Option<f64>) -> Value {
    match value.and_then(|value| format!("{value:.DIGITS$e}").parse::<f64>().ok()) {
        Some(whole) if whole.fract() == 0.0 => json!(whole as i64),
        other => json!(other),
    }
}

impl Point {
    /// Removes the ring and its note. Use this for a chart that does not show which load is the result.
    pub fn unringed(self) -> Self {
        if self.mark == Mark::Ringed {
            Self { mark: Mark::Plain, note: None, ..self }
        } else {
            self
        }
    }
}

impl Series {
    /// The x and y of each point that has a y value.
    pub fn measured_points(&self) -> Vec<(f64, f64)> {
        self.points.iter().filter_map(|point| Some((point.x, point.y?))).collect()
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
    /// A chart with a title and no points. `series` names the series that the finding is about, and may be empty.
    pub fn titled(subject: &str, finding: &str, series: &str) -> Self {
        Self {
            title: charts::title(subject, finding, series),
            subject: subject.to_owned(),
            is_shown_unfiltered: true,
            ..Self::default()
        }
    }

    /// Adds one horizontal bar for each name. Each value comes with the index of its cell, if it has one.
    pub fn with_horizontal_bars(self, unit: &str, bars: Vec<(String, f64, Option<usize>)>) -> Self {
        let point = |(index, (_, value, row)): (usize, &(String, f64, Option<usize>))| Point {
            x: index as f64,
            y: Some(*value),
            row: *row,
            ..Point::default()
        };
        Self {
            y: Axis::linear(unit),
            series: vec![Series {
                points: bars.iter().enumerate().map(point).collect(),
                ..Series::default()
            }],
            bars: bars.into_iter().map(|(name, ..)| name).collect(),
            has_horizontal_bars: true,
            ..self
        }
    }

    /// Removes the empty series. None if no series has two points, or if no point has a y value.
    pub fn if_it_has_a_line(mut self) -> Option<Self> {
        self.series.retain(|series| !series.points.is_empty());
        let points = || self.series.iter().flat_map(|series| &series.points);
        let has_a_line = self.series.iter().any(|series| series.points.len() > 1);
        (has_a_line && points().any(|point| point.y.is_some())).then_some(self)
    }
}
