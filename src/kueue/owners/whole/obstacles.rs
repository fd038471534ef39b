//! What stands against an owner itself, as opposed to its pods.

use std::collections::BTreeSet;

use crate::k8s::blueprint::{Blueprint, Obstacle};
use crate::k8s::names;
use crate::kueue::check::refusals::unmatchable;
use crate::kueue::install::behaviour::Answer;
use crate::kueue::install::settings::Settings;
use crate::kueue::owners::gang::most_pod_sets;
use crate::kueue::owners::kinds::Suspendable;
use crate::kueue::workload::template::Containers;
use crate::verdict::problem::{Code, Problem};

/// Why the owner cannot have a Workload at all.
pub fn unsupported(settings: &Settings, title: &str, blueprint: &Blueprint) -> Option<Problem> {
    let (sets, most) = (&blueprint.sets, most_pod_sets(settings, Answer::maybe));
    let valid: BTreeSet<&str> =
        sets.iter().map(|set| &*set.name).filter(|name| names::namespace(name).is_ok()).collect();
    let Obstacle { why, way_out } = match &blueprint.obstacle {
        Some(obstacle) => obstacle.clone(),
        None if sets.len() > most => {
            Obstacle::new(format!("has {} pod sets, and a Workload holds at most {most}", sets.len()), ONE_BY_ONE)
        }
        None if valid.len() < sets.len() => Obstacle::new("names its pod sets as no Workload can", ONE_BY_ONE),
        None => return None,
    };
    Some(Code::Unsupported.problem(format!("{title} {why}"), way_out))
}

const ONE_BY_ONE: &str = "import its pods one by one";

/// Why no Workload could equal the owner's templates.
pub fn mismatches(settings: &Settings, kind: &dyn Suspendable, title: &str, blueprint: &Blueprint) -> Vec<Problem> {
    let mut problems = Vec::new();
    for set in &blueprint.sets {
        problems.extend(unmatchable(settings, &set.template.spec()));
        // The API server fills in the defaults of its own kinds, even where a manifest shows none.
        let lacking = set.template.spec::<Containers>().lacks_default().filter(|_| !kind.is_of_first_release());
        problems.extend(lacking.map(|what| {
            Code::TemplateMismatch.problem(
                format!("{title} has {what}, which a Workload would fill in, so Kueue would find the two different"),
                "upgrade its operator's CRD, which then fills that in too; or import its pods one by one",
            )
        }));
    }
    problems
}

/// With no integration, nothing finishes the Workload or suspends the owner. A Job has always gone in all the same.
pub fn integration_off(settings: &Settings, kind: &'static dyn Suspendable) -> Option<Problem> {
    let (name, integration) = (kind.resource().kind, kind.integration());
    let is_missing = kind.needs().is_some_and(|behaviour| !settings.has(behaviour).maybe());
    let is_off = settings.config_known() && !settings.config.runs(&integration) && !kind.is_of_first_release();
    let hint = match (is_missing, is_off) {
        (true, _) => "upgrade Kueue, or turn on the feature gate for that kind".into(),
        (false, true) => {
            format!("add {integration} to integrations.frameworks, once `importer verify -A --kueue-config NEW` passes")
        }
        (false, false) => return None,
    };
    let message =
        format!("Kueue does not look after a {name}, so it would neither preempt one nor free its quota when it ends");
    Some(Code::IntegrationOff.waivable(message, hint))
}
