//! The full table, a row a cell, as typed values: for CSV, the workbook and the page's charts.

use crate::analysis::distribution::Distribution;
use crate::analysis::result::{CellResult, Results};
use crate::analysis::setup;
use crate::model::folder::{CellStatus, RunFile};
use crate::model::length::Length;
use crate::model::text::shorten;
use anyhow::Result;
use itertools::Itertools;
use serde_json::{Map, Value, json};

pub type Row = Map<String, Value>;

/// Times are in milliseconds, and shares in percent.
fn row(cell: &CellResult) -> Row {
    let (figures, gpu, metrics, work) =
        (&cell.figures, cell.gpu.as_ref(), cell.server.metrics.as_ref(), &cell.settings.work);
    let label = |name: &str| {
        cell.labels.get(name).map(|text| text.parse::<u32>().map_or(json!(text), Value::from))
    };
    let tokens = |total: u64, asked: Option<&Length>| {
        asked
            .as_ref()
            .filter(|length| length.is_fixed())
            .map(|length| u64::from(length.most()))
            .or(total.checked_div(figures.requests.ok))
    };
    let (percent, mean) = (
        |share: Option<f64>| share.map(|share| share * 100.0),
        |figure: Option<Distribution>| figure.map(|figure| figure.mean),
    );
    let mut row = Row::new();
    let mut add = |fields: Value| row.extend(fields.as_object().cloned().unwrap_or_default());
    add(json!({
        "model": cell.model(),
        "model_revision": label("model_revision"),
        "precision": label("precision"),
        "quantization": label("quantization"),
        "tensor_parallel": cell.tensor_parallel(),
        "pipeline_parallel": label("pipeline_parallel"),
        "input_tokens": tokens(figures.total_input_tokens, work.input_tokens()),
        "output_tokens": tokens(figures.total_output_tokens, work.output_tokens.as_ref()),
        "context_length": cell.server.identity.context,
        "concurrency": cell.concurrency,
        "rate": cell.rate,
        "status": cell.status,
    }));
    for (name, figure) in [
        ("TTFT", figures.ttft_ms),
        ("ITL", figures.itl_ms),
        ("E2E", figures.e2e_ms),
        ("TPOT", figures.tpot_ms),
    ] {
        let values = figure.map(|figure| [figure.mean, figure.p50, figure.p95, figure.p99]);
        add(["avg", "p50", "p95", "p99"]
            .iter()
            .enumerate()
            .map(|(place, statistic)| {
                (format!("{name}_{statistic}"), json!(values.map(|values| values[place])))
            })
            .collect());
    }
    add(json!({
        "input_tok_per_sec": figures.input_tokens_per_s,
        "output_tok_per_sec": figures.output_tokens_per_s,
        "total_tok_per_sec": figures.input_tokens_per_s.zip(figures.output_tokens_per_s).map(|(input, output)| input + output),
        "request_per_sec": figures.requests_per_s,
        "steady_output_tok_per_sec": cell.steady.as_ref().map(|steady| steady.output_tokens_per_s),
        "per_user_tok_per_sec": figures.per_user_tokens_per_s.map(|speed| speed.p50),
        "GPU_util_avg": mean(gpu.and_then(|gpu| gpu.utilization)),
        "GPU_util_p95": gpu.and_then(|gpu| Some(gpu.utilization?.p95)),
        "HBM_used_GB": gpu.and_then(|gpu| gpu.memory_used_gb),
        "HBM_util": percent(gpu.and_then(|gpu| Some(gpu.memory_used_gb? / gpu.memory_total_gb?))),
        "memory_kind": gpu.map(|gpu| gpu.memory_kind),
        "power_W": gpu.and_then(|gpu| gpu.power_w),
        "joules_per_token": gpu.and_then(|gpu| gpu.joules_per_token),
        "prefill_tok_per_sec": mean(figures.prefill_tokens_per_s),
        "decode_tok_per_sec": mean(figures.decode_tokens_per_s),
    }));
    add(json!({
        "KV_cache_GB": metrics.and_then(|metrics| metrics.kv_used_gb),
        "KV_capacity_GB": metrics.and_then(|metrics| metrics.kv_capacity_gb),
        "KV_util": percent(metrics.and_then(|metrics| Some(metrics.kv_usage?.max))),
        "KV_cache_hit": percent(figures.cache_hit_rate),
        "preemptions": metrics.and_then(|metrics| metrics.preemptions),
        "OOM": cell.status == CellStatus::Oom,
        "error_rate": percent(crate::analysis::distribution::ratio(figures.requests.failed as f64, figures.requests.total() as f64)),
        "TP_scaling_efficiency": percent(cell.tp_scaling_efficiency),
        "speedup": cell.speedup,
        "acceptance_rate": percent(cell.speculation.as_ref().and_then(|found| found.acceptance_rate)),
        "acceptance_length": cell.speculation.as_ref().and_then(|found| found.acceptance_length),
        "tokens_per_step": mean(figures.tokens_per_step),
        "SLO_attainment": percent(cell.slo.as_ref().and_then(|slo| slo.attainment)),
    }));
    add(json!({
        "requests_ok": figures.requests.ok,
        "requests_failed": figures.requests.failed,
        "repeat": cell.settings.repeat + 1,
        "server": cell.server.identity.version.as_ref().map(|_| cell.server.identity.kind.name()),
        "server_version": cell.server.identity.version,
        "simulated": cell.simulated,
        "cuda_version": gpu.map(|gpu| &gpu.cuda),
        "driver_version": gpu.map(|gpu| &gpu.driver),
        "container": label("container"),
        "gpu_firmware": gpu.and_then(|gpu| gpu.devices.first()?.device.vbios.as_ref()),
        "error": cell.error.as_ref().map(ToString::to_string),
        "warnings": cell.warnings.iter().filter_map(|warning| Some(json!(warning.code).as_str()?.to_owned())).collect::<Vec<_>>().join(" "),
        "id": cell.id,
    }));
    if let Some(dataset) = work.dataset() {
        add(json!({ "dataset": dataset }));
    }
    for name in cell.labels.keys() {
        row.entry(name).or_insert_with(|| json!(label(name)));
    }
    row
}

pub struct Sheet {
    columns: Vec<String>,
    pub rows: Vec<Row>,
}

impl Sheet {
    pub fn new(results: &Results) -> Self {
        let rows: Vec<Row> = results.cells.iter().map(row).collect();
        let columns = rows
            .iter()
            .flat_map(Row::keys)
            .unique()
            .collect::<Vec<_>>()
            .into_iter()
            .cloned()
            .collect();
        Self { columns, rows }
    }

    fn lines(&self) -> impl Iterator<Item = Vec<Value>> {
        let header = self.columns.iter().map(|name| json!(name)).collect();
        [header].into_iter().chain(self.rows.iter().map(|row| {
            self.columns.iter().map(|name| row.get(name).cloned().unwrap_or_default()).collect()
        }))
    }

    pub fn csv(&self) -> Result<Vec<u8>> {
        let text = |value: Value| match value {
            Value::Null => String::new(),
            // A spreadsheet would run this as a formula.
            Value::String(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => {
                format!("'{}", super::text::plain(&text))
            }
            Value::String(text) => super::text::plain(&text),
            other => other.as_f64().map_or_else(
                || other.to_string(),
                |number| ((number * 1e6).round() / 1e6).to_string(),
            ),
        };
        let mut writer = csv::Writer::from_writer(Vec::new());
        self.lines().try_for_each(|line| writer.write_record(line.into_iter().map(text)))?;
        let bytes = writer.into_inner()?;
        // Excel needs the mark to read UTF-8, and scripts are better off without it.
        Ok(if bytes.is_ascii() { bytes } else { [b"\xEF\xBB\xBF", &bytes[..]].concat() })
    }

    pub fn workbook(&self, environment: &[(String, String)]) -> Result<Vec<u8>> {
        use rust_xlsxwriter::{Format, Workbook};
        let (mut book, bold, decimals) =
            (Workbook::new(), Format::new().set_bold(), Format::new().set_num_format("#,##0.00"));
        let setup = [vec![json!("name"), json!("value")]]
            .into_iter()
            .chain(environment.iter().map(|(name, value)| vec![json!(name), json!(value)]));
        for (name, lines) in
            [("results", self.lines().collect::<Vec<_>>()), ("environment", setup.collect())]
        {
            let sheet = book
                .add_worksheet()
                .set_name(name)?
                .set_freeze_panes(1, 0)?
                .set_row_format(0, &bold)?;
            for (line, row) in lines.iter().zip(0..) {
                for (value, column) in line.iter().zip(0..) {
                    match (value, value.as_f64()) {
                        (_, Some(number)) if number.fract() == 0.0 => {
                            sheet.write_number(row, column, number)
                        }
                        (_, Some(number)) => {
                            sheet.write_number_with_format(row, column, number, &decimals)
                        }
                        (Value::Bool(flag), _) => sheet.write_boolean(row, column, *flag),
                        (Value::String(text), _) => sheet.write_string(
                            row,
                            column,
                            shorten(&super::text::plain(text), 30_000),
                        ),
                        _ => continue,
                    }?;
                }
            }
            sheet.autofit();
        }
        Ok(book.save_to_buffer()?)
    }
}

/// The set-up as names and values: the run's, then every value that its cells had.
pub fn environment(run: &RunFile, cells: &[CellResult]) -> Vec<(String, String)> {
    let host = &run.host;
    let own = [
        ("inferload", run.version.clone()),
        ("started", run.started_at.clone()),
        ("run by", run.command.join(" ")),
        ("client host", format!("{}, {}, {} cores", host.name, host.system, host.cores)),
    ];
    let of_gpus = run.gpus.iter().flat_map(|gpus| {
        [
            ("CUDA", gpus.cuda.clone()),
            ("GPU firmware", gpus.devices.first().and_then(|gpu| gpu.vbios.clone())),
        ]
    });
    let of_gpus = of_gpus.filter_map(|(name, value)| Some((name.to_owned(), value?)));
    let all: std::collections::BTreeSet<(String, String)> = cells
        .iter()
        .filter(|cell| cell.started_at.is_some())
        .flat_map(setup::describe)
        .chain(of_gpus)
        .collect();
    let joined =
        crate::model::group::group_by(all, |(name, _)| name.clone()).into_iter().map(|same| {
            (
                same[0].0.clone(),
                same.iter()
                    .map(|(_, value)| value.as_str())
                    .collect::<Vec<_>>()
                    .join(if same[0].0 == "command" { "\n" } else { ", " }),
            )
        });
    own.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(joined).collect()
}
