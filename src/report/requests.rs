//! `requests.csv`: a flat table with a row for each measured request. `docs/results.md` defines its columns.

use super::sheet::{BYTE_ORDER_MARK, csv_field};
use crate::model::metric::{E2E, E2E_PLANNED, Metric, PER_USER, TPOT, TTFT, TTFT_PLANNED};
use crate::model::record::{Phase, Record, Status};
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::time::{seconds_of_micros, timestamp};
use crate::store::Folder;
use anyhow::Result;
use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use std::io::{Read, Seek};

const NAME: &str = "requests.csv";

type Column<T> = (&'static str, fn(&T) -> Value);

/// A request's record, with the values of its cell that the columns need.
struct Request<'a> {
    record: Record,
    cell_start: Option<Timestamp>,
    cell_model: Option<&'a str>,
}

const OF_CELL: [Column<CellResult>; 5] = [
    ("cell", |cell| json!(cell.id)),
    ("concurrency", |cell| json!(cell.point.concurrency)),
    ("rate", |cell| json!(cell.point.rate)),
    ("speed", |cell| json!(cell.settings.load.speed())),
    ("repeat", |cell| json!(cell.settings.repeat + 1)),
];

const METRICS: [&Metric; 6] = [&TTFT, &TPOT, &E2E, &PER_USER, &TTFT_PLANNED, &E2E_PLANNED];

fn of_request<'a>() -> [Column<Request<'a>>; 19] {
    [
        ("id", |it| json!(it.record.id)),
        ("model", |it| json!(it.record.model.as_deref().or(it.cell_model))),
        ("category", |it| json!(it.record.category)),
        ("row", |it| json!(it.record.row)),
        ("session", |it| json!(it.record.session)),
        ("turn", |it| json!(it.record.turn)),
        ("sent_at", |it| json!(it.sent_at())),
        ("sent_s", |it| json!(it.record.sent_us.map(seconds_of_micros))),
        ("status", |it| json!(it.record.status)),
        ("invalid", |it| json!(it.record.invalid)),
        ("error_kind", |it| json!(it.record.error.as_ref().map(|failure| failure.kind))),
        ("http_status", |it| {
            json!(it.record.error.as_ref().and_then(|failure| failure.http_status))
        }),
        ("error", |it| json!(it.record.error.as_ref().map(|failure| &failure.message))),
        ("finish_reason", |it| json!(it.record.finish_reason)),
        ("input_tokens", |it| json!(it.record.input_tokens)),
        ("output_tokens", |it| json!(it.record.output_tokens)),
        ("cached_tokens", |it| json!(it.record.cached_tokens)),
        ("reasoning_tokens", |it| json!(it.record.reasoning_tokens)),
        ("tokens_estimated", |it| json!(it.record.tokens_estimated)),
    ]
}

impl Request<'_> {
    fn sent_at(&self) -> Option<String> {
        let since_start = SignedDuration::from_micros(self.record.sent_us?.try_into().ok()?);
        self.cell_start?.checked_add(since_start).ok().map(timestamp)
    }
}

/// `sources` are the folders that the results were made from, in order.
pub fn write(out: &Folder, sources: &[Folder], results: &Results) -> Result<()> {
    let cannot_write = out.cannot_write(NAME);
    let mut writer = csv::Writer::from_writer(out.scratch_file(NAME)?);
    let mut is_ascii = true;
    let mut write_row = |fields: Vec<String>| {
        is_ascii &= fields.iter().all(|field| field.is_ascii());
        writer.write_record(fields).map_err(|error| cannot_write(error.into()))
    };
    let of_request = of_request();
    let fixed_names = OF_CELL
        .iter()
        .map(|it| it.0)
        .chain(of_request.iter().map(|it| it.0))
        .chain(METRICS.map(|it| it.key))
        .collect_vec();
    let labels = results.cells.iter().flat_map(|cell| cell.labels.keys()).unique().collect_vec();
    let label_column = |name: &&String| {
        if fixed_names.contains(&name.as_str()) { format!("label_{name}") } else { (*name).clone() }
    };
    let names =
        fixed_names.iter().map(|&name| name.to_owned()).chain(labels.iter().map(label_column));
    write_row(names.map(|name| csv_field(&name.into())).collect())?;

    for cell in &results.cells {
        let cell_fields = OF_CELL.map(|(_, value)| csv_field(&value(cell)));
        let label_fields =
            labels.iter().map(|&name| csv_field(&json!(cell.labels.get(name)))).collect_vec();
        let cell_start = cell.started_at.as_ref().and_then(|time| time.parse().ok());
        let id = cell.id_in_source.as_ref().unwrap_or(&cell.id);
        sources[cell.source.unwrap_or(0)].records(id, &cell.settings, |record| {
            if record.phase != Phase::Measure {
                return Ok(());
            }
            // A request that did not succeed gets no latencies, because it would look like a fast request.
            let figures = METRICS.map(|metric| {
                json!(metric.of_request(&record).filter(|_| record.status == Status::Ok))
            });
            let request =
                Request { record, cell_start, cell_model: cell.server.identity.model.as_deref() };
            let request_fields = of_request
                .iter()
                .map(|(_, value)| value(&request))
                .chain(figures)
                .map(|value| csv_field(&value));
            write_row(
                cell_fields
                    .iter()
                    .cloned()
                    .chain(request_fields)
                    .chain(label_fields.iter().cloned())
                    .collect(),
            )
        })?;
    }
    let mut table = writer.into_inner().map_err(|error| cannot_write(error.into_error()))?;
    table.rewind().map_err(&cannot_write)?;
    // A byte order mark can confuse scripts, so only a file with non-ASCII text gets the mark.
    out.write_from(NAME, if is_ascii { &[] } else { BYTE_ORDER_MARK }.chain(table))
}
