//! The arithmetic from a pod's requests to its charge. Each term is a difference between the steps that really run.

use std::collections::BTreeSet;

use crate::k8s::quantity::{Amounts, amounts};
use crate::kueue::Kueue;
use crate::kueue::api::ClusterQueue;
use crate::kueue::charge::claims::Claimed;
use crate::kueue::charge::covered;
use crate::scheduler::explanation::{Case, Section, Stance, Sum};
use crate::verdict::placement::Line;

/// By how much each resource is more in `these` than in `those`, where it is.
fn excess(these: &Amounts, those: &Amounts) -> Amounts {
    let more = these.iter().map(|(name, amount)| (name.clone(), amount - those.get(name).unwrap_or(&0)));
    more.filter(|(_, more)| *more > 0).collect()
}

fn add_step(sum: &mut Sum, step: &str, before: &Amounts, after: &Amounts) {
    sum.add(format!("- {step}"), excess(before, after));
    sum.add(format!("+ {step}"), excess(after, before));
}

/// `lines` are what the pod is charged, or would be.
pub fn section(kueue: &Kueue, case: &Case, queue: Option<&ClusterQueue>, lines: &[Line]) -> Section {
    let (mut sum, tariff, spec) = (Sum::of_requests(case), kueue.tariff(), &case.pod.spec);
    let (asked, kept) = (amounts(&spec.requests()), amounts(&tariff.without_excluded(spec.requests())));
    sum.add("- excluded from quota", excess(&asked, &kept));

    let inputs = kueue.settings.config.resources.transformations.iter().map(|rule| rule.input.as_str());
    let inputs = BTreeSet::from_iter(inputs.filter(|input| kept.contains_key(*input)));
    let step = match inputs.is_empty() {
        true => "Kueue's device mappings".into(),
        false => format!("Kueue's transformation of {}", Vec::from_iter(inputs).join(", ")),
    };
    let bare = tariff.charge(spec, &Claimed::default()).amounts;
    add_step(&mut sum, &step, &kept, &bare);
    let mut due = tariff.charge(spec, &tariff.claimed(case.pod)).amounts;
    add_step(&mut sum, "the devices of its resource claims", &bare, &due);
    let Some(queue) = queue else {
        sum.total("= what a queue would charge", due);
        return sum.section();
    };
    let (counted, _) = covered(due.clone(), queue);
    sum.add(format!("- ClusterQueue {} has no quota for it", queue.metadata.name), excess(&due, &counted));
    sum.add("+ the pod itself", excess(&counted, &due));
    due = counted;
    sum.total("= charge", due.clone());

    let held = Amounts::from_iter(lines.iter().map(|line| (line.resource.clone(), line.amount)));
    match case.stance {
        Stance::Queued => sum.add("its Workload holds for it", held),
        _ if case.row.importable() && held != due => sum.add("each pod of its set is charged", held),
        _ => {}
    }
    sum.section()
}
