//! The floor for `check`: the importer's pod lists, four at a time, inflated but not parsed.

use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread;

use flate2::read::GzDecoder;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use crate::support::http::Request;
use crate::support::{Api, Client, Value, lock};

/// The argument with which the benchmark starts itself to fetch.
pub const ROLE: &str = "fetch";
const LANES: usize = 4;
const QUERY: &str =
    "limit=500&fieldSelector=status.phase%21%3DSucceeded%2Cstatus.phase%21%3DFailed&labelSelector=queue";

#[allow(deprecated, reason = "ring is the only provider")]
fn client(port: u16, folder: &Path) -> Client {
    let certificate = |name| CertificateDer::from_pem_file(folder.join(name)).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(certificate("ca.crt")).unwrap();
    let key = PrivateKeyDer::from_pem_file(folder.join("bench.key")).unwrap();
    let tls = ClientConfig::builder().with_root_certificates(roots);
    let tls = tls.with_client_auth_cert(vec![certificate("bench.crt")], key).unwrap();
    Client::new(port, String::new(), Api::Kueue, Arc::new(tls))
}

/// Returns the number of pods.
fn list(client: &Client, namespace: &str) -> usize {
    let (mut from, mut pods) = (String::new(), 0);
    loop {
        let request = Request::new("GET", &format!("/api/v1/namespaces/{namespace}/pods?{QUERY}{from}"), &Value::Null);
        let request = request.with_header("accept", "application/json").with_header("accept-encoding", "gzip");
        let response = client.forward(&request).unwrap();
        assert!(response.is_success(), "{}", response.text());
        let mut page = String::new();
        match response.body.as_slice() {
            zipped @ [0x1f, 0x8b, ..] => GzDecoder::new(zipped).read_to_string(&mut page).unwrap(),
            mut plain => plain.read_to_string(&mut page).unwrap(),
        };
        let (head, items) = page.split_once("\"items\"").unwrap();
        // `Z` is rare enough for this to cost next to nothing.
        pods += items.match_indices('Z').filter(|(at, _)| items[*at..].starts_with(crate::pods::MARK)).count();
        let Some((_, rest)) = head.split_once("\"continue\":\"") else { return pods };
        from = format!("&continue={}", utf8_percent_encode(rest.split('"').next().unwrap(), NON_ALPHANUMERIC));
    }
}

/// The arguments are the server's port, the lab's folder, and the namespaces.
pub fn fetch(args: &[String]) {
    let (client, namespaces) = (client(args[0].parse().unwrap(), Path::new(&args[1])), Mutex::new(args[2..].iter()));
    let lane = || std::iter::from_fn(|| lock(&namespaces).next()).map(|name| list(&client, name)).sum::<usize>();
    let pods: usize =
        thread::scope(|scope| [(); LANES].map(|()| scope.spawn(lane)).map(|lane| lane.join().unwrap()).iter().sum());
    println!("{pods} pods");
}
