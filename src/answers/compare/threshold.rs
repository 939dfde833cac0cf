//! `compare --threshold`: the share by which each gated figure may get worse.

use crate::model::metric::{E2E, Metric, THROUGHPUT, TPOT, TTFT};
use crate::model::numeral;
use std::str::FromStr;

const NAMES: [(&str, &Metric); 4] =
    [("throughput", &THROUGHPUT), ("ttft", &TTFT), ("tpot", &TPOT), ("e2e", &E2E)];

#[derive(Clone)]
pub struct Threshold {
    default_share: f64,
    exceptions: Vec<(&'static Metric, f64)>,
}

impl Threshold {
    pub fn of(&self, metric: &Metric) -> f64 {
        self.exceptions
            .iter()
            .find(|(named, _)| *named == metric)
            .map_or(self.default_share, |&(_, share)| share)
    }
}

impl FromStr for Threshold {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut default_share = Vec::new();
        let mut exceptions: Vec<(&Metric, f64)> = Vec::new();
        for part in text.split(',').map(str::trim) {
            let Some((name, share)) = part.split_once('=') else {
                default_share.push(numeral::share(part)?);
                continue;
            };
            let name = name.trim();
            let Some(&(_, metric)) =
                NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))
            else {
                return Err(format!("unknown figure {name}; use throughput, ttft, tpot or e2e"));
            };
            if exceptions.iter().any(|(named, _)| *named == metric) {
                return Err(format!("{name} has two thresholds; remove one"));
            }
            exceptions.push((metric, numeral::share(share.trim())?));
        }
        match default_share[..] {
            [default_share] => Ok(Self { default_share, exceptions }),
            _ => Err(
                "write one percentage for all figures, and then any exceptions, as in 5%,ttft=20%"
                    .to_owned(),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exception_holds_for_its_own_figure_only() {
        let threshold: Threshold = "5%, TTFT=20%".parse().unwrap();
        assert_eq!(
            [&TTFT, &TPOT, &THROUGHPUT].map(|metric| threshold.of(metric)),
            [0.2, 0.05, 0.05]
        );
        for invalid in ["", "ttft=20%", "5%,10%", "5%,itl=3%", "5%,ttft=", "5%,ttft=1%,ttft=2%"] {
            assert!(invalid.parse::<Threshold>().is_err(), "{invalid}");
        }
    }
}
