//! The simulator's sockets: HTTP/1.1 and HTTP/2 on one port, with or without TLS.

use super::driver::Engine;
use super::routes;
use crate::error::usage;
use crate::transport::socket::{Socket, Stream, Wire};
use anyhow::Result;
use hyper_util::rt::TokioIo;
use hyper_util::server::conn::auto;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use std::net::SocketAddr;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::spawn_local;
use tokio_rustls::TlsAcceptor;

#[derive(Clone)]
struct SameThread;

impl<F: Future + 'static> hyper::rt::Executor<F> for SameThread {
    fn execute(&self, future: F) {
        spawn_local(future);
    }
}

pub fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    // Connections inherit this option, so a request that arrives before its accept also gets a timestamp.
    crate::sys::timestamp::enable(std::os::fd::AsFd::as_fd(&socket));
    socket.bind(address)?;
    socket.listen(4096)
}

pub fn acceptor(pem: &Path) -> Result<TlsAcceptor> {
    let build = || -> Result<_> {
        let chain = CertificateDer::pem_file_iter(pem)?.collect::<Result<_, _>>()?;
        let mut config = rustls::ServerConfig::builder_with_provider(Arc::new(
            rustls::crypto::aws_lc_rs::default_provider(),
        ))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_file(pem)?)?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    };
    build().map_err(|error| {
        usage!(
            "--tls {}: {error}; give one PEM file with a certificate and its private key",
            pem.display()
        )
    })
}

pub async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, engine: Rc<Engine>) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(spawn_local(serve(stream, tls.clone(), engine.clone()))),
            // The process is most likely out of file descriptors until a connection closes.
            Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

async fn serve(stream: TcpStream, tls: Option<TlsAcceptor>, engine: Rc<Engine>) -> Option<()> {
    let wire = Wire::new(stream, None).ok()?;
    let stream: Box<dyn Stream> = match tls {
        Some(tls) => Box::new(tls.accept(Socket(wire.clone())).await.ok()?),
        None => Box::new(Socket(wire.clone())),
    };
    let service = hyper::service::service_fn(|request| {
        routes::answer(request, wire.latest().at, wire.clone(), engine.clone())
    });
    auto::Builder::new(SameThread).serve_connection(TokioIo::new(stream), service).await.ok()
}
