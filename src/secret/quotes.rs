//! Removes a request's text from the server's error messages, which go into reports.

use super::{escape, replace};
use crate::model::text::HIDDEN_TEXT;
use memchr::memmem;
use serde_json::Value;
use std::collections::HashSet;
use std::ops::Range;

/// The members of a body that hold what the user wrote, under any API.
const PROMPT_MEMBERS: [&str; 8] =
    ["messages", "prompt", "input", "instructions", "system", "query", "documents", "texts"];

/// Inside the prompt members, these members hold the API's own keywords or an image.
const OTHER_MEMBERS: [&str; 3] = ["role", "type", "data"];

/// A message quotes a text if they share this many consecutive bytes of letters and digits. That is two or
/// three English words, or four Korean syllables. A shorter text must match as a whole, and must have at
/// least `SHORTEST_TEXT` bytes.
const SHORTEST_QUOTE: usize = 12;
const SHORTEST_TEXT: usize = 4;

/// The message without the parts that it quotes from this request's body, however they are escaped.
pub fn hide(message: &str, body: &[u8]) -> String {
    let body: Value = serde_json::from_slice(body).unwrap_or_default();
    let mut texts: Vec<Vec<u8>> = Vec::new();
    PROMPT_MEMBERS.iter().for_each(|member| gather(&body[member], &mut texts));
    texts.extend(body.get("tools").map(|tools| letters(tools.to_string().as_bytes()).0));
    let (short, long): (Vec<_>, Vec<_>) =
        texts.into_iter().partition(|text| text.len() < SHORTEST_QUOTE);
    let long = long.join(&b' ');

    let find = |message: &[u8]| {
        let (letters, origins) = letters(message);
        let mut quoted = vec![false; letters.len()];
        let windows: HashSet<&[u8]> = letters.windows(SHORTEST_QUOTE).collect();
        // Most of a long prompt is ruled out by its first two bytes, with no hashing.
        let mut starts = vec![false; 1 << 16];
        let start_of = |window: &[u8]| usize::from(window[0]) << 8 | usize::from(window[1]);
        windows.iter().for_each(|window| starts[start_of(window)] = true);
        let shared = long
            .windows(SHORTEST_QUOTE)
            .filter(|window| starts[start_of(window)] && windows.contains(window));
        let shared: HashSet<&[u8]> = shared.collect();
        for (start, window) in letters.windows(SHORTEST_QUOTE).enumerate() {
            if shared.contains(window) {
                quoted[start..start + SHORTEST_QUOTE].fill(true);
            }
        }
        for text in short.iter().filter(|text| text.len() >= SHORTEST_TEXT) {
            for start in memmem::find_iter(&letters, text) {
                quoted[start..start + text.len()].fill(true);
            }
        }
        runs(&quoted).map(|run| origins[run.start]..origins[run.end - 1] + 1).collect()
    };
    replace(message, escape::find_through(message.as_bytes(), &find), HIDDEN_TEXT)
}

fn gather(json: &Value, texts: &mut Vec<Vec<u8>>) {
    match json {
        Value::String(text) if !text.starts_with("data:") => texts.push(letters(text.as_bytes()).0),
        Value::Array(items) => items.iter().for_each(|item| gather(item, texts)),
        Value::Object(members) => {
            let user_text_members =
                members.iter().filter(|(name, _)| !OTHER_MEMBERS.contains(&name.as_str()));
            user_text_members.for_each(|(_, member)| gather(member, texts));
        }
        _ => {}
    }
}

/// The bytes of a text's letters and digits, and the offset of each byte. Spaces and punctuation are ignored,
/// because servers change them.
fn letters(text: &[u8]) -> (Vec<u8>, Vec<usize>) {
    text.iter()
        .copied()
        .zip(0..)
        .filter(|(byte, _)| byte.is_ascii_alphanumeric() || !byte.is_ascii())
        .unzip()
}

/// The ranges of consecutive true values.
fn runs(marks: &[bool]) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    marks.chunk_by(|a, b| a == b).filter_map(move |same| {
        end += same.len();
        same[0].then(|| end - same.len()..end)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn hidden(message: &str, prompt: &str) -> String {
        let messages = [json!({ "role": "user", "content": prompt })];
        hide(
            message,
            json!({ "model": "llama", "messages": messages, "tool_choice": "auto" })
                .to_string()
                .as_bytes(),
        )
    }

    #[test]
    fn a_quote_is_hidden_however_it_is_cut_or_escaped() {
        let prompt = "Patient Kim,\nborn 1970: 진단은 당뇨병입니다. Write to her employer.";
        for (message, expected) in [
            (
                r"input: 'Patient Kim,\nborn 1970: 진단은 당뇨병입니다. Write to her employer.'",
                "input: '[request text].'",
            ),
            (r"bad \uc9c4\ub2e8\uc740 \ub2f9\ub1e8\ubcd1 here", "bad [request text] here"),
            (
                "input_value='Patient Kim, born 19...to her employer.'",
                "input_value='[request text].'",
            ),
        ] {
            assert_eq!(hidden(message, prompt), expected);
        }
        assert_eq!(
            hidden("cannot answer 'PIN 4711'", "PIN 4711"),
            "cannot answer '[request text]'"
        );
    }

    #[test]
    fn the_servers_own_words_stay() {
        let message =
            r#""auto" tool choice for a user of llama requires --enable-auto-tool-choice (null)"#;
        assert_eq!(hidden(message, "Which tool is the best choice?"), message);
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_word_is_left_of_a_prompt_that_is_quoted_as_json(prompt in r#"(zq[a-f가-힣]{2,9}[ \n"\\,%&]{1,3}){2,20}"#) {
            let message = format!("invalid request: {}", Value::from(prompt.as_str()));
            proptest::prop_assert!(!hidden(&message, &prompt).contains("zq"));
        }
    }
}
