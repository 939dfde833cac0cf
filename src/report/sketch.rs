//! Small charts for the terminal, in block characters.

use crate::model::text::number;
use itertools::Itertools;
use unicode_width::UnicodeWidthStr;

const BLOCKS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const EIGHTHS: usize = BLOCKS.len() - 1;

/// Sparklines of full height would run into those on the lines above them.
const SPARK_EIGHTHS: usize = 6;

const CURVE_LINES: usize = 4;
const NARROWEST_BAR: usize = 3;

/// Throughput at each load of a sweep. A level that has none gets a cross.
pub struct Sketch {
    pub caption: String,
    pub levels: Vec<(String, Option<f64>)>,
}

/// On a scale from zero to the highest. A value that is not known leaves a gap.
pub fn sparkline(values: impl Iterator<Item = Option<f64>> + Clone) -> String {
    let most = values.clone().flatten().fold(f64::MIN_POSITIVE, f64::max);
    values.map(|value| BLOCKS[height(value, most, SPARK_EIGHTHS)]).collect()
}

/// In eighths of a line. Whatever is known can be seen.
fn height(value: Option<f64>, most: f64, tallest: usize) -> usize {
    value.map_or(0, |value| ((value / most * tallest as f64).round() as usize).clamp(1, tallest))
}

impl Sketch {
    /// None if it is wider than that.
    pub fn lines(&self, width: usize) -> Option<Vec<String>> {
        let most = self.levels.iter().filter_map(|(_, value)| *value).reduce(f64::max)?;
        let top = number(most);
        let bar = self.levels.iter().map(|(load, _)| load.width()).fold(NARROWEST_BAR, usize::max);
        let margin = top.width();
        let mut lines = Vec::new();
        for line in (0..CURVE_LINES).rev() {
            let mut bars = self.levels.iter().map(|&(_, value)| {
                let above =
                    height(value, most, CURVE_LINES * EIGHTHS).saturating_sub(line * EIGHTHS);
                match value {
                    None if line == 0 => format!("{:>bar$}", '×'),
                    _ => BLOCKS[above.min(EIGHTHS)].to_string().repeat(bar),
                }
            });
            let scale = if line == CURVE_LINES - 1 {
                &top
            } else if line == 0 {
                "0"
            } else {
                ""
            };
            lines.push(format!("{scale:>margin$} │{}", bars.join(" ")).trim_end().to_owned());
        }
        let loads = self.levels.iter().map(|(load, _)| format!("{load:>bar$}")).join(" ");
        lines.push(format!("{:margin$}  {loads}", ""));
        lines.iter().all(|line| line.width() <= width).then_some(lines)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_are_to_scale_and_a_failed_level_is_a_cross() {
        let levels = [("1", Some(12.5)), ("8", Some(100.0)), ("64", None)];
        let levels = levels.map(|(load, value)| (load.to_owned(), value)).into();
        let sketch = Sketch { caption: String::new(), levels };
        let lines = [
            "100 │    ███",
            "    │    ███",
            "    │    ███",
            "  0 │▄▄▄ ███   ×",
            "       1   8  64",
        ];
        assert_eq!(sketch.lines(80).unwrap(), lines);
        assert_eq!(sketch.lines(10), None);
        assert_eq!(sparkline([Some(0.0), None, Some(1.0), Some(2.0)].into_iter()), "▁ ▃▆");
    }
}
