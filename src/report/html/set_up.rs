//! The set-up of a run, as a customer should see it.

use itertools::Itertools;

/// The values of settings that were not used.
const EMPTY: [&str; 6] = ["", "{}", "[]", "null", "false", "0s"];

/// The report calls these settings by other names. The other names only lose their underscores.
const NAMES: [(&str, &str); 5] = [
    ("ignore_eos", "forced reply length"),
    ("cache", "prefix cache"),
    ("context", "context length"),
    ("stream", "streaming"),
    ("command", "server command"),
];
/// The header of the report has these facts, or they matter only to the operator.
const LEFT_OUT: [&str; 3] = ["started", "simulated", "cache_control"];

/// Leaves out the empty values and the operator's folders, and writes the names as words.
pub fn for_a_customer(environment: &[(String, String)]) -> Vec<(String, String)> {
    let shown = environment.iter().filter(|(name, value)| {
        !EMPTY.contains(&value.as_str()) && !LEFT_OUT.contains(&name.as_str())
    });
    let in_words = |name: &str| {
        NAMES
            .iter()
            .find(|(key, _)| *key == name)
            .map_or(name.replace('_', " "), |(_, words)| (*words).to_owned())
    };
    shown
        .map(|(name, value)| {
            (
                in_words(name),
                if value == "true" { "yes".to_owned() } else { without_folders(value) },
            )
        })
        .collect()
}

/// Shortens each path to its last part. A word like `org/model` is a name, and stays whole.
pub fn without_folders(text: &str) -> String {
    let pieces = text.split_inclusive([' ', '\n', '=', ',', '"', '\'']);
    pieces
        .map(|piece| if piece.starts_with(['/', '~', '.']) { last_part(piece) } else { piece })
        .join("")
}

fn last_part(path: &str) -> &str {
    let name_end = path.rfind(char::is_alphanumeric).unwrap_or(0);
    &path[path[..name_end].rfind('/').map_or(0, |slash| slash + 1)..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_lose_their_folders_and_urls_and_model_names_stay_whole() {
        let command = "/opt/bin/vllm serve org/model --dataset=~/me/a.jsonl -o '/home/me/out/' --url http://h:1/v1";
        assert_eq!(
            without_folders(command),
            "vllm serve org/model --dataset=a.jsonl -o 'out/' --url http://h:1/v1"
        );
    }
}
