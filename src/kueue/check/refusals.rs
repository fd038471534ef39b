//! What rules out the import of a pod or an owner, whatever its queue and charge.

use k8s_openapi::jiff::SignedDuration;

use crate::k8s::object::Meta;
use crate::k8s::pod::{Container, PodSpec};
use crate::kueue::install::behaviour::{Answer, Behaviour};
use crate::kueue::install::settings::Settings;
use crate::kueue::keys;
use crate::verdict::problem::{Code, Problem};
use crate::verdict::record::is_formed;

pub fn already_managed() -> Problem {
    Code::AlreadyManaged.problem("Kueue queued the pod itself", "nothing to do")
}

/// For a pod that an import has made a member of its owner's group. The same import, run again, takes this back.
pub fn half_formed() -> Problem {
    Code::WorkloadConflict.problem(
        "an import of the pod's owner with --whole, or of its gang, was interrupted",
        "finish it by running that import again, or undo it",
    )
}

pub fn not_ready(what: &str) -> Problem {
    Code::NotReady.waivable(
        format!("{what} is not Ready, and Kueue's waitForPodsReady would evict it if it stayed so"),
        "import it once it is Ready",
    )
}

/// Kueue counts the time from the admission, which for an import is now.
pub fn time_limit(what: &str, seconds: i32) -> Problem {
    let limit = SignedDuration::from_secs(seconds.into());
    Code::TimeLimit.problem(
        format!("{what} has {}={seconds}, so Kueue would stop it {limit:#} after the import", keys::MAX_SECONDS),
        "skip it with a rule unless it ends by then",
    )
}

/// Marks on a pod or an owner that rule an import out.
pub fn refusals(settings: &Settings, meta: &Meta, queue: &str) -> Vec<Problem> {
    let mut problems = Vec::new();
    if let Some(have) = settings.queue_of(meta).filter(|have| *have != queue) {
        problems.push(Code::QueueConflict.problem(
            format!("already labelled for queue {have}, but mapped to {queue}"),
            format!("start the mapping with \"- toQueueFromLabel: {}\", or map it to {have}", keys::QUEUE),
        ));
    }
    let is_formed = is_formed(meta);
    problems.extend(is_formed.then(half_formed));
    let unsupported = [
        (settings.name_in(meta, keys::PREBUILT).is_some() && !is_formed, keys::PREBUILT, "look for another Workload"),
        (meta.annotation(keys::GATED_BY).is_some(), keys::GATED_BY, "wipe the admission"),
        (meta.annotation(keys::ELASTIC) == Some("true"), keys::ELASTIC, "expect Workload slices"),
    ];
    for (_, key, would) in unsupported.iter().filter(|(is_set, ..)| *is_set) {
        let message = format!("{key} is set, so Kueue would {would}");
        problems.push(Code::Unsupported.problem(message, "skip this work with a rule"));
    }
    // Taken for a lone pod, a member is deleted with its group. Taken for a member, a lone pod has no Workload.
    let [with, without] = [true, false].map(|by_annotation| keys::name_in(meta, keys::GROUP_NAME, by_annotation));
    if with != without && settings.has(Behaviour::NamesByAnnotation) == Answer::Unknown {
        problems.push(Code::Unsupported.problem(
            format!("{} is an annotation, which only some releases of Kueue read", keys::GROUP_NAME),
            "say which release runs, with --kueue-version",
        ));
    }
    problems
}

/// Whether Kueue drops a repeated env name from this spec before it compares it. `None` if no name is repeated.
pub fn drops_repeated_env(settings: &Settings, spec: &PodSpec) -> Option<Answer> {
    let repeats = |containers: &[Container]| containers.iter().any(|container| container.repeats_env);
    match settings.has(Behaviour::RepeatedEnv) {
        Answer::Yes if repeats(&spec.init_containers) => Some(settings.has(Behaviour::RepeatedInitEnv)),
        answer => (repeats(&spec.containers) || repeats(&spec.init_containers)).then_some(answer),
    }
}

/// Why no Workload can ever equal this spec in Kueue's eyes.
pub fn unmatchable(settings: &Settings, spec: &PodSpec) -> Option<Problem> {
    if spec.all_containers().any(|container| container.repeats_port) {
        return Some(Code::TemplateMismatch.problem(
            "a container lists the same port twice, which a Workload cannot hold",
            "remove the duplicate from the pod's template; its next pods can be imported",
        ));
    }
    let (which, hint) = match drops_repeated_env(settings, spec)? {
        Answer::Yes => return None,
        Answer::No => ("this release of Kueue", "upgrade Kueue to 0.16.2 or later, or skip these pods with a rule"),
        Answer::Unknown => ("some releases of Kueue", "say which release runs, with --kueue-version"),
    };
    let message = format!("a container sets the same env name twice, which {which} cannot match with any Workload");
    Some(Code::TemplateMismatch.problem(message, hint))
}
