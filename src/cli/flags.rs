//! The groups of flags that commands share. Each can spell itself again, for the next command to run.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use clap::Args;
use clap::builder::BoolishValueParser;

use super::values;
use crate::k8s::names;
use crate::k8s::selector::Selector;
use crate::policy::named::Named;
use crate::report::Format;
use crate::report::address::Address;
use crate::scheduler::release::Release;
use crate::text::shell;
use crate::verdict::problem::{Allowed, Codes};
use crate::verdict::target::Target;

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const CHUNK_SIZE: u32 = 500;
const WORKERS: u16 = 8;

/// " --flag a,b", or nothing if there are no values.
pub fn spelt(flag: &str, values: impl IntoIterator<Item = impl ToString>) -> String {
    let values: Vec<String> = values.into_iter().map(|value| value.to_string()).collect();
    if values.is_empty() { String::new() } else { format!(" {flag} {}", shell(&values.join(","))) }
}

pub fn switch(flag: &str, on: bool) -> String {
    if on { format!(" {flag}") } else { String::new() }
}

pub fn duration(flag: &str, value: Option<Duration>) -> String {
    let spell = |value: Duration| match value.subsec_millis() {
        0 => format!("{}s", value.as_secs()),
        _ => format!("{}ms", value.as_millis()),
    };
    spelt(flag, value.map(spell))
}

fn pairs(pairs: &[(String, String)]) -> impl Iterator<Item = String> {
    pairs.iter().map(|(key, value)| format!("{key}={value}"))
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Scope")]
pub struct Scope {
    /// The namespaces to look in [default: those that the mapping names, else the context's]
    #[arg(short, long, visible_alias = "namespace", value_name = "NAME,...", value_delimiter = ',', value_parser = names::namespace)]
    pub namespaces: Vec<String>,

    /// Every namespace but kube-system and the scheduler's own
    #[arg(short = 'A', long, conflicts_with = "namespaces")]
    pub all_namespaces: bool,

    /// Leave these namespaces out of the others
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = names::namespace)]
    pub exclude_namespaces: Vec<String>,

    /// Only namespaces that match this label selector, of all that -A takes unless some are named
    #[arg(long, value_name = "SELECTOR", value_parser = values::namespace_selector)]
    pub namespace_selector: Option<Selector>,

    /// Only this pod, or the pods of this owner, such as job/train or deploy/web
    #[arg(long = "for", value_name = "KIND/NAME")]
    pub only: Option<Named>,

    /// Only pods that match this label selector
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    pub selector: Option<Selector>,
}

impl Scope {
    pub fn spelt(&self) -> String {
        spelt("-n", &self.namespaces)
            + &switch("-A", self.all_namespaces)
            + &spelt("--exclude-namespaces", &self.exclude_namespaces)
            + &spelt("--namespace-selector", &self.namespace_selector)
            + &spelt("--for", &self.only)
            + &spelt("-l", &self.selector)
    }

    /// Whether it takes only some pods of a namespace.
    pub fn is_partial(&self) -> bool {
        self.selector.is_some() || self.only.is_some()
    }

    /// Whether it leaves out namespaces that it would otherwise take.
    pub fn is_narrowed(&self) -> bool {
        !self.exclude_namespaces.is_empty() || self.namespace_selector.is_some() || self.only.is_some()
    }
}

#[derive(Args)]
#[command(next_help_heading = "Mapping")]
pub struct MappingFlags {
    /// The label that chooses the queue; pods without it are out of scope
    #[arg(long, value_name = "KEY", value_parser = names::label_key)]
    pub queuelabel: Option<String>,

    /// The queue for each value of that label [default: the value is the queue's name]
    #[arg(long, value_name = "VALUE=QUEUE,...", value_delimiter = ',', value_parser = values::value_to_queue, requires = "queuelabel")]
    pub queuemapping: Vec<(String, String)>,

    /// A file of rules, of which the first that matches wins
    #[arg(long = "mapping", visible_alias = "queuemapping-file", value_name = "FILE", conflicts_with = "queuemapping")]
    pub file: Option<PathBuf>,
}

impl MappingFlags {
    pub fn is_given(&self) -> bool {
        self.file.is_some() || self.queuelabel.is_some()
    }

    pub fn spelt(&self) -> String {
        spelt("--queuelabel", &self.queuelabel)
            + &spelt("--queuemapping", pairs(&self.queuemapping))
            + &spelt("--mapping", self.file.iter().map(|file| file.display()))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Import")]
pub struct Import {
    /// Labels for each imported pod or owner, and for what is made for it
    #[arg(long, value_name = "KEY=VALUE,...", value_delimiter = ',', value_parser = values::added_label)]
    pub add_labels: Vec<(String, String)>,

    /// Import each running batch Job as one Workload
    #[arg(long)]
    pub jobs: bool,

    /// Import each running owner of these kinds as one Workload, such as jobset,pytorchjob,rayjob; or all
    #[arg(long, value_name = "KIND,...", value_delimiter = ',')]
    pub whole: Vec<String>,

    /// Also queue the next pods of each Deployment, ReplicaSet, StatefulSet and CronJob, with no restart
    #[arg(long)]
    pub hand_over: bool,
}

impl Import {
    pub fn spelt(&self) -> String {
        spelt("--add-labels", pairs(&self.add_labels))
            + &switch("--jobs", self.jobs)
            + &spelt("--whole", (!self.whole.is_empty()).then(|| self.whole.join(",")))
            + &switch("--hand-over", self.hand_over)
    }
}

#[derive(Args, Clone, Copy, Default)]
#[command(next_help_heading = "Import")]
pub struct Canary {
    /// Import at most this many pods, and leave the others for a later run; no group or whole owner is split
    #[arg(long, value_name = "N", value_parser = values::limit)]
    pub limit: Option<usize>,
}

impl Canary {
    pub fn spelt(self) -> String {
        spelt("--limit", self.limit)
    }
}

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Output")]
pub struct Pending {
    /// Exit with 4 instead of 0 if there is work to do, and nothing was written
    #[arg(long)]
    pub detailed_exitcode: bool,
}

impl Pending {
    pub fn spelt(self) -> String {
        switch("--detailed-exitcode", self.detailed_exitcode)
    }
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Target")]
pub struct TargetFlags {
    /// The scheduler [default: the one installed, or in the files; Kueue if both are]
    #[arg(long = "target", value_name = "TARGET")]
    pub kind: Option<Target>,

    /// Kueue's Configuration [default: read from the cluster]
    #[arg(long, value_name = "FILE")]
    pub kueue_config: Option<PathBuf>,

    /// What that file held, once it has been read. It may be a pipe, and some commands need it more than once.
    #[arg(skip)]
    pub config_documents: Arc<OnceLock<Vec<String>>>,

    /// Kueue's release, such as 0.18.3 [default: read from its Deployment's image]
    #[arg(long, value_name = "VERSION", value_parser = values::release)]
    pub kueue_version: Option<Release>,

    /// Resources not to charge, beyond those that Kueue's configuration excludes
    #[arg(long, value_name = "PREFIX,...", value_delimiter = ',', value_parser = names::resource_prefix)]
    pub exclude_resource_prefixes: Vec<String>,
}

impl TargetFlags {
    pub fn spelt(&self) -> String {
        spelt("--target", self.kind.map(|kind| kind.to_string().to_lowercase()))
            + &spelt("--kueue-config", self.kueue_config.iter().map(|file| file.display()))
            + &spelt("--kueue-version", self.kueue_version)
            + &spelt("--exclude-resource-prefixes", &self.exclude_resource_prefixes)
    }
}

/// What shares out a cluster before Kueue does, as `suggest --from` names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Predecessor {
    #[value(name = "resourcequota", alias = "resourcequotas")]
    ResourceQuota,
    Volcano,
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct Gate {
    /// The form of the report
    #[arg(short, long, value_name = "FORMAT", default_value = "text", value_parser = values::format::<Format>())]
    pub output: Format,

    /// Reason codes to accept, or warnings to silence
    #[arg(long, value_name = "CODE,...", value_delimiter = ',')]
    allow: Vec<Allowed>,

    /// Fail on warnings too
    #[arg(long)]
    pub strict: bool,
}

impl Gate {
    pub fn allowed(&self) -> Codes {
        self.allow.iter().map(|allowed| allowed.0).collect()
    }

    pub fn spelt(&self) -> String {
        spelt("--allow", self.allow.iter().map(|allowed| allowed.0)) + &switch("--strict", self.strict)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Writing")]
pub struct Consent {
    /// Write without asking
    #[arg(short, long)]
    yes: bool,

    /// Write nothing; --dry-run=false is the same as --yes
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub dry_run: Option<bool>,

    /// Go on with the other pods when some have errors
    #[arg(long)]
    pub keep_going: bool,

    #[command(flatten)]
    pub pending: Pending,
}

impl Consent {
    /// --dry-run wins over --yes.
    pub fn given(&self) -> bool {
        self.dry_run.map_or(self.yes, |dry_run| !dry_run)
    }
}

#[derive(Args, Default)]
#[command(next_help_heading = "Offline")]
pub struct Files {
    /// Read a dump, snapshot, manifest, folder or - instead of a cluster; later objects replace earlier ones
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    pub paths: Vec<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct ConnectionFlags {
    /// The kubeconfig file [default: $KUBECONFIG, else ~/.kube/config, else the pod's ServiceAccount]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,

    /// The user to impersonate
    #[arg(long = "as", value_name = "USER")]
    pub user: Option<String>,

    /// A group to impersonate; may be repeated
    #[arg(long = "as-group", value_name = "GROUP")]
    pub groups: Vec<String>,

    /// The deadline of each request; 0 means the default
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = values::duration)]
    pub request_timeout: Duration,

    /// Objects in each page of a list; 0 lists all at once
    #[arg(long, value_name = "N", default_value_t = CHUNK_SIZE)]
    pub chunk_size: u32,

    /// How many pods are worked on at once
    #[arg(short, long, value_name = "N", default_value_t = WORKERS, value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub concurrent_workers: u16,

    /// The most requests a second [default: no limit]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub qps: Option<f64>,

    /// How many requests may exceed --qps at once [default: one second's worth]
    #[arg(long, value_name = "N")]
    pub burst: Option<u32>,
}

impl ConnectionFlags {
    fn cluster(&self) -> String {
        spelt("--kubeconfig", self.kubeconfig.iter().map(|file| file.display())) + &spelt("--context", &self.context)
    }

    /// All that differs from its default.
    pub fn spelt(&self) -> String {
        let groups: String = self.groups.iter().map(|group| spelt("--as-group", [group])).collect();
        self.cluster()
            + &spelt("--as", &self.user)
            + &groups
            + &duration("--request-timeout", Some(self.request_timeout).filter(|&timeout| timeout != REQUEST_TIMEOUT))
            + &spelt("--chunk-size", Some(self.chunk_size).filter(|&size| size != CHUNK_SIZE))
            + &spelt("-c", Some(self.concurrent_workers).filter(|&workers| workers != WORKERS))
            + &spelt("--qps", self.qps)
            + &spelt("--burst", self.burst)
    }

    /// What the commands in a hint need. Those for kubectl are an administrator's, so they impersonate nobody.
    pub fn address(&self, target: &TargetFlags) -> Address {
        Address {
            program: super::program(),
            for_kubectl: self.cluster(),
            for_importer: self.spelt(),
            target: TargetFlags { kind: target.kind, ..TargetFlags::default() }.spelt(),
            for_kueue: TargetFlags { kind: None, ..target.clone() }.spelt(),
            only: String::new(),
        }
    }
}
