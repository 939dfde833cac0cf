//! The modules depend on one another only as `docs/architecture.md` says. Tests may use anything.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// Each module whose imports are limited, and the others of ours that it may use.
const RULES: [(&str, &[&str]); 6] = [
    ("stats", &[]),
    ("model", &["stats"]),
    ("store", &["model", "error"]),
    ("analysis", &["stats", "model", "store"]),
    ("answers", &["stats", "model", "store", "analysis"]),
    ("report", &["stats", "model", "store", "analysis", "answers"]),
];

fn source_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// The path and the code of each source file below a folder, without comments and tests.
fn sources(folder: &Path) -> Vec<(PathBuf, String)> {
    let mut found = Vec::new();
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.file_stem().unwrap() == "tests" {
            continue;
        }
        if path.is_dir() {
            found.extend(sources(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = std::fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let lines = code.lines().filter(|line| !line.trim_start().starts_with("//"));
            found.push((path, lines.collect::<Vec<_>>().join("\n")));
        }
    }
    found
}

fn first_word(text: &str) -> &str {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
}

/// The top-level modules that code names, from a module this many levels below the crate's root.
/// A group such as `crate::{a, b}` gives an empty name, which no rule allows.
fn modules_named(code: &str, depth: usize) -> BTreeSet<&str> {
    let from_root = code.split("crate::").skip(1);
    let by_climbing = code.split(&"super::".repeat(depth)).skip(1).collect::<Vec<_>>();
    from_root.chain(by_climbing).map(first_word).collect()
}

#[test]
fn stats_stands_alone_and_the_reading_half_knows_nothing_of_measuring() {
    for (module, allowed) in RULES {
        for (path, code) in sources(&source_folder().join(module)) {
            let within = path.strip_prefix(source_folder()).unwrap();
            let depth = within.components().count() - usize::from(path.ends_with("mod.rs"));
            for named in modules_named(&code, depth) {
                let is_allowed = named == module || allowed.contains(&named);
                assert!(is_allowed, "{} uses `{named}`", within.display());
            }
        }
    }
}

/// A method can be called with no import, so one added from outside would slip past the rules.
#[test]
fn only_model_gives_its_types_methods() {
    for (path, code) in sources(&source_folder()) {
        let imports: Vec<&str> =
            code.split(';').filter(|item| item.contains("use crate::model::")).collect();
        for line in code.lines().filter(|line| !line.contains(" for ")) {
            let Some(name) = line.strip_prefix("impl ").map(first_word) else { continue };
            let names_it =
                |import: &&str| import.split([':', '{', '}', ',', ' ']).any(|word| word == name);
            let is_outside = !path.starts_with(source_folder().join("model"));
            assert!(
                !is_outside || !imports.iter().any(names_it),
                "{} extends {name}",
                path.display()
            );
        }
    }
}

#[test]
fn every_way_of_naming_a_module_is_seen() {
    let code = "use crate::engine::Live; super::super::plan::x(); use crate::{sys}; super::own()";
    assert_eq!(modules_named(code, 2), ["", "engine", "plan"].into());
}
