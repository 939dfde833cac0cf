//! How many servers and GPUs are needed, and how certain that number is.

use crate::answers::finding::{Fact, NoCapacity, Purchase};
use crate::answers::ranking::winners;
use crate::model::results::Results;
use crate::model::results::capacity::{Capacity, Placing};
use crate::model::results::curve::Curve;
use crate::model::results::verdict::Verdict;
use itertools::Itertools;

/// A search could reduce the number of servers if the best case has over this many times the advised users.
const NOTABLE_HEADROOM: f64 = 1.15;

pub fn of(results: &Results) -> Vec<Fact<'_>> {
    let asks_about_capacity =
        |curve: &&Curve| curve.any_cell(&results.cells).goals.asks_for_capacity();
    let requested = results.curves.iter().filter(asks_about_capacity).collect_vec();
    let Some(first) = requested.first() else { return Vec::new() };
    let winners = winners(results);
    let purchases = winners
        .iter()
        .filter_map(|&it| purchase(&results.curves[it.curve], Some(it), results))
        .collect_vec();
    let users = first.any_cell(&results.cells).goals.users;

    let mut facts = match (winners.len(), users) {
        (0, _) => single_purchase_facts(
            purchase(first, None, results).ok_or_else(|| why_unknown(first, results)),
        ),
        (1, Some(_)) => {
            single_purchase_facts(purchases.first().copied().ok_or(NoCapacity::NoLoadIsKnownToPass))
        }
        (_, Some(_)) if purchases.is_empty() => {
            single_purchase_facts(Err(NoCapacity::NoLoadIsKnownToPass))
        }
        (all, Some(users)) => vec![Fact::Purchases {
            unserved: all - purchases.len(),
            purchases: purchases.clone(),
            users,
        }],
        // Without a number of users, the ranking is the result.
        (_, None) => return Vec::new(),
    };
    let chosen: Vec<&Capacity> = match winners.len() {
        0 => first.capacity.iter().collect(),
        _ => purchases.iter().map(|purchase| purchase.capacity).collect(),
    };
    facts.extend(
        chosen.iter().any(|it| it.gpus_per_server.is_none()).then_some(Fact::GpuCountUnknown),
    );
    facts.extend(chosen.iter().any(|it| may_be_higher(it)).then_some(Fact::CapacityMayBeHigher));
    if let Some(first) = chosen.first() {
        let shared = first
            .assumptions
            .iter()
            .filter(|assumption| chosen.iter().all(|it| it.assumptions.contains(assumption)));
        facts.push(Fact::Assumptions(shared.collect()));
    }
    facts
}

fn purchase<'a>(
    curve: &'a Curve,
    placing: Option<&'a Placing>,
    results: &'a Results,
) -> Option<Purchase<'a>> {
    Some(Purchase {
        curve,
        capacity: curve.capacity.as_ref()?,
        goals: &curve.any_cell(&results.cells).goals,
        placing,
    })
}

fn single_purchase_facts(purchase: Result<Purchase, NoCapacity>) -> Vec<Fact> {
    match purchase {
        Ok(purchase) => vec![Fact::Purchase(purchase), Fact::CapacityWithOtherSlos(purchase)],
        Err(reason) => vec![Fact::CapacityUnknown(reason)],
    }
}

fn why_unknown(curve: &Curve, results: &Results) -> NoCapacity {
    if curve.levels[0].passes == Verdict::No {
        NoCapacity::LowestLoadFails
    } else if curve.best_level().is_some() && curve.any_cell(&results.cells).settings.load.is_open()
    {
        NoCapacity::UnderOneUser
    } else {
        NoCapacity::NoLoadIsKnownToPass
    }
}

fn may_be_higher(capacity: &Capacity) -> bool {
    let advised_users = capacity.sizing.users_per_server as f64;
    capacity
        .at_best
        .as_ref()
        .is_none_or(|best| best.users_per_server as f64 > NOTABLE_HEADROOM * advised_users)
}
