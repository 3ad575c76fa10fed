//! Heartbeats and their answers, and their authenticated wire format.

use std::time::Duration;

use bytes::{Buf, BufMut};
use ring::hmac;

use super::{Moment, Reason};

const FORMAT: u8 = 1;
const HEADER_LEN: usize = 2 + 5 * 8;
const TAG_LEN: usize = 32;
const MAX_UID_LEN: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PacketKind {
    /// From the holder to a standby.
    Heartbeat,
    /// The standby will not claim for the failover time from now.
    Promise,
    /// A promise from a standby that is terminating, and asks to be struck.
    Farewell,
    /// No promise: the heartbeat was not for this run of the standby, which this names.
    Hello,
    /// From the holder to its successor: nothing acts under this token any more, or ever will.
    Stopped(Reason),
}

/// A kind's code on the wire is its place here, counted from 1.
const KINDS: [PacketKind; 12] = [
    PacketKind::Heartbeat,
    PacketKind::Promise,
    PacketKind::Farewell,
    PacketKind::Hello,
    PacketKind::Stopped(Reason::Requested),
    PacketKind::Stopped(Reason::Suspended),
    PacketKind::Stopped(Reason::Unready),
    PacketKind::Stopped(Reason::Terminated),
    PacketKind::Stopped(Reason::Exited),
    PacketKind::Stopped(Reason::DeadlineMissed),
    PacketKind::Stopped(Reason::Expired),
    PacketKind::Stopped(Reason::Forced),
];

/// An answer repeats its heartbeat, but for `kind` and `witness_run`.
///
/// A replay is useless: a packet counts for one term and one run of one standby, the standby answers each
/// `sent` once, a promise is only ever worth its `sent`, and a term that has stopped stays stopped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Packet {
    pub kind: PacketKind,
    pub token: u64,
    pub holder_run: u64,
    /// The standby's uid.
    pub witness: String,
    pub witness_run: u64,
    /// When the heartbeat was sent, on the holder's clock.
    pub sent: Moment,
    /// The newest record that the holder has seen, which shows a standby that its watch has gone silent.
    pub sequence: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PacketError {
    #[error("not a packet of this format")]
    Malformed,
    #[error("not signed with this workload's key")]
    Unauthentic,
}

/// One workload's secret, which seals and opens its packets.
#[derive(Clone)]
pub struct PacketKey(hmac::Key);

impl Packet {
    /// The longest packet on the wire.
    pub const MAX_LEN: usize = HEADER_LEN + MAX_UID_LEN + TAG_LEN;

    /// The holder's run as a packet states it, for choosing the key that will show whether that is true.
    pub fn claimed_holder_run(bytes: &[u8]) -> Option<u64> {
        bytes.get(2 + 8..)?.try_get_u64().ok()
    }
}

impl PacketKey {
    pub fn new(secret: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }

    pub fn seal(&self, packet: &Packet) -> Vec<u8> {
        let sent = packet.sent.0.as_nanos().try_into().unwrap_or(u64::MAX);
        let mut bytes = Vec::with_capacity(Packet::MAX_LEN);
        let code = KINDS.iter().zip(1..).find_map(|(kind, code)| (*kind == packet.kind).then_some(code));
        bytes.put_slice(&[FORMAT, code.unwrap_or(0)]);
        for number in [packet.token, packet.holder_run, packet.witness_run, sent, packet.sequence] {
            bytes.put_u64(number);
        }
        bytes.put_slice(packet.witness.as_bytes());
        let tag = hmac::sign(&self.0, &bytes);
        bytes.put_slice(tag.as_ref());
        bytes
    }

    pub fn open(&self, bytes: &[u8]) -> Result<Packet, PacketError> {
        // Junk is turned away before it costs a hash.
        let kind = match bytes {
            _ if !(HEADER_LEN + TAG_LEN..=Packet::MAX_LEN).contains(&bytes.len()) => None,
            [FORMAT, code @ 1..=u8::MAX, ..] => KINDS.get(usize::from(code - 1)).copied(),
            _ => None,
        };
        let kind = kind.ok_or(PacketError::Malformed)?;
        let (mut body, tag) = bytes.split_at(bytes.len() - TAG_LEN);
        hmac::verify(&self.0, body, tag).map_err(|_| PacketError::Unauthentic)?;
        body.advance(2);
        let [token, holder_run, witness_run, sent, sequence] = [(); 5].map(|()| body.get_u64());
        let witness = str::from_utf8(body).map_err(|_| PacketError::Malformed)?.to_owned();
        let sent = Moment(Duration::from_nanos(sent));
        Ok(Packet { kind, token, holder_run, witness, witness_run, sent, sequence })
    }
}
