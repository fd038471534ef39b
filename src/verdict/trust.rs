//! What an import may write on a pod or an owner, and so what its record may say.
//!
//! Anyone who can edit a pod can edit its record, and `undo` writes what the record says. So a record that is read back
//! has to pass the checks that a flag would, and one that fails them is never acted on.

use super::marks::{
    GROUP_NAME, MANAGED, OF_FORMED_GROUP, PARENT, PREBUILT, PREVIOUS, PRIORITY_CLASS, QUEUE, RETRIABLE, ROLE_HASH,
    VOLCANO_GROUP, VOLCANO_QUEUE, VOLCANO_SHIELD,
};
use super::problem::{Code, Problem};
use super::record::{Record, Unreadable};
use super::target::Target;
use crate::k8s::names;
use crate::k8s::object::Meta;
use crate::text::shell;

/// The labels, annotations and finalizers by which a record is known to be that of an import into each target.
pub fn keys_of(target: Target) -> &'static [&'static str] {
    match target {
        Target::Kueue => &[MANAGED, QUEUE, ROLE_HASH],
        Target::Volcano => &[VOLCANO_GROUP, VOLCANO_QUEUE],
    }
}

/// Whether the user may have this label added, be it by a flag or by a plan.
pub fn check_added_label(key: &str, value: &str) -> Result<(), String> {
    let is_kueues = key.starts_with("kueue.x-k8s.io/") && key != PRIORITY_CLASS;
    if is_kueues || key.starts_with("pod-importer/") {
        return Err(format!("{key} decides how a pod is queued, so only the importer may set it"));
    }
    names::label_key(key).and(names::label_value(value)).map(drop)
}

/// What no import could have recorded.
fn flaw(record: &Record) -> Option<String> {
    for (key, former) in &record.labels {
        let former = former.as_deref().unwrap_or_default();
        let is_possible = match key.as_str() {
            // Putting either of these back would hand the work to Kueue, with no Workload.
            MANAGED => former != "true" && names::label_value(former).is_ok(),
            QUEUE => former.is_empty(),
            GROUP_NAME | PREBUILT => record.forms_group() && former.is_empty(),
            _ => check_added_label(key, former).is_ok(),
        };
        if !is_possible {
            return Some(format!("no import changes the label {key} like that"));
        }
    }
    for (key, former) in &record.annotations {
        let is_possible = match key.as_str() {
            GROUP_NAME | PREBUILT => record.forms_group() && former.is_none(),
            PARENT => former.is_none(),
            key if record.forms_group() && (key == ROLE_HASH || OF_FORMED_GROUP.contains(&key)) => true,
            ROLE_HASH | VOLCANO_GROUP => former.as_deref().unwrap_or_default().is_empty(),
            RETRIABLE => record.forms_group(),
            key => key == VOLCANO_QUEUE || key == VOLCANO_SHIELD,
        };
        if !is_possible {
            return Some(format!("no import changes the annotation {key} like that"));
        }
    }
    record.finalizers.iter().find(|name| *name != MANAGED).map(|name| format!("no import adds the finalizer {name}"))
}

/// Something that this release does not understand, and so leaves alone.
pub fn from_newer_release(what: &str) -> Problem {
    Code::Unsupported.problem(format!("{what}, so a newer release wrote it"), "use that release, or a later one")
}

/// The object's record. `kind` is what kubectl calls the object.
pub fn read(kind: &str, meta: &Meta) -> Result<Option<Record>, Problem> {
    let why = match Record::of(meta) {
        Err(Unreadable::Version(version)) => {
            return Err(from_newer_release(&format!("the annotation {PREVIOUS} has version {version}")));
        }
        Err(Unreadable::Damaged) => "it is not a whole record".into(),
        Ok(record) => match record.as_ref().and_then(flaw) {
            Some(flaw) => flaw,
            None => return Ok(record),
        },
    };
    let (namespace, name) = (shell(&meta.namespace), shell(&meta.name));
    let problem = Code::Unsupported.problem(
        format!("the annotation {PREVIOUS} of {kind} {}/{} is damaged: {why}", meta.namespace, meta.name),
        "remove it and run the command again; `undo` then frees the quota, but cannot put the other labels back",
    );
    Err(problem.with_remedies([format!("kubectl -n {namespace} annotate {kind} {name} {PREVIOUS}-")]))
}

/// Two schedulers would each count the pod and each be free to stop it, and their imports would share one record.
pub fn in_other_target(what: &str, other: Target, namespace: &str) -> Problem {
    let undo = format!("importer undo --target {} -n {}", other.to_string().to_lowercase(), shell(namespace));
    Code::QueueConflict
        .problem(format!("{what} has been imported into {other}"), format!("take it out first, with `{undo}`"))
}

/// Why a pod's record keeps it from being imported into `target`.
pub fn refusal(pod: &Meta, target: Target) -> Option<Problem> {
    let other = if target == Target::Kueue { Target::Volcano } else { Target::Kueue };
    match read("pod", pod) {
        Ok(record) => record?.lists_any(keys_of(other)).then(|| in_other_target("the pod", other, &pod.namespace)),
        Err(problem) => Some(problem),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_record_says_only_what_an_import_could_have_written() {
        let is_read = |field: &str, value| {
            let record = json!({"version": 1, "run": "r", field: value});
            read("pod", &Meta { annotations: [(PREVIOUS.into(), record.to_string())].into(), ..Meta::default() })
                .is_ok()
        };
        assert!(is_read("labels", json!({MANAGED: null, QUEUE: "", PRIORITY_CLASS: "low", "team": "old"})));
        assert!(is_read("annotations", json!({ROLE_HASH: null, VOLCANO_GROUP: null, VOLCANO_QUEUE: "old"})));
        assert!(is_read("finalizers", json!([MANAGED])));
        for labels in [
            json!({MANAGED: "true"}),
            json!({QUEUE: "q"}),
            json!({"kueue.x-k8s.io/pod-group-name": "g"}),
            json!({"a b": null}),
        ] {
            assert!(!is_read("labels", labels.clone()), "{labels}");
        }
        assert!(
            !is_read("annotations", json!({VOLCANO_GROUP: "other"}))
                && !is_read("annotations", json!({"kueue.x-k8s.io/admission-gated-by": "x"}))
        );
        assert!(!is_read("finalizers", json!(["example.com/theirs"])));
    }
}
