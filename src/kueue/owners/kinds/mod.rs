//! The kinds of owner that Kueue can suspend, and that can be imported whole. Nothing outside a kind's file names it.

mod app_wrapper;
mod job;
mod job_set;
mod kubeflow;
mod ray;
mod spark;
mod train_job;

use std::collections::BTreeMap;

use serde_json::Value;

use crate::k8s::blueprint::{Blueprint, Life, Obstacle};
use crate::k8s::fields::Fields;
use crate::k8s::loose::Loose;
use crate::k8s::object::{Meta, OwnerRef};
use crate::k8s::owner::Link;
use crate::k8s::resource::{Key, Resource, group_of};
use crate::kueue::install::behaviour::{Behaviour, Behaviours};
use crate::scheduler::options::Options;
use crate::verdict::marks::{OWNER_RUN, RUN};

pub const ALL: &[&dyn Suspendable] = &[
    &job::Job,
    &job_set::JobSet,
    &kubeflow::PYTORCH,
    &kubeflow::TENSORFLOW,
    &kubeflow::XGBOOST,
    &kubeflow::PADDLE,
    &kubeflow::JAX,
    &kubeflow::MPI,
    &train_job::TrainJob,
    &ray::RayCluster,
    &ray::RayJob,
    &ray::RayService,
    &app_wrapper::AppWrapper,
    &spark::SparkApplication,
];

/// What an owner's pod sets depend on, besides the owner.
#[derive(Debug, Default)]
pub struct Context {
    pub behaviours: Behaviours,
    /// The objects that blueprints have said they lack, by kind, namespace and name.
    companions: BTreeMap<[String; 3], Value>,
}

impl Context {
    /// Keeps the object if some kind is built from its like, and says whether it is.
    pub fn add(&mut self, kind: &str, raw: &str) -> serde_json::Result<bool> {
        if companion_fields(kind).is_none() {
            return Ok(false);
        }
        let object: Value = serde_json::from_str(raw)?;
        let [namespace, name] = ["namespace", "name"].map(|field| object["metadata"][field].text().to_owned());
        self.companions.insert([kind.into(), namespace, name], object);
        Ok(true)
    }

    fn companion(&self, key: &Key) -> Option<&Value> {
        self.companions.get(&[key.resource.kind.clone(), key.namespace.clone(), key.name.clone()])
    }

    /// What `build` gives on this Kueue. Where the release is unknown, it has to give the same either way.
    fn settled(&self, behaviour: Behaviour, build: impl Fn(bool) -> Value) -> Result<Value, Obstacle> {
        let mut readings = Vec::from_iter(self.behaviours.has(behaviour).possible().iter().map(|&has| build(has)));
        readings.dedup();
        <[Value; 1]>::try_from(readings).map(|[only]| only).map_err(|_| depends_on_release())
    }
}

fn depends_on_release() -> Obstacle {
    Obstacle::new("gets a Workload that differs between releases of Kueue", "say which runs, with --kueue-version")
}

/// `managed_by` is the field by which an owner can leave its pods to another controller than its `own`, as under MultiKueue.
fn managed_elsewhere(managed_by: &Value, own: &str) -> Option<Obstacle> {
    let is_foreign = !["", own].contains(&managed_by.text());
    is_foreign.then(|| Obstacle::new("is managed by another controller", "skip its pods with a rule"))
}

/// The first of a pod's owners that is of this kind, if nothing is above it but a `scheduler` that makes one now and then.
/// Any other owner may get the Workload itself, or undo a suspension.
fn on_top<'a>(chain: &[Link<'a>], kind: &Resource, scheduler: &str) -> Option<Link<'a>> {
    let at = chain.iter().position(|link| link.reference.is_exactly(kind))?;
    let is_top = chain.get(at + 1).is_none_or(|above| above.reference.is(group_of(&kind.api_version), scheduler));
    is_top.then_some(chain[at])
}

/// One kind of owner. Only the first three methods are needed.
pub trait Suspendable: Sync {
    /// Kueue reads a kind in this one version.
    fn resource(&self) -> Resource;

    /// Which pod sets Kueue would derive from the owner, and whether it runs.
    fn read(&self, owner: &Value, context: &Context) -> Blueprint;

    /// What a snapshot has to keep for `read` to give the same verdicts.
    fn fields(&self) -> Fields;

    /// The same for its annotations.
    fn annotations(&self) -> &'static [&'static str] {
        &[]
    }

    /// The kinds that `read` may say it lacks, and what a snapshot keeps of them.
    fn companions(&self) -> &'static [(&'static str, Fields)] {
        &[]
    }

    /// What a pod's labels call its set, where the kind has several.
    fn role_of<'a>(&self, _pod: &'a Meta) -> Option<&'a str> {
        None
    }

    /// The owner of this kind among a pod's owners, if Kueue would give the Workload to it and not to one above it.
    fn pick<'a>(&self, chain: &[Link<'a>]) -> Option<Link<'a>> {
        on_top(chain, &self.resource(), "")
    }

    /// What `--whole` calls it.
    fn words(&self) -> Vec<String> {
        vec![self.resource().kind.to_lowercase()]
    }

    /// Whether the user has asked for the owner that was picked from this chain.
    fn is_wanted(&self, options: &Options, _chain: &[Link]) -> bool {
        options.whole.contains(&self.words()[0])
    }

    /// How a hint tells the user to ask for it.
    fn flag(&self) -> String {
        format!("--whole {}", self.words()[0])
    }

    /// What its users call the size of its pod sets.
    fn size_words(&self) -> &'static str {
        "number of replicas"
    }

    /// What a release needs to have an integration for it at all.
    fn needs(&self) -> Option<Behaviour> {
        None
    }

    /// Whether the first release imported it too, and so has its own rules for it.
    fn is_of_first_release(&self) -> bool {
        false
    }
}

impl dyn Suspendable {
    pub fn parse(&self, raw: &str, context: &Context) -> serde_json::Result<Blueprint> {
        Ok(self.read(&serde_json::from_str(raw)?, context))
    }

    pub fn life(&self, raw: &str) -> serde_json::Result<Life> {
        Ok(self.parse(raw, &Context::default())?.life)
    }

    /// Kueue's webhook that judges the patch which arms it.
    pub fn webhook(&self) -> String {
        format!("v{}.kb.io", self.resource().kind.to_lowercase())
    }

    /// Its name in Kueue's configuration.
    pub fn integration(&self) -> String {
        let Resource { api_version, kind, .. } = self.resource();
        format!("{}/{}", group_of(&api_version), kind.to_lowercase())
    }

    /// The label by which an undo finds its Workload.
    pub fn run_label(&self) -> &'static str {
        if self.is_of_first_release() { RUN } else { OWNER_RUN }
    }
}

pub fn of(owner: &OwnerRef) -> Option<&'static dyn Suspendable> {
    ALL.iter().copied().find(|kind| owner.is_exactly(&kind.resource()))
}

pub fn served_as(api_version: &str, kind: &str) -> Option<&'static dyn Suspendable> {
    of(&OwnerRef { api_version: api_version.into(), kind: kind.into(), ..OwnerRef::default() })
}

pub fn companion_fields(kind: &str) -> Option<Fields> {
    ALL.iter().flat_map(|owner| owner.companions()).find(|(name, _)| *name == kind).map(|&(_, fields)| fields)
}

/// The owner that could be imported whole for a pod with these owners, and its kind.
pub fn adoptable<'a>(chain: &[Link<'a>]) -> Option<(&'static dyn Suspendable, Link<'a>)> {
    ALL.iter().find_map(|&kind| Some((kind, kind.pick(chain)?)))
}

/// The same, if the user has asked for it.
pub fn wanted<'a>(chain: &[Link<'a>], options: &Options) -> Option<Link<'a>> {
    adoptable(chain).filter(|(kind, _)| kind.is_wanted(options, chain)).map(|(_, owner)| owner)
}
