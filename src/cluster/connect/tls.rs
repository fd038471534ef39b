//! Which servers to trust, and how to show a client certificate, by Go's rules where rustls' are narrower.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, InconsistentKeys, RootCertStore, SignatureScheme,
};

use super::credentials::KeyPair;
use super::kubeconfig::Cluster;

#[derive(Debug)]
pub struct Trust {
    provider: Arc<CryptoProvider>,
    certificates: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    /// Set by `insecure-skip-tls-verify` in the kubeconfig, and by nothing else.
    anyone: bool,
}

fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).flatten().collect()
}

impl Trust {
    /// The kubeconfig's authority, or the system's if it names none. A proxy may be signed by either.
    pub fn new(cluster: &Cluster, of_proxy: bool) -> Result<Arc<Self>> {
        let (given, anyone) = (cluster.authority().read()?, cluster.insecure_skip_tls_verify);
        ensure!(
            given.is_none() || !anyone,
            "the kubeconfig has both a certificate authority and `insecure-skip-tls-verify`; remove the latter"
        );
        let mut certificates = given.as_deref().map(certificates).unwrap_or_default();
        ensure!(
            given.is_none() || !certificates.is_empty(),
            "the kubeconfig's `certificate-authority` holds no PEM certificate"
        );
        if !anyone && (given.is_none() || of_proxy) {
            certificates.extend(rustls_native_certs::load_native_certs().certs);
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds without CMake")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        Ok(Arc::new(Self { provider, certificates, roots, anyone }))
    }

    pub fn config(self: &Arc<Self>, pair: Option<&KeyPair>) -> Result<ClientConfig> {
        let builder =
            ClientConfig::builder_with_provider(self.provider.clone()).with_safe_default_protocol_versions()?;
        let builder = builder.dangerous().with_custom_certificate_verifier(self.clone());
        Ok(match pair {
            Some(pair) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(self.certified(pair)?))),
            None => builder.with_no_client_auth(),
        })
    }

    fn certified(&self, pair: &KeyPair) -> Result<CertifiedKey> {
        let chain = certificates(&pair.chain);
        ensure!(!chain.is_empty(), "the client certificate is not a PEM certificate");
        let key = PrivateKeyDer::from_pem_slice(&pair.key).ok();
        let key = key.context("the client key is not a PEM private key without a passphrase")?;
        let key = self.provider.key_provider.load_private_key(key).ok().context(
            "the client key is of a kind that is not supported; \
             have the certificate reissued for RSA (2048 to 4096 bits), P-256, P-384 or Ed25519",
        )?;
        let certified = CertifiedKey::new(chain, key);
        // Any other error is about a certificate that rustls cannot parse, such as X.509 v1. The server judges that.
        if certified.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
            bail!("the client key does not belong to the client certificate; get a new kubeconfig");
        }
        Ok(certified)
    }
}

/// Whether all that is wrong is who signed it. webpki checks the dates before it reports either of these.
fn lacks_only_an_issuer(error: &Error) -> bool {
    match error {
        Error::InvalidCertificate(CertificateError::UnknownIssuer) => true,
        Error::InvalidCertificate(CertificateError::Other(other)) => {
            matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
        }
        _ => false,
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.anyone {
            let parsed = ParsedCertificate::try_from(leaf)?;
            let algorithms = self.provider.signature_verification_algorithms.all;
            match verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, algorithms) {
                // A certificate that is itself trusted, byte for byte, needs no issuer.
                Err(error) if lacks_only_an_issuer(&error) => {
                    self.certificates.contains(leaf).then_some(()).ok_or(CertificateError::UnknownIssuer)?;
                }
                result => result?,
            }
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signed, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signed, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
