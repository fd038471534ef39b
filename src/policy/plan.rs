//! A reviewed report from `check -o json`, which `import --plan` is held to. This is a stored format.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow, ensure};
use serde::Deserialize;

use crate::handover::proposal::{Proposal, State};
use crate::k8s::cluster_name::ClusterName;
use crate::k8s::names;
use crate::k8s::object::Labels;
use crate::k8s::quantity::{Quantities, amounts};
use crate::scheduler::options::Options;
use crate::verdict::judged::Judged;
use crate::verdict::listed::Listed;
use crate::verdict::placement::{Placement, flavors};
use crate::verdict::problem::{Allowed, Code, Codes, Problem};
use crate::verdict::row::{Outcome, Row};
use crate::verdict::target::Target;
use crate::verdict::{Verdict, trust};

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Document {
    version: u32,
    command: String,
    target: Option<Target>,
    options: Option<Options>,
    cluster: Option<ClusterName>,
    #[serde(default)]
    hand_overs: Vec<Reviewed>,
    #[serde(default)]
    moves: Vec<Removed>,
    pods: Vec<Entry>,
}

/// What becomes of the work that a webhook refused when the plan was made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Refusals {
    Stand,
    /// It counts as planned. Nothing may be written by such a plan, which nobody has reviewed.
    Lifted,
}

impl Document {
    /// Says whether there were any.
    fn lift_refusals(&mut self) -> bool {
        let is_refusal = |code: &Option<String>| code.as_deref() == Some(Code::WebhookRefuses.name());
        let mut were_any = false;
        for entry in self.pods.iter_mut().filter(|entry| is_refusal(&entry.code)) {
            (entry.outcome, were_any) = (Outcome::Importable, true);
        }
        for owner in self.hand_overs.iter_mut().filter(|owner| is_refusal(&owner.code)) {
            (owner.state, were_any) = (State::Planned, true);
        }
        were_any
    }
}

/// The Workloads that a repair would remove.
#[derive(Debug, Deserialize)]
struct Removed {
    workloads: Vec<String>,
}

/// A hand-over that the plan shows.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reviewed {
    #[serde(flatten)]
    title: Title,
    uid: String,
    local_queue: String,
    state: State,
    code: Option<String>,
    allowed: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Title {
    kind: String,
    namespace: String,
    name: String,
}

/// What the reviewer saw allowed stays allowed.
fn codes(names: &[String]) -> Codes {
    names.iter().filter_map(|name| name.parse::<Allowed>().ok()).map(|allowed| allowed.0).collect()
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub namespace: String,
    pub name: String,
    uid: String,
    pub outcome: Outcome,
    code: Option<String>,
    /// Its whole owner or its group.
    unit: Option<String>,
    local_queue: Option<String>,
    pub cluster_queue: Option<String>,
    priority: Option<i32>,
    #[serde(default)]
    pub flavors: Labels,
    #[serde(default)]
    pub usage: Quantities,
    #[serde(default)]
    pub allowed: Vec<String>,
    #[serde(default)]
    pub warnings: Vec<String>,
}

#[derive(Debug)]
pub struct Plan {
    pub target: Option<Target>,
    pub options: Option<Options>,
    pub cluster: ClusterName,
    /// The code of each pod that it would not import.
    pub refused: Vec<String>,
    /// Whether it has work only because refusals were lifted.
    pub was_refused: bool,
    /// The pods that it would import or found imported, by namespace and name.
    pods: BTreeMap<String, BTreeMap<String, Entry>>,
    /// By the owner's UID.
    hand_overs: BTreeMap<String, Reviewed>,
    /// The holders that it would remove, as `namespace/name`.
    removed: BTreeSet<String>,
}

/// A plan can be edited, so it passes the checks that the flags would.
fn check_options(options: &Options) -> Result<(), String> {
    for (key, value) in &options.add_labels {
        trust::check_added_label(key, value)?;
    }
    options.exclude_resource_prefixes.iter().try_for_each(|prefix| names::resource_prefix(prefix).map(drop))?;
    options.kueue_version.map_or(Ok(()), |release| release.supported().map(drop))
}

impl Entry {
    fn is_planned(&self) -> bool {
        matches!(self.outcome, Outcome::Importable | Outcome::Imported | Outcome::AlreadyImported)
    }

    fn check(&self) -> Result<(), String> {
        names::namespace(&self.namespace)?;
        self.allowed.iter().try_for_each(|code| code.parse::<Allowed>().map(drop))?;
        match self.queue() {
            _ if !self.is_planned() => Ok(()),
            Some(queue) => names::queue(queue).map(drop),
            None => Err("there is no localQueue or clusterQueue".into()),
        }
    }

    pub fn queue(&self) -> Option<&str> {
        self.local_queue.as_deref().or(self.cluster_queue.as_deref())
    }

    pub fn is_alone(&self) -> bool {
        self.unit.is_none()
    }

    pub fn allowed(&self) -> Codes {
        codes(&self.allowed)
    }

    fn difference(&self, now: &Placement) -> Option<&'static str> {
        let same_flavors = flavors(&now.lines)
            .into_iter()
            .eq(self.flavors.iter().map(|(name, flavor)| (name.as_str(), flavor.as_str())));
        let differences = [
            (self.queue() != Some(&now.queue) || self.cluster_queue != now.cluster_queue, "queue"),
            (!same_flavors, "flavor"),
            (!now.lines.iter().map(|line| (line.resource.clone(), line.amount)).eq(amounts(&self.usage)), "usage"),
            (self.priority != now.priority.as_ref().map(|priority| priority.value), "priority"),
        ];
        differences.into_iter().find(|(differs, _)| *differs).map(|(_, what)| what)
    }
}

impl Plan {
    /// It has to be the report of one of these `commands`.
    pub fn read(json: impl std::io::Read, commands: &[&str], refusals: Refusals) -> Result<Self> {
        let mut document: Document = serde_json::from_reader(json)?;
        let was_refused = refusals == Refusals::Lifted && document.lift_refusals();
        ensure!(
            matches!(document.version, 1 | 2),
            "it has version {}, which only a later release reads",
            document.version
        );
        ensure!(commands.contains(&&*document.command), "it is the report of another command");
        document.options.as_ref().map_or(Ok(()), check_options).map_err(|cause| anyhow!("in its options, {cause}"))?;
        let (mut pods, mut refused) = (BTreeMap::<_, BTreeMap<_, _>>::new(), Vec::new());
        for entry in document.pods {
            entry.check().map_err(|cause| anyhow!("in the entry for {}/{}, {cause}", entry.namespace, entry.name))?;
            let namespace = pods.entry(entry.namespace.clone()).or_default();
            if entry.is_planned() {
                namespace.insert(entry.name.clone(), entry);
            } else {
                refused.extend(entry.code);
            }
        }
        for Reviewed { title, .. } in &document.hand_overs {
            names::namespace(&title.namespace)
                .map_err(|cause| anyhow!("in the hand-over of {} {}, {cause}", title.kind, title.name))?;
        }
        let passed =
            document.hand_overs.into_iter().filter(|owner| !matches!(owner.state, State::Failed | State::Skipped));
        let hand_overs = passed.map(|owner| (owner.uid.clone(), owner)).collect();
        let cluster = document.cluster.unwrap_or_default();
        let removed = document.moves.into_iter().flat_map(|leg| leg.workloads).collect();
        Ok(Self {
            removed,
            target: document.target,
            options: document.options,
            cluster,
            refused,
            was_refused,
            pods,
            hand_overs,
        })
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.pods.values().flat_map(BTreeMap::values)
    }

    /// Each owner that it would hand over, and into which queue.
    pub fn hand_overs(&self) -> BTreeMap<String, &str> {
        let title = |Title { kind, namespace, name }: &Title| format!("{kind} {namespace}/{name}");
        let due = self.hand_overs.values().filter(|owner| owner.state == State::Planned);
        due.map(|owner| (title(&owner.title), owner.local_queue.as_str())).collect()
    }

    /// A holder or an owner may be in a namespace where the plan has no pod.
    pub fn namespaces(&self) -> Vec<String> {
        let mut all = BTreeSet::from_iter(self.pods.keys().map(String::as_str));
        all.extend(self.removed.iter().filter_map(|holder| Some(holder.split_once('/')?.0)));
        all.extend(self.hand_overs.values().map(|owner| owner.title.namespace.as_str()));
        all.into_iter().map(String::from).collect()
    }

    pub fn removes(&self, holder: &str) -> bool {
        self.removed.contains(holder)
    }

    /// A pod that has been replaced under its name is another pod.
    pub fn entry(&self, pod: &Listed) -> Option<&Entry> {
        self.pods.get(&*pod.namespace)?.get(&*pod.name).filter(|entry| entry.uid == *pod.uid)
    }

    /// How an import of the pod would depart from what was reviewed.
    pub fn departure(&self, judged: &Judged) -> Option<Problem> {
        let entry = self.entry(&judged.pod)?;
        let is_split_off = !entry.is_alone() && judged.taken_with.is_none() && judged.pod.group.is_none();
        let what = entry.difference(judged.placement.as_ref()?).or(is_split_off.then_some("gang"))?;
        Some(Code::PlanChanged.problem(
            format!("the pod's {what} would not be what the plan shows"),
            "make a new plan, and have it reviewed",
        ))
    }

    /// Lets only those hand-overs go ahead that were reviewed, and only into the queue that was.
    pub fn hold(&self, proposals: &mut [Proposal]) {
        for proposal in proposals.iter_mut().filter(|proposal| proposal.progress == State::Planned) {
            let hint = "make a new plan, and have it reviewed";
            match self.hand_overs.get(&proposal.hand_over.uid) {
                Some(reviewed) if reviewed.local_queue == proposal.hand_over.queue => {
                    proposal.allow(codes(&reviewed.allowed))
                }
                Some(_) => proposal
                    .verdict
                    .insist(Code::PlanChanged.problem("the owner's queue would not be what the plan shows", hint)),
                None => proposal.verdict.insist(Code::NotInPlan.problem("the plan does not hand the owner over", hint)),
            }
        }
    }

    /// Rows for the planned pods of these namespaces that were not seen.
    pub fn gone(&self, rows: &[Row], namespaces: &[String]) -> Vec<Row> {
        let seen: BTreeSet<(&str, &str)> = rows.iter().map(|row| row.pod.id()).collect();
        let planned = namespaces.iter().filter_map(|namespace| self.pods.get(namespace)).flat_map(BTreeMap::values);
        let row = |entry: &Entry| Row {
            pod: Listed {
                namespace: entry.namespace.as_str().into(),
                name: entry.name.as_str().into(),
                uid: entry.uid.as_str().into(),
                ..Listed::default()
            },
            verdict: Verdict { problems: vec![Problem::pod_gone().into()], ..Verdict::default() },
            ..Row::default()
        };
        planned.filter(|entry| !seen.contains(&(&*entry.namespace, &*entry.name))).map(row).collect()
    }
}
