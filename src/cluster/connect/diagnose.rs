//! Says why a request got no answer, and what to do about it.

use std::error::Error;
use std::{fmt, io};

use rustls::CertificateError;
use tower::BoxError;

use crate::text::clean;

/// Why a request got no answer.
pub struct Unanswered {
    /// Safe to print, and says what to do.
    pub message: String,
    /// Whether trying again cannot help.
    pub lasting: bool,
}

/// The credentials could not be renewed. The text is safe to print.
#[derive(Debug)]
pub struct NoCredentials(pub String);

impl fmt::Display for NoCredentials {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for NoCredentials {}

#[derive(Debug)]
pub struct ThroughProxy {
    pub proxy: String,
    pub cause: BoxError,
}

impl fmt::Display for ThroughProxy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the proxy {} did not connect us", self.proxy)
    }
}

impl Error for ThroughProxy {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.cause)
    }
}

/// `source`, except that an `io::Error` would skip the error that it wraps.
fn cause<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => error.source(),
    }
}

fn tls_advice(error: &rustls::Error) -> String {
    use CertificateError::{
        BadSignature, ExpiredContext, NotValidForName, NotValidForNameContext, NotValidYetContext, UnknownIssuer,
    };
    match error {
        rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature) => {
            "the server's certificate is signed by an unknown authority; \
             put that authority in the kubeconfig's `certificate-authority`"
                .into()
        }
        rustls::Error::InvalidCertificate(why @ (NotValidForName | NotValidForNameContext { .. })) => {
            format!("{why}; use one of its names in the kubeconfig's `server` or `tls-server-name`")
        }
        rustls::Error::InvalidCertificate(ExpiredContext { .. } | NotValidYetContext { .. }) => {
            "the server's certificate has expired or is not valid yet; check this machine's clock, or renew it".into()
        }
        rustls::Error::InvalidMessage(_) => "the server does not speak TLS; check the kubeconfig's `server`".into(),
        rustls::Error::AlertReceived(alert) if format!("{alert:?}").contains("Certificate") => {
            format!("the server refused the client certificate ({alert:?}); renew the kubeconfig's credentials")
        }
        _ => format!(
            "TLS failed: {error}; the server needs TLS 1.2 or later, and an X.509 v3 certificate from the \
             kubeconfig's authority with an RSA, P-256, P-384 or Ed25519 key. `kubectl proxy` can bridge to any other"
        ),
    }
}

pub fn diagnose(error: &kube::Error) -> Unanswered {
    let chain: Vec<_> = std::iter::successors(Some(error as &dyn Error), |error| cause(*error)).collect();
    let root = chain.last().map(ToString::to_string).unwrap_or_default();
    let tls = chain.iter().find_map(|error| error.downcast_ref::<rustls::Error>());
    let proxy = chain.iter().find(|error| error.is::<ThroughProxy>());
    let (message, lasting) = match (proxy, tls) {
        _ if chain.iter().any(|error| error.is::<NoCredentials>()) => (root, true),
        (Some(proxy), Some(_)) => (format!("{proxy}: {root}; name the proxy's authority in SSL_CERT_FILE"), true),
        // hyper-util does not export the types of these errors.
        (Some(proxy), None) if root.contains("auth") || root.contains("credentials") => {
            (format!("{proxy}: {root}; give its address as SCHEME://USER:PASSWORD@HOST:PORT"), true)
        }
        (Some(proxy), None) => (format!("{proxy}: {root}; check `proxy-url`, HTTPS_PROXY and NO_PROXY"), false),
        // A server that is short of resources may end a handshake this way.
        (None, Some(rustls::Error::AlertReceived(rustls::AlertDescription::InternalError))) => {
            (format!("{root}; run again once the API server is well"), false)
        }
        (None, Some(tls)) => (tls_advice(tls), true),
        (None, None) => (format!("{root}; check that the cluster can be reached from here"), false),
    };
    Unanswered { message: clean(&message).into(), lasting }
}
