//! Translating a `vllm bench serve` command line into inferload's flags, before those flags are parsed.
//!
//! This keeps vLLM's hundred flags out of the help, the shell completions and the plan keys. It also leaves a
//! single parser for the settings. The translation follows vLLM 0.35.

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
const ACCEPTED_BY_BOTH: [&str; 11] = [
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

/// The percentiles that inferload reports.
const PERCENTILES: [f64; 4] = [50.0, 90.0, 95.0, 99.0];

/// Translates a vLLM command line. Returns None if the words are an ordinary inferload command line. `run` is
/// inferload's own parser.
pub fn translate(words: &[String], run: &Command) -> Result<Option<Translation>> {
    let parser = line::parser();
    let flags = spelling::split(words, run, &parser);
    let is_vllm_only = flags.iter().any(|flag| is_vllm_only(flag, run));
    if !is_vllm_only && (!is_written_for_vllm(&flags) || names_a_plan(words, run)) {
        return Ok(None);
    }
    let mut translation = Translation::default();
    let mut vllm_words = Vec::new();
    for flag in spelling::join_dotted(flags)? {
        let Some(name) = flag.vllm_name.as_deref() else {
            translation.words.extend(flag.words);
            translation.own_flags.extend(flag.inferload_name);
            continue;
        };
        let is_inferload_label = name == "label" && flag.values.concat().contains('=');
        if line::PASSED_THROUGH.contains(&name) || is_inferload_label {
            translation.words.extend(flag.in_full());
            translation.own_flags.push(name.to_owned());
        } else {
            vllm_words.extend(flag.in_full());
        }
    }
    let parsed = parser.try_get_matches_from(vllm_words);
    match parsed.and_then(|matches| Line::from_arg_matches(&matches)) {
        Ok(line) => translation.add(&line)?,
        Err(error) if is_vllm_only => return Err(usage!("{}", flags::first_line(&error))),
        // The line has a value that only inferload accepts, as in `--max-concurrency 1,8`.
        Err(_) => return Ok(None),
    }
    Ok(Some(translation))
}

/// Whether only vLLM's parser accepts the flag. An abbreviation such as `--input` does not count, because it
/// is more likely a mistyped inferload flag.
fn is_vllm_only(flag: &Flag, run: &Command) -> bool {
    let Some(vllm_name) = &flag.vllm_name else { return false };
    if flag.inferload_name.is_some() {
        return false;
    }
    let is_abbreviated = *vllm_name != flag.typed;
    let mut inferload_names = run.get_arguments().filter_map(clap::Arg::get_long);
    let abbreviates_inferload_flag = inferload_names
        .any(|name| !ACCEPTED_BY_BOTH.contains(&name) && name.starts_with(&flag.typed));
    !(is_abbreviated && abbreviates_inferload_flag)
}

/// Whether a line that both parsers may accept was written for vLLM. Such a line has a flag name from vLLM,
/// and no setting that only inferload has. `--base-url` alone is not enough, because it says nothing about
/// the load.
fn is_written_for_vllm(flags: &[Flag]) -> bool {
    let settings = flags::command();
    let is_inferload_only = |flag: &Flag| match flag.vllm_name.as_deref() {
        // These flags indicate inferload: vLLM refuses a path without `--dataset-name`, and cannot turn
        // streaming off.
        Some(name) => name == "dataset-path" || name == "no-stream",
        None => settings
            .get_arguments()
            .any(|setting| setting.get_long() == flag.inferload_name.as_deref()),
    };
    let names = || flags.iter().filter_map(|flag| flag.vllm_name.as_deref());
    // vLLM takes one server, so a second `--base-url` indicates inferload.
    let servers = names().filter(|&name| name == "base-url").count();
    names().any(|name| ACCEPTED_BY_BOTH.contains(&name) && name != "base-url")
        && servers <= 1
        && !flags.iter().any(is_inferload_only)
}

/// Whether the line names a plan file. A word with `=` does not count, because inferload's parser mistakes
/// the second value of `--header a=1 b=2` for a plan.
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
        let wants_other_percentiles =
            line.metric_percentiles.iter().any(|percentile| !PERCENTILES.contains(percentile));
        for (applies, notice) in [
            (
                line.no_stream,
                "--no-stream only affects how vllm bench serve loads a data set, so the replies \
                 are still streamed.",
            ),
            (
                wants_other_percentiles,
                "--metric-percentiles: the results have p50, p90, p95 and p99; calculate other \
                 percentiles from requests.csv.",
            ),
            (line.save_detailed, "--save-detailed: every request is in requests.csv."),
            (line.plot_timeline || line.plot_dataset_stats, "The plots are in report.html."),
        ] {
            if applies {
                self.notices.push(notice.to_owned());
            }
        }
    }
}
