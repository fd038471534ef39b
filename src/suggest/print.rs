//! Writes drafts as commented YAML that kubectl reads as it was meant.

use anyhow::Result;
use serde_json::{Value, json};

use super::patches::Patches;
use super::{Draft, Mark};
use crate::scheduler::draft::Manifest;
use crate::text::{clean, json_line};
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

fn comments(lines: &[String]) -> String {
    lines.iter().map(|line| comment(line)).collect()
}

fn body(object: &Value) -> Result<String> {
    // The YAML writer has no way to escape a character that could reorder a line.
    let line = json_line(object);
    Ok(if line.contains("\\u") { line + "\n" } else { serde_saphyr::to_string(object)? })
}

fn document(manifest: &Manifest) -> Result<String> {
    Ok(format!("---\n{}{}", comments(&manifest.comment), body(&manifest.object)?))
}

pub fn mapping(draft: &Draft) -> String {
    let mut text =
        comment("A mapping drafted from the running pods. Review it, then run: importer check --mapping FILE");
    text += &comment("Queues that do not exist yet come from: importer suggest --queues --mapping FILE");
    text.extend(draft.notes.iter().map(|line| comment(line)));
    for rule in &draft.rules {
        let namespaces: Vec<String> = rule.namespaces.iter().map(|name| scalar(name)).collect();
        text += &format!("\n{}- match:\n    namespaces: [{}]\n", comment(&rule.comment), namespaces.join(", "));
        text.extend(rule.mark.iter().map(|mark| match mark {
            Mark::Label(key, value) => format!(
                "    labels: {{{}: {}}}
",
                scalar(key),
                scalar(value)
            ),
            Mark::GroupQueue(queue) => format!(
                "    podGroupQueues: [{}]
",
                scalar(queue)
            ),
        }));
        text += &rule.queue.as_ref().map_or("  skip: true\n".into(), |queue| format!("  toQueue: {}\n", scalar(queue)));
    }
    if draft.rules.is_empty() {
        text += "\n# No pod in scope needs a queue.\n- skip: true\n";
    }
    text
}

pub fn queues(notes: &[String], manifests: &[Manifest]) -> Result<String> {
    let mut text = comment("What the mapping needs and the cluster lacks. Review it, then run: kubectl apply -f FILE");
    text += &comments(notes);
    if manifests.is_empty() {
        text += &comment("Nothing is lacking.");
    }
    Ok(text + &manifests.iter().map(document).collect::<Result<String>>()?)
}

/// A patch that is held back is there to read, but only as a comment.
pub fn owners(target: Target, patches: &Patches) -> Result<String> {
    let mut text = comment("Patches that queue each owner's next pods. Keep the ones you want, then run:");
    text += &comment("  kubectl apply --server-side --field-manager=pod-importer -f FILE");
    text += &comment("`importer undo` does not take them back.");
    if target == Target::Kueue {
        text +=
            &comment("For owners whose pods are imported, `importer hand-over` does the same, and restarts nothing.");
    }
    text += &comments(&patches.notes);
    if patches.safe.is_empty() {
        text += &comment("There is nothing to patch.");
    }
    for held in &patches.held_back {
        text += &format!("\n{}", comments(&held.comment));
        text.extend(body(&held.object)?.lines().map(|line| comment(&format!("  {line}"))));
    }
    Ok(text + &patches.safe.iter().map(document).collect::<Result<String>>()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lookalikes_are_quoted() {
        for text in ["yes", "N", "on", "1.10", "007", "1e3", "0x1f", "1_000", "null", "true"] {
            assert_eq!(scalar(text), format!("\"{text}\""));
            let written =
                document(&Manifest { comment: vec!["two\nlines".into()], object: json!({"name": text}) }).unwrap();
            assert!(written.ends_with(&format!("# two\\nlines\nname: \"{text}\"\n")), "{written}");
        }
    }
}
