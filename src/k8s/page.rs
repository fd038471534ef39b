//! A run of objects as raw JSON, from a cluster or from a file.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use serde::Deserialize;

/// Where in a file an object starts.
#[derive(Clone, Debug)]
pub struct Origin {
    pub file: Arc<str>,
    pub line: usize,
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

#[derive(Debug, Default)]
pub struct Page {
    pub text: String,
    pub ranges: Vec<Range<usize>>,
    /// One for each range, or none for a cluster's page.
    pub origins: Vec<Origin>,
}

/// The error's own words, without the position that serde appends.
pub fn cause(error: &serde_json::Error) -> String {
    let text = error.to_string();
    text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause).to_owned()
}

impl Page {
    pub fn of_one(text: String) -> Self {
        Self { ranges: std::iter::once(0..text.len()).collect(), text, origins: Vec::new() }
    }

    pub fn items(&self) -> impl Iterator<Item = &str> {
        self.ranges.iter().map(|range| &self.text[range.clone()])
    }

    /// Reads each object. An error gains the object's name and, in a file, its line.
    pub fn each<E: Into<anyhow::Error>>(&self, mut read: impl FnMut(&str) -> Result<(), E>) -> Result<()> {
        self.items()
            .enumerate()
            .try_for_each(|(index, raw)| read(raw).map_err(|error| locate(error.into(), raw, self.origins.get(index))))
    }
}

fn locate(error: anyhow::Error, raw: &str, origin: Option<&Origin>) -> anyhow::Error {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Named {
        kind: String,
        name: String,
        metadata: Option<Box<Named>>,
    }
    let Named { kind, metadata, .. } = serde_json::from_str(raw).unwrap_or_default();
    let object = format!("{kind} {}", metadata.unwrap_or_default().name);
    let (cause, line) = match error.downcast_ref::<serde_json::Error>() {
        Some(error) => (cause(error), error.line().saturating_sub(1)),
        None => (format!("{error:#}"), 0),
    };
    let cause = ["i32", "i64", "u32"]
        .iter()
        .fold(cause, |cause, rust| cause.replace(&format!("expected {rust}"), "expected a whole number"));
    let advice = if cause.ends_with("expected a string") { "; put the value in quotes" } else { "" };
    let place = origin.map(|origin| format!("{}:{}: ", origin.file, origin.line + line)).unwrap_or_default();
    anyhow!("{place}cannot read {}: {cause}{advice}", object.trim())
}
