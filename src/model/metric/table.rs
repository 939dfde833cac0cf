//! The metric table: a row for each figure. `docs/metrics.md` defines them.

use super::row::Better::{Higher, Lower, Neither};
use super::row::Derivation::{Cell, Pooled, Requests};
use super::row::{Columns, Compared, Metric, Statistic, Unit};
use crate::model::goals::Latency;
use crate::model::results::cell::CellResult;
use crate::model::results::figures;
use crate::model::time::ms_of_micros;

/// All metrics, in the order of the sheet's columns.
pub static ALL: &[&Metric] = &[
    &TTFT,
    &ITL,
    &E2E,
    &TTFT_PLANNED,
    &E2E_PLANNED,
    &TIME_TO_ANSWER,
    &TPOT,
    &THROUGHPUT,
    &INPUT_RATE,
    &OUTPUT_RATE,
    &TOTAL_RATE,
    &REQUEST_RATE,
    &STEADY_RATE,
    &PER_USER,
    &GPU_USE,
    &MEMORY,
    &MEMORY_SHARE,
    &POWER,
    &ENERGY,
    &PREFILL_RATE,
    &DECODE_RATE,
    &KV_USED,
    &KV_CAPACITY,
    &KV_SHARE,
    &CACHE_HITS,
    &WAITING,
    &PREEMPTIONS,
    &FAILURES,
    &TP_EFFICIENCY,
    &SPEEDUP,
    &ACCEPTANCE,
    &ACCEPTANCE_LENGTH,
    &TOKENS_PER_STEP,
    &ATTAINMENT,
    &STEP_TIME,
    &STALL_SHARE,
    &QUEUE_TIME,
    &PREFILL_TIME,
    &CLEAN_TIME,
    &STALLED_TIME,
    &IDEAL_CACHE_HITS,
    &INPUTS_RATE,
    &ROUND_TRIP,
];

const LATENCY: &[Statistic] = &[Statistic::Mean, Statistic::P50, Statistic::P95, Statistic::P99];

/// `inferload compare` shows the metric, at this position among its rows.
const fn shown(position: u8) -> Option<Compared> {
    shown_if(position, |_| true)
}

const fn shown_if(position: u8, matters: fn(&CellResult) -> bool) -> Option<Compared> {
    Some(Compared { place: position, is_gated: false, matters })
}

/// `inferload compare` shows the metric, and `--threshold` applies to the metric.
const fn gated(position: u8) -> Option<Compared> {
    Some(Compared { place: position, is_gated: true, matters: |_| true })
}

pub static TTFT: Metric = Metric {
    key: figures::TTFT_KEY,
    label: Latency::Ttft.label(),
    unit: Unit::Milliseconds,
    better: Lower,
    derivation: Requests(|request| request.ttft_us().map(ms_of_micros)),
    columns: Columns::Several("TTFT", LATENCY),
    compared: gated(3),
};

pub static ITL: Metric = Metric {
    key: "itl_ms",
    label: "ITL",
    unit: Unit::Milliseconds,
    better: Lower,
    derivation: Pooled(|cell| cell.figures.stream.itl_ms),
    columns: Columns::Several("ITL", LATENCY),
    compared: None,
};

pub static E2E: Metric = Metric {
    key: figures::E2E_KEY,
    label: Latency::E2e.label(),
    unit: Unit::Milliseconds,
    better: Lower,
    derivation: Requests(|request| request.if_finished()?.e2e_us().map(ms_of_micros)),
    columns: Columns::Several("E2E", LATENCY),
    compared: shown(6),
};

pub static TTFT_PLANNED: Metric = Metric {
    key: "ttft_planned_ms",
    label: "planned TTFT",
    unit: Unit::Milliseconds,
    better: Lower,
    derivation: Requests(|request| Some(request.ms_from_planned(request.ttft_us()?))),
    columns: Columns::None,
    compared: None,
};

pub static E2E_PLANNED: Metric = Metric {
    key: "e2e_planned_ms",
    label: "planned E2E",
    unit: Unit::Milliseconds,
    better: Lower,
    derivation: Requests(|request| Some(request.ms_from_planned(request.if_finished()?.e2e_us()?))),
    columns: Columns::None,
    compared: None,
};

pub static TIME_TO_ANSWER: Metric = Metric {
    key: figures::TIME_TO_ANSWER_KEY,
    label: "time to answer",
    unit: Unit::Milliseconds,
    better: Lower,
    derivation: Requests(|request| request.answer_us.map(ms_of_micros)),
    columns: Columns::None,
    compared: shown_if(5, CellResult::reasons),
};

pub static TPOT: Metric = Metric {
    key: figures::TPOT_KEY,
    label: Latency::Tpot.label(),
    unit: Unit::Milliseconds,
    better: Lower,
    derivation: Requests(|request| request.if_finished()?.tpot_ms()),
    columns: Columns::Several("TPOT", LATENCY),
    compared: gated(4),
};

/// The headline throughput: the steady rate, or the rate over the whole cell if there is no steady rate.
pub static THROUGHPUT: Metric = Metric {
    key: "output_tokens_per_s",
    label: "tokens/s",
    unit: Unit::Plain,
    better: Higher,
    derivation: Cell(CellResult::throughput),
    columns: Columns::None,
    compared: gated(1),
};

pub static INPUT_RATE: Metric = Metric {
    key: "whole_input_tokens_per_s",
    label: "input",
    unit: Unit::TokensPerSecond,
    better: Higher,
    derivation: Cell(|cell| cell.figures.rates.input_tokens_per_s),
    columns: Columns::One("input_tok_per_sec"),
    compared: None,
};

pub static OUTPUT_RATE: Metric = Metric {
    key: "whole_output_tokens_per_s",
    label: "output",
    unit: Unit::TokensPerSecond,
    better: Higher,
    derivation: Cell(|cell| cell.figures.rates.output_tokens_per_s),
    columns: Columns::One("output_tok_per_sec"),
    compared: None,
};

pub static TOTAL_RATE: Metric = Metric {
    key: "whole_tokens_per_s",
    label: "total",
    unit: Unit::TokensPerSecond,
    better: Higher,
    derivation: Cell(|cell| cell.figures.rates.total_tokens_per_s()),
    columns: Columns::One("total_tok_per_sec"),
    compared: None,
};

pub static REQUEST_RATE: Metric = Metric {
    key: "whole_requests_per_s",
    label: "requests/s",
    unit: Unit::Plain,
    better: Higher,
    derivation: Cell(|cell| cell.figures.rates.requests_per_s),
    columns: Columns::One("request_per_sec"),
    compared: None,
};

/// The texts that are embedded or ranked per second, over the same window as the headline throughput.
pub static INPUTS_RATE: Metric = Metric {
    key: "inputs_per_s",
    label: "inputs/s",
    unit: Unit::Plain,
    better: Higher,
    derivation: Cell(|cell| cell.headline?.inputs_per_s),
    columns: Columns::One("inputs_per_sec"),
    compared: None,
};

pub static STEADY_RATE: Metric = Metric {
    key: "steady_output_tokens_per_s",
    label: "steady",
    unit: Unit::TokensPerSecond,
    better: Higher,
    derivation: Cell(|cell| {
        cell.figures.rates.output_tokens_per_s.and(Some(cell.steady.as_ref()?.output_tokens_per_s))
    }),
    columns: Columns::One("steady_output_tok_per_sec"),
    compared: None,
};

pub static PER_USER: Metric = Metric {
    key: figures::PER_USER_KEY,
    label: Latency::PerUser.label(),
    unit: Unit::TokensPerSecond,
    better: Higher,
    derivation: Requests(|request| Some(1e3 / request.if_finished()?.tpot_ms()?)),
    columns: Columns::One("per_user_tok_per_sec"),
    compared: shown(2),
};

pub static GPU_USE: Metric = Metric {
    key: "gpu_utilization",
    label: "GPU use",
    unit: Unit::Percent,
    better: Neither,
    derivation: Pooled(|cell| cell.gpu.as_ref()?.utilization),
    columns: Columns::Several("GPU_util", &[Statistic::Mean, Statistic::P95]),
    compared: None,
};

pub static MEMORY: Metric = Metric {
    key: "memory_used_gb",
    label: "memory",
    unit: Unit::Gigabytes,
    better: Lower,
    derivation: Cell(|cell| cell.gpu.as_ref()?.memory_used_gb),
    columns: Columns::One("HBM_used_GB"),
    compared: shown(9),
};

pub static MEMORY_SHARE: Metric = Metric {
    key: "memory_used_share",
    label: "memory",
    unit: Unit::Share,
    better: Neither,
    derivation: Cell(|cell| {
        let gpus = cell.gpu.as_ref()?;
        Some(gpus.memory_used_gb? / gpus.memory_total_gb?)
    }),
    columns: Columns::One("HBM_util"),
    compared: None,
};

pub static POWER: Metric = Metric {
    key: "power_w",
    label: "watts",
    unit: Unit::Plain,
    better: Lower,
    derivation: Cell(|cell| cell.gpu.as_ref()?.power_w),
    columns: Columns::One("power_W"),
    compared: None,
};

pub static ENERGY: Metric = Metric {
    key: "joules_per_token",
    label: "J/token",
    unit: Unit::Plain,
    better: Lower,
    derivation: Cell(|cell| cell.gpu.as_ref()?.joules_per_token),
    columns: Columns::One("joules_per_token"),
    compared: shown(10),
};

pub static PREFILL_RATE: Metric = Metric {
    key: "prefill_tokens_per_s",
    label: "prefill",
    unit: Unit::TokensPerSecond,
    better: Higher,
    derivation: Pooled(|cell| cell.figures.phases.prefill_tokens_per_s),
    columns: Columns::One("prefill_tok_per_sec"),
    compared: None,
};

pub static DECODE_RATE: Metric = Metric {
    key: "decode_tokens_per_s",
    label: "decode",
    unit: Unit::TokensPerSecond,
    better: Higher,
    derivation: Pooled(|cell| cell.figures.phases.decode_tokens_per_s),
    columns: Columns::One("decode_tok_per_sec"),
    compared: None,
};

pub static KV_USED: Metric = Metric {
    key: "kv_used_gb",
    label: "KV used",
    unit: Unit::Gigabytes,
    better: Neither,
    derivation: Cell(|cell| cell.server.metrics.as_ref()?.kv_used_gb),
    columns: Columns::One("KV_cache_GB"),
    compared: None,
};

pub static KV_CAPACITY: Metric = Metric {
    key: "kv_capacity_gb",
    label: "KV size",
    unit: Unit::Gigabytes,
    better: Higher,
    derivation: Cell(|cell| cell.server.metrics.as_ref()?.kv_capacity_gb),
    columns: Columns::One("KV_capacity_GB"),
    compared: None,
};

pub static KV_SHARE: Metric = Metric {
    key: "kv_usage",
    label: "peak KV use",
    unit: Unit::Share,
    better: Neither,
    derivation: Cell(|cell| Some(cell.server.metrics.as_ref()?.kv_usage?.max)),
    columns: Columns::One("KV_util"),
    compared: None,
};

pub static CACHE_HITS: Metric = Metric {
    key: "cache_hit_rate",
    label: "cache hits",
    unit: Unit::Share,
    better: Neither,
    derivation: Cell(|cell| cell.figures.cache_hit_rate),
    columns: Columns::One("KV_cache_hit"),
    compared: None,
};

pub static IDEAL_CACHE_HITS: Metric = Metric {
    key: "ideal_cache_hit_rate",
    label: "ideal",
    unit: Unit::Share,
    better: Neither,
    derivation: Cell(|cell| cell.figures.ideal_cache_hit_rate),
    columns: Columns::One("KV_cache_hit_ideal"),
    compared: None,
};

pub static WAITING: Metric = Metric {
    key: "waiting",
    label: "waiting",
    unit: Unit::Plain,
    better: Lower,
    derivation: Cell(|cell| Some(cell.server.metrics.as_ref()?.waiting?.mean)),
    columns: Columns::None,
    compared: None,
};

pub static PREEMPTIONS: Metric = Metric {
    key: "preemptions",
    label: "preemptions",
    unit: Unit::Plain,
    better: Lower,
    derivation: Cell(|cell| cell.server.metrics.as_ref()?.preemptions),
    columns: Columns::One("preemptions"),
    compared: None,
};

pub static FAILURES: Metric = Metric {
    key: "failed_share",
    label: "failed",
    unit: Unit::Share,
    better: Lower,
    derivation: Cell(|cell| cell.figures.requests.failed_share()),
    columns: Columns::One("error_rate"),
    compared: None,
};

pub static TP_EFFICIENCY: Metric = Metric {
    key: "tp_scaling_efficiency",
    label: "TP efficiency",
    unit: Unit::Share,
    better: Higher,
    derivation: Cell(|cell| cell.scaling.tp_scaling_efficiency),
    columns: Columns::One("TP_scaling_efficiency"),
    compared: None,
};

pub static SPEEDUP: Metric = Metric {
    key: "speedup",
    label: "speed-up",
    unit: Unit::Plain,
    better: Higher,
    derivation: Cell(|cell| cell.scaling.speedup),
    columns: Columns::One("speedup"),
    compared: None,
};

pub static ACCEPTANCE: Metric = Metric {
    key: "acceptance_rate",
    label: "acceptance",
    unit: Unit::Share,
    better: Higher,
    derivation: Cell(|cell| cell.speculation.as_ref()?.acceptance_rate),
    columns: Columns::One("acceptance_rate"),
    compared: shown(7),
};

pub static ACCEPTANCE_LENGTH: Metric = Metric {
    key: "acceptance_length",
    label: "acceptance length",
    unit: Unit::Plain,
    better: Higher,
    derivation: Cell(|cell| cell.speculation.as_ref()?.acceptance_length),
    columns: Columns::One("acceptance_length"),
    compared: None,
};

pub static TOKENS_PER_STEP: Metric = Metric {
    key: "tokens_per_step",
    label: "tokens/step",
    unit: Unit::Plain,
    better: Higher,
    derivation: Pooled(|cell| cell.figures.stream.tokens_per_step),
    columns: Columns::One("tokens_per_step"),
    compared: shown_if(8, |cell| cell.speculation.is_some()),
};

pub static ATTAINMENT: Metric = Metric {
    key: "slo_attainment",
    label: "within SLO",
    unit: Unit::Share,
    better: Higher,
    derivation: Cell(|cell| cell.verdicts.slo.as_ref()?.attainment),
    columns: Columns::One("SLO_attainment"),
    compared: None,
};

pub static STEP_TIME: Metric = Metric {
    key: "step_ms",
    label: "step",
    unit: Unit::Milliseconds,
    better: Lower,
    derivation: Pooled(|cell| cell.figures.stream.step_ms),
    columns: Columns::One("step_avg"),
    compared: None,
};

pub static STALL_SHARE: Metric = Metric {
    key: "stall_share",
    label: "stall share",
    unit: Unit::Share,
    better: Lower,
    derivation: Cell(|cell| cell.stall_share),
    columns: Columns::One("stall_share"),
    compared: None,
};

pub static QUEUE_TIME: Metric = Metric {
    key: "queue_time_ms",
    label: "queue",
    unit: Unit::Milliseconds,
    better: Lower,
    derivation: Cell(|cell| cell.time_spent?.queue_ms),
    columns: Columns::One("queue_time_avg"),
    compared: None,
};

pub static PREFILL_TIME: Metric = Metric {
    key: "prefill_time_ms",
    label: "prefill",
    unit: Unit::Milliseconds,
    better: Lower,
    derivation: Cell(|cell| cell.time_spent?.prefill_ms),
    columns: Columns::One("prefill_time_avg"),
    compared: None,
};

pub static CLEAN_TIME: Metric = Metric {
    key: "clean_time_ms",
    label: "decoding",
    unit: Unit::Milliseconds,
    better: Lower,
    derivation: Cell(|cell| cell.time_spent?.clean_ms),
    columns: Columns::One("clean_time_avg"),
    compared: None,
};

pub static STALLED_TIME: Metric = Metric {
    key: "stalled_time_ms",
    label: "stalled",
    unit: Unit::Milliseconds,
    better: Lower,
    derivation: Cell(|cell| cell.time_spent?.stalled_ms),
    columns: Columns::One("stalled_time_avg"),
    compared: None,
};

pub static ROUND_TRIP: Metric = Metric {
    key: "round_trip_ms",
    label: "round trip",
    unit: Unit::Milliseconds,
    better: Neither,
    derivation: Cell(|cell| cell.client.round_trip_ms),
    columns: Columns::One("round_trip_ms"),
    compared: None,
};

impl Metric {
    /// Whether a request has a value for this metric as soon as its first token arrives.
    pub fn is_of_first_token(&self) -> bool {
        [&TTFT, &TTFT_PLANNED].contains(&self)
    }
}
