//! The server's name here is known to our own proxies alone. `NO_PROXY`'s rules have unit tests.

use base64::prelude::*;

use super::front::Tunnel;
use super::*;
use crate::support::http::Server;

fn hidden(cluster: &Cluster) -> Value {
    direct(cluster).with("/server", "https://kubernetes.test")
}

#[test]
fn from_the_environment() {
    let cluster = Cluster::kueue();
    let tunnel = Tunnel::http(cluster.port, None, None);
    let url = format!("http://{}", tunnel.address());
    both_connect(|command| using(command, &direct(&cluster), &admin(&cluster)).env("HTTPS_PROXY", &url));
    assert!(lock(&tunnel.asked).is_empty(), "loopback is never proxied");

    let behind = |command| using(command, &hidden(&cluster), &admin(&cluster));
    both_connect(|command| behind(command).env("HTTPS_PROXY", &url));
    both_connect(|command| behind(command).env("https_proxy", tunnel.address()).env("NO_PROXY", "netes.test, ,"));
    assert!(lock(&tunnel.asked).iter().all(|host| host == "kubernetes.test:443"));
}

#[test]
fn proxy_url_outranks_the_environment() {
    let cluster = Cluster::kueue();
    let [tunnel, other] = [(); 2].map(|()| Tunnel::http(cluster.port, None, None));
    let server = direct(&cluster).with("/proxy-url", format!("http://{}", tunnel.address()));
    for command in [kubectl(), importer()] {
        using(command, &server, &admin(&cluster))
            .env("HTTPS_PROXY", other.address())
            .env("NO_PROXY", "*")
            .run()
            .exits(0);
        assert!(!std::mem::take(&mut *lock(&tunnel.asked)).is_empty());
    }
    assert!(lock(&other.asked).is_empty());
}

#[test]
fn with_a_password() {
    let cluster = Cluster::kueue();
    let login = format!("Basic {}", BASE64_STANDARD.encode(format!("me:{SECRET}@")));
    let tunnel = Tunnel::http(cluster.port, None, Some(login));
    let through = |command, start: &str| {
        let server = hidden(&cluster).with("/proxy-url", format!("{start}:{SECRET}%40@{}", tunnel.address()));
        using(command, &server, &admin(&cluster))
    };
    both_connect(|command| through(command, "http://me"));
    both_refuse(|command| through(command, "http://you")).says(&tunnel.address()).says("USER:PASSWORD");
    both_refuse(|command| through(command, "ftp://me")).says("proxy-url");
}

#[test]
fn over_tls_or_socks() {
    let cluster = Cluster::kueue();
    let tls = Tunnel::http(cluster.port, Some(&cluster.plane().authority.server(&["127.0.0.1"])), None);
    let socks = Tunnel::socks(cluster.port);
    for url in [format!("https://{}", tls.address()), format!("socks5://me:{SECRET}@{}", socks.address())] {
        both_connect(|command| using(command, &hidden(&cluster).with("/proxy-url", url.clone()), &admin(&cluster)));
    }
    assert!(lock(&socks.asked).iter().all(|asked| *asked == format!("me:{SECRET}@kubernetes.test")));
}

#[test]
fn credentials_do_not_cross_a_network_in_the_clear() {
    let seen = std::sync::Arc::new(std::sync::Mutex::new(Vec::new()));
    let log = seen.clone();
    let plain = Server::start(move |mut socket| {
        let request = Request::read(&mut std::io::BufReader::new(socket))?;
        lock(&log).push(request.header("authorization").is_some());
        Response::failure(401).with_header("connection", "close").write(&mut socket)
    });
    let tunnel = Tunnel::http(plain.port, None, None);
    let command = using(importer(), &json!({"server": "http://kubernetes.test"}), &json!({"token": SECRET}));
    command.env("HTTP_PROXY", tunnel.address()).run().exits(2);
    assert_eq!(lock(&tunnel.asked)[0], "kubernetes.test:80");
    assert_eq!(lock(&seen).iter().max(), Some(&false));
}
