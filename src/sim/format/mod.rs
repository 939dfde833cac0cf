//! Each API's requests and replies, in the formats of vLLM and llama.cpp.

mod choices;
mod definition;
mod messages;
mod responses;

pub use definition::{Format, State};

pub fn at(path: &str) -> Option<&'static dyn Format> {
    Some(match path {
        "/v1/chat/completions" => &choices::Choices::Chat,
        "/v1/completions" => &choices::Choices::Completions,
        "/v1/messages" => &messages::Messages,
        "/v1/responses" => &responses::Responses,
        _ => return None,
    })
}
