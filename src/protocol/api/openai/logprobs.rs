//! The log-probabilities in a whole reply.

use crate::model::outputs::{Choice, Token};
use serde_json::Value;

/// Reads the log-probabilities at each position. The result is empty if the reply has none.
pub fn read(reply: &Value) -> Vec<Choice> {
    let logprobs = &reply["choices"][0]["logprobs"];
    let mut choices: Vec<Choice> = match logprobs["content"].as_array() {
        Some(entries) => entries.iter().map(of_entry).collect(),
        None => of_columns(logprobs),
    };
    for choice in &mut choices {
        choice.likeliest.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    }
    choices
}

/// Reads one entry in the chat format, which llama.cpp also uses for completions.
fn of_entry(entry: &Value) -> Choice {
    let others = entry["top_logprobs"].as_array().into_iter().flatten();
    let likeliest = others.filter_map(|other| Some((token(other), other["logprob"].as_f64()?)));
    Choice { token: token(entry), likeliest: likeliest.collect() }
}

fn token(entry: &Value) -> Token {
    match serde_json::from_value(entry["bytes"].clone()) {
        Ok(bytes) => Token::new(bytes),
        Err(_) => text(&entry["token"]),
    }
}

fn text(token: &Value) -> Token {
    Token::Text(token.as_str().unwrap_or_default().to_owned())
}

/// Reads OpenAI's completions format: a list of tokens, and a parallel list with a map for each token.
fn of_columns(logprobs: &Value) -> Vec<Choice> {
    let tokens = logprobs["tokens"].as_array().into_iter().flatten();
    let choice = |(position, token): (usize, &Value)| {
        let others = logprobs["top_logprobs"][position].as_object().into_iter().flatten();
        let likeliest = others
            .filter_map(|(other, logprob)| Some((Token::Text(other.clone()), logprob.as_f64()?)));
        Choice { token: text(token), likeliest: likeliest.collect() }
    };
    tokens.enumerate().map(choice).collect()
}
