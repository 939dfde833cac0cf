//! Checks the README and the manual: their commands work, and the flags and links in them exist.

use crate::support::{Output, Place, Sim};
use itertools::Itertools;
use std::collections::HashSet;
use std::path::Path;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Flags of the other servers and tools that the manual mentions.
const THIRD_PARTY_FLAGS: &str = "--bench --git --locked --path --release --test --no-deps --from --wheel-dir \
 --update --earlier --loads --plain --ignored --test-threads \
    --aiperf --models --vllm-rs --policy --session-key --collect-interval --enable-metrics \
    --block-size --kv-cache-dtype --max-num-batched-tokens --max-num-seqs \
    --per-request-spec-decode-metrics --batch-size --metrics --parallel --repeat-penalty --spec-ngram- \
    --spec-draft-n-max --speculative-config --tensor-parallel-size --above --damage --share \
    --enable-mfu-metrics --host --name --network --kv-unified --no-kv-unified --ubatch-size --flash-attn \
    --max-running-requests --chunked-prefill-size --cuda-graph-max-bs-decode --speculative-num-steps \
    --speculative-num-draft-tokens --enforce-eager --max-model-len --gpu-memory-utilization";

/// Flags that can make a run long. A command is first tried unchanged, with `--dry-run`. It is then run without
/// these flags and their values.
const LONG_RUN_FLAGS: [&str; 10] = [
    "-c",
    "-n",
    "-d",
    "--rate",
    "--repeats",
    "--input-tokens",
    "--output-tokens",
    "--speed",
    "--image-size",
    "--max-concurrency",
];

/// The name and the text of each file with this extension, in a folder and its subfolders.
fn texts(folder: &Path, extension: &str) -> Vec<(String, String)> {
    let mut all = Vec::new();
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).sorted() {
        if path.is_dir() {
            all.extend(texts(&path, extension));
        } else if path.extension().is_some_and(|it| it == extension) {
            let name = path.file_name().unwrap().to_string_lossy().into_owned();
            all.push((name, std::fs::read_to_string(path).unwrap()));
        }
    }
    all
}

/// The name and the text of each page. The recipes come first, because other pages use their results.
pub fn pages() -> Vec<(String, String)> {
    let mut pages = texts(&Path::new(ROOT).join("docs"), "md");
    pages.sort_by_key(|(name, _)| name != "recipes.md");
    let readme = std::fs::read_to_string(format!("{ROOT}/README.md")).unwrap();
    pages.into_iter().chain([("README.md".to_owned(), readme)]).collect()
}

pub fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language))
}

/// The arguments of each line that starts inferload, without any comment or redirection.
fn commands(page: &str) -> impl Iterator<Item = Vec<&str>> {
    let lines = blocks(page, "sh").flat_map(str::lines);
    let starts = ["inferload ", "cargo run --release -- "];
    let ours = lines.filter_map(move |line| starts.iter().find_map(|it| line.strip_prefix(it)));
    ours.map(|line| line.split_whitespace().take_while(|word| !["#", ">"].contains(word)).collect())
}

fn without(words: &[&str], flags: &[&str]) -> String {
    let is_dropped =
        |index: usize| words[index.saturating_sub(1)..=index].iter().any(|it| flags.contains(it));
    (0..words.len()).filter(|&index| !is_dropped(index)).map(|index| words[index]).join(" ")
}

/// A folder with the input files that the commands name.
fn folder_with_inputs() -> Place {
    let place = Place::new();

    for name in ["jobs.jsonl", "prompts.jsonl"] {
        place.write(name, "{\"prompt\": \"One\"}\n{\"prompt\": \"Two\"}\n");
    }
    let session = r#"{"id": "s", "block_size": 64, "requests": [
        {"t": 0, "type": "s", "in": 64, "out": 2, "hash_ids": [1]},
        {"t": 0.01, "type": "s", "in": 128, "out": 2, "hash_ids": [1, 2]}]}"#;
    place
        .write("gateway.jsonl", r#"{"startTime": 0, "prompt_tokens": 40, "completion_tokens": 2}"#);
    place.write("access.csv", "received,usage.in,usage.out,team\n0,40,2,search\n");
    std::fs::create_dir(place.path("traces")).unwrap();
    place.write("traces/one.json", session);
    place.write("session.json", session);

    let plans = std::fs::read_to_string(format!("{ROOT}/docs/plans.md")).unwrap();
    place.write("plan.toml", blocks(&plans, "toml").next().unwrap());
    // Any other plan that the reader should save has its file name in a comment on its first line.
    for (_, page) in pages() {
        for plan in blocks(&page, "toml") {
            let name = plan.trim_start().lines().next().and_then(|line| line.strip_prefix("# "));
            if let Some(name) = name.filter(|name| name.ends_with(".toml") && !name.contains(' ')) {
                place.write(name, plan);
            }
        }
    }
    place
}

/// The flags that make this command's run short.
fn short_run_flags(line: &str) -> &'static str {
    let has = |words: &[&str]| words.iter().any(|word| line.contains(word));
    match () {
        _ if has(&["--trace"]) => "-c 1",
        _ if has(&["--api embeddings", "--api rerank"]) => "-c 1,2 -n 4",
        _ if has(&["agent"]) => "-c 1 -n 1 --turns 2 --output-tokens 2 --speed 1000 --warmup 0",
        _ if has(&["--images"]) => "-c 1 -n 2 --output-tokens 2 --image-size 32x32",
        _ if has(&["spark-dflash"]) => "-c 1 -n 2 --output-tokens 2 --depth 0 --repeats 1",
        _ if has(&["--dataset", "speculation"]) => "-c 1 -n 2 --output-tokens 2 --repeats 1",
        _ if has(&["sim-arms", "sim-drafts"]) => "-c 16 -n 32 --output-tokens 2",
        _ if has(&["b300-pass1", "sim-node"]) => "-c 1 -n 20 --input-tokens 32 --output-tokens 2",
        _ if has(&["validate-node", "--depth"]) => "-c 1 -n 2 --output-tokens 2",
        _ => "-c 1 -n 4 --input-tokens 32 --output-tokens 2",
    }
}

fn try_run(place: &Place, words: &[&str], servers: &[Sim]) {
    let wanted = words.iter().filter(|word| **word == "--url").count().max(1);
    let urls = servers[..wanted].iter().map(|sim| format!("--url {}", sim.url)).join(" ");
    // A plan named `sim-*.toml` starts its own simulators.
    let has_own_server = words.contains(&"--sim") || words[1].starts_with("sim-");
    let urls = if has_own_server { "" } else { &urls };
    let line = without(words, &["--url", "--model"]);
    if line.contains("--dry-run") {
        place.inferload(&line).exits(0);
        return;
    }
    place.inferload(&format!("{line} {urls} --dry-run")).exits(0);
    let short = without(&line.split(' ').collect_vec(), &LONG_RUN_FLAGS);
    expect_success(&place.inferload(&format!("{short} {urls} {}", short_run_flags(&line))), words);
}

/// A gate may give any verdict, because the runs are too short for a reliable verdict.
fn expect_success(output: &Output, words: &[&str]) {
    const GATES: [&str; 3] = ["--threshold", "--require-slo", "validate-node"];
    let is_a_gate = words.iter().any(|word| GATES.contains(&word.trim_end_matches(".toml")));
    if is_a_gate && matches!(output.code, Some(1 | 3)) {
        return;
    }
    // This plan shows what a broken server looks like.
    output.exits(i32::from(words.contains(&"sim-validate.toml")));
}

/// The output folders that the commands of a page name.
fn folders(page: &str) -> impl Iterator<Item = &str> {
    commands(page).filter_map(|words| words.into_iter().skip_while(|word| *word != "-o").nth(1))
}

#[test]
#[ignore = "needs real time"]
fn every_command_works_against_the_simulator() {
    let servers = [(); 2].map(|()| Sim::start("--step 1ms --prefill 0"));
    let place = folder_with_inputs();
    let mut tried = 0;
    for (name, page) in pages() {
        // Different pages may use the same name for a folder.
        for folder in folders(&page) {
            let _ = std::fs::remove_dir_all(place.path(folder));
        }
        for words in commands(&page) {
            println!("{name}: {}", words.join(" "));
            match words[0] {
                // The server's command after `--` needs a real server. Other tests start servers in this way.
                _ if words.contains(&"--") => {
                    let line = words
                        .join(" ")
                        .replacen(" -- ", " --dry-run -- ", 1)
                        .replace("--dry-run --dry-run", "--dry-run");
                    place.inferload(&line).exits(0);
                }
                "plans" if words.len() == 2 => {
                    let printed = place.inferload(&words.join(" "));
                    place.write(&format!("{}.toml", words[1]), &printed.exits(0).stdout);
                }
                "run" => try_run(&place, &words, &servers),
                "check" if !words.contains(&"--sim") => {
                    let line = without(&words, &["--url", "--model"]);
                    place.inferload(&format!("{line} --url {}", servers[0].url)).exits(0);
                }
                "sim" => {
                    assert!(Sim::start(&without(&words[1..], &["--port"])).url.starts_with("http"))
                }
                // These have their own tests. Calibration takes half a minute, and the shards come from Slurm.
                _ if words == ["calibrate"] || words == ["report", "sharded"] => continue,
                _ => expect_success(&place.inferload(&words.join(" ")), &words),
            }
            tried += 1;
        }
    }
    assert!(tried > 40, "{tried}");
}

fn words_of(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c))
}

#[test]
fn every_flag_exists() {
    let place = Place::new();
    let commands = ["run", "tune", "check", "report", "compare", "sim", "calibrate"];
    let help = commands.map(|it| place.inferload(&format!("{it} --help")).stdout).join(" ");
    let known = format!("{help} {THIRD_PARTY_FLAGS}");
    let known: HashSet<&str> = words_of(&known).collect();
    let is_flag = |word: &&str| word.strip_prefix("--").is_some_and(|name| !name.is_empty());
    // The help does not list all the flags that come from vLLM's client.
    let is_refused = |flag: &str| {
        place.inferload(&format!("run --sim --dry-run {flag}")).has("unexpected argument")
    };
    let mut unknown = Vec::new();
    for (name, page) in pages() {
        let as_code = page.split('`').skip(1).step_by(2).flat_map(words_of);
        for flag in as_code.filter(is_flag).unique() {
            if !known.contains(flag) && is_refused(flag) {
                unknown.push(format!("{name}: {flag}"));
            }
        }
    }
    assert!(unknown.is_empty(), "{unknown:#?}");
}

#[test]
fn every_link_leads_to_a_page_and_a_heading() {
    let pages = pages();
    let anchor = |heading: &str| {
        let kept = heading
            .trim_start_matches(['#', ' '])
            .replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "");
        kept.to_lowercase().replace(' ', "-")
    };
    for (name, page) in &pages {
        let targets = page.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for target in targets.filter(|target| !target.contains("://")) {
            let (file, heading) = target.split_once('#').unwrap_or((target, ""));
            let folder = if name == "README.md" { ROOT.to_owned() } else { format!("{ROOT}/docs") };
            let path = Path::new(&folder).join(if file.is_empty() { name } else { file });
            let text = String::from_utf8_lossy(&std::fs::read(&path).expect(target)).into_owned();
            let mut headings = text.lines().filter(|line| line.starts_with('#')).map(anchor);
            assert!(heading.is_empty() || headings.any(|it| it == heading), "{name}: {target}");
        }
    }
}
