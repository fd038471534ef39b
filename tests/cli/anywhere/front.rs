//! What stands in front of real API servers: gateways that end TLS, and proxies.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::common::*;
use crate::support::http::Server;
use crate::support::pki::Identity;

/// Unlike [`Identity::server_config`], it sends the whole chain.
#[allow(deprecated, reason = "ring is the only provider")]
fn serving(identity: &Identity) -> Arc<ServerConfig> {
    let chain = CertificateDer::pem_slice_iter(identity.certificate.as_bytes()).flatten().collect();
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).unwrap();
    Arc::new(ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key).unwrap())
}

/// Serves the API under this certificate. `pass` may change a request, or answer it instead.
pub fn gateway(
    cluster: &Cluster,
    identity: &Identity,
    pass: impl Fn(Request) -> Result<Request, Response> + Send + Sync + 'static,
) -> Server {
    let (client, config) = (Client::clone(cluster), serving(identity));
    Server::start(move |socket| {
        let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket));
        loop {
            let response = pass(Request::read(&mut stream)?).map_or_else(Ok, |request| client.forward(&request))?;
            response.write(stream.get_mut())?;
        }
    })
}

/// Copies both ways by turns, since a TLS stream cannot be split between two threads.
fn splice(mut near: impl Read + Write, socket: &TcpStream, port: u16) -> io::Result<()> {
    fn pump(from: &mut impl Read, to: &mut impl Write) -> io::Result<()> {
        let mut buffer = [0; 1 << 14];
        match from.read(&mut buffer) {
            Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(length) => to.write_all(&buffer[..length]).and_then(|()| to.flush()),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
            Err(error) => Err(error),
        }
    }
    let mut far = TcpStream::connect(("127.0.0.1", port))?;
    for end in [socket, &far] {
        end.set_read_timeout(Some(Duration::from_millis(1)))?;
    }
    loop {
        pump(&mut near, &mut far)?;
        pump(&mut far, &mut near)?;
    }
}

/// A proxy that leads to one port of this machine, whichever host it is asked for.
pub struct Tunnel {
    pub server: Server,
    /// The hosts that it was asked for.
    pub asked: Arc<Mutex<Vec<String>>>,
}

impl Tunnel {
    /// Takes CONNECT, over TLS if it has an identity, and only with this `Proxy-Authorization`.
    pub fn http(port: u16, identity: Option<&Identity>, login: Option<String>) -> Self {
        trait Stream: Read + Write {}
        impl<T: Read + Write> Stream for T {}

        let (asked, config) = (Arc::<Mutex<Vec<String>>>::default(), identity.map(serving));
        let log = asked.clone();
        let server = Server::start(move |socket| {
            let mut stream: Box<dyn Stream> = match config.clone() {
                Some(config) => Box::new(StreamOwned::new(ServerConnection::new(config).unwrap(), socket)),
                None => Box::new(socket),
            };
            let request = Request::read(&mut BufReader::new(&mut stream))?;
            if request.header("proxy-authorization") != login.as_deref() {
                return Response::failure(407).write(&mut stream);
            }
            lock(&log).push(request.target);
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            splice(stream, socket, port)
        });
        Self { server, asked }
    }

    /// Takes SOCKS5 with a password, and only by host name. It notes `USER:PASSWORD@HOST`.
    pub fn socks(port: u16) -> Self {
        let asked = Arc::<Mutex<Vec<String>>>::default();
        let log = asked.clone();
        let server = Server::start(move |socket| {
            let bytes = |count: usize| {
                let mut bytes = vec![0; count];
                (&*socket).read_exact(&mut bytes).map(|()| bytes)
            };
            // Skips to a length, and reads that much.
            let field = |skip: usize| io::Result::Ok(String::from_utf8(bytes(bytes(skip + 1)?[skip].into())?).unwrap());
            field(1)?;
            (&*socket).write_all(&[5, 2])?;
            let (user, password) = (field(1)?, field(0)?);
            (&*socket).write_all(&[1, 0])?;
            let host = field(4)?;
            bytes(2)?;
            lock(&log).push(format!("{user}:{password}@{host}"));
            (&*socket).write_all(&[5, 0, 0, 1, 127, 0, 0, 1, 0, 0])?;
            splice(socket, socket, port)
        });
        Self { server, asked }
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.server.port)
    }
}
