//! Looks through the manifests that a user has written, and Kueue's configuration, for fields that would be passed over.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::Value;

use crate::cli::flags::TargetFlags;
use crate::dump::Dump;
use crate::k8s::loose::Loose;
use crate::k8s::spelling::{BUILT_IN, Guess, Schema, Slip, slips};
use crate::kueue::install::given::embedded_config;
use crate::kueue::schemas;
use crate::text::{some_of, yaml};
use crate::verdict::problem::{Code, Codes, Finding, Problem};
use crate::volcano;

fn all_schemas() -> impl Iterator<Item = &'static Schema> {
    schemas::ALL.iter().chain(BUILT_IN).chain([&volcano::QUEUE_SCHEMA])
}

/// `title` names the manifest. `None` if the field may well be right.
fn problem(title: &str, api_version: &str, Slip { path, guess }: &Slip) -> Option<Problem> {
    let (message, hint) = match guess {
        Guess::Newer => return None,
        Guess::Misspelt(meant) if path == "kind" => {
            (format!("{title} is of no known kind (did you mean {meant}?)"), "mend the spelling".into())
        }
        Guess::Misspelt(meant) => {
            (format!("{title} has the unknown field {path} (did you mean {meant}?)"), "mend the spelling".into())
        }
        Guess::Misplaced(home) => {
            let place = if home.is_empty() { "at the top".into() } else { format!("under {home}") };
            (format!("{title} has the field {path}, which belongs {place}"), "mend the indentation".into())
        }
        Guess::OfOtherVersion(instead) => {
            (format!("{title} has the field {path}, which {api_version} does not have"), instead.to_string())
        }
    };
    Some(Code::MisspeltField.waivable(message, hint))
}

#[derive(Default)]
pub struct Proofreader {
    problems: BTreeSet<Problem>,
    /// The fields that are taken to be from a newer release.
    newer: BTreeSet<String>,
}

impl Proofreader {
    fn read_manifest(&mut self, manifest: &Value, place: &str) {
        let (kind, name) = (manifest["kind"].text(), manifest["metadata"]["name"].text());
        let title = format!("{} in {place}", format!("{kind} {name}").trim());
        for slip in slips(manifest, all_schemas()) {
            match problem(&title, manifest["apiVersion"].text(), &slip) {
                Some(problem) => self.problems.insert(problem),
                None => self.newer.insert(format!("{} of a {kind}", slip.path)),
            };
        }
    }

    /// Reads one document, and the configuration of Kueue that it may hold. `place` says where it is.
    pub fn read(&mut self, raw: &str, place: &str) {
        // What cannot be parsed is refused by whoever needs it.
        let document: Value = serde_json::from_str(raw).unwrap_or_default();
        self.read_manifest(&document, place);
        if let Some(Ok(config)) = embedded_config(&document).map(yaml::from_str) {
            self.read_manifest(&config, place);
        }
    }

    pub fn read_config_file(&mut self, flags: &TargetFlags) {
        for (path, documents) in flags.kueue_config.iter().zip(flags.config_documents.get()) {
            documents.iter().for_each(|raw| self.read(raw, &path.display().to_string()));
        }
    }

    pub fn read_manifests(&mut self, dump: &Dump) -> Result<()> {
        for page in dump.manifests(|group| all_schemas().any(|schema| schema.group == group)) {
            let page = page?;
            for (raw, origin) in page.items().zip(&page.origins) {
                self.read(raw, &origin.to_string());
            }
        }
        Ok(())
    }

    pub fn findings(&self, allowed: Codes) -> impl Iterator<Item = Finding> {
        self.problems.iter().filter(move |problem| !allowed.has(problem.code)).cloned().map(Finding::from)
    }

    pub fn not_checked(&self) -> Option<String> {
        let fields = some_of(&self.newer, 5);
        (!fields.is_empty())
            .then(|| format!("unknown fields were taken for a newer release's, and passed over: {fields}"))
    }
}
