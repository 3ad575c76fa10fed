//! Runs one [`Elector`] for each Lease that names this replica, on the cache's records and one UDP socket.
//!
//! The replica is in no line, so its electors promise and release, and never claim.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use futures::future::{BoxFuture, FusedFuture};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::Patch;
use kube::{Api, Client};
use tokio::net::UdpSocket;
use tokio::sync::{Semaphore, oneshot};
use tracing::{info, warn};

use crate::clock;
use crate::controller::apply::patching;
use crate::controller::observe::{Cache, Key, LeaseView, Summary};
use crate::key_agreement::KeyPair;
use crate::lease::{
    Admission, Elector, Holder, Member, Moment, Observation, Outcome, Packet, PacketKey, Reason, Record,
    Request,
};
use crate::store::kubernetes::{record_patch, version_of};

const CONCURRENT_REQUESTS: usize = 32;
/// A write that lists this replica may be on its way when it begins to leave.
const SHORTEST_LEAVE: Duration = Duration::from_secs(1);
/// Within the pod's grace period of 30 s.
const LONGEST_LEAVE: Duration = Duration::from_secs(25);
/// How long after its last heartbeat the holder of a deleted Lease is forgotten.
const DELETED_LEASE_MEMORY: Duration = Duration::from_secs(60);

/// Answers heartbeats until told to `leave`, and then until every holder has struck this replica.
pub async fn keep(
    client: &Client,
    cache: &Cache,
    socket: &UdpSocket,
    me: &Member,
    keys: &KeyPair,
    leave: oneshot::Receiver<()>,
) {
    let permits = Semaphore::new(CONCURRENT_REQUESTS);
    let mut witness = Witness::new(me, keys);
    let mut requests: FuturesUnordered<BoxFuture<(Key, u64, Outcome)>> = FuturesUnordered::new();
    let (mut leave, mut leaving_since) = (pin!(leave.fuse()), None);
    // One byte more, so that a longer packet is not cut to a valid length.
    let mut buffer = [0; Packet::MAX_LEN + 1];
    loop {
        for (key, run, request) in witness.outbox.drain(..) {
            let permits = &permits;
            requests.push(Box::pin(async move {
                let _permit = permits.acquire().await;
                let outcome = send(client, &key, request).await;
                (key, run, outcome)
            }));
        }
        let mut wake = witness.wake;
        if let Some(since) = leaving_since {
            let end = since + if witness.has_left() { SHORTEST_LEAVE } else { LONGEST_LEAVE };
            if clock::now() >= end || witness.leases.is_empty() {
                return info!(is_struck = witness.has_left(), "no longer a witness");
            }
            wake = wake.into_iter().chain([end]).min();
        }
        tokio::select! {
            Ok((length, from)) = socket.recv_from(&mut buffer) => answer(socket, from, witness.handle_packet(&buffer[..length])),
            changed = cache.changed_leases() => {
                for (key, lease) in changed {
                    witness.observe(key, observation(lease.as_deref()));
                }
            }
            Some((key, run, outcome)) = requests.next() => witness.handle_outcome(&key, run, outcome),
            () = clock::sleep_until(wake) => witness.handle_timers(),
            _ = &mut leave, if !leave.is_terminated() => {
                leaving_since = Some(clock::now());
                witness.leave();
            }
        }
    }
}

/// A packet that cannot be sent is a lost packet, which the protocol allows for.
fn answer(socket: &UdpSocket, to: SocketAddr, bytes: Option<Vec<u8>>) {
    bytes.inspect(|bytes| drop(socket2::SockRef::from(socket).send_to(bytes, &to.into())));
}

struct Witness<'a> {
    me: &'a Member,
    keys: &'a KeyPair,
    leases: HashMap<Key, Witnessed>,
    /// A packet names its holder's run, and not its Lease. A copied Lease repeats the run of the original.
    by_holder_run: HashMap<u64, Vec<Key>>,
    /// No later than any elector needs waking.
    wake: Option<Moment>,
    /// Requests to send, each with its elector's run.
    outbox: Vec<(Key, u64, Request)>,
    is_leaving: bool,
}

struct Witnessed {
    elector: Elector,
    run: u64,
    /// The holder's run, and the key that it shares with this replica.
    holder: Option<(u64, PacketKey)>,
    heard_at: Moment,
}

impl<'a> Witness<'a> {
    fn new(me: &'a Member, keys: &'a KeyPair) -> Self {
        let (leases, by_holder_run) = Default::default();
        Self { me, keys, leases, by_holder_run, wake: None, outbox: Vec::new(), is_leaving: false }
    }

    fn observe(&mut self, key: Key, seen: Observation) {
        let now = clock::now();
        if matches!(&seen, Observation::Found(record, _) if names(record, self.me)) {
            // A new elector waits the whole failover time, which covers any promise of an earlier one.
            self.leases.entry(key.clone()).or_insert_with(|| {
                let run = clock::random_id();
                let elector = Elector::new(self.me.clone(), run, Admission::Listed);
                Witnessed { elector, run, holder: None, heard_at: now }
            });
        }
        if let Some(lease) = self.leases.get_mut(&key) {
            lease.elector.handle_notification(now, seen);
            self.drive(&key);
        }
    }

    fn handle_packet(&mut self, bytes: &[u8]) -> Option<Vec<u8>> {
        let mut sealed = None;
        for key in self.by_holder_run.get(&Packet::claimed_holder_run(bytes)?)?.clone() {
            let Some(Witnessed { elector, holder: Some((_, shared)), heard_at, .. }) =
                self.leases.get_mut(&key)
            else {
                continue;
            };
            let Ok(packet) = shared.open(bytes) else { continue };
            *heard_at = clock::now();
            sealed = sealed.or(elector.handle_packet(*heard_at, &packet).map(|answer| shared.seal(&answer)));
            self.drive(&key);
        }
        sealed
    }

    fn handle_outcome(&mut self, key: &Key, run: u64, outcome: Outcome) {
        if let Some(lease) = self.leases.get_mut(key).filter(|lease| lease.run == run) {
            lease.elector.handle_outcome(clock::now(), outcome);
            self.drive(key);
        }
    }

    fn handle_timers(&mut self) {
        self.wake = None;
        self.leases.keys().cloned().collect::<Vec<_>>().iter().for_each(|key| self.drive(key));
    }

    fn leave(&mut self) {
        self.is_leaving = true;
        self.handle_timers();
    }

    fn has_left(&self) -> bool {
        self.leases.values().all(|lease| lease.elector.has_left())
    }

    /// Does what an elector asks for after any input, and forgets it once its Lease is no concern of ours.
    fn drive(&mut self, key: &Key) {
        let Some(lease) = self.leases.get_mut(key) else { return };
        let (now, forget_at) = (clock::now(), lease.heard_at + DELETED_LEASE_MEMORY);
        let record = lease.elector.record();
        let is_wanted = record.map_or(now < forget_at, |record| names(record, self.me));
        let known = lease.holder.as_ref().map(|(run, _)| *run);
        let holder = match record.map(|record| &record.holder) {
            _ if !is_wanted => None,
            Some(Holder::Held { member, run }) if known != Some(*run) => member
                .key
                .as_deref()
                .and_then(|public| Some((*run, self.keys.shared_with(public, &key.namespace, &key.name)?))),
            _ => lease.holder.take(),
        };
        let run = holder.as_ref().map(|(run, _)| *run);
        let forget_at = record.is_none().then_some(forget_at);
        lease.holder = holder;
        if run != known {
            if let Some((known, mut keys)) = known.and_then(|run| self.by_holder_run.remove_entry(&run)) {
                keys.retain(|other| other != key);
                self.by_holder_run.extend((!keys.is_empty()).then_some((known, keys)));
            }
            run.inspect(|run| self.by_holder_run.entry(*run).or_default().push(key.clone()));
        }
        if !is_wanted {
            self.leases.remove(key);
            return;
        }
        if self.is_leaving {
            lease.elector.leave(Reason::Terminated);
        }
        let request = lease.elector.poll_request(now, clock::wall_ms());
        self.outbox.extend(request.map(|request| (key.clone(), lease.run, request)));
        self.wake = [self.wake, lease.elector.next_wake(now), forget_at].into_iter().flatten().min();
    }
}

fn names(record: &Record, me: &Member) -> bool {
    record.operator.as_ref().is_some_and(|operator| operator.uid == me.uid)
        || record.terms.witnesses.contains(&me.uid)
}

fn observation(lease: Option<&LeaseView>) -> Observation {
    match lease {
        Some(LeaseView { record: Ok(record), expected, .. }) => {
            Observation::Found(Box::new(record.clone()), expected.clone())
        }
        Some(_) => Observation::Unreadable,
        None => Observation::Missing,
    }
}

async fn send(client: &Client, key: &Key, request: Request) -> Outcome {
    let leases = Api::<Lease>::namespaced(client.clone(), &key.namespace);
    let (Request::Read { timeout } | Request::Write { timeout, .. }) = request;
    let answer = async {
        match request {
            Request::Read { .. } => {
                let lease = leases.get_opt(&key.name).await?;
                Ok(Outcome::Read(observation(lease.as_ref().map(LeaseView::of).as_ref())))
            }
            Request::Write { expected: Some(expected), record, .. } => {
                let patch = Patch::Merge(record_patch(&record, &expected));
                let written = leases.patch(&key.name, &patching(), &patch).await?;
                warn!(key.namespace, workload = key.name, "freed the Lease, as its holder fell silent");
                Ok(Outcome::Written(version_of(&written.metadata)))
            }
            Request::Write { expected: None, .. } => Ok(Outcome::Refused),
        }
    };
    match tokio::time::timeout(timeout, answer).await {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(kube::Error::Api(status))) if matches!(status.code, 404 | 409) => Outcome::Conflict,
        _ => Outcome::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lease::{PacketKind, Terms, Timings, Version};

    fn held(holder: &KeyPair, run: u64, operator: Option<Member>) -> Observation {
        let minute = Duration::from_secs(60);
        let holder = Member { key: Some(holder.public().into()), ..Member::default() };
        let held = Record::free(1, Timings::plain(minute)).claimed(holder, run, Terms::plain(minute), 5);
        let version = Version(format!("{}", operator.is_some()));
        Observation::Found(Box::new(Record { operator, ..held.unwrap() }), version)
    }

    fn heartbeat(holder_run: u64, to: &Member) -> Packet {
        let (kind, witness, sent) = (PacketKind::Heartbeat, to.uid.clone(), Moment::default());
        Packet { kind, token: 5, holder_run, witness, witness_run: 0, sent, sequence: 0 }
    }

    /// Otherwise the original's elector, which would have promised nothing, could free it under a running holder.
    #[test]
    fn a_copy_of_a_lease_never_answers_for_the_original() {
        let me = Member { uid: "replica".into(), ..Member::default() };
        let [keys, holder] = [(); 2].map(|()| KeyPair::generate().unwrap());
        let mut witness = Witness::new(&me, &keys);
        for namespace in ["copy", "original"] {
            witness.observe(Key::new(namespace, "w"), held(&holder, 7, Some(me.clone())));
        }
        let shared = holder.shared_with(keys.public(), "original", "w").unwrap();
        let hello = shared.open(&witness.handle_packet(&shared.seal(&heartbeat(7, &me))).unwrap()).unwrap();
        assert_eq!(hello.witness_run, witness.leases[&Key::new("original", "w")].run);
    }

    #[test]
    fn a_thousand_holders_each_get_promises_under_their_own_key_until_they_name_another_replica() {
        let (me, keys) =
            (Member { uid: "replica".into(), ..Member::default() }, KeyPair::generate().unwrap());
        let mut witness = Witness::new(&me, &keys);
        let pairs = [(); 2].map(|()| KeyPair::generate().unwrap());
        let record = |run: u64, operator| held(&pairs[run as usize % 2], run, operator);
        let key = |run: u64| Key::new("n", &run.to_string());
        (1..=1000).for_each(|run| witness.observe(key(run), record(run, Some(me.clone()))));

        for run in 1..=1000 {
            let shared =
                |pair: u64| pairs[pair as usize % 2].shared_with(keys.public(), "n", &run.to_string());
            let (own, other, beat) = (shared(run).unwrap(), shared(run + 1).unwrap(), heartbeat(run, &me));
            assert_eq!(witness.handle_packet(&other.seal(&beat)), None);
            let hello = own.open(&witness.handle_packet(&own.seal(&beat)).unwrap()).unwrap();
            let beat = Packet { witness_run: hello.witness_run, ..beat };
            let answer = own.open(&witness.handle_packet(&own.seal(&beat)).unwrap()).unwrap();
            assert_eq!((hello.kind, answer.kind), (PacketKind::Hello, PacketKind::Promise));
        }
        assert!(witness.outbox.is_empty(), "promising costs no request");

        (1..=1000).for_each(|run| witness.observe(key(run), record(run, None)));
        assert!(witness.leases.is_empty() && witness.by_holder_run.is_empty());
    }
}
