//! Scripts from the rows of a data set.

use super::script::{Script, Turn};
use super::{Position, Scripts, Workload, batches, cache, context, pick};
use crate::input::dataset::Dataset;
use crate::input::row::{Row, pictures, typed};
use crate::model::record::{Asked, Phase};
use crate::model::work::Cache;
use crate::model::workload::CacheControl;
use crate::protocol::ask::{Ask, Prompt};
use std::collections::VecDeque;

pub fn scripts<'a>(
    workload: &'a Workload,
    dataset: &'a Dataset,
    phase: Phase,
    indices: impl Iterator<Item = u64> + 'a,
) -> Scripts<'a> {
    Box::new(pick(places(workload, dataset, phase), indices).map(move |((place, pass), index)| {
        let mut row = dataset.row(place as usize)?;
        pictures::load(&mut row, &dataset.image_folders).map_err(anyhow::Error::msg)?;
        let at = Position { phase, index };
        Ok(workload.with_images(script(workload, row, at, pass), at))
    }))
}

/// The places of the rows in the order to send them, without end, each with its pass over them.
pub fn places<'a>(
    workload: &'a Workload,
    dataset: &'a Dataset,
    phase: Phase,
) -> impl Iterator<Item = (u32, u64)> + 'a {
    let pool = (workload.cell.work.cache == Cache::Warm).then(|| {
        let mut warmed = order(workload, dataset, Phase::Measure, 0);
        warmed.truncate(workload.pool() as usize * batches::rows_per_request(workload, dataset));
        warmed
    });
    (0..).flat_map(move |pass| {
        let order = pool.clone().unwrap_or_else(|| order(workload, dataset, phase, pass));
        order.into_iter().map(move |place| (place, pass))
    })
}

/// The places of the rows, in the order of one pass over them.
fn order(workload: &Workload, dataset: &Dataset, phase: Phase, pass: u64) -> Vec<u32> {
    let mut order: Vec<u32> = (0..dataset.len() as u32).collect();
    if !workload.cell.work.is_in_order() {
        workload.random("order", Position { phase, index: pass }).shuffle(&mut order);
    }
    order
}

pub fn script(workload: &Workload, row: Row, at: Position, pass: u64) -> Script {
    let work = &workload.cell.work;
    let given = workload.output_tokens(at);
    // A row keeps its own limit, unless a length is being forced.
    let limit = |own: Option<u32>| if work.ignore_eos { given.or(own) } else { own.or(given) };

    let mut later = VecDeque::new();
    let mut pauses = workload.random("pause", at);
    for followup in row.followups {
        let mut options = followup.fields.map(typed::options);
        if let Some(options) = &mut options
            && let Some(tokens) = limit(options.limit)
        {
            options.limit_to(tokens);
        }
        later.push_back(Turn {
            pause: workload.stagger.pause(at.phase, at.index, work.think_time.at(pauses.unit())),
            messages: typed::messages(followup.messages),
            options,
        });
    }

    let mut ask =
        Ask { options: typed::options(row.fields), ..Ask::new(typed::prompt(row.prompt)) };
    let scope = match &workload.context {
        Some(text) => {
            context::put_before_row(workload, text, &mut ask.prompt, at, pass);
            workload.facts.salt.clone()
        }
        None => keep_apart(workload, &mut ask.prompt, at, pass),
    };
    let asked = Asked {
        output_tokens: limit(ask.options.limit),
        row: Some(row.id),
        category: row.category,
        ..Asked::default()
    };
    Script { later, ..workload.script(ask, asked, at, &scope) }
}

/// Returns the row's scope in the cache. Every pass over the rows has one of its own.
pub fn keep_apart(workload: &Workload, prompt: &mut Prompt, at: Position, pass: u64) -> String {
    let scope = workload.scope(at, &format!("{}-{}p{pass}", workload.facts.salt, at.phase as u8));
    if workload.facts.cache_control == CacheControl::Tag {
        cache::tag(prompt, &scope);
    }
    scope
}
