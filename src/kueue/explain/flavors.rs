//! Why each flavor of a ClusterQueue was taken for a pod, or passed over.

use crate::k8s::object::Labels;
use crate::kueue::Kueue;
use crate::kueue::api::{ClusterQueue, Flavor, ResourceGroup};
use crate::kueue::charge::flavor::{Candidate, Merit, selectable};
use crate::scheduler::explanation::{Case, Section, Stance};
use crate::verdict::placement::Line;

/// The first of the flavor's labels that the node lacks.
fn mismatch(flavor: &Flavor, name: &str, node: &Labels) -> Option<String> {
    let (key, wanted) = flavor.spec.node_labels.iter().find(|(key, wanted)| node.get(*key) != Some(wanted))?;
    let has = node.get(key).map_or("no such label".into(), |value| format!("{key}={value}"));
    Some(format!("it is for nodes with {key}={wanted}, and node {name} has {has}"))
}

/// Why a flavor that fits the node lost to the `taken` one. The tests come in the order of `Merit`.
fn lost_to(taken: &str, theirs: Merit, own: Merit) -> String {
    if theirs.suits && !own.suits {
        "a flavor with a topology is for the pods that ask for one, and only for those".into()
    } else if theirs.is_tolerated && !own.is_tolerated {
        "the pod does not tolerate its nodeTaints".into()
    } else if own.labels < theirs.labels {
        format!("{taken} fits the node too, and has more nodeLabels")
    } else if theirs.has_quota && !own.has_quota {
        "it has no quota for some of what the pod asks for".into()
    } else {
        format!("{taken} fits as well, and comes first")
    }
}

struct Choice<'a> {
    kueue: &'a Kueue,
    case: &'a Case<'a>,
    requested: Vec<&'a str>,
    in_cohort: bool,
    taken: Option<Candidate<'a>>,
}

impl Choice<'_> {
    fn why(&self, candidate: &Candidate) -> String {
        let (spec, flavor) = (&self.case.pod.spec, candidate.flavor);
        let node = self.kueue.nodes.get(&spec.node_name).map(|node| &node.labels);
        let wrong = node.and_then(|node| mismatch(flavor, &spec.node_name, node));
        let merit = |candidate: &Candidate| candidate.merit(spec, &self.requested, self.in_cohort);
        let is_queued = self.case.stance == Stance::Queued;
        if self.taken.as_ref().is_some_and(|taken| taken.quotas.name == candidate.quotas.name) {
            let labels = Vec::from_iter(flavor.spec.node_labels.iter().map(|(key, value)| format!("{key}={value}")));
            return match (wrong, node) {
                (Some(wrong), _) => format!("taken, though {wrong}"),
                (None, None) if is_queued => "taken: its Workload was admitted on it".into(),
                (None, None) => "taken: the node is unknown, and the pod's selectors leave no other".into(),
                (None, Some(_)) if labels.is_empty() => "taken: it has no nodeLabels, so it fits any node".into(),
                (None, Some(_)) => format!("taken: node {} has {}", spec.node_name, labels.join(", ")),
            };
        }
        let why = match (wrong, &self.taken) {
            (Some(wrong), _) => wrong,
            (None, Some(taken)) if is_queued => format!("its Workload was admitted on {}", taken.quotas.name),
            (None, Some(taken)) if node.is_some() => lost_to(&taken.quotas.name, merit(taken), merit(candidate)),
            _ if node.is_none() && !selectable(flavor, spec) => "the pod's selectors rule it out".into(),
            _ if !merit(candidate).is_tolerated => "the pod does not tolerate its nodeTaints".into(),
            _ => return "possible, but none could be chosen".into(),
        };
        format!("passed over: {why}")
    }
}

fn rows_of(
    kueue: &Kueue,
    case: &Case,
    queue: &ClusterQueue,
    group: &ResourceGroup,
    lines: &[Line],
) -> Vec<Vec<String>> {
    let asked = kueue.tariff().charge(&case.pod.spec, &kueue.tariff().claimed(case.pod)).amounts;
    let is_requested = |name: &&str| *name == "pods" || asked.get(*name).is_some_and(|&amount| amount > 0);
    let requested = Vec::from_iter(group.covered_resources.iter().map(String::as_str).filter(is_requested));
    if requested.is_empty() {
        return Vec::new();
    }
    let candidate = |quotas| Candidate::of(kueue, quotas, &case.pod.metadata);
    let charged_to = lines.iter().find(|line| group.covered_resources.contains(&line.resource));
    let taken = charged_to.and_then(|line| group.flavors.iter().find(|quotas| quotas.name == line.flavor));
    let (resources, in_cohort) = (requested.join(", "), !queue.spec.cohort_name.is_empty());
    let choice = Choice { kueue, case, requested, in_cohort, taken: taken.and_then(candidate) };
    let mut rows = Vec::new();
    for quotas in &group.flavors {
        let why = candidate(quotas).map_or("it does not exist".into(), |candidate| choice.why(&candidate));
        rows.push(vec![quotas.name.clone(), resources.clone(), why]);
    }
    rows
}

/// `lines` are what the pod is charged, or would be.
pub fn section(kueue: &Kueue, case: &Case, queue: &ClusterQueue, lines: &[Line]) -> Section {
    let rows = queue.spec.resource_groups.iter().flat_map(|group| rows_of(kueue, case, queue, group, lines));
    Section::table("Flavors", &["FLAVOR", "FOR", "RESULT"], rows.collect())
}
