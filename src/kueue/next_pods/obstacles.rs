//! Where Kueue's configuration would leave an owner's next pods outside the queue, or hold them back for ever.

use serde_json::Value;

use crate::handover::kinds::Maker;
use crate::k8s::resource::Key;
use crate::kueue::install::behaviour::{Answer, Behaviour};
use crate::kueue::install::settings::Settings;
use crate::kueue::owners::serving::kinds::{self as serving, Serving};
use crate::kueue::{Kueue, keys};
use crate::text::shell;
use crate::verdict::marks::HAND_OVER;
use crate::verdict::problem::{Code, Problem};

fn turn_on(integration: &str) -> String {
    format!("add {integration} to integrations.frameworks, once `importer verify -A --kueue-config NEW` passes")
}

/// Why a label in its template would not queue what an owner of this kind makes.
pub fn to_templates(settings: &Settings, kind: &dyn Maker, namespace: &str) -> Option<Problem> {
    let integration = kind.queued_by()?;
    if !settings.config_known() {
        let message =
            format!("whether Kueue's {integration} integration is on, and so would queue the next pods, is unknown");
        return Some(Code::IntegrationOff.waivable(message, "pass --kueue-config"));
    }
    // Its webhook may still suspend a Job that names a queue, and nothing would then start that.
    if !settings.watches(namespace) {
        return Some(Code::Unsupported.problem(
            format!("Kueue does not watch namespace {namespace}, so it would not queue the next pods, and may hold them back"),
            "add it to managedJobsNamespaceSelector once `importer verify -A --kueue-config NEW` passes",
        ));
    }
    let mut implying = serving::ALL.iter().map(|kind| kind.integration()).chain(["deployment"]);
    let is_implied = integration == "pod"
        && settings.has(Behaviour::PodsImplied).maybe()
        && implying.any(|name| settings.config.runs(name));
    match (settings.config.runs(integration), is_implied) {
        (true, _) => None,
        // The webhook gates any pod that names a queue, and the reconciler then skips it (`Pod.Skip`).
        (false, true) => Some(Code::Unsupported.problem(
            "Kueue's pod integration is on only for the sake of others, so it would hold the next pods back for ever",
            turn_on(integration),
        )),
        (false, false) => {
            let message = format!("Kueue's {integration} integration is off, so it would not queue the next pods");
            Some(Code::IntegrationOff.waivable(message, turn_on(integration)))
        }
    }
}

/// Why an owner cannot be put into a queue itself, and what that would change for it.
pub fn to_whole(kueue: &Kueue, kind: &dyn Serving, key: &Key, owner: &Value) -> Option<Problem> {
    let (settings, integration) = (&kueue.settings, kind.integration());
    let refusal =
        |why: &str, hint: &str| Some(Code::Unsupported.problem(format!("{key} cannot be imported whole: {why}"), hint));
    let names_parent = |at: &&str| {
        owner.pointer(at).is_some_and(|template| template["metadata"]["annotations"][keys::PARENT].is_string())
    };
    if !settings.config_known() {
        refusal("Kueue's configuration is unknown", "pass --kueue-config")
    } else if kind.depends_on().iter().any(|&behaviour| settings.has(behaviour) == Answer::Unknown) {
        refusal("what Kueue expects of it differs between releases", "say which runs, with --kueue-version")
    } else if !settings.config.runs(integration) {
        refusal("its integration is off, so its next pods would be held back for ever", &turn_on(integration))
    } else if !settings.watches(&key.namespace) {
        refusal(
            "Kueue does not watch its namespace, so its next pods would be held back for ever",
            "import its pods one by one",
        )
    } else if settings.config.manage_jobs_without_queue_name {
        refusal(
            "under manageJobsWithoutQueueName, Kueue makes Workloads for it itself",
            "turn that setting off for the import",
        )
    } else if kind.templates().iter().any(names_parent) && owner["metadata"]["annotations"][HAND_OVER].is_null() {
        refusal(
            &format!("its template has {} from an earlier time in a queue", keys::PARENT),
            "import its pods one by one",
        )
    } else {
        (!kind.scales()).then(|| {
            Code::ScalesOnlyFromZero.problem(
                format!("once {key} is in a queue, Kueue's webhook lets it be scaled only to or from zero"),
                "if it has to scale, import its pods one by one, with --hand-over",
            )
        })
    }
}

/// Kueue goes on making Workloads for an owner that it takes with or without a label.
pub fn to_leaving(kueue: &Kueue, key: &Key) -> Option<Problem> {
    let settings = &kueue.settings;
    let (why, hint) = if settings.config.manage_jobs_without_queue_name && settings.watches(&key.namespace) {
        ("under manageJobsWithoutQueueName, Kueue would", "turn that setting off")
    } else if !settings.config_known() && kueue.signs().presence().is_live() {
        ("its configuration is unknown, and with manageJobsWithoutQueueName Kueue would", "pass --kueue-config")
    } else {
        return None;
    };
    Some(Code::OwnerQueued.problem(format!("{why} queue {key} again, and stop its pods"), hint))
}

/// Whether Kueue may give the LocalQueue `default` to work in the namespace that names none.
pub fn has_default_queue(kueue: &Kueue, namespace: &str) -> bool {
    kueue.queues.local(namespace, "default").is_some() && kueue.settings.has(Behaviour::DefaultLocalQueue).maybe()
}

/// Kueue's webhook for an owner that rolls out gives it that queue at any edit, and then changes its templates.
pub fn to_editing(kueue: &Kueue, key: &Key) -> Option<Problem> {
    let (settings, namespace) = (&kueue.settings, &key.namespace);
    let kind = serving::ALL.iter().find(|kind| kind.resource() == key.resource);
    let is_on = !settings.config_known() || settings.config.runs(kind.map_or("deployment", |kind| kind.integration()));
    (is_on && has_default_queue(kueue, namespace)).then(|| {
        let problem = Code::OwnerQueued.problem(
            format!("Kueue would put {key} into the LocalQueue default as soon as it named no queue"),
            "delete that LocalQueue first: what runs in it goes on running, and can be released, but what waits in it cannot start",
        );
        problem.with_remedies([format!("kubectl -n {} delete localqueue default", shell(namespace))])
    })
}
