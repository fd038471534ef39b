//! The address of a server or a proxy, with its password kept apart so that the rest is safe to print.

use std::net::IpAddr;

use base64::prelude::*;
use http::{HeaderValue, Uri};
use percent_encoding::percent_decode_str;

#[derive(Clone)]
pub struct Login {
    pub name: String,
    pub password: String,
}

impl Login {
    pub fn header(&self) -> Option<HeaderValue> {
        secret_header(&format!("Basic {}", BASE64_STANDARD.encode(format!("{}:{}", self.name, self.password))))
    }
}

pub fn secret_header(text: &str) -> Option<HeaderValue> {
    let mut header = HeaderValue::from_str(text).ok()?;
    header.set_sensitive(true);
    Some(header)
}

#[derive(Clone)]
pub struct Url {
    pub uri: Uri,
    pub login: Option<Login>,
}

impl Url {
    pub fn parse(text: &str, default_scheme: &str) -> Option<Self> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or((default_scheme, text.trim()));
        let rest = rest.split(['?', '#']).next()?;
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (login, host) = authority.rsplit_once('@').map_or((None, authority), |(login, host)| (Some(login), host));
        let uri: Uri = format!("{}://{host}{path}", scheme.to_lowercase()).parse().ok()?;
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = login.map(|login| login.split_once(':').unwrap_or((login, "")));
        let login = login.map(|(name, password)| Login { name: decode(name), password: decode(password) });
        // What follows the colon is a port, or else the start of a password with an unescaped `/` in it.
        let sound = uri.host().is_some_and(|name| !name.is_empty() && (name == host || uri.port().is_some()));
        sound.then_some(Self { uri, login })
    }

    pub fn scheme(&self) -> &str {
        self.uri.scheme_str().unwrap_or_default()
    }

    /// Without the brackets of an IPv6 address.
    pub fn host(&self) -> &str {
        self.uri.host().unwrap_or_default().trim_matches(['[', ']'])
    }

    pub fn is_loopback(&self) -> bool {
        self.host() == "localhost" || self.host().parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    }

    pub fn is_tls(&self) -> bool {
        self.scheme() == "https"
    }

    pub fn port(&self) -> u16 {
        self.uri.port_u16().unwrap_or(if self.is_tls() { 443 } else { 80 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_decoded_and_kept_out_of_the_address() {
        let url = Url::parse("HTTPS://me:p%40ss@word@[::1]:6443/k8s?token=x", "http").unwrap();
        assert_eq!((url.uri.to_string().as_str(), url.host()), ("https://[::1]:6443/k8s", "::1"));
        assert_eq!(url.login.unwrap().password, "p@ss@word");
    }

    #[test]
    fn what_could_leave_a_password_in_the_address_is_refused() {
        for text in ["https://me:pass/word@api.test", "https://me:pass#word@api.test", "https://", "a b"] {
            assert!(Url::parse(text, "https").is_none(), "{text}");
        }
    }
}
