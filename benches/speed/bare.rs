//! The floors: the importer's lists, inflated but not parsed, and its writes with nothing read or decided between them.

use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread;

use flate2::read::GzDecoder;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use crate::pods;
use crate::support::http::Request;
use crate::support::{Api, Client, Object, Value, json, lock};

/// The arguments with which the benchmark starts itself, to fetch and to write.
pub const FETCH: &str = "fetch";
pub const REPLAY: &str = "replay";
/// As many as the importer has.
const LANES: usize = 4;
const WORKERS: usize = 8;
const BRIDGE: &str = "pod-importer-move-";
pub const UNFINISHED: &str =
    "limit=500&fieldSelector=status.phase%21%3DSucceeded%2Cstatus.phase%21%3DFailed&labelSelector=queue";
/// Whatever the watch cache holds, however old.
pub const CACHED: &str = "resourceVersion=0";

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

/// Returns the number of pods, or of their Workloads.
fn list(client: &Client, target: &str) -> usize {
    let (mut from, mut pods) = (String::new(), 0);
    loop {
        let request = Request::new("GET", &format!("{target}{from}"), &Value::Null);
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
        pods += items.match_indices('Z').filter(|(at, _)| items[*at..].starts_with(pods::MARK)).count();
        let Some((_, rest)) = head.split_once("\"continue\":\"") else { return pods };
        from = format!("&continue={}", utf8_percent_encode(rest.split('"').next().unwrap(), NON_ALPHANUMERIC));
    }
}

/// Shares out the items among so many threads, and adds up their results.
fn side_by_side<T: Sync>(threads: usize, items: &[T], work: impl Fn(&T) -> usize + Sync) -> usize {
    let items = Mutex::new(items.iter());
    let lane = || std::iter::from_fn(|| lock(&items).next()).map(&work).sum::<usize>();
    thread::scope(|scope| {
        let lanes = Vec::from_iter((0..threads).map(|_| scope.spawn(lane)));
        lanes.into_iter().map(|lane| lane.join().unwrap()).sum()
    })
}

/// The arguments are the server's port, the lab's folder, and the lists.
pub fn fetch(args: &[String]) {
    let client = client(args[0].parse().unwrap(), Path::new(&args[1]));
    println!("{} objects", side_by_side(LANES, &args[2..], |target| list(&client, target)));
}

/// A write to the first pod or its Workload, in a form that fits any other pod once the name is changed.
pub fn template(request: &Request) -> Value {
    let unpinned = json!({"metadata": {"uid": null, "resourceVersion": null}});
    let mut body = request.json();
    match request.method.as_str() {
        "DELETE" => body = json!({}),
        _ => body["metadata"] = body.clone().merged(unpinned)["metadata"].take(),
    }
    // A bridge is named by a hash, which does not tell one pod's from the next.
    let named = |text: &str| text.replace(BRIDGE, &format!("{BRIDGE}{}-", pods::name(0)));
    json!([request.method, named(&request.target), request.header("content-type"), named(&body.to_string())])
}

/// The arguments are the server's port, the lab's folder, the number of pods, and the templates of one pod's writes.
pub fn replay(args: &[String]) {
    let client = client(args[0].parse().unwrap(), Path::new(&args[1]));
    let templates: Vec<[String; 4]> = serde_json::from_str(&args[3]).unwrap();
    let names = Vec::from_iter((0..args[2].parse().unwrap()).map(pods::name));
    let write = |name: &String| {
        for template in &templates {
            let [method, target, kind, body] = template.each_ref().map(|text| text.replace(&pods::name(0), name));
            let request = Request::new(&method, &target, &Value::Null).with_header("content-type", &kind);
            let response = client.forward(&Request { body: body.into(), ..request }).unwrap();
            assert!(response.is_success(), "{method} {target}: {}", response.text());
        }
        1
    };
    println!("{} pods", side_by_side(WORKERS, &names, write));
}
