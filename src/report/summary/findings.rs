//! Chooses the one result among a run's findings.

use super::rows::Rows;
use crate::answers::finding::{Fact, Finding};
use crate::answers::{self, featured_cell};
use crate::model::results::Results;
use crate::report::wording::key_figures::{self, KeyFigure};
use crate::report::wording::{Statement, run};
use itertools::Itertools;
use std::collections::HashSet;
use std::mem::discriminant;

#[derive(Default)]
pub struct Ranked {
    pub result: Statement,
    pub key_figures: Vec<KeyFigure>,
    pub findings: Vec<Statement>,
    pub details: Vec<Statement>,
}

/// The first finding is the result. If other curves or models answer the same question, one result lists all
/// the answers.
pub fn ranked(results: &Results, rows: &Rows) -> Ranked {
    let all = answers::findings(results);
    let Some(first) = all.first() else {
        return Ranked { result: run::nothing_measured(), ..Ranked::default() };
    };
    let subject = |finding: &Finding| subject(finding, results, rows);
    let question = run::brief(&first.fact).map(|(question, _)| question);
    let answer = |finding: &Finding| {
        let (own_question, answer) = run::brief(&finding.fact)?;
        (Some(own_question) == question).then(|| (subject(finding), answer))
    };
    let answers = all.iter().filter_map(answer).collect_vec();
    let is_combined = answers.len() > 1;
    let mut ranked = Ranked {
        key_figures: key_figures_of(first, is_combined, results, rows),
        ..Ranked::default()
    };
    ranked.findings.extend(
        question.as_ref().filter(|_| is_combined).map(|question| run::combined(question, &answers)),
    );
    let mut kinds = HashSet::new();
    for (index, finding) in all.iter().enumerate() {
        let statements = run::of(&finding.fact);
        // A combined result already has the answer, so only advice would be new.
        let is_repeated =
            is_combined && answer(finding).is_some() && statements[0].advice.is_none();
        // One example of each kind of finding is enough for a short output.
        let is_a_detail = is_repeated
            || (index > 0 && finding.is_a_detail(&results.curves))
            || !kinds.insert(discriminant(&finding.fact));
        let list = if is_a_detail { &mut ranked.details } else { &mut ranked.findings };
        list.extend(statements.into_iter().map(|statement| statement.about(&subject(finding))));
    }
    ranked.result = ranked.findings.remove(0);
    ranked
}

/// The name of the curve, model or workload that a finding is about. Empty if the run has no other.
fn subject(finding: &Finding, results: &Results, rows: &Rows) -> String {
    let has_several_models = !results.ranking.iter().map(|placing| &placing.model).all_equal();
    match (&finding.fact, finding.curve) {
        // The finding names the size of the images, which is what its curve differs in.
        (Fact::ImageCost { .. }, _) if rows.cells.iter().map(|cell| &cell.labels).all_equal() => {
            String::new()
        }
        (_, Some(curve)) => rows.curve_name(curve),
        (Fact::Ranking(ranking), _) if has_several_models => {
            ranking.model.unwrap_or_default().to_owned()
        }
        (Fact::BatchTime(batch), _) => batch.workload.clone(),
        (Fact::BatchTimeUnknown { workload, .. }, _) => workload.clone(),
        _ => String::new(),
    }
}

/// Empty where no one set of figures would match the result.
fn key_figures_of(
    result: &Finding,
    is_combined: bool,
    results: &Results,
    rows: &Rows,
) -> Vec<KeyFigure> {
    let of_curve = |curve: usize| {
        featured_cell(&results.curves[curve], &results.cells)
            .map(key_figures::of_cell)
            .unwrap_or_default()
    };
    match &result.fact {
        Fact::Purchase(purchase) => key_figures::of_purchase(*purchase),
        Fact::Purchases { purchases, users, .. } => key_figures::of_purchases(purchases, *users),
        _ if rows.is_a_campaign() => key_figures::of_campaign(&results.cells),
        _ if is_combined => Vec::new(),
        Fact::BatchTime(batch) => key_figures::of_batch(batch),
        Fact::Ranking(ranking) => {
            ranking.best.first().map(|best| of_curve(best.placing.curve)).unwrap_or_default()
        }
        _ if results.curves.len() == 1 => of_curve(0),
        _ => Vec::new(),
    }
}
