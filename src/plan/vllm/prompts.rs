//! vLLM's data sets as inferload's prompts.

use super::line::{Limit, Line};
use super::pace::DEFAULT_PROMPTS;
use super::translation::Translation;
use crate::error::{require, usage};
use crate::protocol::api::{Api, completions};
use anyhow::Result;

// vLLM's defaults, in tokens.
const DEFAULT_INPUT: u32 = 1024;
const DEFAULT_OUTPUT: Limit = Limit::Tokens(128);
const DEFAULT_OUTPUT_FOR_FILES: Limit = Limit::Tokens(256);

/// Whether vLLM applies the chat template to this data set in the client, for the completions API.
fn is_templated(line: &Line) -> bool {
    matches!(line.dataset_name.as_deref(), Some("custom" | "spec_bench"))
}

/// The completions API, if the line skips the chat template. The chat API would add the template again.
pub fn api_for_raw_prompts(line: &Line) -> Option<&'static Api> {
    (is_templated(line) && line.skip_chat_template).then_some(&completions::API)
}

/// The number of requests that vLLM would send.
pub fn count(line: &Line) -> Result<i64> {
    let requested = line.num_prompts.unwrap_or(DEFAULT_PROMPTS.into());
    require!(
        requested > 0,
        "--num-prompts {requested} is not supported; give the number of requests, or replace it with \
         --in-order to send each row of a file once"
    );
    if line.dataset_name.as_deref() != Some("prefix_repetition") {
        return Ok(requested);
    }
    let prefixes = i64::from(line.prefix_repetition_num_prefixes);
    require!(
        requested >= prefixes,
        "--prefix-repetition-num-prefixes is above --num-prompts; lower it"
    );
    Ok(requested - requested % prefixes)
}

impl Translation {
    pub(super) fn add_prompts(&mut self, line: &Line, api: Option<&'static Api>) -> Result<()> {
        match line.dataset_name.as_deref() {
            None if !line.dataset_path.is_empty() || self.has(&["dataset", "trace"]) => {
                self.add_own_file(line);
                Ok(())
            }
            None | Some("random") => self.add_random(line),
            Some("prefix_repetition") => self.add_repeated_prefixes(line),
            Some("sharegpt") => self.add_sharegpt(line, api),
            Some("custom") => self.add_custom(line, api),
            Some("spec_bench") => {
                require!(
                    line.spec_bench_category.is_none(),
                    "--spec-bench-category is not supported; remove it, since the results give \
                     each category, or remove the other rows from the file"
                );
                self.add_file(line, api, "turns", line.spec_bench_output_len)
            }
            Some(name @ ("burstgpt" | "timed_trace")) => Err(usage!(
                "--dataset-name {name} is not supported; replay the file with --trace instead"
            )),
            Some(name) => Err(usage!(
                "--dataset-name {name} is not supported; use random, prefix_repetition, sharegpt, \
                 custom or spec_bench, or save the prompts as a file for --dataset"
            )),
        }
    }

    fn add_sharegpt(&mut self, line: &Line, api: Option<&'static Api>) -> Result<()> {
        let limit = line.output_len.or(line.sharegpt_output_len);
        require!(
            matches!(limit, Some(Limit::Tokens(_))),
            "--dataset-name sharegpt: limiting each reply to the length of the recorded one is \
             not supported; give one limit with --sharegpt-output-len"
        );
        self.notices.push(
            "vLLM leaves out ShareGPT's prompts of over 1,024 tokens; inferload sends them."
                .to_owned(),
        );
        self.add_file(line, api, "conversations", limit)
    }

    fn add_custom(&mut self, line: &Line, api: Option<&'static Api>) -> Result<()> {
        require!(
            !line.skip_tokenizer_init,
            "--skip-tokenizer-init makes vLLM ask for one token of each custom prompt; remove \
             it, and give --custom-output-len"
        );
        let limit = line.output_len.or(line.custom_output_len);
        if !matches!(limit, Some(Limit::OfRow)) && !self.has(&["ignore-eos"]) {
            self.notices.push(
                "A row with its own output_tokens keeps that value. vLLM would use \
                 --custom-output-len."
                    .to_owned(),
            );
        }
        self.add_file(line, api, "prompt", limit)
    }

    /// Adds a file that has no `--dataset-name`. It is read like any other inferload data set.
    fn add_own_file(&mut self, line: &Line) {
        for path in &line.dataset_path {
            self.set("dataset", path);
        }
        if let Some(tokens) = line.input_len.or(line.random_input_len) {
            self.set("input-tokens", tokens);
        }
        if let Some(Limit::Tokens(tokens)) = line.output_len.or(line.random_output_len) {
            self.set("output-tokens", tokens);
        }
        if line.disable_shuffle {
            self.words.push("--in-order".to_owned());
        }
    }

    fn add_random(&mut self, line: &Line) -> Result<()> {
        require!(
            line.random_batch_size <= 1,
            "--random-batch-size: several prompts in one request are not supported; remove it"
        );
        let input = line.input_len.or(line.random_input_len);
        let prefix = line.random_prefix_len;
        let ratio = line.random_range_ratio;
        if input.is_some() || prefix > 0 || ratio.input > 0.0 || !self.has(&["input-tokens"]) {
            let (shortest, longest) = range(input.unwrap_or(DEFAULT_INPUT), ratio.input);
            require!(
                prefix + shortest > 0,
                "--random-input-len leaves some prompts empty; raise it"
            );
            self.set_length("input-tokens", prefix + shortest, prefix + longest)?;
        }
        self.add_synthetic(line, prefix, line.random_output_len, ratio.output)
    }

    fn add_repeated_prefixes(&mut self, line: &Line) -> Result<()> {
        let prefix = line.prefix_repetition_prefix_len;
        let tokens = prefix + line.prefix_repetition_suffix_len;
        self.set_length("input-tokens", tokens, tokens)?;
        if prefix > 0 {
            self.set("prefix-groups", line.prefix_repetition_num_prefixes);
        }
        if !self.has(&["ignore-eos"]) {
            self.set("ignore-eos", "off");
        }
        self.add_synthetic(line, prefix, line.prefix_repetition_output_len, 0.0)
    }

    fn add_synthetic(
        &mut self,
        line: &Line,
        prefix: u32,
        limit: Option<Limit>,
        output_ratio: f64,
    ) -> Result<()> {
        require!(
            line.dataset_path.is_empty(),
            "--dataset-path cannot be used with synthetic prompts; give --dataset-name sharegpt \
             or custom, or remove the path"
        );
        if prefix > 0 {
            self.set("shared-prefix", prefix);
        }
        let limit = line.output_len.or(limit);
        if limit.is_none() && output_ratio == 0.0 && self.has(&["output-tokens"]) {
            return Ok(());
        }
        let Limit::Tokens(tokens) = limit.unwrap_or(DEFAULT_OUTPUT) else {
            return Err(usage!("an --output-len of -1 is for files; give a number of tokens"));
        };
        let (shortest, longest) = range(tokens, output_ratio);
        self.set_length("output-tokens", shortest.max(1), longest.max(1))
    }

    /// Adds one of vLLM's file data sets. `field` is the only field of a row that vLLM sends.
    fn add_file(
        &mut self,
        line: &Line,
        api: Option<&'static Api>,
        field: &str,
        limit: Option<Limit>,
    ) -> Result<()> {
        let name = line.dataset_name.as_deref().unwrap_or_default();
        require!(
            !line.dataset_path.is_empty() || self.has(&["dataset"]),
            "--dataset-name {name} needs --dataset-path"
        );
        for path in &line.dataset_path {
            self.set("dataset", path);
        }
        require!(
            !is_templated(line) || api != Some(&completions::API) || line.skip_chat_template,
            "--dataset-name {name}: applying the chat template in the client is not supported; \
             use --backend openai-chat with --endpoint /v1/chat/completions, or add \
             --skip-chat-template"
        );
        require!(
            !line.no_oversample,
            "--no-oversample is not supported; remove it, and give a --num-prompts of at most \
             the file's rows"
        );
        if !self.has(&["field"]) {
            self.set("field", field);
        }
        if line.disable_shuffle {
            self.words.push("--in-order".to_owned());
        }
        let limit = line.output_len.or(limit);
        if limit.is_none() && self.has(&["output-tokens"]) {
            return Ok(());
        }
        match limit.unwrap_or(DEFAULT_OUTPUT_FOR_FILES) {
            Limit::Tokens(tokens) => self.set_length("output-tokens", tokens, tokens),
            Limit::OfRow => Ok(()),
        }
    }

    fn set_length(&mut self, flag: &str, shortest: u32, longest: u32) -> Result<()> {
        require!(
            !self.has(&[flag]),
            "--{flag} and vLLM's flags both set this length; remove one of them"
        );
        self.set(flag, format!("{shortest}..{longest}"));
        Ok(())
    }
}

/// The smallest and the largest length that vLLM would sample.
fn range(tokens: u32, ratio: f64) -> (u32, u32) {
    let tokens = f64::from(tokens);
    ((tokens * (1.0 - ratio)).floor() as u32, (tokens * (1.0 + ratio)).ceil() as u32)
}
