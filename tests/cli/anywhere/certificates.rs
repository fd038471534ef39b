//! The ways in which clusters hand out certificates. RSA keys and older key formats come from `openssl`.

use base64::prelude::*;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, Issuer, KeyPair, SigningKey};

use super::front::gateway;
use super::*;
use crate::support::pki::{Authority, Identity};

fn openssl(args: &str, input: &str) -> String {
    Importer::program("openssl", args).stdin(input).run().exits(0).stdout
}

fn params(name: &str, hosts: &[&str], is_ca: bool) -> CertificateParams {
    let mut params = CertificateParams::new(Vec::from_iter(hosts.iter().map(|host| host.to_string()))).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = if is_ca { IsCa::Ca(BasicConstraints::Unconstrained) } else { IsCa::NoCa };
    params
}

fn administrator() -> CertificateParams {
    let mut params = params("carol", &[], false);
    params.distinguished_name.push(DnType::OrganizationName, "system:masters");
    params
}

/// Signs as the cluster's authority.
fn issuer(cluster: &Cluster) -> Issuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "test-ca");
    Issuer::new(params, KeyPair::from_pem(&cluster.plane().authority.key_pem()).unwrap())
}

fn holding(certificate: &str, key: &str) -> Value {
    json!({"client-certificate-data": BASE64_STANDARD.encode(certificate), "client-key-data": BASE64_STANDARD.encode(key)})
}

fn trusting(port: u16, authority: &str) -> Value {
    json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority-data": BASE64_STANDARD.encode(authority)})
}

#[test]
fn client_keys_of_each_kind_and_format() {
    let cluster = Cluster::kueue();
    for kind in ["RSA", "EC -pkeyopt ec_paramgen_curve:P-256", "EC -pkeyopt ec_paramgen_curve:P-384", "ED25519"] {
        let pkcs8 = openssl(&format!("genpkey -algorithm {kind}"), "");
        let certificate = administrator().signed_by(&KeyPair::from_pem(&pkcs8).unwrap(), &issuer(&cluster)).unwrap();
        let older = (kind != "ED25519").then(|| openssl("pkey -traditional", &pkcs8));
        for key in older.iter().chain([&pkcs8]) {
            both_connect(|command| using(command, &direct(&cluster), &holding(&certificate.pem(), key)));
        }
    }
}

#[test]
fn a_client_key_that_cannot_be_used_is_explained() {
    let cluster = Cluster::kueue();
    let [mine, other] = ["carol", "dave"].map(|name| cluster.plane().authority.client(name, "system:masters"));
    let with = |command, key: &str| using(command, &direct(&cluster), &holding(&mine.certificate, key));
    both_refuse(|command| with(command, &other.key)).says("does not belong");
    both_refuse(|command| with(command, &openssl("pkey -aes128 -passout pass:word", &mine.key))).says("passphrase");
    both_refuse(|command| with(command, "")).says("client-key");
    let unsupported = openssl("genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-521", "");
    with(importer(), &unsupported).run().exits(2).says("reissued");
}

/// A chain that leads to the cluster's authority through an intermediate, and that intermediate.
fn chained(cluster: &Cluster, subject: CertificateParams) -> (Identity, String) {
    let [middle_key, key] = [(); 2].map(|()| KeyPair::generate().unwrap());
    let middle = CertifiedIssuer::signed_by(params("middle", &[], true), middle_key, &issuer(cluster)).unwrap();
    let certificate = subject.signed_by(&key, &middle).unwrap().pem() + &middle.pem();
    (Identity { certificate, key: key.serialize_pem() }, middle.pem())
}

#[test]
fn a_client_certificate_from_an_intermediate() {
    let cluster = Cluster::kueue();
    let (identity, _) = chained(&cluster, administrator());
    both_connect(|command| using(command, &direct(&cluster), &holding(&identity.certificate, &identity.key)));
}

#[test]
fn a_version_1_client_certificate() {
    let cluster = Cluster::kueue();
    let (key, issuer) = (KeyPair::generate().unwrap(), issuer(&cluster));
    let parts =
        |der: &[u8]| yasna::parse_der(der, |reader| reader.collect_sequence_of(|part| part.read_der())).unwrap();
    let joined = |parts: &[Vec<u8>]| {
        yasna::construct_der(|writer| {
            writer.write_sequence(|all| {
                for part in parts {
                    all.next().write_der(part);
                }
            })
        })
    };
    let mut certificate = parts(administrator().signed_by(&key, &issuer).unwrap().der());
    // Version 1 is the six fields between the version and the extensions.
    certificate[0] = joined(&parts(&certificate[0])[1..7]);
    let signature = issuer.key().sign(&certificate[0]).unwrap();
    certificate[2] = yasna::construct_der(|writer| writer.write_bitvec_bytes(&signature, signature.len() * 8));
    let pem =
        Importer::program("openssl", "x509 -inform DER -text").stdin(joined(&certificate)).run().says("Version: 1");
    both_connect(|command| using(command, &direct(&cluster), &holding(&pem.stdout, &key.serialize_pem())));
}

#[test]
fn the_servers_name_is_checked() {
    let cluster = Cluster::kueue();
    let authority = &cluster.plane().authority;
    let [by_address, by_name] = ["127.0.0.1", "api.test"].map(|name| gateway(&cluster, &authority.server(&[name]), Ok));
    both_connect(|command| using(command, &trusting(by_address.port, &authority.pem()), &admin(&cluster)));

    let server = trusting(by_name.port, &authority.pem());
    both_refuse(|command| using(command, &server, &admin(&cluster))).says("tls-server-name").says("api.test");
    both_connect(|command| using(command, &server.clone().with("/tls-server-name", "api.test"), &admin(&cluster)));
}

#[test]
fn a_server_certificate_that_is_its_own_authority() {
    let cluster = Cluster::kueue();
    let own = |params: CertificateParams| {
        let key = KeyPair::generate().unwrap();
        Identity { certificate: params.self_signed(&key).unwrap().pem(), key: key.serialize_pem() }
    };
    let at = |host| params("server", &[host], true);
    let mut expired = at("127.0.0.1");
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let [sound, twin, elsewhere, expired] = [at("127.0.0.1"), at("127.0.0.1"), at("api.test"), expired].map(own);

    let pinned = cluster.plane().authority.server(&["127.0.0.1"]);
    for identity in [&sound, &pinned] {
        let front = gateway(&cluster, identity, Ok);
        both_connect(|command| using(command, &trusting(front.port, &identity.certificate), &admin(&cluster)));
    }
    for (shown, trusted, complaint) in [
        (&twin, &sound, "unknown authority"),
        (&elsewhere, &elsewhere, "tls-server-name"),
        (&expired, &expired, "expired"),
    ] {
        let front = gateway(&cluster, shown, Ok);
        both_refuse(|command| using(command, &trusting(front.port, &trusted.certificate), &admin(&cluster)))
            .says(complaint);
    }
}

#[test]
fn server_chains_and_bundles() {
    let cluster = Cluster::kueue();
    let (identity, middle) = chained(&cluster, params("server", &["127.0.0.1"], false));
    let front = gateway(&cluster, &identity, Ok);
    let junk = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    let bundle = format!("# old\n{}{junk}# new\n{}", Authority::generate().pem(), cluster.plane().authority.pem());
    for trusted in [bundle, middle] {
        both_connect(|command| using(command, &trusting(front.port, &trusted), &admin(&cluster)));
    }
}

#[test]
fn only_the_kubeconfig_turns_verification_off() {
    let cluster = Cluster::kueue();
    let with = |command, server: &Value| using(command, server, &admin(&cluster));
    let bare = json!({"server": cluster.plane().url()});
    for server in [&bare, &trusting(cluster.port, &Authority::generate().pem())] {
        both_refuse(|command| with(command, server)).says("unknown authority");
    }
    both_refuse(|command| with(command, &trusting(cluster.port, SECRET))).says("no PEM certificate");
    both_connect(|command| with(command, &bare.clone().with("/insecure-skip-tls-verify", true)));
    both_refuse(|command| with(command, &direct(&cluster).with("/insecure-skip-tls-verify", true))).says("both");
}

/// On macOS kubectl asks the keychain instead.
#[cfg(target_os = "linux")]
#[test]
fn with_no_authority_the_systems_are_trusted() {
    let cluster = Cluster::kueue();
    let system =
        |command: Importer| command.file("roots", cluster.plane().authority.pem()).env("SSL_CERT_FILE", "roots");
    both_connect(|command| using(system(command), &json!({"server": cluster.plane().url()}), &admin(&cluster)));
    let other = trusting(cluster.port, &Authority::generate().pem());
    both_refuse(|command| using(system(command), &other, &admin(&cluster))).says("unknown authority");
}
