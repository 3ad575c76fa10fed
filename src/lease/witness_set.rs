//! The standbys and the operator replica that a holder sends heartbeats to, and what they have promised.

use std::net::SocketAddr;
use std::time::Duration;

use super::{Member, Moment, Packet, PacketKind};

const MAX_WITNESSES: usize = 2;
const BEATS_PER_FAILOVER: u32 = 8;
/// The first heartbeats may arrive before the news of the claim, so they start at this interval and double.
const FIRST_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct WitnessSet {
    /// The preferred ones first.
    peers: Vec<Peer>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Peer {
    uid: String,
    address: SocketAddr,
    run: u64,
    is_operator: bool,
    /// False once the record names it no longer.
    eligible: bool,
    leaving: bool,
    joined: Moment,
    next_beat: Moment,
    /// When the latest heartbeat that it answered in any way was sent.
    answered: Option<Moment>,
    /// When the latest heartbeat that it answered with a promise was sent.
    promised: Option<Moment>,
}

impl WitnessSet {
    /// Selects the head of `standbys`, away from `node` where possible, and the `operator`. Members that are
    /// `listed` keep their place, because the holder's time depends on them until a write that strikes them is
    /// acknowledged.
    pub fn select(
        &mut self,
        now: Moment,
        standbys: &[&Member],
        operator: Option<&Member>,
        node: &str,
        listed: impl Fn(&str) -> bool,
    ) {
        let reachable = || standbys.iter().filter_map(|member| Some((*member, member.address?)));
        let spread = reachable().any(|(member, _)| member.node != node);
        let wanted = reachable().filter(|(member, _)| !spread || member.node != node).take(MAX_WITNESSES);
        let mut previous = std::mem::take(&mut self.peers);
        for (member, address) in wanted.chain(operator.and_then(|member| Some((member, member.address?)))) {
            let known = previous.iter().position(|peer| peer.uid == member.uid).map(|at| previous.remove(at));
            let is_operator = operator == Some(member);
            self.peers.push(Peer {
                address,
                is_operator,
                ..known.unwrap_or_else(|| Peer::new(member, address, now))
            });
        }
        self.peers.extend(previous.into_iter().filter(|peer| listed(&peer.uid)));
        for peer in &mut self.peers {
            peer.eligible = standbys.iter().chain(&operator).any(|member| member.uid == peer.uid);
        }
    }

    pub fn handle_answer(&mut self, now: Moment, answer: &Packet) {
        let Some(peer) = self.peers.iter_mut().find(|peer| peer.uid == answer.witness) else { return };
        if answer.sent > now || Some(answer.sent) <= peer.answered {
            return;
        }
        peer.answered = Some(answer.sent);
        if answer.kind == PacketKind::Hello {
            peer.run = answer.witness_run;
            peer.next_beat = peer.next_beat.min(now + Duration::from_millis(1));
        } else {
            peer.promised = Some(answer.sent);
            peer.leaving = answer.kind == PacketKind::Farewell;
        }
    }

    /// The address, uid and run of a peer whose heartbeat is due.
    pub fn poll_beat(&mut self, now: Moment, failover: Duration) -> Option<(SocketAddr, String, u64)> {
        let peer = self.peers.iter_mut().find(|peer| peer.next_beat <= now)?;
        peer.next_beat = now + now.since(peer.joined).max(FIRST_INTERVAL).min(failover / BEATS_PER_FAILOVER);
        Some((peer.address, peer.uid.clone(), peer.run))
    }

    /// When a heartbeat is due, or a peer comes to count as silent.
    pub fn next_wake(&self, now: Moment, failover: Duration) -> Option<Moment> {
        let silences = self.peers.iter().filter_map(|peer| peer.silent_at(failover)).filter(|at| *at > now);
        self.peers.iter().map(|peer| peer.next_beat).chain(silences).min()
    }

    /// Who should be listed.
    pub fn promising(&self, now: Moment, failover: Duration) -> Vec<String> {
        let fresh = |peer: &Peer| Some(now) < peer.silent_at(failover);
        let promising = self.peers.iter().filter(|peer| peer.eligible && !peer.leaving && fresh(peer));
        let (operator, standbys): (Vec<_>, Vec<_>) = promising.partition(|peer| peer.is_operator);
        let mut uids: Vec<_> =
            standbys.iter().take(MAX_WITNESSES).chain(&operator).map(|peer| peer.uid.clone()).collect();
        uids.sort();
        uids
    }

    /// Whether any of these members has fallen silent.
    pub fn any_silent(&self, uids: &[String], now: Moment, failover: Duration) -> bool {
        self.peers.iter().any(|peer| uids.contains(&peer.uid) && peer.silent_at(failover) <= Some(now))
    }

    /// The oldest of these members' latest promises, or `None` if one has made none.
    pub fn oldest_promise(&self, uids: &[String]) -> Option<Moment> {
        uids.iter().map(|uid| self.peers.iter().find(|peer| peer.uid == *uid)?.promised).min().flatten()
    }
}

impl Peer {
    fn new(member: &Member, address: SocketAddr, now: Moment) -> Self {
        Self {
            uid: member.uid.clone(),
            address,
            run: 0,
            is_operator: false,
            eligible: true,
            leaving: false,
            joined: now,
            next_beat: now,
            answered: None,
            promised: None,
        }
    }

    /// Silence counts after three heartbeats, which leaves time to write a strike twice.
    fn silent_at(&self, failover: Duration) -> Option<Moment> {
        self.promised.map(|sent| sent + failover * 2 / 5)
    }
}
