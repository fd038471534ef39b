//! Rules that send a pod to a queue, or leave it out.

mod file;
mod index;
mod trace;
pub mod veil;

use self::index::Index;
use self::veil::veiled;
use crate::k8s::object::Labels;
use crate::k8s::pod::Pod;
use crate::k8s::selector::Selector;
use crate::scheduler::ties::GroupQueue;
use crate::verdict::problem::Codes;

/// Every part that is given must hold.
#[derive(Debug, Default)]
struct Match {
    labels: Labels,
    annotations: Labels,
    priority_class_name: Option<String>,
    resources: Vec<String>,
    namespaces: Vec<String>,
    selector: Selector,
    owner_kind: Option<String>,
    group_queues: Vec<String>,
}

/// An empty value also matches an absent key, as it does in Kueue's importer. A snapshot has an annotation's digest.
fn carries(have: &Labels, wanted: &Labels) -> bool {
    wanted.iter().all(|(key, value)| {
        let have = have.get(key).map_or("", String::as_str);
        have == value || (have.starts_with("sha256:") && veiled(value).is_some_and(|digest| digest == have))
    })
}

impl Match {
    /// A PodGroup that was not seen may be in any queue.
    fn may_be_in(&self, group: GroupQueue) -> bool {
        self.group_queues.is_empty()
            || group == GroupQueue::Unknown
            || self.group_queues.iter().any(|name| group == GroupQueue::Named(name))
    }

    fn holds(&self, pod: &Pod, group: GroupQueue) -> bool {
        let meta = &pod.metadata;
        carries(&meta.labels, &self.labels)
            && carries(&meta.annotations, &self.annotations)
            && (self.namespaces.is_empty() || self.namespaces.contains(&meta.namespace))
            && self.selector.matches(&meta.labels)
            && self.priority_class_name.as_ref().is_none_or(|name| *name == pod.spec.priority_class_name)
            && self.owner_kind.as_ref().is_none_or(|kind| meta.controller().is_some_and(|owner| owner.kind == *kind))
            && self.resources.iter().all(|resource| pod.spec.asks_for(resource))
            && self.may_be_in(group)
    }
}

#[derive(Debug)]
enum Action {
    Queue(String),
    QueueFromLabel(String),
    QueueFromPodGroup,
    Skip,
}

#[derive(Debug)]
struct Rule {
    when: Match,
    action: Action,
    allow: Codes,
    /// Where the rule was written, for messages.
    origin: String,
}

/// The first rule that matched a pod.
#[derive(Debug, PartialEq, Eq)]
pub struct Matched<'a> {
    /// From 1.
    pub rule: u32,
    /// `None` for a skip.
    pub queue: Option<&'a str>,
    /// Whether the rule goes by a PodGroup that was not seen. There is no queue then, and no later rule may be tried.
    pub is_undecided: bool,
    pub allow: Codes,
}

#[derive(Debug, Default)]
pub struct Mapping {
    rules: Vec<Rule>,
    index: Option<Index>,
    /// Pods without this label are out of scope.
    pub label: Option<String>,
}

impl Rule {
    fn for_value(label: &str, value: &str, queue: &str, origin: String) -> Self {
        let when = Match { labels: [(label.into(), value.into())].into(), ..Match::default() };
        Self { when, action: Action::Queue(queue.into()), allow: Codes::default(), origin }
    }
}

impl Mapping {
    fn new(rules: Vec<Rule>, label: Option<&str>) -> Self {
        Self { index: Index::of(&rules), rules, label: label.map(String::from) }
    }

    /// Maps a label's values to queues; with no pairs, each value is its own queue.
    pub fn for_label(label: &str, pairs: &[(String, String)]) -> Self {
        let pair = |(value, queue): &(String, String)| {
            Rule::for_value(label, value, queue, format!("--queuemapping {value}={queue}"))
        };
        let mut rules: Vec<Rule> = pairs.iter().map(pair).collect();
        if rules.is_empty() {
            let action = Action::QueueFromLabel(label.into());
            rules.push(Rule {
                when: Match::default(),
                action,
                allow: Codes::default(),
                origin: format!("--queuelabel {label}"),
            });
        }
        Self::new(rules, Some(label))
    }

    fn try_rule<'a>(&'a self, position: usize, pod: &'a Pod, group: GroupQueue<'a>) -> Option<Matched<'a>> {
        let rule = self.rules.get(position).filter(|rule| rule.when.holds(pod, group))?;
        let goes_by_group = !rule.when.group_queues.is_empty() || matches!(rule.action, Action::QueueFromPodGroup);
        let is_undecided = goes_by_group && group == GroupQueue::Unknown;
        let queue = match &rule.action {
            _ if is_undecided => None,
            Action::QueueFromPodGroup => Some(group.name()?),
            Action::Queue(queue) => Some(queue.as_str()),
            Action::QueueFromLabel(key) => Some(pod.metadata.label(key).filter(|value| !value.is_empty())?),
            Action::Skip => None,
        };
        Some(Matched { rule: position as u32 + 1, queue, is_undecided, allow: rule.allow })
    }

    /// `group` is the queue of the pod's Volcano PodGroup.
    pub fn first_match<'a>(&'a self, pod: &'a Pod, group: GroupQueue<'a>) -> Option<Matched<'a>> {
        let Some(index) = &self.index else {
            return (0..self.rules.len()).find_map(|at| self.try_rule(at, pod, group));
        };
        let first_in = |positions: &Vec<usize>| positions.iter().find_map(|&at| self.try_rule(at, pod, group));
        index.candidates(pod).filter_map(first_in).min_by_key(|matched| matched.rule)
    }

    /// Whether a rule wants an annotation's value that is too much like a document to be in a snapshot.
    pub fn matches_on_documents(&self) -> bool {
        self.rules.iter().flat_map(|rule| rule.when.annotations.values()).any(|value| veiled(value).is_none())
    }

    /// The namespaces that the rules name, if every rule that imports names some.
    pub fn namespaces(&self) -> Option<Vec<String>> {
        let importing: Vec<&Rule> = self.rules.iter().filter(|rule| !matches!(rule.action, Action::Skip)).collect();
        let named = !importing.is_empty() && importing.iter().all(|rule| !rule.when.namespaces.is_empty());
        named.then(|| importing.iter().flat_map(|rule| rule.when.namespaces.clone()).collect())
    }

    pub fn origin(&self, rule: u32) -> &str {
        self.rules.get(rule as usize - 1).map_or("", |rule| &rule.origin)
    }

    /// Whether the rule is the last, and matches every pod.
    pub fn is_closing(&self, rule: u32) -> bool {
        rule as usize == self.rules.len() && self.rules.last().is_some_and(|last| last.when.is_empty())
    }

    /// The rules that ought to match some pod in these namespaces, which are sorted. A closing catch-all need not.
    pub fn expected(&self, namespaces: &[String]) -> impl Iterator<Item = u32> {
        let applies = |rule: &Rule| {
            rule.when.namespaces.is_empty()
                || rule.when.namespaces.iter().any(|name| namespaces.binary_search(name).is_ok())
        };
        (1..)
            .zip(&self.rules)
            .filter(move |&(number, rule)| applies(rule) && !self.is_closing(number))
            .map(|(number, _)| number)
    }
}

impl Match {
    fn is_empty(&self) -> bool {
        self.labels.is_empty()
            && self.annotations.is_empty()
            && self.resources.is_empty()
            && self.namespaces.is_empty()
            && self.selector.is_empty()
            && self.priority_class_name.is_none()
            && self.owner_kind.is_none()
            && self.group_queues.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    const DEMANDS: [&str; 13] = [
        "labels: {a: x}",
        "labels: {a: y, b: x}",
        "labels: {b: ''}",
        "selector: 'a in (x,z),!c'",
        "selector: 'b'",
        "annotations: {n: x}",
        "annotations: {n: y}",
        "namespaces: [x, y]",
        "namespaces: [z]",
        "priorityClassName: x",
        "ownerKind: x",
        "resources: [cpu]",
        "podGroupQueues: [x, z]",
    ];

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_index_finds_the_rule_that_trying_each_finds(
            rules in prop::collection::vec(prop::sample::subsequence(&DEMANDS, 2..5), 20..40),
            words in prop::collection::vec("[xyz]", 6),
        ) {
            let rule = |mut demands: Vec<&str>| {
                demands.dedup_by_key(|demand| demand.split(':').next());
                format!("- {{match: {{{}}}, toQueue: q}}\n", demands.join(", "))
            };
            let indexed = Mapping::parse(&rules.into_iter().map(rule).collect::<String>(), "m", None).unwrap();
            let pod = json!({"spec": {"priorityClassName": words[0]}, "metadata": {"namespace": words[1],
                "labels": {"a": words[2], &words[3].replace('y', "b"): "x"}, "annotations": {"n": veiled(&words[4])},
                "ownerReferences": [{"kind": words[5], "controller": true}]}});
            let pod: Pod = serde_json::from_str(&pod.to_string()).unwrap();
            let found = indexed.first_match(&pod, GroupQueue::Named(&words[1])).map(|matched| matched.rule);
            prop_assert_eq!(found, Mapping { index: None, ..indexed }.first_match(&pod, GroupQueue::Named(&words[1])).map(|matched| matched.rule));
        }
    }
}
