//! Runs an exec credential plugin. What it prints on stdout is a secret, even when it fails.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::text::clean;

const VERSIONS: [&str; 2] = ["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"];

#[derive(Default, Deserialize, PartialEq)]
enum Interactive {
    Never,
    #[default]
    IfAvailable,
    Always,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Variable {
    name: String,
    value: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Plugin {
    pub command: PathBuf,
    api_version: String,
    args: Vec<String>,
    env: Vec<Variable>,
    install_hint: Option<String>,
    interactive_mode: Interactive,
    provide_cluster_info: bool,
    #[serde(skip)]
    cluster: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Issued {
    pub token: Option<String>,
    pub client_certificate_data: Option<String>,
    pub client_key_data: Option<String>,
    pub expiration_timestamp: Option<Timestamp>,
}

#[derive(Deserialize)]
struct Reply {
    status: Issued,
}

impl Plugin {
    /// `cluster` describes the cluster, and is called only for a plugin that asks to be told.
    pub fn for_cluster(mut self, cluster: impl FnOnce() -> Result<Value>) -> Result<Self> {
        ensure!(
            VERSIONS.contains(&self.api_version.as_str()),
            "the credential plugin's apiVersion must be {}; make a new kubeconfig with your provider's current tool",
            VERSIONS.join(" or ")
        );
        if self.provide_cluster_info {
            self.cluster = Some(cluster()?);
        }
        Ok(self)
    }

    pub fn run(&self) -> Result<Issued> {
        let name = format!("the credential plugin {}", clean(&self.command.to_string_lossy()));
        let interactive = self.interactive_mode != Interactive::Never && io::stdin().is_terminal();
        ensure!(
            interactive || self.interactive_mode != Interactive::Always,
            "{name} needs a terminal (interactiveMode: Always); run on one, or use a token"
        );
        let mut info = json!({"apiVersion": self.api_version, "kind": "ExecCredential"});
        info["spec"]["interactive"] = interactive.into();
        if let Some(cluster) = &self.cluster {
            info["spec"]["cluster"] = cluster.clone();
        }
        let output = Command::new(&self.command)
            .args(&self.args)
            .envs(self.env.iter().map(|variable| (&variable.name, &variable.value)))
            .env("KUBERNETES_EXEC_INFO", info.to_string())
            .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
            // This is where a plugin asks the user to log in.
            .stderr(Stdio::inherit())
            .output()
            .map_err(|error| {
                let hint = self.install_hint.as_deref().unwrap_or("install it, or mend `command` in the kubeconfig");
                anyhow!("cannot run {name}: {error}; {}", clean(&hint.split_whitespace().collect::<Vec<_>>().join(" ")))
            })?;
        ensure!(output.status.success(), "{name} failed ({}); log in again", output.status);

        let reply: Option<Reply> = serde_yaml::from_slice(&output.stdout).ok();
        let mut issued = reply.with_context(|| format!("{name} did not print an ExecCredential"))?.status;
        for field in [&mut issued.token, &mut issued.client_certificate_data, &mut issued.client_key_data] {
            field.take_if(|text| text.is_empty());
        }
        let some = issued.token.is_some() || issued.client_certificate_data.is_some();
        ensure!(some, "{name} gave neither a token nor a certificate; log in again");
        Ok(issued)
    }
}
