//! Values that are saved as text parse back from it.

use super::length::{Length, Portion};
use super::load::Warmup;
use super::span::Span;
use std::str::FromStr;

fn respelled<T: FromStr + ToString>(text: &str) -> Option<String> {
    text.parse::<T>().ok().map(|value| value.to_string())
}

#[test]
fn values_have_one_spelling() {
    for (typed, saved) in [("90", "90s"), ("1.5s", "1500ms"), ("120 s", "2m"), ("0", "0s")] {
        assert_eq!(respelled::<Span>(typed).unwrap(), saved);
    }
    for (typed, saved) in
        [("2K", "2048"), ("512..1.5k", "512..1536"), ("16:75%+1m:25%", "16:75+1048576:25")]
    {
        assert_eq!(respelled::<Length>(typed).unwrap(), saved);
    }
}

#[test]
fn nonsense_is_refused() {
    for text in ["", "-1s", "nan", "inf", "5 parsecs", "9999h"] {
        assert_eq!(respelled::<Span>(text), None, "{text}");
    }
    for text in ["0", "1.5", "2k..1k", "5m", "8:0", "1.."] {
        assert_eq!(respelled::<Length>(text), None, "{text}");
    }
    assert!(respelled::<Warmup>("1.5").is_none());
}

#[test]
fn thousands_are_never_read_as_a_smaller_number() {
    for text in ["512.000", "8.000", "1.000..2.000", "256:3+4.000:1", "512.0", "048"] {
        assert_eq!(respelled::<Length>(text), None, "{text}");
    }
    assert_eq!(respelled::<Portion>("1.000"), None);
    assert_eq!(respelled::<Length>("0.5k").unwrap(), "512");
    assert_eq!(respelled::<Portion>("0.750").unwrap(), "75%");
}
