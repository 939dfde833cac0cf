//! The known formats of data sets and traces, as a table of mappings. To support a new format, add an entry.

use super::mapping::{Mapping, Path, Role};
use super::object::Object;
use super::time::TimeUnit;
use std::sync::LazyLock;

/// The field names that many files use. They apply to every role that neither `--field` nor the file's format
/// defines.
const USUAL_FIELDS: &str = "
    body=body,
    messages=messages|conversations|conversation|turns,
    prompt=prompt|question|instruction|problem|query|input|text|content|prompts|questions|text_input|texts|inputs
        |user_prompt|human|problem_statement|question_content|question_stem|ctx|goal|sentence,
    system=system|system_prompt|system_message|system_instruction,
    history=history|chat_history,
    context=context|contexts|passage|passages|document|documents|article|paragraph|paragraphs|story,
    input=input,
    choices=choices|options|endings|answer_choices|answer_options|candidates|mc1_targets|multiple_choice_targets
        |target_scores,
    reply-start=starter_code|answer_prefix,
    images=image|images|image_url|image_urls|image_path|image_paths|image_file|image_files,
    settings=extra|extra_body|sampling_params|generation_config|parameters|params|model_parameters|request,
    time=timestamp_s|timestamp_sec|timestamp_ms|timestamp_us|timestamp_ns|timestamp,
    input-tokens=input_length|context_tokens|request_tokens|input_tokens,
    output-tokens=output_length|generated_tokens|response_tokens|output_tokens,
    blocks=hash_ids,
    model=model|body.model|request.model|extra_body.model|extra.model,
    category=category,
    id=custom_id|id|question_id|task_id|prompt_id|uid|request_id";

pub const DATASETS: &[Format] = &[
    Format {
        name: "Anthropic's batch",
        signature: "custom_id params",
        fields: "body=params,model=params.model",
        ..ANY
    },
    Format {
        name: "ARC",
        signature: "question.stem",
        fields: "prompt=question.stem,choices=question.choices",
        ..ANY
    },
    Format {
        name: "LogicKor",
        signature: "questions references",
        fields: "turns=questions",
        ..ANY
    },
    Format { name: "SQuAD", signature: "qas", fields: "rows=qas", ..ANY },
    Format {
        name: "GPQA",
        signature: "incorrect_answer_1",
        notes: "revision revised ev nev writer validator",
        ..ANY
    },
    Format {
        name: "SWE-bench",
        signature: "problem_statement",
        notes: "patch hint pass image",
        ..ANY
    },
    Format {
        name: "HumanEval+",
        signature: "canonical_solution",
        notes: "contract base plus",
        ..ANY
    },
    Format { name: "MBPP", signature: "test_list", notes: "code", ..ANY },
    Format {
        name: "BFCL",
        signature: "involved_classes",
        notes: "config path missed excluded",
        ..ANY
    },
    Format { name: "WildChat", signature: "hashed_ip", notes: "header", ..ANY },
    Format { name: "MetaMathQA", signature: "original_question", notes: "original", ..ANY },
    Format { name: "HellaSwag", signature: "ctx_a", notes: "ctx", ..ANY },
];

pub const TRACES: &[Format] = &[
    Format { name: "Weka", signature: "requests", sessions: Some(Layout::Weka), ..ANY },
    Format {
        name: "MLPerf",
        signature: "conversation_id role",
        sessions: Some(Layout::Mlperf),
        ..ANY
    },
    Format {
        name: "TraceLab",
        signature: "session_id round_index input_tokens_total",
        sessions: Some(Layout::TraceLab),
        ..ANY
    },
    Format {
        name: "LiteLLM",
        signature: "startTime prompt_tokens completion_tokens",
        fields: "time=startTime,input-tokens=prompt_tokens,output-tokens=completion_tokens",
        ..ANY
    },
    Format {
        name: "--export",
        signature: "body",
        times: Times::Are(TimeUnit::Milliseconds),
        ..ANY
    },
    Format {
        name: "Bailian",
        signature: "chat_id",
        times: Times::Are(TimeUnit::Seconds),
        block_tokens: 16,
        ..ANY
    },
    Format {
        name: "Bailian",
        signature: "parent_chat_id",
        times: Times::Are(TimeUnit::Seconds),
        block_tokens: 16,
        ..ANY
    },
    Format {
        name: "Mooncake",
        signature: "input_length",
        times: Times::Usually(TimeUnit::Milliseconds),
        ..ANY
    },
    Format { name: "Azure", signature: "ContextTokens", times: Times::Dates, ..ANY },
    Format { name: "BurstGPT", signature: "request_tokens", ..ANY },
];

/// The block size of Mooncake's traces, in tokens. Other traces have copied `hash_ids` from Mooncake.
pub const USUAL_BLOCK_TOKENS: u32 = 512;

/// The fallback format, for a file that matches no known format.
pub const ANY: Format = Format {
    name: "",
    signature: "",
    fields: "",
    notes: "",
    times: Times::Usually(TimeUnit::Seconds),
    block_tokens: USUAL_BLOCK_TOKENS,
    sessions: None,
};

pub static USUAL: LazyLock<Mapping> =
    LazyLock::new(|| Mapping::parse(USUAL_FIELDS).expect("it has only known roles"));

/// Whether a field with this plain name usually has the role.
pub fn is_usually(role: &Role, plain: &str) -> bool {
    USUAL.paths(role).any(|path| path.whole == plain)
}

pub struct Format {
    pub name: &'static str,
    /// The fields that identify a row of this format, separated by spaces. A row must have all of them.
    signature: &'static str,
    /// The format's mapping, as `ROLE=PATH,…`. It lists only the roles whose fields differ from the usual
    /// names.
    fields: &'static str,
    /// Words that identify the format's annotation fields, separated by spaces. These fields record how a row
    /// was made or is scored, so they are not part of the prompt.
    pub notes: &'static str,
    pub times: Times,
    pub block_tokens: u32,
    /// The layout of a trace of sessions, whose rows are not single requests. None for all other formats.
    pub sessions: Option<Layout>,
}

/// The unit of a numeric time that is too small to be a Unix time.
#[derive(Clone, Copy, PartialEq)]
pub enum Times {
    Are(TimeUnit),
    /// The unit is only assumed, because other files with the same fields use other units. The values may
    /// contradict it.
    Usually(TimeUnit),
    /// The times are dates, which a spreadsheet may have converted to serial day numbers.
    Dates,
}

/// The format of a trace of sessions.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Weka,
    Mlperf,
    TraceLab,
}

/// An entry of the format table, with its paths parsed.
pub struct Known {
    pub format: &'static Format,
    signature: Vec<Path>,
    pub mapping: Mapping,
}

impl Known {
    pub fn new(format: &'static Format) -> Self {
        let mapping = Mapping::parse(format.fields).expect("the table has only known roles");
        Self {
            format,
            signature: format.signature.split_whitespace().map(Path::new).collect(),
            mapping,
        }
    }

    pub fn fits(&self, row: &Object) -> bool {
        self.signature.iter().all(|path| path.is_in(row))
    }
}
