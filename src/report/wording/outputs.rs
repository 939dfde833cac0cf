//! Whether two runs have the same output.

use super::phrases::as_sentence;
use super::statement::Statement;
use crate::answers::compare::Comparison;
use crate::answers::compare::outputs::TIE;
use crate::answers::compare::outputs::{Divergence, Outputs, Sameness, Unknown};
use crate::model::text::HIDDEN_TEXT;

const TOPIC: &str = "Output";

pub fn of(comparison: &Comparison) -> Statement {
    let Comparison { baseline, other, outputs, .. } = comparison;
    let Outputs { replies, identical, ties, beyond_a_tie, unjudged, .. } = *outputs;
    let say = |text: String| Statement::new(TOPIC, text);
    let example = outputs.worst.as_ref().map(|worst| example(worst, comparison));
    let not_judged = (unjudged > 0).then(|| format!("Another {unjudged} could not be judged."));
    match (outputs.verdict, &outputs.corrupt_at) {
        (Sameness::Identical, _) => say(format!(
            "{other} and {baseline} give identical output, in all {replies} greedy replies."
        )),
        (Sameness::TiesOnly, _) => say(format!(
            "{other} and {baseline} give equivalent output. {ties} of {replies} greedy replies \
             diverge, but only where two tokens were almost equally likely (within {TIE} in \
             log-probability)."
        ))
        .and(not_judged),
        (Sameness::Differs, Some(load)) => say(format!(
            "The output of {other} differs from {baseline}, because one of the runs is corrupt at \
             {load}."
        )),
        (Sameness::Differs, None) => say(format!(
            "The output of {other} differs from {baseline}. {beyond_a_tie} of {replies} greedy \
             replies diverge at a token where the model was confident."
        ))
        .and(not_judged)
        .and(example),
        (Sameness::Unknown, _) => {
            let reason = outputs.reason.as_ref().map(why_unknown).unwrap_or_default();
            say(format!(
                "Whether {other} and {baseline} give the same output is inconclusive. {}",
                reason.text
            ))
            .and(
                (identical < replies).then(|| {
                    format!("{} of {replies} greedy replies diverge.", replies - identical)
                }),
            )
            .and(example)
            .or_advise(reason.advice)
        }
    }
}

pub fn why_unknown(reason: &Unknown) -> Statement {
    let say = |text: &str| Statement::new(TOPIC, text);
    match reason {
        Unknown::NotChecked => say("At least one of the runs had no output check.")
            .advise("Run both with --check-outputs."),
        Unknown::OtherPrompts => say("The runs sent different prompts.")
            .advise("Give both runs the same --dataset, --seed and --thinking."),
        Unknown::PromptsFailed { failed, total, error } => {
            say(&format!("{failed} of the {total} prompts failed: {}", as_sentence(error)))
        }
        Unknown::OtherTokenizer => say("The tokenizers or chat templates differ."),
        Unknown::NotGreedy => say("A penalty or a grammar chose the tokens, so the \
                                   log-probabilities cannot show near-ties."),
        Unknown::LogprobsFailed(error) => {
            say(&format!("The request for log-probabilities failed: {}", as_sentence(error)))
        }
        Unknown::LogprobsMismatch => {
            say("The tokens in the log-probabilities do not match the replies.")
        }
        Unknown::NoLogprobs => {
            say("The server gave no log-probabilities where the replies diverge.")
        }
    }
}

fn example(worst: &Divergence, Comparison { baseline, other, .. }: &Comparison) -> String {
    let Divergence { margin, load, prompt_end, shared, .. } = worst;
    let at_least = if worst.is_lower_bound { "at least " } else { "" };
    let margin = margin
        .map(|margin| format!(", with a log-probability gap of {at_least}{margin:.2}"))
        .unwrap_or_default();
    // A reply may repeat its prompt.
    if prompt_end == HIDDEN_TEXT {
        return format!(
            "One example is at {load}{margin}. Its prompt is from your files, so only the JSON \
             output shows the replies."
        );
    }
    let place =
        if shared.is_empty() { "at the start".to_owned() } else { format!("after {shared:?}") };
    let said =
        |text: &str| if text.is_empty() { "stopped".to_owned() } else { format!("wrote {text:?}") };
    format!(
        "Example at {load}{margin}: {place}, {baseline} {} and {other} {}. The prompt ends with \
         {prompt_end:?}.",
        said(&worst.baseline),
        said(&worst.other)
    )
}
