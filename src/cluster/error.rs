//! How a request can fail, and how long to keep trying.

use std::fmt;
use std::time::Duration;

use kube::core::Status;

use super::connect::Unanswered;
use crate::text::some_of;

const TRIES: u32 = 8;
/// For failures that are slow to come, or that rarely pass.
const SLOW_TRIES: u32 = 3;
/// A server that is turning us away but serving our other requests is worth this many tries.
const MOST_TRIES: u32 = 100;
const LONGEST_WAIT: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub enum Failure {
    /// The code is HTTP's own; a body may say anything.
    Status {
        code: u16,
        message: String,
        retry_after: Option<Duration>,
        resume: Option<String>,
    },
    Timeout(Duration),
    Transport {
        message: String,
        lasting: bool,
    },
}

/// Validation messages quote the value, which may hold env values. The field and the reason are enough.
fn unquoted(message: &str) -> String {
    let marks = ["Invalid value", "Duplicate value", "Unsupported value", "\n"];
    let Some(end) = marks.iter().filter_map(|mark| Some(message.find(mark)? + mark.trim().len())).min() else {
        return message.into();
    };
    let reason = message[end..].rsplit_once(": ").map(|(_, reason)| reason);
    let reason = reason.filter(|reason| reason.len() < 100 && !reason.contains(['"', '{', '}', '\n']));
    format!("{}{}", &message[..end], reason.map(|reason| format!(": {reason}")).unwrap_or_default())
}

impl From<Unanswered> for Failure {
    fn from(Unanswered { message, lasting }: Unanswered) -> Self {
        Self::Transport { message, lasting }
    }
}

impl Failure {
    pub fn of_reply(head: &http::response::Parts, body: &[u8]) -> Self {
        let status: Status = serde_json::from_slice(body).unwrap_or_default();
        let causes = status.details.map(|details| details.causes).unwrap_or_default();
        let message = match status.message.as_str() {
            "" => head.status.to_string(),
            whole if head.status == 422 && !causes.is_empty() && !whole.contains("denied") => {
                some_of(causes.iter().map(|cause| format!("{}: {}", cause.field, unquoted(&cause.message))), 3)
            }
            whole => unquoted(whole),
        };
        let seconds = head.headers.get(http::header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let resume = status.metadata.and_then(|list| list.continue_).filter(|token| !token.is_empty());
        Self::Status { code: head.status.as_u16(), message, retry_after: seconds.map(Duration::from_secs), resume }
    }

    /// A reply that cannot be understood is as good as a lost one.
    pub fn garbled() -> Self {
        let message = "the reply is not what was asked for; is something in front of the API server?".into();
        Self::Transport { message, lasting: false }
    }

    pub fn is(&self, wanted: u16) -> bool {
        matches!(self, Self::Status { code, .. } if *code == wanted)
    }

    /// Whether an admission webhook or policy is behind it, by refusing or by not answering.
    pub fn by_webhook(&self) -> bool {
        let marks = ["admission webhook", "failed calling webhook", "ValidatingAdmissionPolicy"];
        matches!(self, Self::Status { message, .. } if marks.iter().any(|mark| message.contains(mark)))
    }

    /// Whether a write may have been applied all the same.
    pub fn unclear(&self) -> bool {
        !self.by_webhook() && !matches!(self, Self::Status { code: ..500, .. })
    }

    pub fn passing(&self) -> bool {
        matches!(
            self,
            Self::Status { code: 429 | 500.., .. } | Self::Timeout(_) | Self::Transport { lasting: false, .. }
        )
    }

    /// For logs, which leave out what a webhook may have quoted.
    pub fn brief(&self) -> String {
        if let Self::Status { code, .. } = self { format!("HTTP {code}") } else { self.to_string() }
    }

    pub fn advice(&self) -> &'static str {
        match self {
            Self::Status { code: 401, .. } => "; log in again, or renew the kubeconfig's credentials",
            Self::Status { code: 403, .. } => "; ask for that right, or narrow the scope with -n",
            Self::Status { code: 429, .. } => "; the API server is busy: run again, with a lower -c or --qps",
            Self::Status { code: 500.., .. } => "; run again once the API server is well",
            Self::Timeout(_) => "; check the API server, or raise --request-timeout",
            _ => "",
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Status { code, message, .. } => write!(f, "{message} (HTTP {code})"),
            Self::Timeout(limit) => write!(f, "timed out: no answer in {limit:?}"),
            Self::Transport { message, .. } => f.write_str(message),
        }
    }
}

impl std::error::Error for Failure {}

/// Whether the error is the API server's answer with this code.
pub fn answered(error: &anyhow::Error, code: u16) -> bool {
    error.downcast_ref::<Failure>().is_some_and(|failure| failure.is(code))
}

/// The tries that one request, or one step of a protocol, has used.
#[derive(Debug, Default)]
pub struct Backoff {
    all: u32,
    counted: u32,
    slow: u32,
    served: u64,
}

impl Backoff {
    /// How long to wait before the next try; `None` when there is to be none. `served` counts all successes so far.
    pub fn after(&mut self, failure: &Failure, served: u64) -> Option<Duration> {
        let others_get_through = std::mem::replace(&mut self.served, served) != served;
        self.all += 1;
        self.counted += u32::from(!(failure.is(429) && others_get_through));
        self.slow += u32::from(matches!(failure, Failure::Timeout(_)) || failure.by_webhook());
        if self.counted >= TRIES || self.slow >= SLOW_TRIES || self.all >= MOST_TRIES {
            return None;
        }
        let own = Duration::from_millis(15 << self.all.min(7)).mul_f64(0.5 + fastrand::f64());
        let asked = if let Failure::Status { retry_after, .. } = failure { *retry_after } else { None };
        Some(own + asked.unwrap_or_default().min(LONGEST_WAIT))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_value_is_dropped_and_its_reason_kept() {
        let message = r#"spec.podSets: Invalid value: [{"env":[{"value": "hunter2"}]}]: field is immutable"#;
        assert_eq!(unquoted(message), "spec.podSets: Invalid value: field is immutable");
        assert_eq!(unquoted("env[1]: Duplicate value: {\"value\": \"hunter2\"}"), "env[1]: Duplicate value");
        assert_eq!(unquoted("may not change fields\n- Value: \"hunter2\""), "may not change fields");
    }

    #[test]
    fn tries_are_bounded_and_honour_retry_after() {
        let busy = Failure::Status {
            code: 429,
            message: String::new(),
            retry_after: Some(Duration::from_secs(2)),
            resume: None,
        };
        let waits = |failure: &Failure, step: u64| {
            let mut backoff = Backoff::default();
            (1..).map_while(|n| backoff.after(failure, n * step)).collect::<Vec<_>>()
        };
        assert_eq!(waits(&busy, 0).len(), 7);
        assert_eq!(waits(&busy, 1).len(), 99);
        assert!(waits(&busy, 0).iter().all(|wait| *wait > Duration::from_secs(2)));
        assert_eq!(waits(&Failure::Timeout(Duration::ZERO), 1).len(), 2);
    }
}
