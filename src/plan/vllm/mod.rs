//! Command lines of `vllm bench serve`, rewritten in inferload's flags before those are parsed.
//!
//! This keeps vLLM's hundred flags out of the help, the completions and the keys of plans, and
//! leaves one parser for the settings. The facts are those of vLLM 0.35.

mod line;
pub mod pace;
mod prompts;
mod request;
pub mod settings;
mod spelling;
mod translation;

pub use translation::Translation;

use super::file::flags;
use crate::error::usage;
use crate::report::vllm::ResultFile;
use anyhow::Result;
use clap::{Command, FromArgMatches};
use line::Line;
use spelling::Flag;
use std::path::PathBuf;

/// vLLM's names that inferload's own parser takes too.
const BORROWED: [&str; 11] = [
    "base-url",
    "burstiness",
    "dataset-path",
    "goodput",
    "max-concurrency",
    "num-prompts",
    "random-input-len",
    "random-output-len",
    "request-id-prefix",
    "request-rate",
    "save-result",
];

/// The percentiles that results have.
const PERCENTILES: [f64; 4] = [50.0, 90.0, 95.0, 99.0];

/// None if the words are a line of inferload's own. `run` is the parser of those.
pub fn translate(words: &[String], run: &Command) -> Result<Option<Translation>> {
    let parser = line::parser();
    let flags = spelling::split(words, run, &parser);
    let is_foreign = flags.iter().any(|flag| is_foreign(flag, run));
    if !is_foreign && (!is_all_vllms(&flags) || names_a_plan(words, run)) {
        return Ok(None);
    }
    let mut translation = Translation::default();
    let mut theirs = Vec::new();
    for flag in spelling::join_dotted(flags)? {
        let Some(name) = flag.theirs.as_deref() else {
            translation.words.extend(flag.words);
            translation.own_flags.extend(flag.ours);
            continue;
        };
        let is_our_label = name == "label" && flag.values.concat().contains('=');
        if line::SAME.contains(&name) || is_our_label {
            translation.words.extend(flag.in_full());
            translation.own_flags.push(name.to_owned());
        } else {
            theirs.extend(flag.in_full());
        }
    }
    let parsed = parser.try_get_matches_from(theirs);
    match parsed.and_then(|matches| Line::from_arg_matches(&matches)) {
        Ok(line) => translation.add(&line)?,
        Err(error) if is_foreign => return Err(usage!("{}", flags::first_line(&error))),
        // A value that only inferload takes, as in `--max-concurrency 1,8`.
        Err(_) => return Ok(None),
    }
    Ok(Some(translation))
}

/// Whether only vLLM's parser takes the flag. `--input` is more likely a slip for one of ours.
fn is_foreign(flag: &Flag, run: &Command) -> bool {
    let Some(theirs) = &flag.theirs else { return false };
    if flag.ours.is_some() {
        return false;
    }
    let is_cut_short = *theirs != flag.typed;
    let mut our_names = run.get_arguments().filter_map(clap::Arg::get_long);
    let starts_one_of_ours =
        our_names.any(|name| !BORROWED.contains(&name) && name.starts_with(&flag.typed));
    !(is_cut_short && starts_one_of_ours)
}

/// Whether a line that either parser may take was written for vLLM: it has a name that came from
/// there, and no setting in inferload's words. `--base-url` alone says nothing about the load.
fn is_all_vllms(flags: &[Flag]) -> bool {
    let settings = flags::command();
    let is_ours_alone = |flag: &Flag| match flag.theirs.as_deref() {
        // vLLM refuses a path without `--dataset-name`, and has no streams to turn off.
        Some(name) => name == "dataset-path" || name == "no-stream",
        None => settings.get_arguments().any(|setting| setting.get_long() == flag.ours.as_deref()),
    };
    let names = || flags.iter().filter_map(|flag| flag.theirs.as_deref());
    let servers = names().filter(|&name| name == "base-url").count();
    names().any(|name| BORROWED.contains(&name) && name != "base-url")
        && servers <= 1
        && !flags.iter().any(is_ours_alone)
}

/// inferload's parser takes the second value of `--header a=1 b=2` for a plan.
fn names_a_plan(words: &[String], run: &Command) -> bool {
    let parser = run.clone().no_binary_name(true).ignore_errors(true);
    let Ok(matches) = parser.try_get_matches_from(words) else { return false };
    matches.get_one::<PathBuf>("plan").is_some_and(|plan| !plan.to_string_lossy().contains('='))
}

impl Translation {
    fn add(&mut self, line: &Line) -> Result<()> {
        line.refuse_other_loads()?;
        let api = request::api(line)?.or(prompts::api_for_raw_prompts(line));
        self.add_server(line, api)?;
        self.add_prompts(line, api)?;
        self.add_sampling(line, api)?;
        self.add_pace(line)?;
        self.add_outputs(line);
        self.add_notices(line);
        Ok(())
    }

    fn add_pace(&mut self, line: &Line) -> Result<()> {
        if let Some(limit) = line.max_concurrency {
            self.set("concurrency", limit);
        }
        if let Some(count) = line.num_warmups {
            self.set("warmup", count);
        }
        let replays = self.has(&["trace"]);
        let has_end = self.has(&["requests", "duration", "in-order"]) || replays;
        if line.num_prompts.is_some() || !has_end {
            self.set("num-prompts", prompts::count(line)?);
        }
        if !replays && !self.has(&["rate", "request-rate", "in-order"]) {
            self.set("request-rate", "inf");
        }
        if line.ready_check_timeout_sec > 0 {
            self.set("wait", line.ready_check_timeout_sec);
        }
        Ok(())
    }

    fn add_outputs(&mut self, line: &Line) {
        for pair in &line.metadata {
            self.set("label", pair);
        }
        if line.save_result || line.append_result {
            self.words.push("--vllm-json".to_owned());
            self.result_file = Some(ResultFile {
                folder: line.result_dir.clone().unwrap_or_default(),
                name: line.result_filename.clone(),
                appends: line.append_result,
                label: line.label.clone(),
                backend: line.backend.clone(),
                model: line.model.clone(),
                has_concurrency_limit: line.max_concurrency.is_some() || self.has(&["concurrency"]),
            });
        }
    }

    fn add_notices(&mut self, line: &Line) {
        let wants_others = line.metric_percentiles.iter().any(|one| !PERCENTILES.contains(one));
        for (is_asked, notice) in [
            (
                line.no_stream,
                "--no-stream only affects how vllm bench serve loads a data set, so the replies \
                 are still streamed.",
            ),
            (
                wants_others,
                "--metric-percentiles: the results have p50, p90, p95 and p99; calculate other \
                 percentiles from requests.csv.",
            ),
            (line.save_detailed, "--save-detailed: every request is in requests.csv."),
            (line.plot_timeline || line.plot_dataset_stats, "The plots are in report.html."),
        ] {
            if is_asked {
                self.notices.push(notice.to_owned());
            }
        }
    }
}
