//! The set-up of a run, as a customer should see it.

use itertools::Itertools;

/// The values of settings that were not used.
const EMPTY: [&str; 6] = ["", "{}", "[]", "null", "false", "0s"];

/// Leaves out the empty values and the operator's folders, and writes the names as words.
pub fn for_a_customer(environment: &[(String, String)]) -> Vec<(String, String)> {
    let filled = environment.iter().filter(|(_, value)| !EMPTY.contains(&value.as_str()));
    filled.map(|(name, value)| (name.replace('_', " "), without_folders(value))).collect()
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
