//! Writes drafts as commented YAML that kubectl reads as it was meant.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde_json::{Value, json};

use super::{Draft, Sample};
use crate::k8s::owner::{Link, Owners};
use crate::scheduler::Scheduler;
use crate::scheduler::draft::Manifest;
use crate::text::{clean, count, json_line};
use crate::verdict::target::Target;

fn comment(text: &str) -> String {
    format!("# {}\n", clean(text))
}

/// A string as YAML, quoted unless no version of YAML could take it for anything else.
fn scalar(text: &str) -> String {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    let reserved =
        ["y", "n", "yes", "no", "on", "off", "true", "false", "null"].contains(&text.to_ascii_lowercase().as_str());
    if is_word && !reserved { text.into() } else { json_line(&json!(text)) }
}

fn document(manifest: &Manifest) -> Result<String> {
    // The YAML writer has no way to escape a character that could reorder a line.
    let line = json_line(&manifest.object);
    let body = if line.contains("\\u") { line + "\n" } else { serde_saphyr::to_string(&manifest.object)? };
    Ok(format!("---\n{}{body}", comment(&manifest.comment)))
}

pub fn mapping(draft: &Draft) -> String {
    let mut text =
        comment("A mapping drafted from the running pods. Review it, then run: importer check --mapping FILE");
    text += &comment("Queues that do not exist yet come from: importer suggest --queues");
    text.extend(draft.notes.iter().map(|line| comment(line)));
    for rule in &draft.rules {
        let namespaces: Vec<String> = rule.namespaces.iter().map(|name| scalar(name)).collect();
        text += &format!("\n{}- match:\n    namespaces: [{}]\n", comment(&rule.comment), namespaces.join(", "));
        text.extend(
            rule.label.iter().map(|(key, value)| format!("    labels: {{{}: {}}}\n", scalar(key), scalar(value))),
        );
        text += &rule.queue.as_ref().map_or("  skip: true\n".into(), |queue| format!("  toQueue: {}\n", scalar(queue)));
    }
    if draft.rules.is_empty() {
        text += "\n# No pod in scope needs a queue.\n- skip: true\n";
    }
    text
}

pub fn queues(draft: &Draft, manifests: &[Manifest]) -> Result<String> {
    let mut text = comment(
        "What the mapping from `importer suggest` needs and the cluster lacks. Review it, then run: kubectl apply -f FILE",
    );
    text.extend(draft.notes.iter().map(|line| comment(line)));
    if manifests.is_empty() {
        text += &comment("Nothing is lacking.");
    }
    Ok(text + &manifests.iter().map(document).collect::<Result<String>>()?)
}

/// The patch of an owner's spec, and what applying it does. `None` where its pod template cannot be patched.
fn owner_patch(scheduler: &dyn Scheduler, top: &Link, queue: &str) -> Option<(Value, &'static str)> {
    let template = scheduler.template_patch(queue);
    let on_delete = top.object.is_some_and(|owner| owner.spec.update_strategy.kind == "OnDelete");
    let is = |kind| top.reference.is("apps", kind);
    if top.reference.is("batch", "CronJob") {
        // Kueue queues each Job whole, by the Job's own label.
        let job = if scheduler.target() == Target::Kueue { template } else { json!({"spec": {"template": template}}) };
        Some((json!({"jobTemplate": job}), "Leaves running pods alone: it applies from the next Job on."))
    } else if is("ReplicaSet") || (is("StatefulSet") && on_delete) {
        Some((json!({"template": template}), "Leaves running pods alone: it applies to pods made from now on."))
    } else if is("Deployment") || is("StatefulSet") {
        Some((json!({"template": template}), "RESTARTS PODS: it starts a rollout, which needs spare quota."))
    } else {
        None
    }
}

pub fn owners(scheduler: &dyn Scheduler, draft: &Draft, samples: &[Sample], owners: &Owners) -> Result<String> {
    let mut found = BTreeMap::<_, (Link, BTreeSet<&str>, usize)>::new();
    // A managed pod without our record came from a template that names its queue already.
    for sample in
        samples.iter().filter(|sample| sample.is_work() && (sample.seen.pod.has_record || !sample.seen.pod.armed))
    {
        let pod = &sample.seen.pod;
        let top = pod.chain(owners).pop();
        let queue = Some(&*sample.seen.asks.queue).filter(|queue| !queue.is_empty()).or_else(|| draft.queue_of(sample));
        if let Some((top, queue)) = top.zip(queue) {
            let (_, queues, pods) = found.entry((&*pod.namespace, top.reference)).or_insert((top, BTreeSet::new(), 0));
            queues.insert(queue);
            *pods += 1;
        }
    }
    let mut notes = comment("Patches that queue each owner's next pods. Keep the ones you want, then run:");
    notes += &comment("  kubectl apply --server-side --field-manager=pod-importer -f FILE");
    if scheduler.target() == Target::Kueue {
        notes +=
            &comment("For owners whose pods are imported, `importer hand-over` does the same, and restarts nothing.");
    }
    let mut documents = String::new();
    for ((namespace, reference), (top, queues, pods)) in found {
        let title = format!("{} {namespace}/{} ({})", reference.kind, reference.name, count(pods, "pod"));
        let labelled = |key| top.object.is_some_and(|owner| owner.spec.template.metadata.label(key).is_some());
        let [queue] = Vec::from_iter(queues)[..] else {
            notes += &comment(&format!("Not decided: the pods of {title} go to several queues."));
            continue;
        };
        match owner_patch(scheduler, &top, queue) {
            _ if scheduler.queue_label().is_some_and(labelled) => {}
            _ if top.object.is_none() => notes += &comment(&format!("Not decided: {title} could not be read.")),
            None => {
                notes += &comment(&format!(
                    "Not decided: {title} cannot be patched while it runs; name queue {queue} when it is next submitted."
                ))
            }
            Some((spec, effect)) => {
                let metadata = json!({"name": reference.name, "namespace": namespace});
                let object = json!({"apiVersion": reference.api_version, "kind": reference.kind, "metadata": metadata, "spec": spec});
                documents += &document(&Manifest { comment: format!("{title}. {effect}"), object })?;
            }
        }
    }
    if documents.is_empty() {
        notes += &comment("There is nothing to patch.");
    }
    Ok(notes + &documents)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lookalikes_are_quoted() {
        for text in ["yes", "N", "on", "1.10", "007", "1e3", "0x1f", "1_000", "null", "true"] {
            assert_eq!(scalar(text), format!("\"{text}\""));
            let written = document(&Manifest { comment: "two\nlines".into(), object: json!({"name": text}) }).unwrap();
            assert!(written.ends_with(&format!("# two\\nlines\nname: \"{text}\"\n")), "{written}");
        }
    }
}
