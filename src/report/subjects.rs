//! Sentences about several curves or contenders, without repetition.

use indexmap::IndexMap;

/// Says each sentence once, naming the subjects that it is about unless that is plainly all of them.
/// A subject is a name and its sentences, and `joint` stands between names.
pub fn say_once<'a>(
    subjects: impl ExactSizeIterator<Item = (&'a String, Vec<String>)>,
    joint: &str,
) -> Vec<String> {
    let all = subjects.len();
    let mut names_by_sentence: IndexMap<String, Vec<&str>> = IndexMap::new();
    for (name, sentences) in subjects {
        for sentence in sentences {
            names_by_sentence.entry(sentence).or_default().push(name);
        }
    }
    let mut sentences = Vec::new();
    let mut follows_a_name = false;
    for (sentence, names) in names_by_sentence {
        let about = names.join(joint);
        if names.len() == all && follows_a_name {
            sentences.push(format!("[all] {sentence}"));
        } else if names.len() == all || about.is_empty() {
            sentences.push(sentence);
        } else {
            follows_a_name = true;
            sentences.push(format!("[{about}] {sentence}"));
        }
    }
    sentences
}
