//! The relay's listening sockets, and taking the ports over from an app that stops.

use std::io;
use std::time::Duration;

use socket2::Socket;
use tokio::net::TcpListener;

use crate::{listen, process};

/// How long a port can refuse connections, where the app's own socket cannot be shared.
const TAKE_OVER_PAUSE: Duration = Duration::from_millis(1);

pub struct Listeners {
    ports: Vec<u16>,
    pub(super) bound: Vec<(u16, TcpListener)>,
    /// The app's own. They share their flags with its descriptors, so they are not used until it is gone.
    shared: Vec<(u16, Socket)>,
}

impl Listeners {
    /// None is bound yet.
    pub fn new(ports: &[u16]) -> Self {
        Self { ports: ports.into(), bound: Vec::new(), shared: Vec::new() }
    }

    /// Keeps the ports open while the app stops, so that new connections queue up and are not refused.
    ///
    /// With a share in the app's own sockets, they outlive its closing them. Otherwise each port is bound as
    /// soon as it is free.
    pub async fn take_over(&mut self) -> ! {
        if self.ports.is_empty() {
            std::future::pending().await
        }
        let with_port = |socket: Socket| Some((socket.local_addr().ok()?.as_socket()?.port(), socket));
        let listeners = process::share_listeners().into_iter().filter_map(with_port);
        self.shared = listeners.filter(|(port, _)| self.ports.contains(port)).collect();
        loop {
            self.bind();
            tokio::time::sleep(TAKE_OVER_PAUSE).await;
        }
    }

    /// Call it once the app is gone.
    pub(super) fn inherit(&mut self) {
        self.bind();
        let adopt = |(port, socket): (u16, Socket)| {
            socket.set_nonblocking(true).ok()?;
            Some((port, TcpListener::from_std(socket.into()).ok()?))
        };
        self.bound.extend(self.shared.drain(..).filter_map(adopt));
    }

    /// Returns the ports that are still unbound, and why.
    pub(super) fn bind(&mut self) -> Vec<(u16, io::Error)> {
        // An app can shut a socket down for everyone who shares it.
        self.shared.retain(|(_, socket)| process::is_listener(socket));
        let mut failures = Vec::new();
        for &port in &self.ports {
            if self.bound.iter().all(|it| it.0 != port) && self.shared.iter().all(|it| it.0 != port) {
                match listen::everywhere(port) {
                    Ok(listener) => self.bound.push((port, listener)),
                    Err(cause) => failures.push((port, cause)),
                }
            }
        }
        failures
    }
}
