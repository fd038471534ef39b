//! Finds the misspelt fields of a manifest. Every reader passes over a field that it does not know, so such a manifest
//! would be judged as if the field were not there.

use serde_json::{Map, Value};

use super::loose::Loose;
use super::resource::group_of;
use crate::text::nearest;

/// For each field that holds an object, or a list of them, the fields of that object. Names are separated by spaces,
/// and one that is required ends in `!`. The manifest itself is `.`. What is not listed may hold anything.
pub type Shapes = &'static [(&'static str, &'static str)];

/// The fields of one kind, in all its versions together.
pub struct Schema {
    pub group: &'static str,
    pub kind: &'static str,
    pub shapes: Shapes,
    pub lacking: &'static [Lacking],
}

/// A field that only another version of the kind has.
pub struct Lacking {
    pub version: &'static str,
    pub path: &'static str,
    pub instead: &'static str,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Slip {
    pub path: String,
    pub guess: Guess,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Guess {
    Misspelt(&'static str),
    /// It is a field of this other object, one level up or down.
    Misplaced(String),
    OfOtherVersion(&'static str),
    /// It is like no known field, so a newer release may have added it.
    Newer,
}

const COMMON: Shapes = &[
    (".", "apiVersion kind metadata spec status"),
    (
        "metadata",
        "name generateName namespace uid resourceVersion generation selfLink creationTimestamp deletionTimestamp \
         deletionGracePeriodSeconds labels annotations ownerReferences finalizers managedFields",
    ),
    ("namespaceSelector managedJobsNamespaceSelector podSelector localQueueSelector", "matchLabels matchExpressions"),
    ("matchExpressions", "key! operator! values"),
];

/// Those of Kubernetes' own kinds that are kept beside queues.
pub const BUILT_IN: &[Schema] = &[
    Schema { group: "", kind: "Namespace", shapes: &[], lacking: &[] },
    Schema {
        group: "scheduling.k8s.io",
        kind: "PriorityClass",
        shapes: &[(".", "apiVersion kind metadata value! globalDefault description preemptionPolicy")],
        lacking: &[],
    },
];

/// Whether only a slip of the finger lies between the two. A new field's name is further from the old ones than that.
fn is_near(typed: &str, known: &str) -> bool {
    let [typed, known] = [typed, known].map(|name| name.to_lowercase().replace(['_', '-'], ""));
    let most = if known.len() < 8 { 1 } else { 2 };
    typed.len().abs_diff(known.len()) <= most && strsim::damerau_levenshtein(&typed, &known) <= most
}

/// Many objects have a `name` or a `policy`, and any other may gain one.
fn is_distinctive(name: &str) -> bool {
    name.len() > 8 || name.contains(char::is_uppercase)
}

fn join(path: &str, name: &str) -> String {
    if path.is_empty() { name.into() } else { format!("{path}.{name}") }
}

fn parent(path: &str) -> &str {
    path.rsplit_once('.').map_or("", |(parent, _)| parent)
}

impl Schema {
    /// The fields of the object at `path`, each with whether it is required. There are none if it may hold anything.
    fn fields(&self, path: &str) -> impl Iterator<Item = (&'static str, bool)> + Clone + use<> {
        let holder = path.rsplit('.').next().filter(|name| !name.is_empty()).unwrap_or(".");
        let shape = self.shapes.iter().chain(COMMON).find(|(names, _)| names.split(' ').any(|name| name == holder));
        let names = shape.map_or("", |(_, fields)| fields).split_whitespace();
        names.map(|name| (name.trim_end_matches('!'), name.ends_with('!')))
    }

    fn has(&self, path: &str, name: &str) -> bool {
        self.fields(path).any(|(known, _)| known == name)
    }

    fn lacks(&self, version: &str, path: &str) -> Option<Guess> {
        let lacking = self.lacking.iter().find(|lacking| lacking.version == version && lacking.path == path)?;
        Some(Guess::OfOtherVersion(lacking.instead))
    }

    /// What the unknown field `typed` of the `object` at `path` was meant to be.
    fn guess(&self, version: &str, path: &str, object: &Map<String, Value>, typed: &str) -> Guess {
        let absent = self.fields(path).filter(|(name, _)| !object.contains_key(*name));
        if let Some((meant, _)) = absent.clone().find(|(name, _)| is_near(typed, name)) {
            return self.lacks(version, &join(path, meant)).unwrap_or(Guess::Misspelt(meant));
        }
        let below = self.fields(path).map(|(name, _)| join(path, name));
        let mut around = below.chain((!path.is_empty()).then(|| parent(path).into()));
        if let Some(home) = around.find(|place| is_distinctive(typed) && self.has(place, typed)) {
            return Guess::Misplaced(home);
        }
        let mut required = absent.filter(|(_, is_required)| *is_required).map(|(name, _)| name);
        nearest(typed, required.clone()).or(required.next()).map_or(Guess::Newer, Guess::Misspelt)
    }

    fn walk(&self, version: &str, path: &str, value: &Value, slips: &mut Vec<Slip>) {
        for item in value.items() {
            self.walk(version, path, item, slips);
        }
        let Some(object) = value.as_object().filter(|_| self.fields(path).next().is_some()) else { return };
        for (name, field) in object {
            let below = join(path, name);
            let guess = if self.has(path, name) {
                self.walk(version, &below, field, slips);
                self.lacks(version, &below)
            } else {
                Some(self.guess(version, path, object, name))
            };
            let slip = guess.map(|guess| Slip { path: below, guess });
            slips.extend(slip.filter(|slip| !slips.contains(slip)));
        }
    }
}

/// The slips in a manifest of one of these kinds. Any other kind has none, unless its own name is misspelt.
pub fn slips<'a>(manifest: &Value, schemas: impl Iterator<Item = &'a Schema>) -> Vec<Slip> {
    let (api_version, kind) = (manifest["apiVersion"].text(), manifest["kind"].text());
    let of_group = Vec::from_iter(schemas.filter(|schema| schema.group == group_of(api_version)));
    let mut slips = Vec::new();
    if let Some(schema) = of_group.iter().find(|schema| schema.kind == kind) {
        schema.walk(api_version.rsplit('/').next().unwrap_or_default(), "", manifest, &mut slips);
    } else if let Some(meant) = of_group.iter().find(|schema| is_near(kind, schema.kind)) {
        slips.push(Slip { path: "kind".into(), guess: Guess::Misspelt(meant.kind) });
    }
    slips
}
