//! The files that a scenario's prompts come from, and the names by which its cells know them.

use super::settings::Settings;
use crate::error::usage;
use crate::input::dataset::is_builtin;
use crate::input::sources::FileSettings;
use anyhow::Result;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

const ONE_EACH: &str = "give one, or write a plan with a scenario for each";

/// The files of some of a scenario's cells.
pub struct Source {
    /// The `dataset` in those cells' settings.
    pub name: Option<String>,
    pub files: FileSettings,
}

impl Source {
    /// That of a mix, which has only its classes' files.
    pub fn of_classes(classes: Vec<FileSettings>) -> Self {
        Self { name: None, files: FileSettings { classes, ..FileSettings::default() } }
    }
}

/// One for each data set; never none.
pub fn all(settings: &Settings) -> Result<Vec<Source>> {
    let flags = &settings.files;
    let shared = FileSettings {
        dataset: None,
        ignores_delays: settings.work.think_time.is_some(),
        image_dirs: flags.image_dir.clone(),
        trace: one_file("--trace", &flags.trace, ONE_EACH)?,
        corpus: one_file("--corpus", &flags.corpus, ONE_EACH)?,
        encoding: one("--encoding", &flags.encoding, |it| it.name().to_owned(), ONE_EACH)?,
        tokenizer: one("--tokenizer", &flags.tokenizer, String::clone, ONE_EACH)?,
        classes: Vec::new(),
    };
    if flags.dataset.is_empty() {
        return Ok(vec![Source { name: None, files: shared }]);
    }
    let source = |(name, path): (String, &PathBuf)| Source {
        name: Some(name),
        files: FileSettings { dataset: Some(path.clone()), ..shared.clone() },
    };
    Ok(named(&flags.dataset).into_iter().map(source).collect())
}

pub fn one_file(flag: &str, paths: &[PathBuf], remedy: &str) -> Result<Option<PathBuf>> {
    one(flag, paths, |path| path.display().to_string(), remedy)
}

/// The value of a flag that can use only one.
fn one<T: Clone + PartialEq>(
    flag: &str,
    values: &[T],
    show: impl Fn(&T) -> String,
    remedy: &str,
) -> Result<Option<T>> {
    let Some(first) = values.first() else { return Ok(None) };
    match values.iter().find(|&value| value != first) {
        None => Ok(Some(first.clone())),
        Some(second) => Err(usage!(
            "{flag} takes one value, and was given {} and {}; {remedy}",
            show(first),
            show(second)
        )),
    }
}

/// Only the name, so that a cell is the same wherever its file lies.
pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Each file once, by its name. Files of one name go by their paths from the folder they share.
fn named(paths: &[PathBuf]) -> Vec<(String, &PathBuf)> {
    let mut seen = HashSet::new();
    let mut files = Vec::new();
    let mut shared_by_name: HashMap<String, PathBuf> = HashMap::new();
    for path in paths {
        // A path that cannot be resolved is refused when it is read.
        let whole = match std::path::absolute(path) {
            Ok(whole) if !is_builtin(path) => whole,
            _ => path.clone(),
        };
        if !seen.insert(whole.clone()) {
            continue;
        }
        let folder = whole.parent().unwrap_or(Path::new(""));
        let shared = shared_by_name.entry(file_name(path)).or_insert_with(|| folder.to_owned());
        while !folder.starts_with(&shared) {
            if !shared.pop() {
                break;
            }
        }
        files.push((whole, path));
    }
    let mut named = Vec::new();
    for (whole, path) in files {
        let name = whole.strip_prefix(&shared_by_name[&file_name(path)]).unwrap_or(&whole);
        named.push((name.to_string_lossy().into_owned(), path));
    }
    named
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_as_much_of_the_path_as_tells_files_apart() {
        for (paths, names) in [
            ("/data/a.txt", "a.txt"),
            ("/data/a.txt other/b.txt builtin", "a.txt b.txt builtin"),
            ("a.txt ./a.txt a.txt", "a.txt"),
            ("a.txt old/a.txt ../a.txt", "a.txt old/a.txt ../a.txt"),
            ("/d/en/v1/a /d/ko/v1/a /d/ko/b", "en/v1/a ko/v1/a b"),
            ("builtin /d/builtin", "builtin /d/builtin"),
            ("/d/builtin builtin", "d/builtin builtin"),
        ] {
            let paths: Vec<PathBuf> = paths.split(' ').map(PathBuf::from).collect();
            let found: Vec<String> = named(&paths).into_iter().map(|(name, _)| name).collect();
            assert_eq!(found.join(" "), names);
        }
    }
}
