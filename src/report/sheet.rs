//! The full table of results as typed values, with a row for each cell. The CSV files and the workbook use it.

use super::text::plain;
use crate::model::folder::CellStatus;
use crate::model::length::Length;
use crate::model::metric::{self, Columns, MEMORY_SHARE, Metric, PREEMPTIONS, Unit};
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::results::figures::Group;
use anyhow::Result;
use itertools::Itertools;
use serde_json::{Map, Value, json};
use std::iter;

/// Excel needs this at the start of a file to read it as UTF-8.
pub const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// A spreadsheet would run a text that begins with one of these as a formula.
const FORMULA_STARTS: [char; 4] = ['=', '+', '-', '@'];

/// Each of these columns shows the label with the same name. If any other label has the name of a column, the
/// label's column gets the prefix `label_`.
const COLUMNS_OF_LABELS: [&str; 8] = [
    "model",
    "model_revision",
    "precision",
    "quantization",
    "tensor_parallel",
    "pipeline_parallel",
    "container",
    "depth",
];

pub type SheetRow = Map<String, Value>;

pub struct Sheet {
    pub columns: Vec<String>,
    pub rows: Vec<SheetRow>,
}

impl Sheet {
    pub fn new(results: &Results) -> Self {
        let names_api = has_several_apis(results);
        Self::of_rows(results.cells.iter().map(|cell| row(cell, names_api)).collect())
    }

    /// A row for each category and each turn of each cell. None if no cell has any.
    pub fn of_groups(results: &Results) -> Option<Self> {
        let mut rows = Vec::new();
        for cell in &results.cells {
            rows.extend(
                cell.categories
                    .iter()
                    .map(|(name, group)| group_row(cell, Some(name), None, group)),
            );
            rows.extend(
                cell.turns.iter().map(|(&turn, group)| group_row(cell, None, Some(turn), group)),
            );
        }
        (!rows.is_empty()).then(|| Self::of_rows(rows))
    }

    pub fn of_rows(rows: Vec<SheetRow>) -> Self {
        let columns = rows.iter().flat_map(SheetRow::keys).unique().cloned().collect();
        Self { columns, rows }
    }

    /// The header, and then each row with a value in every column.
    fn lines(&self) -> impl Iterator<Item = Vec<Value>> {
        let header = self.columns.iter().map(|name| json!(name)).collect();
        let line = |row: &SheetRow| {
            self.columns.iter().map(|name| row.get(name).cloned().unwrap_or_default()).collect()
        };
        iter::once(header).chain(self.rows.iter().map(line))
    }

    pub fn csv(&self) -> Result<Vec<u8>> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        for line in self.lines() {
            writer.write_record(line.iter().map(csv_field))?;
        }
        let bytes = writer.into_inner()?;
        // A byte order mark can confuse scripts, so only a file with non-ASCII text gets the mark.
        Ok(if bytes.is_ascii() { bytes } else { [BYTE_ORDER_MARK, &bytes].concat() })
    }
}

/// Formats a value for CSV. A number has at most six decimal places. A text that looks like a formula is
/// escaped.
pub fn csv_field(value: &Value) -> String {
    if let Some(number) = value.as_f64() {
        return ((number * 1e6).round() / 1e6).to_string();
    }
    match value {
        Value::Null => String::new(),
        Value::String(text) if text.trim_start().starts_with(FORMULA_STARTS) => {
            format!("'{}", plain(text))
        }
        Value::String(text) => plain(text),
        other => other.to_string(),
    }
}

fn has_several_apis(results: &Results) -> bool {
    !results.cells.iter().map(|cell| &cell.settings.work.api).all_equal()
}

fn row(cell: &CellResult, names_api: bool) -> SheetRow {
    let mut row = SheetRow::new();
    add(&mut row, settings(cell));
    for metric in metric::ALL {
        add_metric(&mut row, metric, cell);
        // `memory_kind` and `OOM` are not metrics. Each comes directly after the metric that it explains.
        if **metric == MEMORY_SHARE {
            add(&mut row, json!({ "memory_kind": cell.gpu.as_ref().map(|gpu| gpu.memory_kind) }));
        } else if **metric == PREEMPTIONS {
            add(&mut row, json!({ "OOM": cell.status == CellStatus::Oom }));
        }
    }
    let bottleneck = cell.bottleneck.as_ref().map(|found| found.cause());
    add(&mut row, json!({ "bottleneck": bottleneck, "depth": depth(cell) }));
    add(&mut row, provenance(cell));
    if let Some(cancellation) = cell.cancellation {
        let cancelled = cell.figures.requests.cancelled;
        add(
            &mut row,
            json!({ "requests_cancelled": cancelled, "cancelled_freed": cancellation.freed }),
        );
    }
    if names_api {
        add(&mut row, json!({ "api": cell.settings.work.api }));
    }
    add_identifying_columns(&mut row, cell);
    row
}

fn group_row(
    cell: &CellResult,
    category: Option<&String>,
    turn: Option<u32>,
    group: &Group,
) -> SheetRow {
    let percent = |share: Option<f64>| share.map(|share| share * 100.0);
    let mut row = SheetRow::new();
    add(
        &mut row,
        json!({
            "concurrency": cell.point.concurrency,
            "rate": cell.point.rate,
            "category": category,
            "turn": turn,
            "requests_ok": group.requests.ok,
            "requests_failed": group.requests.failed,
            "input_tokens": group.total_input_tokens.checked_div(group.requests.ok),
            "output_tokens": group.total_output_tokens.checked_div(group.requests.ok),
            "per_user_tok_per_sec": group.per_user_tokens_per_s.map(|speed| speed.p50),
            "TTFT_p50": group.ttft_ms.map(|ttft| ttft.p50),
            "TTFT_p95": group.ttft_ms.map(|ttft| ttft.p95),
            "TPOT_p50": group.tpot_ms.map(|tpot| tpot.p50),
            "E2E_p50": group.e2e_ms.map(|e2e| e2e.p50),
            "E2E_p95": group.e2e_ms.map(|e2e| e2e.p95),
            "KV_cache_hit": percent(group.cache_hit_rate),
            "acceptance_rate": percent(group.speculation.as_ref().and_then(|found| found.acceptance_rate)),
            "tokens_per_step": group.tokens_per_step.map(|tokens| tokens.mean),
            "step_avg": group.step_ms.map(|step| step.mean),
            "depth": depth(cell),
            "repeat": cell.settings.repeat + 1,
            "id": cell.id,
        }),
    );
    add_identifying_columns(&mut row, cell);
    row
}

/// Adds the other columns that identify a cell: its dataset, batch size, images and labels.
fn add_identifying_columns(row: &mut SheetRow, cell: &CellResult) {
    if let Some(dataset) = cell.settings.work.dataset() {
        add(row, json!({ "dataset": dataset }));
    }
    if let Some(texts) = cell.settings.work.batch {
        add(row, json!({ "batch": texts }));
    }
    if let Some(images) = cell.settings.work.images {
        add(row, json!({ "images": images.count, "image_size": images.size }));
    }
    for name in cell.labels.keys() {
        let is_taken = row.contains_key(name) && !COLUMNS_OF_LABELS.contains(&name.as_str());
        let column = if is_taken { format!("label_{name}") } else { name.clone() };
        row.entry(column).or_insert_with(|| label(cell, name));
    }
}

fn add(row: &mut SheetRow, fields: Value) {
    if let Value::Object(fields) = fields {
        row.extend(fields);
    }
}

/// Times are in milliseconds, and shares in percent.
fn add_metric(row: &mut SheetRow, metric: &'static Metric, cell: &CellResult) {
    let scale = if metric.unit == Unit::Share { 100.0 } else { 1.0 };
    match metric.columns {
        Columns::None => {}
        Columns::One(name) => {
            row.insert(name.to_owned(), json!(metric.value(cell).map(|value| value * scale)));
        }
        Columns::Several(name, statistics) => {
            for statistic in statistics {
                let value = metric.distribution(cell).map(|all| statistic.of(all) * scale);
                row.insert(format!("{name}_{}", statistic.suffix()), json!(value));
            }
        }
    }
}

/// The cell's context depth in tokens. If the depth is 0, a plan's own label named `depth` is shown instead.
fn depth(cell: &CellResult) -> Value {
    match cell.settings.work.depth {
        0 if cell.labels.contains_key("depth") => label(cell, "depth"),
        tokens => json!(tokens),
    }
}

/// The value of a label. A whole number is stored as a number, so that a spreadsheet sorts it correctly.
fn label(cell: &CellResult, name: &str) -> Value {
    match cell.labels.get(name) {
        Some(text) => text.parse::<u32>().map_or(json!(text), Value::from),
        None => Value::Null,
    }
}

fn settings(cell: &CellResult) -> Value {
    let work = &cell.settings.work;
    let figures = &cell.figures;
    let tokens = |requested: Option<&Length>, total: u64| match requested {
        Some(length) if length.is_fixed() => Some(u64::from(length.most())),
        _ => total.checked_div(figures.requests.ok),
    };
    json!({
        "model": cell.model(),
        "model_revision": label(cell, "model_revision"),
        "precision": label(cell, "precision"),
        "quantization": label(cell, "quantization"),
        "tensor_parallel": cell.tensor_parallel(),
        "pipeline_parallel": label(cell, "pipeline_parallel"),
        "input_tokens": tokens(work.input_tokens(), figures.totals.input),
        "output_tokens": tokens(work.output_tokens.as_ref(), figures.totals.output),
        "context_length": cell.server.identity.context,
        "concurrency": cell.point.concurrency,
        "rate": cell.point.rate,
        "status": cell.status,
    })
}

/// The columns that show how reliable the figures are, and where they came from.
fn provenance(cell: &CellResult) -> Value {
    let server = &cell.server.identity;
    let gpu = cell.gpu.as_ref();
    let codes: Vec<Value> = cell.warnings.iter().map(|warning| json!(warning.code())).collect();
    json!({
        "requests_ok": cell.figures.requests.ok,
        "requests_failed": cell.figures.requests.failed,
        "replies_invalid": cell.figures.replies.invalid,
        "output_check": cell.output_check.as_ref().map(|check| check.verdict),
        "repeat": cell.settings.repeat + 1,
        "server": server.version.is_some().then(|| server.kind.name()),
        "server_version": server.version,
        "simulated": cell.simulated,
        "cuda_version": gpu.map(|gpu| &gpu.cuda),
        "driver_version": gpu.map(|gpu| &gpu.driver),
        "container": label(cell, "container"),
        "gpu_firmware": gpu.and_then(|gpu| gpu.devices.first()?.device.vbios.as_ref()),
        "error": cell.error.as_ref().map(ToString::to_string),
        "warnings": codes.iter().filter_map(Value::as_str).join(" "),
        "id": cell.id,
    })
}
