//! Checks whether the margin of error that a default sweep prints covers the true value.

use super::behaviour::Behaviour;
use super::draw::between;
use super::questions::warns;
use super::server::Server;
use super::traffic::Traffic;
use super::trial::{Flags, Size};
use super::virtual_run;
use crate::model::span::Span;
use crate::model::time::SECOND;
use crate::random::Random;
use itertools::Itertools;
use serde_json::Value;

/// A kind of server and workload.
#[derive(Clone, Copy, Debug)]
pub enum Case {
    Steady,
    With(Behaviour),
    Conversations,
    Agents,
    Mix,
    Embeddings,
}

/// One cell, compared with the true values.
#[derive(Debug)]
pub struct Margin {
    pub text: String,
    /// Whether both the throughput and the median per-user speed are within the cell's margin of error.
    pub covers: bool,
    /// Whether the cell has a warning that names the server's behaviour.
    pub is_named: bool,
    /// The relative error of the throughput.
    pub error: f64,
    pub margin: f64,
}

impl Case {
    pub fn all() -> impl Iterator<Item = Self> {
        let workloads = [Self::Conversations, Self::Agents, Self::Mix, Self::Embeddings];
        [Self::Steady].into_iter().chain(Behaviour::ALL.map(Self::With)).chain(workloads)
    }

    fn server(self, seed: u64, size: Size) -> Server {
        let (behaviours, traffic) = match self {
            Self::Steady => (vec![], Traffic::Requests),
            Self::With(behaviour) => (vec![behaviour], Traffic::Requests),
            Self::Conversations => (vec![], Traffic::Conversations(Span(SECOND))),
            Self::Agents => (vec![], Traffic::Agents(Span(SECOND))),
            Self::Mix => (vec![], Traffic::Mix),
            Self::Embeddings => (vec![], Traffic::Embeddings),
        };
        Server::with(seed, size, &behaviours, traffic)
    }

    /// The codes of the warnings that name this behaviour.
    fn warnings(self) -> &'static [&'static str] {
        match self {
            Self::With(Behaviour::SlowStart | Behaviour::Throttling) => {
                &["server_changed", "drift"]
            }
            Self::With(Behaviour::Pauses) => &["pauses"],
            _ => &[],
        }
    }
}

/// Runs a default sweep of up to three levels, and checks each cell. The server's speed has no noise
/// from cell to cell, because only repeats could show such noise.
pub fn of_sweep(seed: u64, size: Size, case: Case) -> Vec<Margin> {
    let mut server = case.server(seed, size);
    server.model.speed_noise = 0.0;
    let model = &server.model;
    let random = &mut Random::new(seed, "margins", 0);
    let top =
        (f64::from(model.slots()) * between(random, 0.7, 2.0)).min(model.max_in_flight().into());
    let levels: Vec<u32> =
        [1.0, top / 3.0, top].map(|level| level.ceil() as u32).into_iter().dedup().collect();
    let ran = virtual_run::run(model, "run", &format!("-c {}", levels.iter().join(",")));
    let truth = server.truth_for(ran.seconds, Flags::Default);
    let results = ran.results();
    let margin = |&streams: &u32| {
        let mut cells = results["cells"].as_array().into_iter().flatten();
        let cell = cells.find(|cell| cell["concurrency"] == streams).unwrap_or(&Value::Null);
        let long_run = truth.with_streams(streams).expect("the server accepts this many streams");
        let headline = &cell["headline"];
        let throughput =
            headline["output_tokens_per_s"].as_f64().or(headline["input_tokens_per_s"].as_f64());
        let error = throughput.map_or(f64::NAN, |found| found / long_run.tokens_per_s - 1.0);
        let true_tpot_ms = 1e3 * long_run.percentile(|times| times.tpot, 50.0);
        let speed_error =
            cell["tpot_ms"]["p50"].as_f64().map_or(0.0, |tpot| true_tpot_ms / tpot - 1.0);
        let margin = cell["precision"].as_f64().unwrap_or(f64::NAN);
        Margin {
            text: format!(
                "seed {seed}, -c {streams}: {error:+.4} and {speed_error:+.4} against {margin:.4} from {} requests; {}",
                cell["requests"]["ok"], ran.server
            ),
            covers: error.abs() <= margin && speed_error.abs() <= margin,
            is_named: case.warnings().iter().any(|code| warns(cell, code)),
            error,
            margin,
        }
    };
    levels.iter().map(margin).collect()
}
