//! A mix: several classes of job in one cell. Each class has its own weight and workload.

use super::agents::Origin;
use super::expand;
use super::settings::Settings;
use super::slo::Slo;
use super::sources::{self, Source};
use super::target::{Target, Tenant};
use crate::error::{require, usage};
use crate::model::goals::Objective;
use crate::model::work::{Class, Prompts, Work};
use crate::secret::Secrets;
use anyhow::{Context, Result};
use itertools::Itertools;

/// A class, as it is written in a plan.
pub struct ClassSettings {
    pub name: String,
    /// The class's share of the jobs is this weight divided by the sum of all weights.
    pub weight: f64,
    /// The scenario's settings, overridden by the class's own keys. The SLO is not inherited.
    pub settings: Settings,
}

pub struct Mix {
    pub work: Work,
    pub source: Source,
    pub tenants: Vec<Tenant>,
    /// The SLO limits that individual classes set.
    pub slo: Vec<Objective>,
}

impl Mix {
    /// `scenario` has the settings that the classes inherit.
    pub fn new(
        classes: Vec<ClassSettings>,
        scenario: &Settings,
        target: &Target,
        secrets: &mut Secrets,
    ) -> Result<Self> {
        let mut tenants = Vec::new();
        let mut all = Vec::new();
        let mut files = Vec::new();
        let mut slo = Vec::new();
        for ClassSettings { name, weight, mut settings } in classes {
            if settings.target.model != scenario.target.model
                && settings.target.adapters == scenario.target.adapters
            {
                // A class's own model overrides the adapters that it inherits.
                settings.target.adapters.clear();
            }
            let (work, source, tenant) = work_of(&mut settings, target, secrets)
                .with_context(|| format!("the class {name} of the mix"))?;
            for objective in Slo::merge(&settings.goals.slo) {
                slo.push(Objective { category: Some(name.clone()), ..objective });
            }
            files.push(source.files);
            all.push(Class {
                name,
                weight,
                work,
                headers: tenant.headers.keys().map(ToString::to_string).collect(),
            });
            tenants.push(tenant);
        }
        // The engine reads these fields from the cell's work. They are the same in every class.
        let Work { api, counted, stream, cancel, seed, event_counts, .. } = all[0].work.clone();
        let model = scenario.target.model.first().cloned();
        let extra_body = target.public_extra_body(secrets);
        let prompts = Prompts::Mix(all);
        Ok(Self {
            work: Work {
                model,
                api,
                counted,
                stream,
                cancel,
                prompts,
                seed,
                event_counts,
                extra_body,
                ..Work::default()
            },
            source: Source::of_classes(files),
            tenants,
            slo,
        })
    }
}

fn work_of(
    settings: &mut Settings,
    target: &Target,
    secrets: &mut Secrets,
) -> Result<(Work, Source, Tenant)> {
    require!(
        settings.files.trace.is_empty(),
        "a trace has its own order and times; replay it in a scenario of its own"
    );
    let class_target = target.for_class(&settings.target, secrets)?;
    let agents = Origin::take(settings)?;
    let mut sources = sources::all(settings)?;
    let works = expand::works(settings, agents, &sources, &class_target, secrets)?;
    let work = works.into_iter().exactly_one().map_err(|_| {
        usage!(
            "a class cannot have a list of values; give each key one value, or a range such as \
             1k..4k"
        )
    })?;
    Ok((work, sources.remove(0), target.tenant_of(class_target)))
}
