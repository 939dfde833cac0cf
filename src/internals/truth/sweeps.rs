//! Measures the duration and the accuracy of a sweep from concurrency 1 to 256 on a simulated GPU.

use super::long_run::{LongRun, Offer};
use super::model::Model;
use super::virtual_run::run;
use itertools::Itertools;
use serde_json::Value;

const LEVELS: [u32; 9] = [1, 2, 4, 8, 16, 32, 64, 128, 256];

/// The size of a long run, as (turnovers, minimum requests). Fixed lengths need fewer requests than
/// varied lengths.
const RUN_WITH_FIXED_LENGTHS: (u64, u64) = (12, 400);
const RUN_WITH_VARIED_LENGTHS: (u64, u64) = (120, 12_000);

/// The duration is compared with a rule of thumb. The rule runs at least five turnovers. It also runs
/// until 100 requests or one minute, whichever comes first, but for at least 20 requests.
const TURNOVERS_BY_RULE: f64 = 5.0;
const REQUESTS_BY_RULE: (f64, f64) = (20.0, 100.0);
const SECONDS_BY_RULE: f64 = 60.0;

pub struct Workload {
    pub name: &'static str,
    input_tokens: u32,
    output_tokens: u32,
    spread: f64,
}

pub const WORKLOADS: [Workload; 4] = [
    Workload { name: "2K in, 512 out", input_tokens: 2048, output_tokens: 512, spread: 0.0 },
    Workload { name: "8K in, 1K out", input_tokens: 8192, output_tokens: 1024, spread: 0.0 },
    Workload { name: "128 in, 2K out", input_tokens: 128, output_tokens: 2048, spread: 0.0 },
    Workload {
        name: "natural, about 1K and 256",
        input_tokens: 1024,
        output_tokens: 256,
        spread: 0.6,
    },
];

pub struct Sweep {
    /// A description of the server.
    pub server: String,
    pub speculates: bool,
    pub seconds: f64,
    pub seconds_by_rule: f64,
    pub levels: Vec<LevelErrors>,
}

/// The errors of one level, as shares of the true values.
#[derive(Debug)]
pub struct LevelErrors {
    pub throughput: f64,
    pub tpot: f64,
    pub ttft: f64,
    /// The margin of error that the cell reports.
    pub margin_of_error: f64,
}

impl LevelErrors {
    pub fn worst(&self) -> f64 {
        self.throughput.abs().max(self.tpot.abs())
    }
}

/// Sweeps the levels up to concurrency `max_concurrency`, with default flags.
pub fn sweep(seed: u64, workload: &Workload, max_concurrency: u32) -> Sweep {
    let Workload { input_tokens, output_tokens, spread, .. } = *workload;
    let model =
        Model { input_tokens, output_tokens, ..Model::like_a_gpu(seed).with_length_spread(spread) };
    let levels: Vec<u32> =
        LEVELS.into_iter().filter(|&streams| streams <= max_concurrency).collect();
    let ran = run(&model, "run", &format!("-c {}", levels.iter().join(",")));
    let results = ran.results();
    let mut sweep = Sweep {
        server: ran.server,
        speculates: model.engine.draft_tokens > 0,
        seconds: ran.seconds,
        seconds_by_rule: 0.0,
        levels: Vec::new(),
    };
    for (index, &streams) in levels.iter().enumerate() {
        let (turnovers, fewest) =
            if spread > 0.0 { RUN_WITH_VARIED_LENGTHS } else { RUN_WITH_FIXED_LENGTHS };
        let requests = fewest.max(turnovers * u64::from(streams));
        let truth = LongRun::new(&model, Offer::Streams(streams), requests);
        sweep.seconds_by_rule += seconds_by_rule(&model, streams, &truth);
        sweep.levels.push(errors(&results["cells"][index], &truth));
    }
    sweep
}

fn seconds_by_rule(model: &Model, streams: u32, truth: &LongRun) -> f64 {
    let (min_requests, max_requests) = REQUESTS_BY_RULE;
    let sampled = (SECONDS_BY_RULE * truth.requests_per_s).clamp(min_requests, max_requests);
    let requests = sampled.max(TURNOVERS_BY_RULE * f64::from(streams)).ceil();
    run(model, "by rule", &format!("-c {streams} -n {requests}")).seconds
}

fn errors(cell: &Value, truth: &LongRun) -> LevelErrors {
    let figure = |path: &str| cell.pointer(path).and_then(Value::as_f64).unwrap_or(f64::NAN);
    LevelErrors {
        throughput: figure("/headline/output_tokens_per_s") / truth.tokens_per_s - 1.0,
        tpot: figure("/tpot_ms/p50") / 1e3 / truth.percentile(|times| times.tpot, 50.0) - 1.0,
        ttft: figure("/ttft_ms/p50") / 1e3 / truth.percentile(|times| times.ttft, 50.0) - 1.0,
        margin_of_error: figure("/precision"),
    }
}
