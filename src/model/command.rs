//! The command of a run, for a user to type again.

use super::launch::quoted;
use std::path::Path;

/// The command that finishes a run in this folder.
pub fn to_resume(command: &[String], folder: &Path) -> String {
    let retry =
        if command.iter().any(|word| word == "--retry-failed") { " --retry-failed" } else { "" };
    format!(
        "{} -o {} --resume{retry}",
        without(command, &["-o", "--out"]),
        quoted(&folder.components().as_path().to_string_lossy())
    )
}

/// The command without these flags and their values, and without any flag for resuming.
pub fn without(command: &[String], flags: &[&str]) -> String {
    let has_its_value = |word: &str, flag: &str| match word.strip_prefix(flag) {
        Some(rest) => rest.starts_with('=') || !flag.starts_with("--"),
        None => false,
    };
    let mut kept = vec!["inferload".to_owned()];
    let mut words = command.iter().skip(1).map(String::as_str);
    while let Some(word) = words.next() {
        if flags.contains(&word) {
            words.next();
        } else if !flags.iter().any(|flag| has_its_value(word, flag))
            && !["--resume", "--retry-failed"].contains(&word)
        {
            kept.push(quoted(word));
        }
    }
    kept.join(" ")
}
