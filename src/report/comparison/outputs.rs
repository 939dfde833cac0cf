//! Whether the output changed, in words.

use crate::answers::compare::Comparison;
use crate::answers::compare::outputs::{Divergence, Outputs, Sameness, TIE};
use crate::model::outputs::MOST_TOKENS;
use crate::model::text::HIDDEN_TEXT;
use itertools::Itertools;

pub fn in_a_word(verdict: Sameness) -> &'static str {
    match verdict {
        Sameness::Identical => "identical",
        Sameness::TiesOnly => "ties only",
        Sameness::Differs => "differs",
        Sameness::Unknown => "unknown",
    }
}

/// None unless one of the two was run with `--check-outputs`.
pub fn sentence(comparison: &Comparison) -> Option<String> {
    let Comparison { baseline, other, outputs, .. } = comparison;
    let Outputs { replies, identical, ties, beyond_a_tie, unjudged, .. } = *outputs;
    if !outputs.was_asked {
        return None;
    }
    let all = format!("{replies} greedy replies of up to {MOST_TOKENS} tokens");
    let mut sentence = match outputs.verdict {
        Sameness::Identical => {
            format!("The output of {other} is identical to that of {baseline}, in all {all}")
        }
        Sameness::TiesOnly => format!(
            "The output of {other} is that of {baseline} but for near-ties: they diverge in {ties} of \
             {all}, each time between tokens within {TIE} in log-probability"
        ),
        Sameness::Differs if let Some(load) = &outputs.corrupt_at => {
            let runs = comparison
                .failed
                .iter()
                .filter(|level| level.corrupt_output)
                .map(|level| &level.run);
            let runs = runs.unique().format(" and ");
            format!(
                "The output of {other} differs from that of {baseline}, because {runs} gave corrupt output at {load}"
            )
        }
        Sameness::Differs => format!(
            "The output of {other} differs from that of {baseline}: in {beyond_a_tie} of {all}, they \
             diverge where there was no tie"
        ),
        Sameness::Unknown => {
            let reason = outputs.reason.as_deref().unwrap_or_default();
            format!("Whether the output of {other} is that of {baseline} is inconclusive: {reason}")
        }
    };
    if outputs.verdict == Sameness::Unknown && identical < replies {
        sentence += &format!(". They diverge in {} of {all}", replies - identical);
    } else if unjudged > 0 {
        sentence += &format!("; {unjudged} more could not be judged");
    }
    sentence.push('.');
    if let Some(worst) = &outputs.worst {
        sentence += &describe(worst, comparison);
    }
    Some(sentence)
}

fn describe(worst: &Divergence, Comparison { baseline, other, .. }: &Comparison) -> String {
    let Divergence { margin, load, prompt_end, shared, .. } = worst;
    let at_least = if worst.is_lower_bound { "at least " } else { "" };
    let place =
        if shared.is_empty() { "from the start".to_owned() } else { format!("after {shared:?}") };
    let said =
        |text: &str| if text.is_empty() { "ended".to_owned() } else { format!("said {text:?}") };
    let opening = match margin {
        Some(margin) => format!("The worst divergence has a margin of {at_least}{margin:.2},"),
        None => "One is".to_owned(),
    };
    // A reply may repeat its prompt.
    if prompt_end == HIDDEN_TEXT {
        return format!(
            " {opening} at {load}. Its prompt is from your files, so only --json shows the replies."
        );
    }
    format!(
        " {opening} at {load}, on the prompt that ends {prompt_end:?}: {place}, {baseline} {} and \
         {other} {}.",
        said(&worst.baseline),
        said(&worst.other)
    )
}
