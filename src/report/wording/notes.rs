//! How to read a report's tables. The terminal leaves these notes out.

use crate::answers::compare::lineup::Lineup;
use crate::model::counted::{Counted, HasThroughput};
use crate::model::metric::E2E;
use crate::model::purpose::Purpose;
use crate::model::results::cell::CellResult;
use crate::model::results::headline::Basis;
use crate::model::text::count;
use crate::model::workload::CacheControl;
use itertools::Itertools;

/// From this many tokens on, rounding to blocks can cost a hit rate several points.
const LARGE_BLOCK: u32 = 64;

pub const OF_WORKBOOK: &str = "On this sheet, throughput is the steady throughput. The other \
                               sheets call it steady_output_tok_per_sec. Their other rates cover \
                               whole cells.";

pub const OF_SCHEMA: &str = "docs/results.md defines the fields.";

fn that_apply<const N: usize>(notes: [(bool, &str); N]) -> Vec<String> {
    notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.to_owned()).collect()
}

/// `cells` has one cell for each level.
pub fn of_run(cells: &[CellResult], has_repeats: bool) -> Vec<String> {
    let measured =
        cells.iter().filter(|cell| cell.headline.is_some() && !cell.exploration).collect_vec();
    let basis = (!measured.is_empty()).then(|| Basis::of_all(cells));
    let lacks_p95 = |cell: &&CellResult| {
        cell.purpose == Some(Purpose::Listed)
            && cell.figures.of(&E2E).is_some_and(|e2e| !e2e.supports(95))
    };
    let counts_both = Counted::of_all(cells.iter().map(CellResult::counted)) == Counted::Output
        && measured.iter().any(|cell| cell.counted() == Counted::Input);
    let mut notes = that_apply([
        (
            basis == Some(Basis::Whole),
            "The cells were too short for a steady throughput, so each rate covers the whole cell.",
        ),
        (
            has_repeats,
            "Each row shows the repeat with the median throughput. The margin of error covers all \
             the repeats.",
        ),
        (
            cells.iter().any(|cell| cell.exploration),
            "Explored levels only guided the search. They are in no chart or result.",
        ),
        (
            measured.iter().any(lacks_p95),
            "Some levels have too few requests for p95. To measure tail latency, add \
             --min-requests 100, which makes each level longer.",
        ),
        (counts_both, "For embeddings and rerank, throughput counts input tokens."),
    ]);
    let contexts = measured.iter().filter_map(|cell| cell.workload.compacts_at).unique();
    notes.extend(contexts.map(|tokens| {
        format!("The agents compact their context at {} tokens.", count(tokens.into()))
    }));
    let block = measured
        .iter()
        .filter_map(|cell| cell.prefix_cache.as_ref()?.block_tokens)
        .min()
        .filter(|&block| block >= LARGE_BLOCK);
    notes.extend(block.map(|block| {
        format!(
            "The cache stores whole blocks of {block} tokens, so its hit rate cannot reach the \
             ideal."
        )
    }));
    let from_files = measured.iter().filter(|cell| cell.settings.work.dataset().is_some());
    notes.extend(
        from_files
            .map(|cell| cache_control(cell.workload.cache_control))
            .unique()
            .map(str::to_owned),
    );
    notes
}

fn cache_control(means: CacheControl) -> &'static str {
    match means {
        CacheControl::CacheSalt => {
            "The cache_salt field prevents cache hits between requests. The prompts are unchanged."
        }
        CacheControl::CachePrompt => {
            "Turning cache_prompt off prevents cache hits between requests. The prompts are \
             unchanged."
        }
        CacheControl::Tag => {
            "Each prompt starts with a short unique tag, which prevents cache hits between \
             requests."
        }
        CacheControl::None => "The prefix cache was warmed on purpose.",
    }
}

pub fn of_comparison(lineup: &Lineup) -> Vec<String> {
    let pairs = || lineup.comparisons.iter().flat_map(|comparison| &comparison.cells);
    let with_categories = || {
        lineup.tested.iter().flat_map(|tested| &tested.cells).filter(|it| it.categories.len() > 1)
    };
    let compared = pairs().flat_map(|pair| pair.categories.keys()).unique().count();
    let lacks_categories = pairs().next().is_some()
        && compared < with_categories().flat_map(|cell| cell.categories.keys()).unique().count();
    let lacks_acceptance = |cell: &CellResult| {
        cell.speculation.is_some()
            && cell.categories.values().all(|group| group.speculation.is_none())
    };
    let mut notes = that_apply([
        (
            pairs().any(|pair| !pair.repeated),
            "The intervals cover the noise within each run. To cover the variation between runs \
             too, use --repeats 3.",
        ),
        (
            pairs().flat_map(|pair| pair.ratios.values()).any(|it| it.ratio.interval().is_none()),
            "A ratio has no interval if the measurement was too short. Some figures get an \
             interval only with --repeats.",
        ),
        (
            lacks_categories,
            "Some categories had too few requests to compare. Set --requests to the number of \
             prompts.",
        ),
        (
            with_categories().any(lacks_acceptance),
            "For acceptance by category, start vLLM with --per-request-spec-decode-metrics \
             summary.",
        ),
    ]);
    notes.push(
        "Settings that a server does not report, such as its quantization, are not compared. \
         Record them with --label."
            .to_owned(),
    );
    notes.extend(lineup.key_to_names.iter().map(|(name, meaning)| {
        format!("Each set-up is named by its labels. For example, {name} has {meaning}.")
    }));
    notes
}
