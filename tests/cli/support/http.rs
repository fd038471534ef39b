//! Just enough blocking HTTP/1.1 for a client, a proxy and a webhook.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use serde_json::{Value, json};

pub type Headers = Vec<(String, String)>;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// The path with its query.
    pub target: String,
    /// Names are in lower case.
    pub headers: Headers,
    pub body: Vec<u8>,
}

#[derive(Clone, Debug)]
pub struct Response {
    pub status: u16,
    pub headers: Headers,
    pub body: Vec<u8>,
}

impl Request {
    pub fn new(method: &str, target: &str, body: &Value) -> Self {
        let format = match method {
            "PATCH" => "application/merge-patch+json",
            _ => "application/json",
        };
        Self {
            method: method.into(),
            target: target.into(),
            headers: vec![("content-type".into(), format.into())],
            body: if body.is_null() { Vec::new() } else { body.to_string().into() },
        }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        find(&self.headers, name)
    }

    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.headers.retain(|(key, _)| key != name);
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap()
    }

    /// A query parameter, still percent-encoded.
    pub fn query(&self, name: &str) -> Option<&str> {
        let pairs = self.target.split_once('?')?.1.split('&');
        pairs.filter_map(|pair| pair.split_once('=')).find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    /// The namespace, then the resource, name and subresource as far as the path has them.
    fn parts(&self) -> (Option<&str>, Vec<&str>) {
        let prefix = if self.target.starts_with("/apis/") { 4 } else { 3 };
        let parts: Vec<_> = self.path().split('/').skip(prefix).collect();
        match parts[..] {
            ["namespaces", namespace, _, ..] => (Some(namespace), parts[2..].to_vec()),
            _ => (None, parts),
        }
    }

    pub fn namespace(&self) -> Option<&str> {
        self.parts().0
    }

    pub fn resource(&self) -> &str {
        self.parts().1.first().copied().unwrap_or_default()
    }

    pub fn name(&self) -> Option<&str> {
        self.parts().1.get(1).copied()
    }

    pub fn is_status(&self) -> bool {
        self.parts().1.get(2) == Some(&"status")
    }

    pub fn is_dry_run(&self) -> bool {
        self.query("dryRun").is_some() || (self.method == "DELETE" && self.json()["dryRun"].is_array())
    }

    /// Whether it can change what is stored. Dry runs and access reviews cannot.
    pub fn is_write(&self) -> bool {
        self.method != "GET" && !self.is_dry_run() && !self.resource().ends_with("reviews")
    }

    pub fn writes(&self, resource: &str) -> bool {
        self.is_write() && self.resource() == resource
    }

    pub fn lists(&self, resource: &str) -> bool {
        self.method == "GET" && self.resource() == resource && self.name().is_none()
    }

    pub fn read(from: &mut impl BufRead) -> io::Result<Self> {
        let (first, headers, body) = read_message(from)?;
        let mut words = first.split(' ').map(String::from);
        let (method, target) = words.next().zip(words.next()).ok_or(io::ErrorKind::InvalidData)?;
        Ok(Self { method, target, headers, body })
    }

    /// Sends it over a connection, and reads the answer.
    pub fn exchange(&self, stream: &mut BufReader<impl Read + Write>) -> io::Result<Response> {
        let first = format!("{} {} HTTP/1.1\r\nhost: 127.0.0.1", self.method, self.target);
        write_message(stream.get_mut(), &first, &self.headers, &self.body)?;
        let (first, headers, body) = read_message(stream)?;
        let status = first.split(' ').nth(1).and_then(|code| code.parse().ok());
        Ok(Response { status: status.ok_or(io::ErrorKind::InvalidData)?, headers, body })
    }

    /// Sends it without TLS to a server on loopback.
    pub fn send_plain(&self, port: u16) -> io::Result<Response> {
        let socket = TcpStream::connect(("127.0.0.1", port))?;
        socket.set_read_timeout(Some(super::PATIENCE))?;
        self.exchange(&mut BufReader::new(socket))
    }
}

impl Response {
    pub fn new(status: u16, body: &Value) -> Self {
        let headers = vec![("content-type".into(), "application/json".into())];
        Self { status, headers, body: body.to_string().into() }
    }

    /// A failure as the API server words it.
    pub fn failure(status: u16) -> Self {
        let reason = match status {
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "NotFound",
            409 => "Conflict",
            410 => "Expired",
            422 => "Invalid",
            429 => "TooManyRequests",
            503 => "ServiceUnavailable",
            _ => "InternalError",
        };
        let body = json!({"apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
            "code": status, "reason": reason, "message": format!("injected {reason}")});
        Self::new(status, &body)
    }

    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn is_success(&self) -> bool {
        self.status < 300
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    pub fn edit(&mut self, change: impl FnOnce(&mut Value)) {
        let mut body = self.json();
        change(&mut body);
        self.body = body.to_string().into();
    }

    pub fn write(&self, to: &mut impl Write) -> io::Result<()> {
        write_message(to, &format!("HTTP/1.1 {} Status", self.status), &self.headers, &self.body)
    }
}

fn find<'a>(headers: &'a Headers, name: &str) -> Option<&'a str> {
    headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
}

fn read_line(from: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    match from.read_line(&mut line)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(line.trim_end().into()),
    }
}

fn read_message(from: &mut impl BufRead) -> io::Result<(String, Headers, Vec<u8>)> {
    let first = read_line(from)?;
    let mut headers = Headers::new();
    while let Some((name, value)) = read_line(from)?.split_once(':') {
        headers.push((name.to_lowercase(), value.trim().into()));
    }
    let mut body = Vec::new();
    if find(&headers, "transfer-encoding") == Some("chunked") {
        loop {
            let size = usize::from_str_radix(&read_line(from)?, 16).map_err(io::Error::other)?;
            let start = body.len();
            body.resize(start + size, 0);
            from.read_exact(&mut body[start..])?;
            read_line(from)?;
            if size == 0 {
                break;
            }
        }
    } else if let Some(length) = find(&headers, "content-length") {
        body.resize(length.parse().map_err(io::Error::other)?, 0);
        from.read_exact(&mut body)?;
    }
    Ok((first, headers, body))
}

fn write_message(to: &mut impl Write, first: &str, headers: &Headers, body: &[u8]) -> io::Result<()> {
    let mut head = format!("{first}\r\ncontent-length: {}\r\n", body.len());
    for (name, value) in headers {
        if !["host", "content-length", "transfer-encoding"].contains(&name.as_str()) {
            head += &format!("{name}: {value}\r\n");
        }
    }
    to.write_all(&[head.as_bytes(), b"\r\n", body].concat())?;
    to.flush()
}

/// Listens on loopback with a thread for each connection. Dropping it cuts and joins them all.
pub struct Server {
    pub port: u16,
    stop: Arc<AtomicBool>,
    acceptor: Option<JoinHandle<()>>,
}

impl Server {
    pub fn start(serve: impl Fn(&TcpStream) -> io::Result<()> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let stop = Arc::new(AtomicBool::new(false));
        let stopping = stop.clone();
        let acceptor = thread::spawn(move || {
            thread::scope(|scope| {
                let mut open = Vec::new();
                for socket in listener.incoming().flatten() {
                    if stopping.load(Ordering::SeqCst) {
                        break;
                    }
                    let _ = socket.set_nodelay(true);
                    let socket = Arc::new(socket);
                    open.push(Arc::downgrade(&socket));
                    let serve = &serve;
                    scope.spawn(move || serve(&socket));
                }
                for socket in open.iter().filter_map(|socket| socket.upgrade()) {
                    let _ = socket.shutdown(Shutdown::Both);
                }
            });
        });
        Self { port, stop, acceptor: Some(acceptor) }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::SeqCst);
        // Wakes the acceptor.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
        let joined = self.acceptor.take().unwrap().join();
        assert!(joined.is_ok() || thread::panicking(), "a server thread panicked");
    }
}
