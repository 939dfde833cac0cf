//! The full table, a row a cell, as typed values: for CSV, the workbook and the page's charts.

use crate::model::dimension::{Aspect, Dimensions};
use crate::model::folder::{CellStatus, RunFile};
use crate::model::length::Length;
use crate::model::metric::{self, Columns, MEMORY_SHARE, Metric, PREEMPTIONS, Unit};
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::text::shorten;
use anyhow::Result;
use itertools::Itertools;
use serde_json::{Map, Value, json};

pub type Row = Map<String, Value>;

fn row(cell: &CellResult) -> Row {
    let mut row = Row::new();
    add(&mut row, settings(cell));
    for metric in metric::ALL {
        add_metric(&mut row, metric, cell);
        // These two are not numbers, and stand beside the figures that they explain.
        if **metric == MEMORY_SHARE {
            add(&mut row, json!({ "memory_kind": cell.gpu.as_ref().map(|gpu| gpu.memory_kind) }));
        } else if **metric == PREEMPTIONS {
            add(&mut row, json!({ "OOM": cell.status == CellStatus::Oom }));
        }
    }
    add(&mut row, provenance(cell));
    if let Some(dataset) = cell.settings.work.dataset() {
        add(&mut row, json!({ "dataset": dataset }));
    }
    for name in cell.labels.keys() {
        row.entry(name).or_insert_with(|| label(cell, name));
    }
    row
}

fn add(row: &mut Row, fields: Value) {
    if let Value::Object(fields) = fields {
        row.extend(fields);
    }
}

/// Times are in milliseconds, and shares in percent.
fn add_metric(row: &mut Row, metric: &'static Metric, cell: &CellResult) {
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

/// A whole number stays one, so that a spreadsheet sorts by it.
fn label(cell: &CellResult, name: &str) -> Value {
    match cell.labels.get(name) {
        Some(text) => text.parse::<u32>().map_or(json!(text), Value::from),
        None => Value::Null,
    }
}

fn settings(cell: &CellResult) -> Value {
    let work = &cell.settings.work;
    let figures = &cell.figures;
    let tokens = |asked: Option<&Length>, total: u64| match asked {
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

/// What the figures rest on, and where they came from.
fn provenance(cell: &CellResult) -> Value {
    let server = &cell.server.identity;
    let gpu = cell.gpu.as_ref();
    let codes: Vec<Value> = cell.warnings.iter().map(|warning| json!(warning.code)).collect();
    json!({
        "requests_ok": cell.figures.requests.ok,
        "requests_failed": cell.figures.requests.failed,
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
        .flat_map(|cell| Dimensions::of(cell, Aspect::is_set_up).by_name())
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
