//! A chart on one line, in block characters.

/// Taller blocks would touch the sparkline on the line above.
const BLOCKS: [char; 6] = ['▁', '▂', '▃', '▄', '▅', '▆'];

/// The scale goes from zero to the highest value. An unknown value leaves a gap.
pub fn sparkline(values: impl Iterator<Item = Option<f64>> + Clone) -> String {
    let highest = values.clone().flatten().fold(f64::MIN_POSITIVE, f64::max);
    let block = |value: f64| {
        let height = (value / highest * BLOCKS.len() as f64).round() as usize;
        BLOCKS[height.clamp(1, BLOCKS.len()) - 1]
    };
    values.map(|value| value.map_or(' ', block)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zero_is_visible_and_an_unknown_value_is_a_gap() {
        assert_eq!(sparkline([Some(0.0), None, Some(1.0), Some(2.0)].into_iter()), "▁ ▃▆");
    }
}
