//! Where a server is, and how to open a connection to it.

use super::payload::Payload;
use super::retry::Headway;
use super::socket::{Socket, Stream, Wire};
use super::tls::Trust;
use super::uploads::Uploads;
use crate::model::failure::{Failure, FailureKind, OWN_LIMIT};
use crate::model::server::HttpVersion;
use crate::secret::Secrets;
use crate::sys::process;
use anyhow::Result;
use bytes::Buf;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HOST, USER_AGENT};
use http::uri::{Authority, Scheme};
use http::{HeaderMap, HeaderValue, Method, Request, Uri};
use percent_encoding::percent_decode_str;
use rustls::pki_types::ServerName;
use std::fmt;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::net::TcpStream;

/// The time limit for the TCP and TLS handshakes together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// A parsed URL. It displays without its credentials and query.
#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    secure: bool,
    authority: Authority,
    /// The URL's path, with no trailing slash.
    pub path: String,
    query: Option<String>,
    credentials: Option<String>,
}

impl Address {
    /// The error never quotes the URL, which may hold a password.
    pub fn parse(url: &str) -> Result<Self, String> {
        let url = url.trim();
        let (secure, rest) = match url.split_once("://") {
            None => (false, url),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (true, rest),
            Some(_) => return Err("the scheme must be http or https".into()),
        };
        let invalid = || "this is not a URL; write it like http://localhost:8000".to_owned();
        let uri: Uri = format!("http://{rest}").parse().map_err(|_| invalid())?;
        let whole = uri.authority().ok_or_else(invalid)?.as_str();
        let (credentials, host) = match whole.rsplit_once('@') {
            Some((credentials, host)) => (Some(credentials), host),
            None => (None, whole),
        };
        let authority: Authority = host.parse().map_err(|_| invalid())?;
        if authority.host().is_empty() {
            return Err(invalid());
        }
        if authority.port_u16().is_none_or(|port| port == 0) && authority.host() != host {
            return Err("the port must be a number from 1 to 65535".into());
        }
        Ok(Self {
            secure,
            authority,
            path: uri.path().trim_end_matches('/').to_owned(),
            query: uri.query().map(str::to_owned),
            credentials: credentials.map(str::to_owned),
        })
    }

    pub fn host(&self) -> &str {
        self.authority.host().trim_matches(['[', ']'])
    }

    pub fn port(&self) -> u16 {
        self.authority.port_u16().unwrap_or(if self.secure { 443 } else { 80 })
    }

    pub fn add_secrets_to(&self, secrets: &mut Secrets) {
        let mut encoded = Vec::new();
        if let Some(user_and_password) = self.credentials.as_deref() {
            let password = user_and_password
                .split_once(':')
                .map_or(user_and_password, |(_, password)| password);
            encoded.extend([user_and_password, password]);
        }
        if let Some(query) = &self.query {
            let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
            encoded.extend(pairs.map(|(_, value)| value));
        }
        for secret in encoded {
            secrets.add(secret);
            secrets.add(&percent_decode_str(secret).decode_utf8_lossy());
        }
        secrets.add(&self.basic_token().unwrap_or_default());
    }

    fn basic_token(&self) -> Option<String> {
        let plain: Vec<u8> = percent_decode_str(self.credentials.as_deref()?).collect();
        Some(data_encoding::BASE64.encode(&plain))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let scheme = if self.secure { "https" } else { "http" };
        write!(f, "{scheme}://{}{}", self.authority, self.path)
    }
}

pub struct Endpoint {
    pub address: Address,
    pub version: HttpVersion,
    headers: HeaderMap,
    tls: Option<tokio_rustls::TlsConnector>,
    /// The first address that accepted a connection. The name is never resolved again, so no DNS lookup
    /// happens during a measurement.
    resolved: OnceLock<SocketAddr>,
    pub(super) headway: Headway,
}

impl Endpoint {
    pub fn new(
        address: Address,
        version: HttpVersion,
        trust: &Trust,
        given: &HeaderMap,
    ) -> Result<Arc<Self>> {
        let mut headers = HeaderMap::new();
        if version == HttpVersion::One {
            headers.insert(HOST, address.authority.as_str().parse()?);
        }
        headers.insert(
            USER_AGENT,
            HeaderValue::from_static(concat!("inferload/", env!("CARGO_PKG_VERSION"))),
        );
        headers.insert(ACCEPT, HeaderValue::from_static("*/*"));
        headers.extend(given.clone());
        if let Some(token) = address.basic_token() {
            headers.insert(AUTHORIZATION, format!("Basic {token}").parse()?);
        }
        let protocols: &[&[u8]] = match version {
            HttpVersion::One => &[b"http/1.1"],
            HttpVersion::Two => &[b"h2", b"http/1.1"],
        };
        let tls = if address.secure { Some(trust.config(protocols)?.into()) } else { None };
        Ok(Arc::new(Self {
            address,
            version,
            headers,
            tls,
            resolved: OnceLock::new(),
            headway: Headway::default(),
        }))
    }

    /// The address that accepted the first connection. None before any connection has been made.
    pub fn peer(&self) -> Option<SocketAddr> {
        self.resolved.get().copied()
    }

    /// The request target for an absolute path on this server.
    pub fn uri(&self, path: &str) -> Result<Uri> {
        let path = if path.is_empty() { "/" } else { path };
        let target = match &self.address.query {
            Some(query) => format!("{path}?{query}"),
            None => path.to_owned(),
        };
        let builder = Uri::builder().path_and_query(target);
        let scheme = if self.address.secure { Scheme::HTTPS } else { Scheme::HTTP };
        Ok(match self.version {
            HttpVersion::One => builder.build()?,
            HttpVersion::Two => {
                builder.scheme(scheme).authority(self.address.authority.clone()).build()?
            }
        })
    }

    /// Builds a POST with a JSON body, or a GET if there is no body.
    pub fn request(&self, uri: &Uri, body: Option<Payload>) -> Request<Payload> {
        let length = body.as_ref().map(Payload::remaining);
        let mut request = Request::new(body.unwrap_or_default());
        *request.uri_mut() = uri.clone();
        *request.headers_mut() = self.headers.clone();
        if let Some(length) = length {
            *request.method_mut() = Method::POST;
            let headers = request.headers_mut();
            headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
            headers.insert(CONTENT_LENGTH, length.into());
        }
        request
    }

    pub(super) async fn connect(
        &self,
        uploads: Rc<Uploads>,
    ) -> Result<(Rc<Wire>, Box<dyn Stream>), Failure> {
        let failed = |reason: &dyn fmt::Display| {
            Failure::new(
                FailureKind::Connect,
                format!("cannot connect to {}: {reason}", self.address.authority),
            )
        };
        let open = async {
            let wire = self.dial().await.and_then(|stream| Wire::new(stream, Some(uploads)));
            let wire =
                wire.map_err(|error| self.own_limit(&error).unwrap_or_else(|| failed(&error)))?;
            Ok((wire.clone(), self.secure(Socket(wire)).await?))
        };
        tokio::time::timeout(CONNECT_TIMEOUT, open).await.map_err(|_| failed(&"timed out"))?
    }

    /// The failure to report if this machine reached its own limit on files or ports. None for other errors.
    fn own_limit(&self, error: &std::io::Error) -> Option<Failure> {
        let (limit, remedy) = match error.raw_os_error()? {
            libc::EMFILE => {
                let files = process::open_files_limit()?;
                (format!("of {files} open files"), "ulimit -n, or LimitNOFILE under systemd")
            }
            libc::ENFILE => ("on open files, the machine's".to_owned(), "sysctl fs.file-max"),
            // Before any connection has been made, this means that the address has no route.
            libc::EADDRNOTAVAIL if self.peer().is_some() => {
                ("on local ports".to_owned(), "sysctl net.ipv4.ip_local_port_range")
            }
            _ => return None,
        };
        let message = format!(
            "{OWN_LIMIT} {limit}; raise it ({remedy}), or limit the requests in flight with \
             --concurrency"
        );
        Some(Failure::new(FailureKind::Connect, message))
    }

    async fn dial(&self) -> std::io::Result<TcpStream> {
        if let Some(address) = self.resolved.get() {
            return TcpStream::connect(address).await;
        }
        let stream = TcpStream::connect((self.address.host(), self.address.port())).await?;
        let peer = stream.peer_addr()?;
        self.resolved.get_or_init(|| peer);
        Ok(stream)
    }

    async fn secure(&self, socket: Socket) -> Result<Box<dyn Stream>, Failure> {
        let Some(tls) = &self.tls else { return Ok(Box::new(socket)) };
        let failed = |reason: &dyn fmt::Display| {
            Failure::new(FailureKind::Tls, format!("TLS failed: {reason}"))
        };
        let name =
            ServerName::try_from(self.address.host().to_owned()).map_err(|error| failed(&error))?;
        // The handshake is boxed, so that a connection without TLS does not hold its kilobytes of state.
        let stream = Box::pin(tls.connect(name, socket)).await.map_err(|error| failed(&error))?;
        let (_, session) = stream.get_ref();
        if self.version == HttpVersion::Two && session.alpn_protocol() != Some(b"h2") {
            return Err(Failure::new(FailureKind::Connect, "the server does not support HTTP/2"));
        }
        Ok(Box::new(stream))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_taken_as_people_type_them() {
        for (typed, shown) in [
            ("localhost:8000", "http://localhost:8000"),
            (" HTTPS://host/v1/ ", "https://host/v1"),
            ("http://me:p%40ss@[::1]:9/a?key=k", "http://[::1]:9/a"),
        ] {
            assert_eq!(Address::parse(typed).unwrap().to_string(), shown);
        }
        for typed in ["", "ftp://host", "host:99999", "host:port", "two words", ":8000"] {
            assert!(Address::parse(typed).is_err(), "{typed}");
        }
    }
}
