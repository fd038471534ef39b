//! Owners that a deployment tool keeps equal to a source. A sync that undoes one of our changes would start the rollout.

use serde_json::Value;

use super::kinds::Maker;
use super::marks::{Direction, Marks};
use crate::k8s::loose::Loose;
use crate::k8s::resource::Key;
use crate::verdict::problem::{Code, Problem};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const ARGO_ID: &str = "argocd.argoproj.io/tracking-id";
const HELM_RELEASE: &str = "meta.helm.sh/release-name";
/// What a snapshot has to keep, for the tool to be known.
pub const ANNOTATIONS: [&str; 2] = [ARGO_ID, HELM_RELEASE];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tool {
    ArgoCd,
    Flux,
    Helm,
}

impl Tool {
    fn of(owner: &Value) -> Option<Self> {
        let metadata = &owner["metadata"];
        let has = |key: &str| metadata["labels"][key].is_string() || metadata["annotations"][key].is_string();
        let is_by = |name: &str| {
            metadata["managedFields"].items().iter().any(|entry| entry["manager"].text().starts_with(name))
        };
        if has(ARGO_ID) || has("argocd.argoproj.io/instance") || is_by("argocd") {
            Some(Self::ArgoCd)
        } else if has("kustomize.toolkit.fluxcd.io/name") || has("helm.toolkit.fluxcd.io/name") {
            Some(Self::Flux)
        } else {
            (has(HELM_RELEASE) || metadata["labels"]["app.kubernetes.io/managed-by"] == "Helm").then_some(Self::Helm)
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::ArgoCd => "Argo CD",
            Self::Flux => "Flux",
            Self::Helm => "Helm",
        }
    }
}

/// Whether the source sets the field at this path, as far as the cluster remembers what was applied.
fn declares(owner: &Value, path: &[&str]) -> bool {
    let applied: Value =
        serde_json::from_str(owner["metadata"]["annotations"][LAST_APPLIED].text()).unwrap_or_default();
    // Flux's Helm controller does not tell its own fields from the defaults, so any of them may be in the chart.
    let is_source = |entry: &&Value| entry["operation"] == "Apply" || entry["manager"] == "helm-controller";
    let owns = |entry: &Value| !path.iter().fold(&entry["fieldsV1"], |at, field| &at[format!("f:{field}")]).is_null();
    !path.iter().fold(&applied, |at, field| &at[field]).is_null()
        || owner["metadata"]["managedFields"].items().iter().filter(is_source).any(owns)
}

fn path(pointer: &str) -> Vec<&str> {
    pointer.split('/').skip(1).collect()
}

/// A part of a manifest, as lines of YAML. Every value is quoted, so that none can be read as a number.
fn lines(part: &Value, depth: usize) -> Vec<String> {
    let mut all = Vec::new();
    for (key, value) in part.as_object().into_iter().flatten() {
        let shown = if value.is_object() { String::new() } else { format!(" {value}") };
        all.push(format!("{}{key}:{shown}", "  ".repeat(depth)));
        all.extend(lines(value, depth + 1));
    }
    all
}

/// What the user has to do about the owner's source, for these marks to go on or off with no restart.
pub fn advice(kind: &dyn Maker, key: &Key, owner: &Value, marks: &Marks, direction: Direction) -> Vec<Problem> {
    let Some(tool) = Tool::of(owner) else { return Vec::new() };
    let (name, part) = (tool.name(), lines(&marks.changes(Direction::On, &Value::Null).unwrap_or_default(), 0));
    let hint = match direction {
        Direction::On => "once it is handed over, add this to its source; applying that restarts nothing",
        Direction::Off => {
            "once it is taken back, remove this from its source; applying it again would restart the pods"
        }
    };
    let mut problems = vec![Code::SourceNeedsChange.problem(format!("{name} manages {key}"), hint).with_remedies(part)];

    // Helm acts only when it is told to.
    let brake = kind.brake().map(|brake| path(brake.field));
    let going =
        marks.iter().filter(|_| direction == Direction::Off).map(|(place, key, _)| [path(place), vec![key]].concat());
    if let Some(field) = brake.into_iter().chain(going).find(|field| tool != Tool::Helm && declares(owner, field)) {
        problems.push(Code::SyncMayInterfere.problem(
            format!(
                "the source of {key} sets {}, so a sync by {name} could put that back and restart the pods",
                field.join(".")
            ),
            "suspend its syncing until the source has been changed, and then pass --allow SyncMayInterfere",
        ));
    }
    problems
}
