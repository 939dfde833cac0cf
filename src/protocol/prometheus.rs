//! Prometheus and OpenMetrics text. The crates for it cannot read names with a colon, as vLLM's have.

pub struct Series<'a> {
    pub name: &'a str,
    /// Values keep their escapes.
    labels: Vec<(&'a str, &'a str)>,
    pub value: f64,
}

impl<'a> Series<'a> {
    pub fn label(&self, name: &str) -> Option<&'a str> {
        self.labels.iter().find(|label| label.0 == name).map(|label| label.1)
    }
}

/// The series with finite values. Lines that do not parse are passed over.
pub fn parse(page: &str) -> impl Iterator<Item = Series<'_>> {
    page.lines().map(str::trim).filter(|line| !line.starts_with('#')).filter_map(series)
}

fn series(line: &str) -> Option<Series<'_>> {
    let (name, mut rest) = line.split_at(line.find(['{', ' ', '\t'])?);
    let mut labels = Vec::new();
    if let Some(mut inside) = rest.trim_start().strip_prefix('{') {
        rest = loop {
            inside = inside.trim_start_matches([',', ' ']);
            if let Some(after) = inside.strip_prefix('}') {
                break after;
            }
            let (key, quoted) = inside.split_once('=')?;
            let (value, mut escaped) = (quoted.trim_start().strip_prefix('"')?, false);
            let end = value.bytes().position(|byte| {
                let closes = byte == b'"' && !escaped;
                escaped = byte == b'\\' && !escaped;
                closes
            })?;
            labels.push((key.trim(), &value[..end]));
            inside = &value[end + 1..];
        };
    }
    // A timestamp or an exemplar may follow the value.
    let value =
        rest.split_whitespace().next()?.parse().ok().filter(|value: &f64| value.is_finite())?;
    Some(Series { name, labels, value })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn labels_may_hold_anything_and_odd_values_are_dropped() {
        let page = "# HELP a b\na:b{x=\"1,\\\"}\",y=\"\\\\\",} 1.5e+06 123\nnan \
                    NaN\ninf{le=\"+Inf\"} +Inf\nbroken{x=\"\nplain 2\r\n";
        let found: Vec<_> = parse(page)
            .map(|series| (series.name, series.label("x"), series.label("y"), series.value))
            .collect();
        assert_eq!(
            found,
            [("a:b", Some("1,\\\"}"), Some("\\\\"), 1.5e6), ("plain", None, None, 2.0)]
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn noise_does_not_disturb_the_next_line(noise in r#"[a1é{}=",\\ #]{0,24}"#) {
            let page = format!("{noise}\nlast 7");
            prop_assert_eq!(parse(&page).last().map(|series| (series.name, series.value)), Some(("last", 7.0)));
        }
    }
}
