//! How a verdict on one pod came about, in words and tables.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;

use crate::k8s::loose::Loose;
use crate::k8s::owner::Owners;
use crate::k8s::pod::{Container, Pod};
use crate::k8s::quantity::{Amounts, Quantities, amounts, spell};
use crate::verdict::row::Row;

/// All that is known of the pod.
pub struct Case<'a> {
    pub pod: &'a Pod,
    /// The same pod, for what `Pod` does not keep.
    pub whole: &'a Value,
    pub row: &'a Row,
    pub owners: &'a Owners,
    pub stance: Stance,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stance {
    /// It is in a queue, and the row is that of `verify`.
    Queued,
    /// It is outside the queues, the mapping names one for it, and the row is that of `check`.
    Mapped,
    Outside,
}

pub trait Explainer {
    /// The queue, the charge, and what could stop the pod.
    fn account_for(&self, case: &Case) -> Vec<Section>;
}

/// Sentences, and then a table if there are rows.
#[derive(Debug, Default, Serialize)]
pub struct Section {
    pub title: &'static str,
    pub lines: Vec<String>,
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Section {
    pub fn saying(title: &'static str, lines: Vec<String>) -> Self {
        Self { title, lines, ..Self::default() }
    }

    pub fn table(title: &'static str, header: &[&str], rows: Vec<Vec<String>>) -> Self {
        Self { title, lines: Vec::new(), header: header.iter().map(ToString::to_string).collect(), rows }
    }

    /// `dangers` are the scheduler's own, each as its cause and what follows. Those that end alike are told together.
    pub fn of_dangers(stance: Stance, dangers: Vec<[String; 2]>) -> Self {
        let mut lines = Vec::new();
        for alike in dangers.chunk_by(|[_, fate], [_, other]| fate == other) {
            lines.push(format!("{} if:", alike[0][1]));
            lines.extend(alike.iter().map(|[cause, _]| format!("- {cause}")));
        }
        lines.push("Like any pod, it stops if its node is drained or lost, or kube-scheduler preempts it.".into());
        let title = if stance == Stance::Mapped { "What could stop it, once imported" } else { "What could stop it" };
        Self::saying(title, lines)
    }
}

/// The arithmetic of a charge: a line for each term or subtotal.
#[derive(Default)]
pub struct Sum(Vec<(String, Amounts)>);

impl Sum {
    /// The terms of `PodSpec::requests`, and its result.
    pub fn of_requests(Case { pod, whole, .. }: &Case) -> Self {
        let (spec, mut sum) = (&pod.spec, Self::default());
        let asked = |container: &Container| {
            amounts(&Quantities::from_iter(container.requests().map(|(name, quantity)| (name.clone(), quantity))))
        };
        for (container, written) in spec.containers.iter().zip(whole["spec"]["containers"].items()) {
            sum.add(format!("+ container {}", written["name"].text()), asked(container));
        }
        for (container, written) in spec.init_containers.iter().zip(whole["spec"]["initContainers"].items()) {
            let term = match (written["name"].text(), container.is_sidecar()) {
                (name, true) => format!("+ sidecar {name}"),
                (name, false) => format!("or, where more, init container {name} and the sidecars before it"),
            };
            sum.add(term, asked(container));
        }
        sum.add("or, in their place, the pod's own requests", amounts(&spec.resources.requests));
        sum.add("+ overhead of its RuntimeClass", amounts(&spec.overhead));
        sum.total("= requests", amounts(&spec.requests()));
        sum
    }

    /// A term, unless it is empty.
    pub fn add(&mut self, term: impl Into<String>, amounts: Amounts) {
        if !amounts.is_empty() {
            self.total(term, amounts);
        }
    }

    pub fn total(&mut self, term: impl Into<String>, amounts: Amounts) {
        self.0.push((term.into(), amounts));
    }

    /// A column for each resource.
    pub fn section(self) -> Section {
        let resources = BTreeSet::from_iter(self.0.iter().flat_map(|(_, amounts)| amounts.keys().map(String::as_str)));
        let mut rows = Vec::new();
        for (term, amounts) in &self.0 {
            let cell = |resource: &&str| amounts.get(*resource).map(|&amount| spell(resource, amount));
            rows.push(
                [term.clone()].into_iter().chain(resources.iter().map(|r| cell(r).unwrap_or_default())).collect(),
            );
        }
        Section::table("Charge", &Vec::from_iter(["TERM"].into_iter().chain(resources)), rows)
    }
}
