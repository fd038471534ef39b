//! What stays in the queues after an undo, because no run of ours put it there.

use std::collections::HashSet;

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;

use crate::commands::session::{Session, unrecorded};
use crate::handover::kinds as makers;
use crate::handover::record::has_record;
use crate::k8s::object::{Labels, Meta};
use crate::k8s::owner::Owners;
use crate::k8s::resource::Resource;
use crate::k8s::selector::Selector;
use crate::scheduler::writer::Imported;
use crate::text::count;
use crate::verdict::marks::QUEUE;
use crate::verdict::problem::{Code, Codes, Finding};
use crate::verdict::row::Row;
use crate::verdict::sighting::Sighting;
use crate::verdict::target::Target;

#[derive(Default)]
pub struct Left {
    pods: Vec<String>,
    /// Each owner, and whether a change to its template replaces its pods.
    templates: Vec<(String, bool)>,
}

impl Left {
    /// Takes in an owner, if someone else has labelled one of its templates for a queue.
    pub fn note_owner(&mut self, kind: &Resource, meta: &Meta, raw: &str, selector: &Selector) {
        let Some(maker) = makers::served_as(&kind.api_version, &kind.kind) else { return };
        if has_record(meta) || meta.controller().is_some() || !raw.contains(QUEUE) {
            return;
        }
        let owner: Value = serde_json::from_str(raw).unwrap_or_default();
        let mut templates = maker.templates().iter().filter_map(|pointer| owner.pointer(pointer));
        let is_queued = |template: &Value| {
            let labels = Labels::deserialize(&template["metadata"]["labels"]).unwrap_or_default();
            (labels.contains_key(QUEUE) || meta.label(QUEUE).is_some()) && selector.matches(&labels)
        };
        if templates.any(is_queued) {
            self.templates.push((kind.key(&meta.namespace, &meta.name).to_string(), maker.brake().is_some()));
        }
    }

    /// Takes in the pods that the scheduler queued itself. `owners` are theirs, if those have been read.
    pub async fn note_pods(
        &mut self,
        session: &mut Session,
        pods: &[Sighting],
        imported: &[Imported],
        owners: Option<&Owners>,
    ) -> Result<()> {
        let ours: HashSet<&str> = imported.iter().flat_map(|unit| &unit.pods).map(|&at| &*pods[at].pod.uid).collect();
        if !pods.iter().any(|seen| seen.counts() && !ours.contains(&*seen.pod.uid)) {
            return Ok(());
        }
        let mut read = Owners::default();
        if owners.is_none() {
            // What a ReplicaSet or a StatefulSet makes is queued pod by pod, and shows that itself.
            let may_hide = |seen: &&Sighting| {
                let is_apart = seen.pod.controller.as_ref().is_none_or(|owner| owner.api_version == "apps/v1");
                seen.counts() && !is_apart && !ours.contains(&*seen.pod.uid)
            };
            let others = Vec::from_iter(pods.iter().filter(may_hide).map(|seen| &seen.pod));
            read = session.follow(&others, &mut unrecorded).await?;
        }
        let (rows, _) = session.scheduler.verify(pods, owners.unwrap_or(&read), &session.namespaces, Codes::default());
        let is_left = |row: &&Row| {
            let is_handed = row.verdict.is_queued || (row.pod.armed && !row.verdict.has(Code::Terminating));
            is_handed && !row.pod.has_record && !ours.contains(&*row.pod.uid)
        };
        self.pods =
            rows.iter().filter(is_left).map(|row| format!("Pod {}/{}", row.pod.namespace, row.pod.name)).collect();
        Ok(())
    }

    pub fn findings(&self, target: Target) -> Vec<Finding> {
        let or_release =
            if target == Target::Kueue { "; or take it out alive, with `release` in place of `undo`" } else { "" };
        let of_pod = Code::StillQueued.problem(
            format!("{target} queued the pod itself, so undo leaves it in its queue"),
            format!("let it end there, and until then keep its queue and leave its labels alone{or_release}"),
        );
        let of_template = |restarts: bool| {
            let hint = match restarts {
                true => format!(
                    "removing {QUEUE} restarts all its pods, so do that with its next planned rollout, and until then keep its queue"
                ),
                false => format!("remove {QUEUE} from the owner and its template, which restarts nothing"),
            };
            Code::StillQueued.problem(
                "the owner names a queue that no hand-over gave it, so its next pods are queued too",
                hint + or_release,
            )
        };
        let pods = self.pods.iter().map(|title| (title, of_pod.clone()));
        let templates = self.templates.iter().map(|(title, restarts)| (title, of_template(*restarts)));
        pods.chain(templates).map(|(title, problem)| Finding { problem, object: Some(title.clone()) }).collect()
    }

    /// A closing line, unless nothing is left.
    pub fn line(&self, target: Target) -> Option<String> {
        let pods = format!("{} that {target} queued itself", count(self.pods.len(), "pod"));
        let templates = format!("the templates of {}", count(self.templates.len(), "owner"));
        let parts = match (self.pods.is_empty(), self.templates.is_empty()) {
            (true, true) => return None,
            (false, true) => pods,
            (true, false) => templates,
            (false, false) => format!("{pods}, and {templates}"),
        };
        Some(format!("Still queued in scope: {parts}. Keep their queues."))
    }
}
