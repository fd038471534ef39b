//! Drafts a mapping from the pods that run, and says what it could not decide.

pub mod family;
pub mod heirs;
pub mod patches;
pub mod print;
pub mod resource_quotas;
mod rollout;
pub mod sample;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use self::sample::Sample;
use crate::k8s::names::{
    slug, {self},
};
use crate::scheduler::Scheduler;
use crate::text::count;
use crate::verdict::problem::{Code, Problem};
use crate::verdict::row::{Outcome, Row};

/// Words that end the labels by which clusters usually divide their work, the likeliest first.
const LIKELY: [&str; 10] =
    ["queue", "team", "tenant", "project", "group", "department", "cost-center", "owner", "workload", "workload-type"];
/// A label with more values than this tells pods apart, not queues.
const MOST_QUEUES: usize = 100;
/// Errors that lie with the pod, so that no queue could mend them.
const OF_THE_POD: [Code; 8] = [
    Code::QueueConflict,
    Code::WorkloadConflict,
    Code::TemplateMismatch,
    Code::GroupIncomplete,
    Code::OwnerQueued,
    Code::Unsupported,
    Code::ResourceClaims,
    Code::TopologyRequest,
];

/// What a rule picks out pods of its namespaces by.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Mark {
    Label(String, String),
    /// The queue of their Volcano PodGroup.
    GroupQueue(String),
}

struct Rule {
    namespaces: BTreeSet<String>,
    mark: Option<Mark>,
    /// `None` skips.
    queue: Option<String>,
    comment: String,
}

pub struct Draft {
    /// What the queues were chosen by, and what could not be decided.
    pub notes: Vec<String>,
    rules: Vec<Rule>,
    /// The position of the first rule for each namespace and mark.
    first_rules: HashMap<(String, Option<Mark>), usize>,
}

/// The label to go by, and whether its values name queues that exist.
fn choose_label<'a>(scheduler: &dyn Scheduler, pods: &[&'a Sample]) -> Option<(&'a str, bool)> {
    #[derive(Default)]
    struct Tally<'a> {
        carriers: usize,
        naming_queues: usize,
        values: BTreeSet<&'a str>,
    }
    let mut tallies = BTreeMap::<&str, Tally>::new();
    let mut gangs = HashMap::<_, Vec<&Sample>>::new();
    for &pod in pods {
        for (key, value) in pod.labels.iter().filter(|(key, _)| !key.contains("x-k8s.io/")) {
            let tally = tallies.entry(key).or_default();
            tally.carriers += 1;
            tally.naming_queues += usize::from(scheduler.has_queue(&pod.seen.pod.namespace, value));
            tally.values.insert(value);
        }
        if let Some(group) = &pod.seen.pod.group {
            gangs.entry((&pod.seen.pod.namespace, group)).or_default().push(pod);
        }
    }
    // A group has to go to one queue.
    tallies.retain(|key, _| {
        gangs
            .values()
            .all(|members| members.iter().all(|member| member.labels.get(*key) == members[0].labels.get(*key)))
    });
    let likelihood = |key: &str| {
        let end = key.rsplit(['/', '.']).next().unwrap_or_default().trim_end_matches("-name");
        LIKELY.iter().rev().position(|word| end == *word)
    };
    tallies.retain(|key, tally| {
        tally.naming_queues > 0 || (likelihood(key).is_some() && tally.values.len() <= MOST_QUEUES)
    });
    let best = tallies
        .into_iter()
        .max_by_key(|(key, tally)| (tally.naming_queues, tally.carriers, likelihood(key), Reverse(*key)));
    best.map(|(key, tally)| (key, tally.naming_queues > 0))
}

/// A new queue is never called `default` or `root`: both mean something to a scheduler.
fn queue_name(scheduler: &dyn Scheduler, namespace: &str, text: &str) -> String {
    match slug(text) {
        _ if text != "root" && scheduler.has_queue(namespace, text) => text.into(),
        name if matches!(name.as_str(), "default" | "root") => format!("{name}-queue"),
        name => names::queue(text).unwrap_or(name),
    }
}

/// A gang that is spread over several flavors is one too.
fn is_hopeless(row: &Row) -> bool {
    let lies_with_it = |code| OF_THE_POD.contains(&code) || (code == Code::NoMatchingFlavor && row.gang.is_some());
    row.verdict.blocker().is_some_and(|problem| lies_with_it(problem.code))
}

fn explained(problem: &Problem) -> String {
    format!("{}: {}. Hint: {}", problem.code, problem.message, problem.hint)
}

impl Draft {
    /// `label`, if given, is the one to go by.
    pub fn of(scheduler: &dyn Scheduler, samples: &[Sample], label: Option<&str>) -> Self {
        let pods: Vec<&Sample> = samples.iter().filter(|sample| sample.is_work()).collect();
        let chosen = label.map(|key| (key, false)).or_else(|| choose_label(scheduler, &pods));
        let basis = match chosen {
            Some((key, true)) => format!("Queues follow the label {key}, whose values name queues that exist."),
            Some((key, false)) if label.is_some() => format!("Queues follow the label {key}, as asked."),
            Some((key, false)) => format!("Queues follow the label {key}. That is a guess from its name; --queuelabel chooses another."),
            None => "Not decided: no label names queues or looks like a team's, so each namespace gets a queue. --queuelabel chooses a label.".into(),
        };
        Self::by(scheduler, pods, chosen.map(|(key, _)| key), false, basis)
    }

    /// With a queue for each namespace, as ResourceQuotas have it.
    pub fn by_namespace(scheduler: &dyn Scheduler, samples: &[Sample]) -> Self {
        let basis = "Each namespace gets a queue. Pass --from resourcequota both for the mapping and with --queues.";
        Self::by(scheduler, samples.iter().filter(|sample| sample.is_work()).collect(), None, false, basis.into())
    }

    /// With a queue for each of Volcano's. The pods that are in none go by `label`, or else by their namespace.
    pub fn by_pod_group(scheduler: &dyn Scheduler, samples: &[Sample], label: Option<&str>) -> Self {
        let basis =
            "Queues follow those of the pods' PodGroups. Pass --from volcano both for the mapping and with --queues.";
        Self::by(scheduler, samples.iter().filter(|sample| sample.is_work()).collect(), label, true, basis.into())
    }

    fn by(scheduler: &dyn Scheduler, pods: Vec<&Sample>, chosen: Option<&str>, by_group: bool, basis: String) -> Self {
        // By precedence: the queue that a pod names itself, then that of its PodGroup, then the chosen label, then its namespace.
        let mut found = BTreeMap::<_, (BTreeSet<String>, usize)>::new();
        for pod in pods {
            let namespace = &*pod.seen.pod.namespace;
            let by = |key: Option<&str>| pod.labels.get_key_value(key?).filter(|(_, value)| !slug(value).is_empty());
            let label = |(key, value): (&String, &String)| Some(Mark::Label(key.clone(), value.clone()));
            let named = |text: &str| Some(queue_name(scheduler, namespace, text));
            let rule = match (by(scheduler.queue_label()), pod.group_queue.as_ref().filter(|_| by_group), by(chosen)) {
                (Some(own), ..) => (0, label(own), named(own.1).filter(|name| name == own.1)),
                (None, Some(queue), _) => (1, Some(Mark::GroupQueue(queue.clone())), named(queue)),
                (None, None, Some(chosen)) => (2, label(chosen), named(chosen.1)),
                (None, None, None) => (3, None, named(namespace)),
            };
            let (namespaces, pods) = found.entry(rule).or_default();
            namespaces.insert(namespace.into());
            *pods += 1;
        }
        let rules = found.into_iter().map(|((_, mark, queue), (namespaces, pods))| {
            let why = match (&queue, &mark, chosen) {
                (None, ..) => ". Not decided: they name a queue that should not be created; relabel them".into(),
                (_, None, Some(key)) => {
                    format!(". Not decided: they lack {key}, so they get a queue named after their namespace")
                }
                (_, None, None) if by_group => {
                    ". Not decided: they are in no PodGroup, so they get a queue named after their namespace".into()
                }
                _ => String::new(),
            };
            Rule { namespaces, mark, queue, comment: count(pods, "pod") + &why }
        });
        let mut draft = Self { notes: vec![basis], rules: rules.collect(), first_rules: HashMap::new() };
        draft.index();
        draft
    }

    /// Call it whenever the rules have changed.
    fn index(&mut self) {
        self.first_rules.clear();
        for (position, rule) in self.rules.iter().enumerate() {
            for namespace in &rule.namespaces {
                self.first_rules.entry((namespace.clone(), rule.mark.clone())).or_insert(position);
            }
        }
    }

    fn rule_of(&self, sample: &Sample) -> Option<usize> {
        let labels = sample.labels.clone().into_iter().map(|(key, value)| Mark::Label(key, value));
        let marks = labels.chain(sample.group_queue.clone().map(Mark::GroupQueue)).map(Some).chain([None]);
        marks.filter_map(|mark| self.first_rules.get(&(sample.seen.pod.namespace.to_string(), mark))).min().copied()
    }

    pub fn queue_of(&self, sample: &Sample) -> Option<String> {
        self.rules[self.rule_of(sample)?].queue.clone()
    }

    /// Takes in a trial check of the draft: skips what cannot be imported, where a label singles it out, and notes the rest.
    pub fn learn(&mut self, samples: &[Sample], checked: &[Row]) {
        let samples: HashMap<_, &Sample> = samples.iter().map(|sample| (sample.seen.pod.id(), sample)).collect();
        let labels_of = |row: &Row| -> Vec<(&str, &String, &String)> {
            let sample = samples.get(&row.pod.id()).copied().into_iter();
            sample
                .flat_map(|sample| sample.labels.iter().map(|(key, value)| (&*sample.seen.pod.namespace, key, value)))
                .collect()
        };
        let spared: BTreeSet<_> = checked.iter().filter(|row| !is_hopeless(row)).flat_map(labels_of).collect();
        let failed = checked
            .iter()
            .filter(|row| row.outcome() == Outcome::Failed)
            .filter_map(|row| Some((row, &**row.verdict.blocker()?)));
        let mut reach = BTreeMap::<_, usize>::new();
        for (row, problem) in failed.clone() {
            for label in labels_of(row) {
                *reach.entry((label, problem)).or_default() += 1;
            }
        }
        let (mut skips, mut notes) = (BTreeMap::new(), Vec::new());
        for (row, problem) in failed {
            let usable = labels_of(row).into_iter().filter(|label| !spared.contains(label) && !label.2.is_empty());
            match usable.min_by_key(|&label| Reverse(reach.get(&(label, problem)))) {
                Some(label) => skips.extend([(label, problem)]),
                None => notes.push(row),
            }
        }
        let skips = skips.into_iter().map(|((namespace, key, value), problem)| Rule {
            namespaces: [namespace.into()].into(),
            mark: Some(Mark::Label(key.clone(), value.clone())),
            queue: None,
            comment: format!("Not decided, so skipped. {}", explained(problem)),
        });
        self.rules.splice(..0, skips);
        self.index();
        // A rule whose pods are all skipped now would only be reported as unused.
        let used: BTreeSet<usize> = samples.values().filter_map(|sample| self.rule_of(sample)).collect();
        self.rules =
            (0..).zip(self.rules.drain(..)).filter(|(at, _)| used.contains(at)).map(|(_, rule)| rule).collect();
        self.index();
        self.notes.extend(failures(notes));
    }
}

/// What a trial check has against these pods, in one note for each problem.
pub fn failures<'a>(checked: impl IntoIterator<Item = &'a Row>) -> Vec<String> {
    let mut pods = BTreeMap::<_, usize>::new();
    for row in checked.into_iter().filter(|row| row.outcome() == Outcome::Failed) {
        *pods.entry(row.verdict.blocker()).or_default() += 1;
    }
    let note = |(problem, pods): (Option<&Arc<Problem>>, _)| {
        Some(format!("Not decided, for {}. {}", count(pods, "pod"), explained(problem?)))
    };
    pods.into_iter().filter_map(note).collect()
}
