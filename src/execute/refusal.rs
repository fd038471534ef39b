//! Turns a failed request into a problem that groups with its like and quotes no secret.

use serde_json::Value;

use crate::cluster::Failure;
use crate::k8s::resource::Key;
use crate::scheduler::protocol::Subject;
use crate::verdict::problem::{Code, Problem};

/// Shorter values are too likely to be ordinary words of the message.
const SHORTEST_SECRET: usize = 6;
const LONGEST_MESSAGE: usize = 600;

fn env_values<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
    found.extend(value["env"].as_array().into_iter().flatten().filter_map(|variable| variable["value"].as_str()));
    let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
    for inner in fields.chain(value.as_array().into_iter().flatten()) {
        env_values(inner, found);
    }
}

/// Any webhook may quote the object that it refuses.
fn scrubbed(mut message: String, subjects: &[Subject]) -> String {
    for object in subjects.iter().filter_map(|subject| serde_json::from_str::<Value>(&subject.raw).ok()) {
        let mut values = Vec::new();
        env_values(&object, &mut values);
        // A message may hold only one line of a value, or hold it escaped.
        let lines = values.into_iter().flat_map(str::lines).filter(|line| line.len() >= SHORTEST_SECRET);
        let mut forms: Vec<String> = lines.flat_map(|line| [line.into(), line.escape_debug().to_string()]).collect();
        forms.sort_by_key(|form| std::cmp::Reverse(form.len()));
        message = forms.iter().fold(message, |message, form| message.replace(form, "(hidden)"));
    }
    message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
    message
}

pub fn problem_of(verb: &str, key: &Key, failure: &Failure, subjects: &[Subject]) -> Problem {
    let said = failure.to_string().replace(&format!(" \"{}\"", key.name), "");
    let said = if failure.by_webhook() || failure.is(400) || failure.is(422) { scrubbed(said, subjects) } else { said };
    let doing = format!("{verb} {}", key.resource.plural);
    let is_gone = failure.is(404) && said.starts_with("namespaces");
    if is_gone || (failure.is(403) && said.contains("because it is being terminated")) {
        Code::Terminating
            .problem(format!("namespace {} is being deleted, and its pods with it", key.namespace), "nothing to do")
    } else if failure.is(403) && said.contains("exceeded quota") {
        Code::CannotWrite.problem(said, format!("raise that ResourceQuota in namespace {}", key.namespace))
    } else if failure.by_webhook() {
        Code::WebhookRefuses.problem(said, format!("ask whoever runs that webhook or policy to let you {doing}"))
    } else if failure.is(403) {
        Code::CannotWrite.problem(said, format!("grant the right to {doing} in namespace {}", key.namespace))
    } else {
        Code::WriteFailed
            .problem(format!("could not {doing}: {said}"), "run the same command again; it carries on from here")
    }
}
