//! Finding, merging and reading kubeconfigs.

use base64::prelude::*;

use super::front::gateway;
use super::*;
use crate::support::http::Server;

#[test]
fn files_are_found_and_merged() {
    let cluster = Cluster::kueue();
    let real = kubeconfig(direct(&cluster), admin(&cluster));
    let stranger = kubeconfig(direct(&cluster), json!({"token": SECRET})).to_string();
    let only = |key: &str| json!({"current-context": "", key: real[key]}).to_string();
    let files = |command: Importer| {
        let command = command.file("real", real.to_string()).file("stranger", &stranger).file("empty", "");
        command.file("users", only("users"))
    };
    for list in ["missing::real", "empty:real:", "real:stranger", "users:stranger"] {
        both_connect(|command| files(command).env("KUBECONFIG", list));
    }
    both_refuse(|command| files(command).env("KUBECONFIG", "stranger:real")).says("401");
    both_connect(|command| files(command).env("KUBECONFIG", "stranger").arg("--kubeconfig=real"));
    both_connect(|command| command.file(".kube/config", real.to_string()).env("KUBECONFIG", ""));
    both_refuse(|command| files(command).env("KUBECONFIG", "real").arg("--kubeconfig=missing")).says("missing");
}

#[test]
fn files_written_by_hand_or_on_windows_load() {
    let cluster = Cluster::kueue();
    let (url, token, bundle) = (cluster.plane().url(), &cluster.token, cluster.plane().authority.bundle());
    let (first, second) = bundle.split_at(64);
    let text = format!(
        "---\ncurrent-context: old\ncurrent-context: c\npreferences: null\n\
         clusters:\n- name: c\n  cluster:\n    server: {url}/\n    certificate-authority: ''\n    proxy-url: ''\n    \
         insecure-skip-tls-verify: no\n    certificate-authority-data: |\n      {first}\n      {second}\n\
         contexts:\n- name: unfinished\n  context: {{user: u}}\n- name: c\n  context: {{cluster: c, user: u}}\n\
         users:\n- name: u\n  user: {{token: '{token}', as-groups: null, exec: null, unknown: 1}}\n"
    );
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let wide = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.into_bytes(), windows.into_bytes(), wide] {
        both_connect(|command| command.file("config", &bytes).env("KUBECONFIG", "config"));
    }
}

#[test]
fn paths_are_relative_to_the_kubeconfig() {
    let cluster = Cluster::kueue();
    let authority = &cluster.plane().authority;
    let server = json!({"server": cluster.plane().url(), "certificate-authority": "../ca.crt"});
    let pair = authority.client("carol", "system:masters");
    let files = |command: Importer| {
        let command = command.file("ca.crt", authority.pem()).file("kube/token", format!("{}\n", cluster.token));
        command.file("kube/me.crt", &pair.certificate).file("kube/me.key", &pair.key)
    };
    for user in [json!({"tokenFile": "token"}), json!({"client-certificate": "me.crt", "client-key": "./me.key"})] {
        both_connect(|command| using(files(command), &server, &user));
    }
    both_refuse(|command| using(files(command), &server, &json!({"tokenFile": "gone"}))).says("tokenFile");
}

#[test]
fn the_context_gives_the_default_namespace() {
    let cluster = Cluster::kueue();
    cluster.add_pods("a", 2);
    let mut config = kubeconfig(direct(&cluster), admin(&cluster));
    config["contexts"].push(json!({"name": "team", "context": {"cluster": "test", "user": "test", "namespace": "a"}}));
    let check = Importer::new("check --queuelabel queue -o json --kubeconfig config --context team");
    check.file("config", config.to_string()).run().exits(0).counts("importable", 2);
}

#[test]
fn a_bad_kubeconfig_never_leads_to_another_cluster() {
    let seen = std::sync::Arc::new(std::sync::Mutex::new(0));
    let counter = seen.clone();
    let other = Server::start(move |_| {
        *lock(&counter) += 1;
        Ok(())
    });
    let port = other.port.to_string();
    let in_pod =
        |command: Importer| command.env("KUBERNETES_SERVICE_HOST", "127.0.0.1").env("KUBERNETES_SERVICE_PORT", &port);
    let with = |command: Importer, text: &str| in_pod(command).file("config", text).env("KUBECONFIG", "config");
    let sound = kubeconfig(json!({"server": format!("https://127.0.0.1:{port}")}), json!({"token": SECRET}));

    both_refuse(|command| with(command, &format!("users:\n- user:\n    token: {SECRET}: [\n"))).says("line 3");
    both_refuse(|command| with(command, &format!("users: {SECRET}"))).says("not a kubeconfig");
    both_refuse(|command| with(command, &sound.to_string()).arg("--context=tset")).says("no context \"tset\"");
    // kubectl would go on from these, as nobody or to another server.
    for (key, complaint) in [("users", "no user"), ("clusters", "no cluster"), ("current-context", "--context")] {
        let lacking = sound.clone().merged(json!({key: null})).to_string();
        with(importer(), &lacking).run().exits(2).says(complaint);
    }
    for flag in ["--context=test", "--as=carol"] {
        in_pod(importer()).arg(flag).run().exits(2).says("found no kubeconfig; ");
    }
    importer().run().exits(2).says("--kubeconfig").says("-f ");
    assert_eq!(*lock(&seen), 0);
}

#[test]
fn impersonation() {
    let cluster = Cluster::kueue();
    let as_admin = |command| using(command, &direct(&cluster), &admin(&cluster));
    both_refuse(|command| as_admin(command).arg("--as=carol")).says("carol");
    both_connect(|command| as_admin(command).arg("--as=carol").arg("--as-group=x").arg("--as-group=system:masters"));
    both_refuse(|command| as_admin(command).arg("--as-group=system:masters")).says("--as");

    let acting = admin(&cluster).merged(json!({"as": "carol", "as-uid": "7", "as-groups": ["system:masters"]}));
    both_connect(|command| using(command, &direct(&cluster), &acting).arg("--as=dave"));
    both_refuse(|command| using(command, &direct(&cluster), &acting).arg("--as=dave").arg("--as-group=x")).says("dave");
}

#[test]
fn a_server_under_a_path_prefix_or_with_a_password() {
    let cluster = Cluster::kueue();
    let bearer = format!("Bearer {}", cluster.token);
    let front = gateway(&cluster, &cluster.plane().authority.server(&["127.0.0.1"]), move |mut request| {
        request.target = request.target.strip_prefix("/k8s/c-1").ok_or(Response::failure(404))?.into();
        let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("me:{SECRET}")));
        let known = request.header("authorization") == Some(&basic);
        Ok(if known { request.with_header("authorization", &bearer) } else { request })
    });
    let at = |login: &str, path: &str| {
        direct(&cluster).with("/server", format!("https://{login}127.0.0.1:{}{path}", front.port))
    };
    both_connect(|command| using(command, &at("", "/k8s/c-1/"), &admin(&cluster)));
    both_connect(|command| using(command, &at("", "/k8s/c-1"), &json!({"username": "me", "password": SECRET})));
    using(importer(), &at(&format!("me:{SECRET}@"), "/k8s/c-1"), &json!({})).run().exits(0).never_says(SECRET);
    using(importer(), &at(&format!("you:{SECRET}@"), "/k8s/c-1"), &json!({})).run().exits(2).never_says(SECRET);
}

#[test]
fn a_server_without_a_scheme() {
    let cluster = Cluster::kueue();
    // With an authority it can only mean TLS, though kubectl does not see that.
    let secured = direct(&cluster).with("/server", format!("127.0.0.1:{}", cluster.port));
    using(importer(), &secured, &admin(&cluster)).run().exits(0);

    let client = Client::clone(&cluster);
    let like_kubectl_proxy = Server::start(move |mut socket| {
        let mut reader = std::io::BufReader::new(socket);
        loop {
            client.try_send(Request::read(&mut reader)?)?.write(&mut socket)?;
        }
    });
    let plain = json!({"server": format!("127.0.0.1:{}", like_kubectl_proxy.port)});
    both_connect(|command| using(command, &plain, &json!({})));
}

#[test]
fn auth_providers() {
    let cluster = Cluster::kueue();
    let jwt =
        |expiry: u64| format!("e30.{}.{SECRET}", BASE64_URL_SAFE_NO_PAD.encode(json!({"exp": expiry}).to_string()));
    let (valid, bearer) = (format!("Bearer {}", jwt(1 << 32)), format!("Bearer {}", cluster.token));
    let front = gateway(&cluster, &cluster.plane().authority.server(&["127.0.0.1"]), move |request| {
        let known = request.header("authorization") == Some(&valid);
        known.then(|| request.with_header("authorization", &bearer)).ok_or(Response::failure(401))
    });
    let url = format!("https://127.0.0.1:{}", front.port);
    let server = direct(&cluster).with("/server", url.clone());
    let user = |name: &str, expiry| {
        let config = json!({"idp-issuer-url": url, "client-id": "c", "id-token": jwt(expiry)});
        json!({"auth-provider": {"name": name, "config": config}})
    };
    both_connect(|command| using(command, &server, &user("oidc", 1 << 32)));
    both_refuse(|command| using(command, &server, &user("oidc", 1))).says("expired");
    both_refuse(|command| using(command, &server, &user("azure", 1 << 32))).says("exec plugin");
}
