//! Finds which schedulers a source has, and chooses the target.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::*;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;
use k8s_openapi::jiff::Timestamp;
use sha2::{Digest, Sha256};

use crate::cli::flags::TargetFlags;
use crate::dump;
use crate::k8s::cluster_name::ClusterName;
use crate::kueue::install::config::Config;
use crate::kueue::install::given::Given;
use crate::kueue::install::settings::Settings;
use crate::kueue::{Kueue, Version, owners};
use crate::scheduler::Scheduler;
use crate::scheduler::options::Options;
use crate::survey::Source;
use crate::survey::podless::Podless;
use crate::verdict::target::Target;
use crate::volcano::{
    Volcano, {self},
};

/// The schedulers whose APIs a source has.
pub struct Installed {
    pub kueue: Option<Version>,
    pub volcano: bool,
}

impl Installed {
    pub async fn find(source: &Source) -> Result<Self> {
        let [newer, older] = Version::NEWEST_FIRST.map(Version::api_version);
        let (newer, older, volcano) =
            tokio::try_join!(source.discover(&newer), source.discover(&older), source.discover(volcano::API_VERSION))?;
        let mut served = Vec::new();
        for (version, kinds) in Version::NEWEST_FIRST.into_iter().zip([newer, older]) {
            served.extend(kinds.map(|kinds| (version, kinds)));
        }
        // Any version but the stored one goes through Kueue's conversion webhook, which is down when Kueue is.
        let stored = served.iter().find(|(version, kinds)| stores_workloads(*version, kinds));
        Ok(Self { kueue: stored.or(served.first()).map(|(version, _)| *version), volcano: volcano.is_some() })
    }
}

/// Discovery tells the version in which a kind is stored only as a hash (`StorageVersionHash` in the API server).
fn stores_workloads(version: Version, kinds: &[APIResource]) -> bool {
    let hash = BASE64_STANDARD.encode(&Sha256::digest(format!("{}/Workload", version.api_version()))[..8]);
    kinds.iter().any(|kind| kind.storage_version_hash.as_ref() == Some(&hash))
}

/// What a command asks of its session.
#[derive(Default)]
pub struct Wishes {
    pub target: TargetFlags,
    pub options: Options,
    /// Flags of the command's own that only Kueue has a use for.
    pub for_kueue: Vec<&'static str>,
    /// The namespaces to use when no flag names any.
    pub namespaces: Option<Vec<String>>,
    /// The cluster that a plan was made for.
    pub cluster: ClusterName,
    /// Whether the command can do without the target's CRDs.
    pub before_install: bool,
    /// The owners that an audit looks for besides those of its pods.
    pub podless: Podless,
}

impl Wishes {
    /// Nothing but this target.
    pub fn of(target: &TargetFlags) -> Self {
        Self { target: target.clone(), ..Self::default() }
    }
}

/// The kinds that these values of `--whole` stand for. A plan lists them, so that `all` stays what was reviewed.
pub fn whole_kinds<'a>(typed: impl IntoIterator<Item = &'a String>) -> Result<BTreeSet<String>> {
    let (known, mut kinds) = (owners::words(), BTreeSet::new());
    for word in typed.into_iter().map(|word| word.trim().to_lowercase()) {
        match known.iter().find(|known| word == **known || word.strip_suffix('s') == Some(known)) {
            Some(kind) => kinds.extend([kind.clone()]),
            None if word == "all" => kinds.extend(known.clone()),
            None => bail!("--whole has no kind {word:?}; give all, or some of {}", known.join(",")),
        }
    }
    Ok(kinds)
}

fn read_config(path: &Path, documents: &OnceLock<Vec<String>>) -> Result<Config> {
    let mut given = Given::default();
    if let Some(documents) = documents.get() {
        documents.iter().try_for_each(|raw| given.add(raw))?;
    } else {
        let mut read = Vec::new();
        dump::each_document(path, |raw| given.add(raw).map(|()| read.push(raw.into())))?;
        documents.get_or_init(|| read);
    }
    given.config().with_context(|| path.display().to_string())
}

/// The target with an empty cache, and whether it is installed.
pub fn choose(installed: &Installed, wishes: &Wishes) -> Result<(Box<dyn Scheduler>, bool)> {
    let flags = &wishes.target;
    let mut options = wishes.options.clone();
    options.exclude_resource_prefixes.extend(flags.exclude_resource_prefixes.iter().cloned());
    options.kueue_version = flags.kueue_version.or(options.kueue_version);
    let found = if installed.volcano && installed.kueue.is_none() { Target::Volcano } else { Target::Kueue };
    if flags.kind.unwrap_or(found) == Target::Volcano {
        ensure!(
            !options.hand_over,
            "a hand-over is for Kueue, but the target is Volcano; `importer suggest --owners` drafts patches instead"
        );
        let given = [
            (options.jobs, "--jobs"),
            (!options.whole.is_empty(), "--whole"),
            (flags.kueue_config.is_some(), "--kueue-config"),
            (options.kueue_version.is_some(), "--kueue-version"),
            (!options.exclude_resource_prefixes.is_empty(), "--exclude-resource-prefixes"),
        ];
        if let Some(flag) =
            given.iter().filter(|(given, _)| *given).map(|(_, flag)| flag).chain(&wishes.for_kueue).next()
        {
            bail!("{flag} is for Kueue, but the target is Volcano; leave the flag out");
        }
        return Ok((Box::new(Volcano::new(options)), installed.volcano));
    }
    let config = flags.kueue_config.as_deref().map(|path| read_config(path, &flags.config_documents)).transpose()?;
    let settings = Settings::new(installed.kueue.unwrap_or_default(), config, options);
    Ok((Box::new(Kueue::new(settings, Timestamp::now())), installed.kueue.is_some()))
}
