//! The plan and the requests of a simulated server's workload.

use super::model::Model;
use super::traffic::{TURNS, Traffic};
use crate::model::span::Span;
use crate::model::time::Nanos;
use crate::random::Random;
use crate::sim::batch::Request;

/// Each turn of a session adds this share of the first prompt.
const GROWTH_PER_TURN: f64 = 0.25;
/// In a mix, one request in this many is of the long class. Its lengths are `LONG_FACTOR` times as
/// long.
const ONE_LONG_IN: u64 = 8;
const LONG_FACTOR: u32 = 3;

/// One request of a workload.
pub struct Turn<T> {
    pub request: Request<T>,
    /// The name of the request's class. None outside a mix.
    pub class: Option<&'static str>,
    /// The pause before the next request of the session. None for the last request.
    pub pause: Option<Nanos>,
}

impl Model {
    /// The text of the plan file that sends this workload.
    pub(super) fn plan(&self) -> String {
        let natural = if self.has_natural_lengths() { "ignore-eos = \"off\"\n" } else { "" };
        let rest = match self.traffic {
            Traffic::Requests => natural.to_owned(),
            Traffic::Conversations(pause) => {
                format!("{natural}turns = {TURNS}\nthink-time = \"{pause}\"")
            }
            Traffic::Agents(Span(pause)) => {
                let [least, most] = [pause / 2, pause * 3 / 2].map(Span);
                format!("turns = {TURNS}\nthink-time = \"{least}..{most}\"")
            }
            Traffic::Mix => format!(
                "{natural}[[mix]]\nname = \"usual\"\nweight = {}\n[[mix]]\nname = \"long\"",
                ONE_LONG_IN - 1
            ),
            Traffic::Embeddings => "api = \"embeddings\"".to_owned(),
        };
        format!("url = \"model\"\nseed = {}\n{rest}", self.seed)
    }

    pub(super) fn has_natural_lengths(&self) -> bool {
        self.spread > 0.0
    }

    /// Builds one turn of a job. Turns count from 0. As in a real run, the lengths depend only on the
    /// request's position in the workload.
    pub(super) fn turn<T>(
        &self,
        stream: &str,
        job: u64,
        turn: u32,
        sent: Nanos,
        owner: T,
    ) -> Turn<T> {
        let position = job * u64::from(self.traffic.turns()) + u64::from(turn);
        let random = &mut Random::new(self.seed, stream, position);
        let mut length = |usual: u32, spread: f64| {
            let factor = (spread * random.normal().clamp(-3.0, 3.0)).exp();
            ((f64::from(usual) * factor).round() as u32).max(2)
        };
        let first_prompt = length(self.input_tokens, self.spread);
        let reply = length(self.output_tokens, self.reply_spread);
        let mut request = Request {
            owner,
            eligible: sent + self.engine.latency.0,
            input_tokens: (f64::from(first_prompt) * (1.0 + GROWTH_PER_TURN * f64::from(turn)))
                as u32,
            output_tokens: reply,
            blocks: Vec::new(),
            reads_cache: false,
            seed: random.bits(),
        };
        let mut class = None;
        let mut pause = None;
        match self.traffic {
            Traffic::Requests => {}
            Traffic::Conversations(Span(fixed)) => pause = Some(fixed),
            Traffic::Agents(Span(mean)) => pause = Some(mean / 2 + random.below(mean)),
            Traffic::Mix if random.below(ONE_LONG_IN) == 0 => {
                class = Some("long");
                request.input_tokens *= LONG_FACTOR;
                request.output_tokens *= LONG_FACTOR;
            }
            Traffic::Mix => class = Some("usual"),
            Traffic::Embeddings => request.output_tokens = 0,
        }
        Turn { request, class, pause: pause.filter(|_| turn + 1 < self.traffic.turns()) }
    }
}
