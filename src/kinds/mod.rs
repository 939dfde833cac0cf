//! The kinds of server. Each is a file that says how to recognise it, what it takes, and how to read
//! its metrics and its log. Outside the simulator, nothing else asks which kind a server is.

mod dynamo;
mod kind;
mod llama_cpp;
mod ollama;
mod page;
mod sglang;
mod tensorrt_llm;
mod vllm;

pub use kind::{Pages, ServerKind, Sizes, short_text};

use crate::model::sample::EngineReading;
use crate::model::server::Identity;
use kind::UNKNOWN;

/// The first that fits is taken.
static ALL: &[&ServerKind] = &[
    &vllm::KIND,
    &vllm::RUST_FRONT_END,
    &llama_cpp::KIND,
    &sglang::KIND,
    &tensorrt_llm::KIND,
    &ollama::KIND,
    &dynamo::KIND,
];

/// What CUDA and PyTorch say under any server.
const OUT_OF_MEMORY: [&str; 2] = ["out of memory", "outofmemoryerror"];

pub fn recognise(owner: &str, pages: &dyn Pages) -> &'static ServerKind {
    ALL.iter().copied().find(|kind| (kind.is_it)(owner, pages)).unwrap_or(&UNKNOWN)
}

pub fn of(server: &Identity) -> &'static ServerKind {
    ALL.iter().copied().find(|kind| kind.key == server.kind.key).unwrap_or(&UNKNOWN)
}

// A gateway hides a server's kind and may still pass on its metrics, and a log is read before the
// server can be asked what it is. So these three try every kind.

/// None if the page is not an inference engine's.
pub fn read_metrics(page: &str, model: Option<&str>) -> Option<EngineReading> {
    ALL.iter().find_map(|kind| {
        let mut reading = (kind.read_metrics)(page, model);
        reading.0.retain(|_, value| value.is_finite());
        (!reading.0.is_empty()).then_some(reading)
    })
}

pub fn read_sizes(log: &str) -> Sizes {
    let mut found = ALL.iter().map(|kind| (kind.read_sizes)(log));
    found.find(|sizes| *sizes != Sizes::default()).unwrap_or_default()
}

/// In lower case.
pub fn signs_of_no_memory() -> impl Iterator<Item = &'static str> {
    OUT_OF_MEMORY.into_iter().chain(ALL.iter().flat_map(|kind| kind.out_of_memory).copied())
}

#[cfg(test)]
mod tests;
