//! The controller's picture of the cluster, fed by watches and by the answers to its own requests.
//!
//! Versions are compared as numbers, so that an object never goes back in time whichever of the two
//! arrives first. Safety does not rest on that: every write that matters is conditional.

use std::any::TypeId;
use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kube::ResourceExt;
use tokio::sync::Notify;

use super::filing::{Cached, Namespaces, workloads_on};
use super::namespace::Namespace;
use super::pod::PodView;
use super::snapshot::{Key, Reachability, Seen, Snapshot};
use super::summary::{
    AccountView, BindingView, LeaseView, NodeState, NodeView, RoleView, ServiceView, SliceView, WorkloadView,
};
use crate::lease::{Member, Moment, Record};

/// One namespace, or all of them.
pub type Scope = Option<String>;

/// Objects without a namespace are filed under this one.
pub const CLUSTER: &str = "";

pub struct Entry<S> {
    namespace: String,
    name: String,
    version: u64,
    summary: Arc<S>,
}

impl<S: Cached> Entry<S> {
    pub fn of(object: &S::Object) -> Self {
        Self {
            namespace: object.namespace().unwrap_or_default(),
            name: object.name_any(),
            version: number(&object.resource_version().unwrap_or_default()),
            summary: Arc::new(S::of(object)),
        }
    }
}

fn number(version: &str) -> u64 {
    version.parse().unwrap_or_default()
}

#[derive(Default)]
pub struct Cache {
    state: Mutex<State>,
    changed: Notify,
    leases_changed: Notify,
    doubt: Notify,
}

/// A pod of the operator.
pub struct Replica {
    pub member: Member,
    /// Where it accepts connections.
    pub probe: Option<SocketAddr>,
    /// Whether holders may be given it as a witness.
    pub is_available: bool,
}

#[derive(Default)]
struct State {
    namespaces: Namespaces,
    /// How far each watch has come.
    progress: HashMap<(TypeId, Scope), u64>,
    /// The workloads that something has happened to.
    touched: HashSet<Key>,
    /// Whether anyone takes those. A replica that stands by does not.
    is_followed: bool,
    /// For the witness, which works in every replica. `None` until it first asks.
    changed_leases: Option<HashSet<Key>>,
    replicas: Vec<Replica>,
    available_replicas: Option<Arc<[Member]>>,
    reachability: HashMap<String, Reachability>,
}

impl Cache {
    /// Takes a watch's event.
    pub fn deliver<S: Cached>(&self, scope: &Scope, entry: Entry<S>, present: bool) {
        self.change(|state| {
            state.progress.insert((TypeId::of::<S>(), scope.clone()), entry.version);
            if state.version::<S>(&entry) <= Some(entry.version) {
                state.set(&entry.namespace, &entry.name, present.then_some((entry.version, entry.summary)));
            }
        });
    }

    /// Takes a whole list.
    pub fn replace<S: Cached>(&self, scope: &Scope, version: &str, entries: Vec<Entry<S>>) {
        self.change(|state| {
            let first = state.progress.insert((TypeId::of::<S>(), scope.clone()), number(version)).is_none();
            let listed: HashSet<_> = entries.iter().map(|entry| (&entry.namespace, &entry.name)).collect();
            let mut gone = Vec::new();
            for (namespace, objects) in &mut state.namespaces {
                if scope.as_ref().is_none_or(|only| only == namespace) {
                    let missing =
                        S::table(objects).keys().filter(|name| !listed.contains(&(namespace, name)));
                    gone.extend(missing.map(|name| (namespace.clone(), name.clone())));
                }
            }
            gone.iter().for_each(|(namespace, name)| state.set::<S>(namespace, name, None));
            for entry in entries {
                if state.version::<S>(&entry) != Some(entry.version) {
                    state.set(&entry.namespace, &entry.name, Some((entry.version, entry.summary)));
                }
            }
            if first {
                state.touch_all();
            }
        });
    }

    /// Takes an object that a request returned, unless the watch has already passed it.
    pub fn absorb<S: Cached>(&self, object: &S::Object) {
        let entry = Entry::<S>::of(object);
        self.change(|state| {
            if state.progress::<S>(&entry.namespace).max(state.version::<S>(&entry)) < Some(entry.version) {
                state.set(&entry.namespace, &entry.name, Some((entry.version, entry.summary)));
            }
        });
    }

    /// Drops an object that a request found missing or deleted, unless a newer one has arrived since.
    pub fn forget<S: Cached>(&self, namespace: &str, name: &str, version: &str) {
        self.change(|state| {
            let known = state.namespaces.get_mut(namespace).and_then(|objects| S::table(objects).get(name));
            if known.is_some_and(|(known, _)| *known <= number(version)) {
                state.set::<S>(namespace, name, None);
            }
        });
    }

    /// What is known about a workload, once the first lists of its namespace are in.
    pub fn observe(&self, key: &Key) -> Option<Seen> {
        let state = self.lock();
        if !state.is_listed(&key.namespace) {
            return None;
        }
        let objects = state.namespaces.get(&key.namespace);
        let mut seen =
            objects.map_or(Seen::Absent { orphans: Vec::new() }, |objects| objects.observe(&key.name));
        if let Seen::Present(snapshot) = &mut seen {
            state.describe_nodes(snapshot);
            if state.progress::<AccountView>(&key.namespace).is_some() {
                let used = snapshot.pods.iter().map(|pod| &pod.service_account);
                snapshot.missing_accounts =
                    used.filter(|name| !snapshot.accounts.contains_key(*name)).cloned().collect();
            }
        }
        Some(seen)
    }

    /// Waits until some Leases have changed since the last call, and returns them as they are now.
    pub async fn changed_leases(&self) -> Vec<(Key, Option<Arc<LeaseView>>)> {
        loop {
            let changed = self.lock().take_changed_leases();
            if !changed.is_empty() {
                return changed;
            }
            self.leases_changed.notified().await;
        }
    }

    pub fn set_replicas(&self, replicas: Vec<Replica>) {
        self.change(|state| {
            let available = replicas.iter().filter(|replica| replica.is_available);
            let available = Some(available.map(|replica| replica.member.clone()).collect());
            state.replicas = replicas;
            if state.available_replicas != available {
                state.available_replicas = available;
                state.touch_all();
            }
        });
    }

    /// For each node, where its agents and replicas accept connections.
    pub fn probe_targets(&self) -> HashMap<String, Vec<SocketAddr>> {
        let state = self.lock();
        let pods = state.namespaces.values().flat_map(|objects| objects.pods.values());
        let agents = pods.filter(|(_, pod)| pod.is_agent_running).filter_map(|(_, pod)| {
            Some((pod.node.as_ref()?, SocketAddr::new(*pod.addresses.first()?, pod.agent.as_ref()?.port)))
        });
        let replicas =
            state.replicas.iter().filter_map(|replica| Some((&replica.member.node, replica.probe?)));
        let mut targets: HashMap<String, Vec<SocketAddr>> = HashMap::new();
        replicas
            .chain(agents)
            .for_each(|(node, target)| targets.entry(node.clone()).or_default().push(target));
        targets
    }

    /// Has the watches opened anew, as something suggests that they may be dead, or that it would matter now.
    pub fn doubt_watches(&self) {
        self.doubt.notify_waiters();
    }

    pub(super) fn doubted(&self) -> impl Future<Output = ()> {
        self.doubt.notified()
    }

    pub fn set_reachability(&self, nodes: HashMap<String, Reachability>) {
        self.change(|state| {
            let old = std::mem::replace(&mut state.reachability, nodes);
            for (node, new) in state.reachability.iter().filter(|(node, new)| old.get(*node) != Some(new)) {
                if new.is_silent() {
                    self.doubt_watches();
                }
                state.touched.extend(workloads_on(&state.namespaces, node));
            }
        });
    }

    pub fn reachability(&self, node: Option<&str>) -> Reachability {
        node.and_then(|node| self.lock().reachability.get(node).copied()).unwrap_or_default()
    }

    /// Marks every workload as touched, and keeps note of changes until the result is dropped.
    pub fn follow(&self) -> Following<'_> {
        self.change(|state| {
            state.is_followed = true;
            state.touch_all();
        });
        Following(self)
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.lock();
        change(&mut state);
        if state.changed_leases.as_ref().is_some_and(|changed| !changed.is_empty()) {
            self.leases_changed.notify_one();
        }
        if !state.is_followed {
            state.touched.clear();
        } else if !state.touched.is_empty() {
            self.changed.notify_one();
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Following<'a>(&'a Cache);

impl Following<'_> {
    /// Waits until something has happened to some workloads, and returns them.
    pub async fn touched(&self) -> HashSet<Key> {
        self.0.changed.notified().await;
        std::mem::take(&mut self.0.lock().touched)
    }
}

impl Drop for Following<'_> {
    fn drop(&mut self) {
        self.0.change(|state| state.is_followed = false);
    }
}

impl State {
    fn take_changed_leases(&mut self) -> Vec<(Key, Option<Arc<LeaseView>>)> {
        let changed = self.changed_leases.replace(HashSet::new()).unwrap_or_else(|| {
            let all = self.namespaces.iter();
            all.flat_map(|(namespace, objects)| objects.leases.keys().map(|name| Key::new(namespace, name)))
                .collect()
        });
        let lease = |key: &Key| Some(self.namespaces.get(&key.namespace)?.leases.get(&key.name)?.1.clone());
        changed.into_iter().map(|key| (key.clone(), lease(&key))).collect()
    }

    fn describe_nodes(&self, seen: &mut Snapshot) {
        seen.replicas.clone_from(&self.available_replicas);
        let holder = seen.record().and_then(Record::member);
        let members = holder.into_iter().chain(self.replicas.iter().map(|replica| &replica.member));
        let lost = seen.workload.status.iter().flat_map(|status| &status.lost_nodes);
        let names = seen
            .pods
            .iter()
            .filter_map(|pod| pod.node.as_ref())
            .chain(members.map(|it| &it.node))
            .chain(lost);
        for name in names.filter(|name| !name.is_empty()).cloned().collect::<HashSet<_>>() {
            let node = self.namespaces.get(CLUSTER).and_then(|cluster| cluster.nodes.get(&name));
            let state = match node {
                Some((_, node)) => node.state,
                None if self.progress::<NodeView>(CLUSTER).is_some() => NodeState::Deleted,
                None => NodeState::InService,
            };
            seen.zones.extend(node.and_then(|(_, node)| Some((name.clone(), node.zone.clone()?))));
            seen.cordoned.extend(node.filter(|(_, node)| node.is_cordoned).map(|_| name.clone()));
            let reachability = match self.reachability.get(&name).copied().unwrap_or_default() {
                // Our probes may be blocked, or may have begun after the node was lost.
                Reachability::Unknown if node.is_some_and(|(_, node)| node.is_unreachable) => {
                    Reachability::Silent { since: Moment::default() }
                }
                probed => probed,
            };
            seen.reachability.insert(name.clone(), reachability);
            seen.lost_nodes.extend((state != NodeState::InService).then_some((name, state)));
        }
    }

    /// Nodes are not awaited: without them there is only less proof.
    fn is_listed(&self, namespace: &str) -> bool {
        let feeds = [
            Self::progress::<WorkloadView>,
            Self::progress::<PodView>,
            Self::progress::<LeaseView>,
            Self::progress::<RoleView>,
            Self::progress::<BindingView>,
            Self::progress::<ServiceView>,
            Self::progress::<SliceView>,
        ];
        feeds.iter().all(|progress| progress(self, namespace).is_some())
    }

    fn progress<S: Cached>(&self, namespace: &str) -> Option<u64> {
        let of = |scope| self.progress.get(&(TypeId::of::<S>(), scope)).copied();
        of(None).or_else(|| of(Some(namespace.into())))
    }

    fn version<S: Cached>(&mut self, entry: &Entry<S>) -> Option<u64> {
        S::table(self.namespaces.get_mut(&entry.namespace)?).get(&entry.name).map(|(version, _)| *version)
    }

    fn set<S: Cached>(&mut self, namespace: &str, name: &str, new: Option<(u64, Arc<S>)>) {
        let objects = self.namespaces.entry(namespace.into()).or_default();
        let summary = new.as_ref().map(|(_, summary)| summary.clone());
        let old = match new {
            Some(new) => S::table(objects).insert(name.into(), new),
            None => S::table(objects).remove(name),
        };
        let old = old.map(|(_, summary)| summary);
        if old == summary {
            return self.drop_if_empty(namespace);
        }
        if let Some(changed) =
            self.changed_leases.as_mut().filter(|_| TypeId::of::<S>() == TypeId::of::<LeaseView>())
        {
            changed.insert(Key::new(namespace, name));
        }
        for (summary, present) in [(old, false), (summary, true)] {
            let Some(summary) = summary else { continue };
            summary.index(self.namespaces.entry(namespace.into()).or_default(), name, present);
            self.touched.extend(summary.concerns(&self.namespaces, namespace, name));
        }
        self.drop_if_empty(namespace);
    }

    fn drop_if_empty(&mut self, namespace: &str) {
        if self.namespaces.get(namespace).is_some_and(Namespace::is_empty) {
            self.namespaces.remove(namespace);
        }
    }

    fn touch_all(&mut self) {
        for (namespace, objects) in &self.namespaces {
            let managers = objects.pods.values().filter_map(|(_, pod)| pod.marks.managed_by.as_ref());
            self.touched
                .extend(objects.workloads.keys().chain(managers).map(|name| Key::new(namespace, name)));
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::{from_value, json};

    use super::*;

    fn pod(version: u64) -> Pod {
        from_value(
            json!({"metadata": {"namespace": "n", "name": "p", "resourceVersion": version.to_string()}}),
        )
        .unwrap()
    }

    #[test]
    fn an_object_never_goes_back_in_time_or_returns_from_deletion() {
        let cache = Cache::default();
        let known = || cache.lock().version(&Entry::<PodView>::of(&pod(0)));
        cache.replace::<PodView>(&None, "1", vec![Entry::of(&pod(1))]);
        cache.absorb::<PodView>(&pod(3));
        cache.deliver::<PodView>(&None, Entry::of(&pod(2)), true);
        assert_eq!(known(), Some(3), "the watch is behind our own write");
        cache.forget::<PodView>("n", "p", "2");
        assert_eq!(known(), Some(3), "the missing object was an older one");
        cache.deliver::<PodView>(&None, Entry::of(&pod(5)), false);
        cache.absorb::<PodView>(&pod(4));
        assert_eq!(known(), None, "the answer to our write came after the deletion");
        assert!(cache.lock().namespaces.is_empty());
    }
}
