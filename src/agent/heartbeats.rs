//! The UDP socket for heartbeats, and the key that authenticates them.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use socket2::SockRef;
use tokio::net::UdpSocket;

use super::metrics::Metrics;
use crate::api::injection::{CREDENTIALS, KEY_FILE};
use crate::clock;
use crate::lease::{Moment, Packet, PacketError, PacketKey};

/// The kubelet replaces the key file when its Secret changes.
const KEY_REFRESH: Duration = Duration::from_secs(10);
/// With a shorter key, or none, no packet is sent or believed and the plain lease applies.
const MIN_KEY_LEN: usize = 16;

pub struct Heartbeats {
    socket: UdpSocket,
    key: Option<PacketKey>,
    key_expires: Moment,
    metrics: Metrics,
}

impl Heartbeats {
    pub async fn bind(address: SocketAddr, metrics: Metrics) -> io::Result<Self> {
        Ok(Self {
            socket: UdpSocket::bind(address).await?,
            key: None,
            key_expires: Moment::default(),
            metrics,
        })
    }

    /// A packet that cannot be sent is a lost packet, which the protocol allows for.
    pub fn send(&mut self, to: SocketAddr, packet: &Packet) {
        if let Some(bytes) = self.key().map(|key| key.seal(packet)) {
            let _ = SockRef::from(&self.socket).send_to(&bytes, &to.into());
        }
    }

    /// The next authentic packet. It is safe to cancel.
    pub async fn receive(&mut self) -> (SocketAddr, Packet) {
        // One byte more, so that a longer packet is not cut to a valid length.
        let mut buffer = [0; Packet::MAX_LEN + 1];
        loop {
            let Ok((length, from)) = self.socket.recv_from(&mut buffer).await else { continue };
            match self.key().map_or(Err(PacketError::Unauthentic), |key| key.open(&buffer[..length])) {
                Ok(packet) => return (from, packet),
                Err(PacketError::Malformed) => self.metrics.malformed_packets.inc(),
                Err(PacketError::Unauthentic) => self.metrics.unauthentic_packets.inc(),
            };
        }
    }

    fn key(&mut self) -> Option<&PacketKey> {
        let now = clock::now();
        if now >= self.key_expires {
            self.key_expires = now + KEY_REFRESH;
            if let Ok(secret) = std::fs::read(Path::new(CREDENTIALS).join(KEY_FILE)) {
                self.key = (secret.len() >= MIN_KEY_LEN).then(|| PacketKey::new(&secret));
            }
        }
        self.key.as_ref()
    }
}
