//! Parses Prometheus and OpenMetrics text. The existing crates cannot read names with a colon, which vLLM
//! uses.

/// Label names and values. Values keep their escapes.
type Labels<'a> = Vec<(&'a str, &'a str)>;

pub struct Series<'a> {
    pub name: &'a str,
    labels: Labels<'a>,
    pub value: f64,
}

impl<'a> Series<'a> {
    pub fn label(&self, name: &str) -> Option<&'a str> {
        self.labels.iter().find(|(key, _)| *key == name).map(|&(_, value)| value)
    }
}

/// The series that have finite values. Lines that do not parse are skipped.
pub fn parse(page: &str) -> impl Iterator<Item = Series<'_>> {
    page.lines().map(str::trim).filter(|line| !line.starts_with('#')).filter_map(series)
}

fn series(line: &str) -> Option<Series<'_>> {
    let (name, after_name) = line.split_at(line.find(['{', ' ', '\t'])?);
    let (labels, after_labels) = match after_name.trim_start().strip_prefix('{') {
        Some(inside) => labels(inside)?,
        None => (Vec::new(), after_name),
    };
    // A timestamp or an exemplar may follow the value.
    let value: f64 = after_labels.split_whitespace().next()?.parse().ok()?;
    value.is_finite().then_some(Series { name, labels, value })
}

/// Reads the labels up to the closing brace. Also returns the text after the brace.
fn labels(mut text: &str) -> Option<(Labels<'_>, &str)> {
    let mut labels = Vec::new();
    loop {
        text = text.trim_start_matches([',', ' ']);
        if let Some(after) = text.strip_prefix('}') {
            return Some((labels, after));
        }
        let (key, quoted) = text.split_once('=')?;
        let value = quoted.trim_start().strip_prefix('"')?;
        let end = closing_quote(value)?;
        labels.push((key.trim(), &value[..end]));
        text = &value[end + 1..];
    }
}

fn closing_quote(text: &str) -> Option<usize> {
    let mut is_escaped = false;
    for (index, byte) in text.bytes().enumerate() {
        if byte == b'"' && !is_escaped {
            return Some(index);
        }
        is_escaped = byte == b'\\' && !is_escaped;
    }
    None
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
