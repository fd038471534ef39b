//! Chooses a proxy by Go's rules, and opens connections through it.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use http::Uri;
use hyper::rt::{Read, Write};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use ipnet::IpNet;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceExt};

use super::diagnose::ThroughProxy;
use super::kubeconfig::Cluster;
use super::tls::Trust;
use super::url::{Login, Url};

pub trait Stream: Read + Write + Send + Unpin {}

impl<T: Read + Write + Send + Unpin> Stream for T {}

impl Connection for Box<dyn Stream> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

/// Opens a stream to the server, over which TLS is yet to be spoken.
pub type Dialer = BoxCloneSyncService<Uri, Box<dyn Stream>, BoxError>;

/// Whether one entry of `NO_PROXY` covers this host and port.
fn covers(entry: &str, host: &str, port: u16) -> bool {
    let address = host.parse::<IpAddr>().ok();
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    let (name, wanted) = match entry.rsplit_once(':') {
        Some((name, wanted)) if entry.parse::<IpAddr>().is_err() => (name.trim_matches(['[', ']']), wanted),
        _ => (entry, ""),
    };
    let domain = name.strip_prefix('*').filter(|rest| rest.starts_with('.')).unwrap_or(name);
    let named = match address {
        Some(address) => name.parse() == Ok(address),
        None if domain.starts_with('.') => host.ends_with(domain),
        None => !domain.is_empty() && (host == domain || host.ends_with(&format!(".{domain}"))),
    };
    entry == "*" || (named && (wanted.is_empty() || wanted.parse() == Ok(port)))
}

/// The proxy for this server, if it has one. `variable` reads the environment.
pub fn choose(server: &Url, cluster: &Cluster, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Url>> {
    let either = |name: &str| variable(name).or_else(|| variable(&name.to_lowercase()));
    let (setting, address) = if cluster.proxy_url.is_some() {
        ("the kubeconfig's `proxy-url`", cluster.proxy_url.clone())
    } else {
        let host = server.host().to_lowercase();
        let exempt = either("NO_PROXY").unwrap_or_default().to_lowercase();
        let direct = server.is_loopback() || exempt.split(',').any(|entry| covers(entry.trim(), &host, server.port()));
        let name = if server.is_tls() { "HTTPS_PROXY" } else { "HTTP_PROXY" };
        (name, either(name).filter(|_| !direct))
    };
    let parse = |address: String| {
        Url::parse(&address, "http")
            .filter(|proxy| ["http", "https", "socks5", "socks5h"].contains(&proxy.scheme()))
            .ok_or_else(|| anyhow!("{setting} is not an http://, https:// or socks5:// address"))
    };
    address.map(parse).transpose()
}

fn boxed<S>(service: S, proxy: Option<&Url>) -> Dialer
where
    S: Service<Uri, Response: Stream + 'static, Error: Into<BoxError>, Future: Send> + Clone + Send + Sync + 'static,
{
    let proxy = proxy.map(|proxy| proxy.uri.to_string().trim_end_matches('/').to_string());
    let blame = move |error: S::Error| match proxy {
        Some(proxy) => ThroughProxy { proxy, cause: error.into() }.into(),
        None => error.into(),
    };
    Dialer::new(service.map_response(|stream| Box::new(stream) as Box<dyn Stream>).map_err(blame))
}

pub fn dialer(server: &Url, proxy: Option<&Url>, cluster: &Cluster) -> Result<Dialer> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    let Some(url) = proxy else { return Ok(boxed(tcp, None)) };

    // The tunnels assume port 443 where an address has none, whatever its scheme.
    let with_port = |url: &Url, port: u16| {
        let address = format!("{}://{}:{port}", url.scheme(), url.uri.host().unwrap_or_default());
        address.parse::<Uri>().context("the address is not valid")
    };
    let target = with_port(server, server.port())?;
    let to_target = move |_: Uri| target.clone();
    if url.scheme().starts_with("socks") {
        let mut socks = SocksV5::new(with_port(url, url.uri.port_u16().unwrap_or(1080))?, tcp);
        if let Some(Login { name, password }) = url.login.clone() {
            socks = socks.with_auth(name, password);
        }
        return Ok(boxed(socks.map_request(to_target), proxy));
    }
    let hop = HttpsConnector::from((tcp, Trust::new(cluster, url.is_tls())?.config(None)?));
    let mut tunnel = Tunnel::new(url.uri.clone(), hop);
    if let Some(header) = url.login.as_ref().and_then(Login::header) {
        tunnel = tunnel.with_auth(header);
    }
    Ok(boxed(tunnel.map_request(to_target), proxy))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &str, variables: &[(&str, &str)]) -> Option<String> {
        let variable = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
        let proxy = choose(&Url::parse(server, "https").unwrap(), &Cluster::default(), variable).unwrap();
        proxy.map(|proxy| proxy.host().into())
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (server, list, direct) in [
            ("api.corp.test", "corp.test", true),
            ("corp.test", "corp.test", true),
            ("notcorp.test", "corp.test", false),
            ("api.corp.test", ".corp.test", true),
            ("corp.test", ".corp.test", false),
            ("api.corp.test", "*.corp.test", true),
            ("API.corp.test", "other.test, CORP.test ,", true),
            ("api.corp.test.", ",", false),
            ("api.corp.test", "corp.test:443", true),
            ("api.corp.test:6443", "corp.test:443", false),
            ("api.corp.test", "*", true),
            ("192.0.2.7:6443", "192.0.2.0/24", true),
            ("192.0.2.7:6443", "192.0.2.7:6443", true),
            ("192.0.2.7", "2.7,198.51.100.0/24", false),
            ("[2001:db8::1]:6443", "2001:db8::1", true),
            ("[2001:db8::1]:6443", "[2001:db8::1]:443", false),
            ("localhost", "", true),
            ("127.0.0.1", "", true),
            ("[::1]", "", true),
        ] {
            let proxy = chosen(server, &[("HTTPS_PROXY", "proxy.test:3128"), ("no_proxy", list)]);
            assert_eq!(proxy.is_none(), direct, "{server} with {list}");
        }
    }

    #[test]
    fn each_scheme_has_its_variable_and_upper_case_wins() {
        let all = [("https_proxy", "lower.test"), ("HTTPS_PROXY", "upper.test"), ("http_proxy", "plain.test")];
        assert_eq!(chosen("https://api.test", &all).unwrap(), "upper.test");
        assert_eq!(chosen("http://api.test", &all).unwrap(), "plain.test");
        assert_eq!(chosen("https://api.test", &all[2..]), None);
    }
}
