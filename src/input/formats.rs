//! The known data sets and traces, as a table of mappings. To add one, add a row.

use super::mapping::{Mapping, Path, Role};
use super::object::Object;
use super::time::TimeUnit;
use std::sync::LazyLock;

/// The names that many files use. They apply to every role that `--field` and the file's format leave open.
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
        marks: "custom_id params",
        fields: "body=params,model=params.model",
        ..ANY
    },
    Format {
        name: "ARC",
        marks: "question.stem",
        fields: "prompt=question.stem,choices=question.choices",
        ..ANY
    },
    Format { name: "LogicKor", marks: "questions references", fields: "turns=questions", ..ANY },
    Format { name: "SQuAD", marks: "qas", fields: "rows=qas", ..ANY },
    Format {
        name: "GPQA",
        marks: "incorrect_answer_1",
        notes: "revision revised ev nev writer validator",
        ..ANY
    },
    Format { name: "SWE-bench", marks: "problem_statement", notes: "patch hint pass image", ..ANY },
    Format { name: "HumanEval+", marks: "canonical_solution", notes: "contract base plus", ..ANY },
    Format { name: "MBPP", marks: "test_list", notes: "code", ..ANY },
    Format { name: "BFCL", marks: "involved_classes", notes: "config path missed excluded", ..ANY },
    Format { name: "WildChat", marks: "hashed_ip", notes: "header", ..ANY },
    Format { name: "MetaMathQA", marks: "original_question", notes: "original", ..ANY },
    Format { name: "HellaSwag", marks: "ctx_a", notes: "ctx", ..ANY },
];

pub const TRACES: &[Format] = &[
    Format { name: "Weka", marks: "requests", sessions: Some(Layout::Weka), ..ANY },
    Format { name: "MLPerf", marks: "conversation_id role", sessions: Some(Layout::Mlperf), ..ANY },
    Format {
        name: "TraceLab",
        marks: "session_id round_index input_tokens_total",
        sessions: Some(Layout::TraceLab),
        ..ANY
    },
    Format {
        name: "LiteLLM",
        marks: "startTime prompt_tokens completion_tokens",
        fields: "time=startTime,input-tokens=prompt_tokens,output-tokens=completion_tokens",
        ..ANY
    },
    Format { name: "--export", marks: "body", times: Times::Are(TimeUnit::Milliseconds), ..ANY },
    Format {
        name: "Bailian",
        marks: "chat_id",
        times: Times::Are(TimeUnit::Seconds),
        block_tokens: 16,
        ..ANY
    },
    Format {
        name: "Bailian",
        marks: "parent_chat_id",
        times: Times::Are(TimeUnit::Seconds),
        block_tokens: 16,
        ..ANY
    },
    Format {
        name: "Mooncake",
        marks: "input_length",
        times: Times::Usually(TimeUnit::Milliseconds),
        ..ANY
    },
    Format { name: "Azure", marks: "ContextTokens", times: Times::Dates, ..ANY },
    Format { name: "BurstGPT", marks: "request_tokens", ..ANY },
];

/// The tokens in a block of Mooncake's traces, from which other traces have taken `hash_ids`.
pub const USUAL_BLOCK_TOKENS: u32 = 512;

/// The format of a file that is none of the known ones.
pub const ANY: Format = Format {
    name: "",
    marks: "",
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
    /// The fields by which a row is recognised, with spaces between them.
    marks: &'static str,
    /// Its roles, where they differ from the usual ones.
    fields: &'static str,
    /// Words in the names of the fields in which its makers noted how a row was made or is judged.
    pub notes: &'static str,
    pub times: Times,
    pub block_tokens: u32,
    /// It is set for a trace of sessions, whose rows are not requests.
    pub sessions: Option<Layout>,
}

/// What a time means if it is a number, and too small for a Unix time.
#[derive(Clone, Copy, PartialEq)]
pub enum Times {
    Are(TimeUnit),
    /// Other files with these fields have other units, so the times themselves may refute it.
    Usually(TimeUnit),
    /// They are dates, which a spreadsheet may have turned into its serial days.
    Dates,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Weka,
    Mlperf,
    TraceLab,
}

/// A row of the table, parsed.
pub struct Known {
    pub format: &'static Format,
    marks: Vec<Path>,
    pub mapping: Mapping,
}

impl Known {
    pub fn new(format: &'static Format) -> Self {
        let mapping = Mapping::parse(format.fields).expect("the table has only known roles");
        Self { format, marks: format.marks.split_whitespace().map(Path::new).collect(), mapping }
    }

    pub fn fits(&self, row: &Object) -> bool {
        self.marks.iter().all(|mark| mark.is_in(row))
    }
}
