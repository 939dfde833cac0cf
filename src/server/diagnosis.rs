//! The likely cause of a failed check, and what to do about it.

use crate::kinds;
use crate::model::failure::{Failure, FailureKind, OWN_LIMIT};
use crate::model::server::Identity;

pub fn likely_cause(failure: &Failure, identity: &Identity) -> String {
    if let Some(advice) = kinds::of(identity).advice_on(failure) {
        return advice.to_owned();
    }
    let is_unlisted = identity.model.as_ref().is_some_and(|model| !identity.models.contains(model));
    let message = failure.message.to_lowercase();
    let says = |words: &[&str]| words.iter().any(|word| message.contains(word));
    let cause = match (failure.kind, failure.http_status.unwrap_or(0)) {
        (FailureKind::Connect, _) if says(&[OWN_LIMIT]) => {
            "The problem is on the client machine, not on the server."
        }
        (FailureKind::Connect, _) if says(&["http/2"]) => {
            "The server supports only HTTP/1.1. Remove --http 2."
        }
        (FailureKind::Connect, _) if says(&["lookup", "resol"]) => {
            "The host name is unknown. Check --url."
        }
        (FailureKind::Connect, _) => {
            "Nothing is listening there. Check the host and port in --url; if the server is still \
             loading, add --wait 10m."
        }
        (FailureKind::Tls, _) if says(&["not valid for name", "expired"]) => {
            "The certificate is for another name, or has expired. Use the certificate's host \
             name in --url, or --insecure to skip verification."
        }
        (FailureKind::Tls, _) if says(&["certificate"]) => {
            "The certificate is not from an authority that this system trusts. Give the authority \
             with --ca-file, or use --insecure to skip verification."
        }
        (FailureKind::Tls, _) => "This port may not support TLS. Try http:// in --url.",
        (FailureKind::Network, _) => {
            "The server closed the connection without a reply. It may have crashed. Or the port \
             may need https://, or may not serve HTTP."
        }
        (FailureKind::Timeout, _) => {
            "The server is stuck or very busy. Look at its log, or raise --timeout."
        }
        (_, 401 | 403) => {
            "The API key is missing or wrong. Give it with --api-key or OPENAI_API_KEY."
        }
        _ if says(&["chat template", "chat_template"]) => {
            "The model has no usable chat template, often because tokenizer_config.json or \
             chat_template.jinja was not copied with it. Start the server with --chat-template, or \
             use --api completions."
        }
        (_, 400 | 404 | 422) if says(&["model"]) && identity.model.is_none() => {
            "The server does not list its models. Name one with --model."
        }
        (_, 400 | 404) if says(&["model"]) && is_unlisted => {
            let served = if identity.models.is_empty() {
                "the name that it serves".to_owned()
            } else {
                identity.models.join(", ")
            };
            return format!("The server has no model of that name. Set --model to: {served}.");
        }
        (_, 404 | 405 | 501) => {
            "The server has no such endpoint. Check the path in --url, or try another --api."
        }
        (_, 300..=399) => {
            "The URL redirects. Give the final address in --url, which is often the https:// one."
        }
        (_, 429) => "The server or its gateway is limiting requests. Raise the quota of this key.",
        (_, 503) => "The server is still loading, or is overloaded. Add --wait 10m.",
        (_, 502 | 504) => {
            "A proxy answered, but the server behind the proxy did not. Check that the server \
             is running, or add --wait 10m."
        }
        (_, 400..=499) => {
            "The server rejected the request. Read its message, and check --extra-body and --api."
        }
        (FailureKind::Malformed, _) => {
            "This does not look like an OpenAI-compatible endpoint. Check the port and path in \
             --url."
        }
        _ => "The server failed while answering. Its log should say why.",
    };
    cause.to_owned()
}
