//! Reads a mapping file strictly: a misspelt key must never turn into a rule that matches every pod.

use std::fmt;
use std::marker::PhantomData;

use anyhow::{Result, anyhow, bail};
use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, Visitor};
use serde_saphyr::granit_parser::{Event, Parser};
use serde_saphyr::{Location, Spanned};

use super::{Action, Mapping, Match, Rule};
use crate::k8s::names;
use crate::k8s::object::Labels;
use crate::text::{did_you_mean, yaml};
use crate::verdict::problem::Allowed;

type Text = Spanned<String>;

/// A map's entries in the order written, with the place of each key.
struct Entries<V>(Vec<(Text, V)>);

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Entries<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct InOrder<V>(PhantomData<V>);
        impl<'de, V: Deserialize<'de>> Visitor<'de> for InOrder<V> {
            type Value = Entries<V>;
            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a map")
            }
            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Entries<V>, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Entries)
            }
        }
        deserializer.deserialize_map(InOrder(PhantomData))
    }
}

/// Declares a map of optional keys. Kueue's importer ignores the case of keys, so these do too.
macro_rules! strict_map {
    ($name:ident, $what:literal, elsewhere: $other:ident, $where:literal { $($field:ident: $type:ty = $key:literal),+ $(,)? }) => {
        #[derive(Default)]
        struct $name { $($field: Option<$type>),+ }

        impl $name {
            const KEYS: &[&str] = &[$($key),+];
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                struct Keys;
                impl<'de> Visitor<'de> for Keys {
                    type Value = $name;
                    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                        f.write_str($what)
                    }
                    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<$name, A::Error> {
                        let mut read = $name::default();
                        while let Some(Text { value: key, referenced, .. }) = map.next_key()? {
                            let fault = |cause: String| de::Error::custom(format!("{LINE}{}: {cause}", referenced.line()));
                            $(if key.eq_ignore_ascii_case($key) {
                                if read.$field.is_some() {
                                    return Err(fault(format!("duplicate key {key}")));
                                }
                                read.$field = map.next_value()?;
                                continue;
                            })+
                            let advice = if $other::KEYS.contains(&key.as_str()) {
                                format!(" (it belongs {})", $where)
                            } else {
                                did_you_mean(&key, $name::KEYS.iter().chain($other::KEYS).copied())
                            };
                            return Err(fault(format!("unknown key {key:?}{advice}; {} takes {}", $what, $name::KEYS.join(", "))));
                        }
                        Ok(read)
                    }
                }
                deserializer.deserialize_map(Keys)
            }
        }
    };
}

/// Starts a message that carries its own line.
const LINE: &str = "line ";

strict_map!(WrittenRule, "a rule", elsewhere: WrittenMatch, "under match" {
    when: WrittenMatch = "match",
    to_local_queue: Text = "toLocalQueue",
    to_queue: Text = "toQueue",
    to_queue_from_label: Text = "toQueueFromLabel",
    to_queue_from_pod_group: bool = "toQueueFromPodGroup",
    skip: bool = "skip",
    allow: Vec<Text> = "allow",
});

strict_map!(WrittenMatch, "match", elsewhere: WrittenRule, "beside match, not under it" {
    labels: Entries<Option<Text>> = "labels",
    priority_class_name: Text = "priorityClassName",
    resources: Vec<Text> = "resources",
    namespaces: Spanned<Vec<Text>> = "namespaces",
    selector: Text = "selector",
    annotations: Entries<Option<Text>> = "annotations",
    owner_kind: Text = "ownerKind",
    group_queues: Spanned<Vec<Text>> = "podGroupQueues",
});

fn at(place: Location, cause: impl fmt::Display) -> anyhow::Error {
    anyhow!("{LINE}{}: {cause}", place.line())
}

fn valid<T>(text: &Text, check: impl Fn(&str) -> Result<T, String>) -> Result<T> {
    check(&text.value).map_err(|cause| at(text.referenced, cause))
}

fn all_valid<T>(texts: Option<Vec<Text>>, check: fn(&str) -> Result<T, String>) -> Result<Vec<T>> {
    texts.iter().flatten().map(|text| valid(text, check)).collect()
}

fn queue(text: &str) -> Result<String, String> {
    let slug = names::slug(text);
    names::queue(text).map_err(|cause| if slug.is_empty() { cause } else { format!("{cause} (did you mean {slug}?)") })
}

fn pairs(entries: Option<Entries<Option<Text>>>, check: fn(&str) -> Result<String, String>) -> Result<Labels> {
    let pair = |(key, value): (Text, Option<Text>)| {
        Ok((valid(&key, names::label_key)?, value.map(|value| valid(&value, check)).transpose()?.unwrap_or_default()))
    };
    entries.into_iter().flat_map(|entries| entries.0).map(pair).collect()
}

/// Kueue's importer reads an empty string as an absent key.
fn given(text: Option<Text>) -> Option<Text> {
    text.filter(|text| !text.value.is_empty())
}

impl WrittenMatch {
    fn check(self) -> Result<Match> {
        for (key, list) in [("namespaces", &self.namespaces), ("podGroupQueues", &self.group_queues)] {
            if let Some(none) = list.as_ref().filter(|list| list.value.is_empty()) {
                return Err(at(
                    none.referenced,
                    format!("{key} is empty; name some, or leave the key out to match all"),
                ));
            }
        }
        Ok(Match {
            labels: pairs(self.labels, names::label_value)?,
            annotations: pairs(self.annotations, |value| Ok(value.into()))?,
            priority_class_name: given(self.priority_class_name).map(|name| valid(&name, names::object)).transpose()?,
            resources: all_valid(self.resources, names::label_key)?,
            namespaces: all_valid(self.namespaces.map(|list| list.value), names::namespace)?,
            selector: self.selector.map(|text| valid(&text, str::parse)).transpose()?.unwrap_or_default(),
            owner_kind: given(self.owner_kind).map(|kind| kind.value),
            group_queues: all_valid(self.group_queues.map(|list| list.value), names::object)?,
        })
    }
}

fn rule(written: Spanned<WrittenRule>, file: &str) -> Result<Rule> {
    let Spanned { value: rule, referenced: place, .. } = written;
    let mut actions = Vec::from_iter((rule.skip == Some(true)).then_some(Action::Skip));
    for name in [rule.to_local_queue, rule.to_queue].into_iter().filter_map(given) {
        actions.push(Action::Queue(valid(&name, queue)?));
    }
    if let Some(key) = given(rule.to_queue_from_label) {
        actions.push(Action::QueueFromLabel(valid(&key, names::label_key)?));
    }
    actions.extend((rule.to_queue_from_pod_group == Some(true)).then_some(Action::QueueFromPodGroup));
    let [action] = <[Action; 1]>::try_from(actions).map_err(|actions| {
        let fault = if actions.is_empty() { "no action" } else { "more than one action" };
        at(
            place,
            format!("this rule has {fault}; give it one of toLocalQueue, toQueue, toQueueFromLabel, toQueueFromPodGroup: true or skip: true"),
        )
    })?;
    Ok(Rule {
        when: rule.when.unwrap_or_default().check()?,
        action,
        allow: all_valid(rule.allow, str::parse::<Allowed>)?.into_iter().map(|allowed| allowed.0).collect(),
        origin: format!("{file}:{}", place.line()),
    })
}

/// Every document of the file, in order.
fn documents<T: de::DeserializeOwned>(text: &str) -> Result<Vec<T>> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        // Many rules may well share one anchor.
        budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false, max_nodes: 1_000_000 },
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        let cause = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
        match error.location() {
            Some(place) if !cause.starts_with(LINE) => at(place, cause),
            _ => anyhow!("{cause}"),
        }
    })
}

fn rules(text: &str, file: &str, label: Option<&str>) -> Result<Vec<Rule>> {
    let mut events = Parser::new_from_str(text).map_while(Result::ok);
    let first = events.find(|(event, _)| matches!(event, Event::MappingStart(..) | Event::SequenceStart(..)));
    match (first, label) {
        (Some((Event::MappingStart(..), _)), Some(label)) => {
            let entries = documents::<Entries<Text>>(text)?.into_iter().flat_map(|entries| entries.0);
            let flat = |(value, to): (Text, Text)| {
                let origin = format!("{file}:{}", value.referenced.line());
                Ok(Rule::for_value(label, &valid(&value, names::label_value)?, &valid(&to, queue)?, origin))
            };
            entries.map(flat).collect()
        }
        (Some((Event::MappingStart(..), span)), None) => bail!(
            "{LINE}{}: a mapping is a list, each rule starting with \"- \"; a flat map from label value to queue needs --queuelabel",
            span.start.line()
        ),
        _ => documents::<Vec<Spanned<WrittenRule>>>(text)?
            .into_iter()
            .flatten()
            .map(|written| rule(written, file))
            .collect(),
    }
}

impl Mapping {
    /// Reads the text of `file`. With `label`, it may be a flat map from that label's values to queues.
    pub fn parse(text: &str, file: &str, label: Option<&str>) -> Result<Self> {
        let rules = rules(text, file, label).map_err(|error| {
            // A fault of syntax or size explains more than whatever the typed reader made of it.
            let limits = yaml::to_json(Parser::new_from_str(text), std::io::sink()).err();
            let limits = limits.filter(|limit| !limit.to_string().contains("twice"));
            let error = yaml::find_misplaced_space(text.lines()).or(limits).unwrap_or(error).to_string();
            match error.strip_prefix(LINE) {
                Some(located) => anyhow!("{file}:{located}"),
                None => anyhow!("{file}: {error}"),
            }
        })?;
        if rules.is_empty() {
            bail!("{file}:1: the mapping is empty; add a rule, such as \"- toLocalQueue: NAME\"");
        }
        Ok(Self::new(rules, label))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::k8s::pod::Pod;
    use crate::scheduler::ties::GroupQueue;

    fn queue_for(mapping: &str, label: Option<&str>, labels: serde_json::Value) -> Option<String> {
        let pod: Pod = serde_json::from_str(&json!({"metadata": {"name": "p", "labels": labels}}).to_string()).unwrap();
        let mapping = Mapping::parse(mapping, "m.yaml", label).unwrap();
        mapping.first_match(&pod, GroupQueue::None).map(|matched| matched.queue.unwrap_or("skipped").to_owned())
    }

    #[test]
    fn values_keep_their_spelling() {
        for value in ["1.10", "007", "yes", "true", "1234e567"] {
            let rules = format!("- {{match: {{labels: {{v: {value}}}}}, toLocalQueue: q}}");
            assert_eq!(queue_for(&rules, None, json!({"v": value})).as_deref(), Some("q"), "{value}");
            assert_eq!(queue_for(&rules, None, json!({"v": "1.1"})), None);
            assert_eq!(queue_for(&format!("{value}: q"), Some("v"), json!({"v": value})).as_deref(), Some("q"));
        }
    }

    #[test]
    fn files_for_kueues_importer_read_the_same() {
        let rules = "---\n- Match: {priorityClassName: '', labels: {k: ''}}\n  tolocalqueue: q\n  skip: false\n- match:\n  toLocalQueue: ''\n  skip: true\n---\n";
        assert_eq!(queue_for(rules, None, json!({})).as_deref(), Some("q"));
        assert_eq!(queue_for(rules, None, json!({"k": "v"})).as_deref(), Some("skipped"));
    }

    #[test]
    fn a_missing_label_passes_to_the_next_rule() {
        let rules = "- &r {toQueueFromLabel: q}\n- {<<: *r, toQueueFromLabel: r}\n---\n- toQueue: rest";
        assert_eq!(queue_for(rules, None, json!({"r": "mine"})).as_deref(), Some("mine"));
        assert_eq!(queue_for(rules, None, json!({})).as_deref(), Some("rest"));
    }

    #[test]
    fn mistakes_are_located() {
        for (text, expected) in [
            ("- toQueue: q\n  match:\n    label: {a: b}", "m.yaml:3: unknown key \"label\" (did you mean labels?)"),
            ("- toQueue: q\n  matches: {}", "m.yaml:2: unknown key \"matches\" (did you mean match?)"),
            ("- toQueue: q\n  labels: {a: b}", "m.yaml:2: unknown key \"labels\" (it belongs under match)"),
            ("- toQueue: q\n  match:\n    labels:\n      a: b\n      a: c", "m.yaml:5: duplicate"),
            ("- skip: true\n- match: {}", "m.yaml:2: this rule has no action"),
            ("- {skip: true, toQueue: q}", "m.yaml:1: this rule has more than one action"),
            ("\n- toQueue: My_Queue", "m.yaml:2: \"My_Queue\" is not a valid queue name"),
            ("- toQueue: q\n  allow: [NotRedy]", "m.yaml:2: \"NotRedy\" is not a reason code (did you mean NotReady?)"),
            ("- toQueue: q\n  match: {selector: a in b}", "m.yaml:2: the values"),
            ("- toQueue: q\n  match: {namespaces: []}", "m.yaml:2: namespaces is empty"),
            ("- toQueue: q\n  match: {podGroupQueues: []}", "m.yaml:2: podGroupQueues is empty"),
            ("- {toQueue: q, toQueueFromPodGroup: true}", "m.yaml:1: this rule has more than one action"),
            ("# nothing\n", "m.yaml:1: the mapping is empty"),
            ("a: q", "m.yaml:1: a mapping is a list"),
            ("- toQueue: [", "m.yaml:1: not valid YAML"),
        ] {
            let error = Mapping::parse(text, "m.yaml", None).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{text:?} gave {error}");
        }
    }

    #[test]
    fn every_sample_loads() {
        let samples: Vec<_> =
            std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/mapping-samples")).unwrap().collect();
        assert!(samples.len() > 5);
        for path in samples.into_iter().map(|entry| entry.unwrap().path()) {
            let text = std::fs::read_to_string(&path).unwrap();
            assert!(text.starts_with('#'), "{path:?} does not explain itself");
            Mapping::parse(&text, "sample", text.contains("--queuelabel").then_some("team")).unwrap();
        }
    }
}
