use super::*;
use crate::model::outputs::{Choice, Reference, Token};
use crate::model::results::cell::CellResult;

/// Builds a reference from tokens that are separated by `|`. Each token is the most likely choice.
/// Alternatives may follow it, each with its margin in log-probability, as in `the/a:0.1/an:3`.
fn reference(tokens: &str) -> Reference {
    let choice = |written: &str| {
        let mut words = written.split('/');
        let token = Token::Text(words.next().unwrap().to_owned());
        let mut likeliest = vec![(token.clone(), -1.0)];
        for (other, margin) in words.map(|word| word.split_once(':').unwrap()) {
            likeliest.push((Token::Text(other.to_owned()), -1.0 - margin.parse::<f64>().unwrap()));
        }
        Choice { token, likeliest }
    };
    let tokens: Vec<Choice> = tokens.split('|').map(choice).collect();
    let shown = tokens.iter().map(|choice| str::from_utf8(choice.token.bytes()).unwrap());
    Reference { text: shown.filter(|token| !token.starts_with('<')).collect(), tokens }
}

/// A run with one reply. A text that ends in `…` has reached its token limit.
fn run(text: &str, reference: Option<Reference>) -> Vec<Measured> {
    let reply = GreedyReply {
        text: text.trim_end_matches('…').to_owned(),
        reached_its_limit: text.ends_with('…'),
        input_tokens: Some(10),
    };
    let saved = SavedPrompt { reply: Some(reply), reference, ..SavedPrompt::default() };
    vec![Measured { cell: CellResult::default(), requests: Vec::new(), prompts: vec![saved] }]
}

fn judge(baseline: &[Measured], other: &[Measured]) -> (Sameness, Option<f64>) {
    let outputs = Outputs::new(baseline, other, other);
    (outputs.verdict, outputs.worst.and_then(|worst| Some((worst.margin? * 100.0).round() / 100.0)))
}

/// Compares `text` with a baseline whose reply is the same as its reference.
fn against(tokens: &str, text: &str) -> (Sameness, Option<f64>) {
    let reference = reference(tokens);
    judge(&run(&reference.text.clone(), Some(reference)), &run(text, None))
}

#[test]
fn the_margin_is_that_of_the_token_at_which_replies_first_diverge() {
    let tokens = "I| like/ love:0.1/ hate:2| tea/ milk:4";
    assert_eq!(against(tokens, "I like tea"), (Sameness::Identical, None));
    assert_eq!(against(tokens, "I love milk"), (Sameness::TiesOnly, Some(0.1)));
    assert_eq!(against(tokens, "I hate tea"), (Sameness::Differs, Some(2.0)));
    assert_eq!(against(tokens, "I like milk"), (Sameness::Differs, Some(4.0)));
}

#[test]
fn a_token_may_be_a_prefix_of_the_token_that_it_is_tied_with() {
    assert_eq!(
        against("Go| the/ there:0.2| way/re:9", "Go there"),
        (Sameness::TiesOnly, Some(0.2))
    );
    assert_eq!(against("Go| there/ the:0.2|./!:9", "Go the way"), (Sameness::TiesOnly, Some(0.2)));
}

#[test]
fn a_token_that_is_not_listed_is_at_least_as_far_as_the_last_that_is() {
    assert_eq!(against("A| b/ c:1/ d:3", "A z"), (Sameness::Differs, Some(3.0)));
    assert_eq!(against("A| b/ c:0.1/ d:0.2", "A z"), (Sameness::Unknown, None));
}

#[test]
fn the_end_of_a_reply_is_a_token_but_its_limit_is_not() {
    assert_eq!(against("Yes|./:0.1", "Yes"), (Sameness::TiesOnly, Some(0.1)));
    assert_eq!(against("Yes|./<end>:5", "Yes"), (Sameness::Differs, Some(5.0)));
    assert_eq!(against("Yes|<end>/ sir:0.3", "Yes sir"), (Sameness::TiesOnly, Some(0.3)));
    assert_eq!(against("Yes| sir/,:5", "Yes…"), (Sameness::Identical, None));
}

#[test]
fn think_tags_that_are_not_in_the_text_are_skipped() {
    let tokens = "<think>|Hm|<done>|Four/Five:2";
    assert_eq!(against(tokens, "HmFive"), (Sameness::Differs, Some(2.0)));
}

#[test]
fn the_baseline_may_diverge_from_its_own_reference() {
    let baseline = run("I love tea", Some(reference("I| like/ love:0.1| tea/ milk:4")));
    assert_eq!(judge(&baseline, &run("I like tea", None)), (Sameness::TiesOnly, Some(0.1)));
    // Nothing is known about the text after a token that the reference did not choose.
    assert_eq!(judge(&baseline, &run("I love milk", None)), (Sameness::Unknown, None));
}

#[test]
fn the_verdict_is_unknown_without_log_probabilities_or_with_another_tokenizer() {
    assert_eq!(judge(&run("A b", None), &run("A c", None)).0, Sameness::Unknown);
    let baseline = run("Hello you all", Some(reference("Hello| you| all/ two:5")));
    let other = run("Hello you two", Some(reference("Hel|lo| you| two")));
    assert_eq!(judge(&baseline, &other).0, Sameness::Unknown);

    let mut other_token_count = run("Hello you two", None);
    other_token_count[0].prompts[0].reply.as_mut().unwrap().input_tokens = Some(12);
    assert_eq!(judge(&baseline, &other_token_count).0, Sameness::Unknown);
}

#[test]
fn log_probabilities_from_before_a_penalty_show_no_ties() {
    let mut penalised = reference("A| b/ a:2| c/ d:3");
    penalised.tokens[1].likeliest[0].0 = Token::Text(" a".to_owned());
    penalised.tokens[1].likeliest[1].0 = Token::Text(" b".to_owned());
    let baseline = run("A b c", Some(penalised));
    assert_eq!(judge(&baseline, &run("A b d", None)).0, Sameness::Unknown);
    let plain = run("A a", Some(reference("A| a/ b:2")));
    assert_eq!(judge(&baseline, &plain), (Sameness::Differs, Some(2.0)));
}

#[test]
fn a_prompt_that_only_one_set_up_answers_is_not_ignored() {
    let with_more = |more: Option<GreedyReply>| {
        let mut run = run("Same", None);
        let same = run[0].prompts[0].clone();
        run[0].prompts.push(SavedPrompt { prompt: "2".to_owned(), ..same });
        run[0].prompts.push(SavedPrompt {
            prompt: "3".to_owned(),
            reply: more,
            ..SavedPrompt::default()
        });
        run
    };
    assert_eq!(
        judge(&with_more(Some(GreedyReply::default())), &with_more(None)).0,
        Sameness::Unknown
    );
    assert_eq!(judge(&with_more(None), &with_more(None)).0, Sameness::Identical);
}

#[test]
fn a_tool_call_is_judged_without_its_wrapping() {
    let mut call =
        reference(r#"<call>|{"name"|="|weather|","with"|=|{"in"|="|Oslo/Rome:3|"}}|<end>"#);
    call.text = r#"weather{"in"="Oslo"}"#.to_owned();
    let baseline = run(&call.text.clone(), Some(call));
    let other = run(r#"weather{"in"="Rome"}"#, None);
    assert_eq!(judge(&baseline, &other), (Sameness::Differs, Some(3.0)));
}

/// llama.cpp lists, for a character of three byte tokens, only what could have been its last byte.
#[test]
fn the_margin_inside_a_character_is_known_only_at_its_last_byte() {
    let korean = || {
        let byte = |byte: u8, logprob| (Token::Bytes(vec![byte]), logprob);
        let likeliest = vec![byte(0x84, -1.0), byte(0x88, -1.25), byte(0x94, -11.0)];
        let mut reference = reference("A/B:5| /x:7");
        reference.tokens.push(Choice { token: Token::Text("아".into()), likeliest });
        run("A 아", Some(Reference { text: "A 아".into(), ..reference }))
    };
    assert_eq!(judge(&korean(), &run("A 안", None)), (Sameness::TiesOnly, Some(0.25)));
    assert_eq!(judge(&korean(), &run("A 여", None)), (Sameness::Unknown, None));
    let by_the_other = Some(reference("A/B:5| /x:7|여/아:0.07"));
    assert_eq!(judge(&korean(), &run("A 여", by_the_other)), (Sameness::TiesOnly, Some(0.07)));
}
