//! The UDP socket for heartbeats, and the keys that authenticate them.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use socket2::SockRef;
use tokio::net::UdpSocket;

use super::environment::Environment;
use super::metrics::Metrics;
use crate::api::injection::{CREDENTIALS, KEY_FILE};
use crate::clock;
use crate::key_agreement::KeyPair;
use crate::lease::{Member, Moment, Packet, PacketError, PacketKey, Record};

/// The kubelet replaces the key file when its Secret changes.
const KEY_REFRESH: Duration = Duration::from_secs(10);
/// With a shorter key, or none, no packet is sent or believed and the plain lease applies.
const MIN_KEY_LEN: usize = 16;

pub struct Heartbeats {
    socket: UdpSocket,
    key: Option<PacketKey>,
    key_expires: Moment,
    own: KeyPair,
    namespace: String,
    lease: String,
    /// The replicas of the operator that this holder has to do with, each with the key that the two share.
    operators: Vec<(Member, Option<PacketKey>)>,
    metrics: Metrics,
}

impl Heartbeats {
    pub async fn bind(environment: &Environment, metrics: Metrics) -> io::Result<Self> {
        Ok(Self {
            socket: UdpSocket::bind(environment.address).await?,
            key: None,
            key_expires: Moment::default(),
            own: KeyPair::generate()?,
            namespace: environment.namespace.clone(),
            lease: environment.injection.workload.clone(),
            operators: Vec::new(),
            metrics,
        })
    }

    pub fn public_key(&self) -> &str {
        self.own.public()
    }

    /// Takes the operator's key from the record. A replica that it named before is kept until it is struck.
    pub fn follow(&mut self, record: &Record) {
        let named = record.operator.as_ref();
        self.operators.retain(|(known, _)| match named.filter(|named| named.uid == known.uid) {
            Some(named) => named == known,
            None => record.terms.witnesses.contains(&known.uid),
        });
        if let Some(named) = named.filter(|named| self.operators.iter().all(|(known, _)| known != *named)) {
            let shared = named
                .key
                .as_deref()
                .and_then(|public| self.own.shared_with(public, &self.namespace, &self.lease));
            self.operators.push((named.clone(), shared));
        }
    }

    /// A packet that cannot be sent is a lost packet, which the protocol allows for.
    pub fn send(&mut self, to: SocketAddr, packet: &Packet) {
        let key = match self.operators.iter().find(|(operator, _)| operator.uid == packet.witness) {
            Some((_, shared)) => shared.as_ref(),
            None => self.key(),
        };
        if let Some(bytes) = key.map(|key| key.seal(packet)) {
            let _ = SockRef::from(&self.socket).send_to(&bytes, &to.into());
        }
    }

    /// The next authentic packet. It is safe to cancel.
    pub async fn receive(&mut self) -> (SocketAddr, Packet) {
        // One byte more, so that a longer packet is not cut to a valid length.
        let mut buffer = [0; Packet::MAX_LEN + 1];
        loop {
            let Ok((length, from)) = self.socket.recv_from(&mut buffer).await else { continue };
            match self.open(&buffer[..length]) {
                Ok(packet) => return (from, packet),
                Err(PacketError::Malformed) => self.metrics.malformed_packets.inc(),
                Err(PacketError::Unauthentic) => self.metrics.unauthentic_packets.inc(),
            };
        }
    }

    fn open(&mut self, bytes: &[u8]) -> Result<Packet, PacketError> {
        let from_operator = self.operators.iter().find_map(|(operator, shared)| {
            shared.as_ref()?.open(bytes).ok().filter(|packet| packet.witness == operator.uid)
        });
        from_operator.map_or_else(|| self.key().ok_or(PacketError::Unauthentic)?.open(bytes), Ok)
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
