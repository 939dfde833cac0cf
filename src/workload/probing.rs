//! The requests of an output check, as the engine sends them. The check's questions are mixed with the
//! level's own requests.

use super::cache;
use super::class::Sessions;
use super::generator::request_id;
use super::script::Script;
use super::session::{Body, Request, Session};
use crate::model::output_check::{CheckLoad, Entry};
use crate::model::record::{Phase, Requested};
use crate::protocol::spec::{Prompt, RequestSpec};
use crate::protocol::template::Template;
use anyhow::{Context, Result};
use bytes::Bytes;

/// The prompt of a request that only holds a slot until the load is full.
const PLACEHOLDER_PROMPT: &str = "Hello";

/// A request whose reply the output check examines.
pub struct Question {
    body: Bytes,
    limit: u32,
}

pub struct Probing {
    pub load: CheckLoad,
    pub questions: Vec<Question>,
    pub filler: Question,
}

impl Question {
    /// Builds a question. It bypasses the prefix cache, if the server has a request field for that.
    pub fn new(template: &Template, mut spec: RequestSpec, limit: u32, scope: &str) -> Self {
        let limit = limit.max(template.least_limit);
        spec.options.limit_to(limit);
        spec.salt = cache::salt(cache::between_requests(&template.common.fields), scope);
        Self { body: template.body(&spec), limit }
    }

    fn session(&self, id: String, template: &Template) -> Session {
        let requested = Requested { output_tokens: Some(self.limit), ..Requested::default() };
        Session::of(Request::new(id, Body::Whole(self.body.clone().into()), requested, template))
    }
}

impl Probing {
    /// The sessions of the check. `background` is an endless sequence of the level's own scripts.
    pub(super) fn sessions<'a>(
        &'a self,
        template: &'a Template,
        salt: &'a str,
        mut background: impl Iterator<Item = Result<Script>> + 'a,
    ) -> Sessions<'a> {
        let placeholder = RequestSpec::new(Prompt::Text(PLACEHOLDER_PROMPT.to_owned()));
        let placeholder = Question::new(template, placeholder, 1, salt);
        let session = move |(entry, index)| {
            let id = request_id(salt, Phase::Measure, index);
            Ok(match entry {
                Entry::Placeholder => placeholder.session(id, template),
                Entry::Filler => self.filler.session(id, template),
                Entry::Question(number) => self.questions[number].session(id, template),
                Entry::Background => {
                    let script = background.next().context("the workload has no requests")??;
                    first_turn(script, self.load.longest_background()).into_session()
                }
            })
        };
        Box::new(self.load.entries().zip(0..).map(session))
    }
}

fn first_turn(mut script: Script, max_tokens: u32) -> Script {
    let limit = script.requested.output_tokens.map_or(max_tokens, |limit| limit.min(max_tokens));
    script.spec.options.limit_to(limit);
    script.requested.output_tokens = Some(limit);
    script.later_turns.clear();
    script.cancellation = None;
    script
}
