//! A simulated inference server. It shares no parsing code with the client, so that a mistake in
//! one cannot hide the same mistake in the other.

pub mod batch;
mod cache;
mod driver;
mod format;
mod listener;
mod metrics;
mod pooling;
mod prompt;
pub mod replicas;
mod reply;
mod routes;
mod settings;
pub mod speed;
pub mod truth;

pub use settings::Settings;

use crate::error::usage;
use anyhow::Result;
use std::net::{Ipv4Addr, SocketAddr};

/// Serves until the process ends. `listening` is given the URL.
pub fn serve(settings: Settings, listening: impl FnOnce(String) -> Result<()>) -> Result<()> {
    let limit = crate::sys::process::raise_open_files();
    crate::sys::process::reserve_descriptors(limit - 1);
    crate::sys::runtime()?.block_on(async {
        let tls = settings.tls.as_deref().map(listener::acceptor).transpose()?;
        let socket = listener::bind(SocketAddr::from((Ipv4Addr::LOCALHOST, settings.port)))
            .map_err(|error| {
                usage!(
                    "cannot listen on port {}: {error}; choose another with --port",
                    settings.port
                )
            })?;
        let engine = driver::Engine::new(settings)?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        listening(format!("{scheme}://{}", socket.local_addr()?))?;
        tokio::task::spawn_local(listener::accept(socket, tls, engine.clone()));
        tokio::task::spawn_local(engine.run()).await?
    })
}

/// Starts a simulator with the default settings on a thread of this process, and returns its URL.
pub fn start_in_background() -> Result<String> {
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        if let Err(error) = serve(Settings::default(), |url| Ok(sender.send(Ok(url))?)) {
            let _ = sender.send(Err(error));
        }
    });
    receiver.recv()?
}
