//! The controller's picture of the cluster, fed by watches and by the answers to its own requests.
//!
//! Versions are compared as numbers, so that an object never goes back in time whichever of the two
//! arrives first. Safety does not rest on that: every write that matters is conditional.

use std::any::TypeId;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kube::ResourceExt;
use tokio::sync::Notify;

use super::filing::{Cached, Namespaces};
use super::namespace::Namespace;
use super::pod::PodView;
use super::snapshot::{Key, Seen};
use super::summary::{BindingView, LeaseView, NodeState, RoleView, ServiceView, SliceView, WorkloadView};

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
        let node =
            |name: &str| match state.namespaces.get(CLUSTER).and_then(|cluster| cluster.nodes.get(name)) {
                Some((_, node)) => **node,
                None if state.progress::<NodeState>(CLUSTER).is_some() => NodeState::Deleted,
                None => NodeState::InService,
            };
        state.is_listed(&key.namespace).then(|| match state.namespaces.get(&key.namespace) {
            Some(objects) => objects.observe(&key.name, node),
            None => Seen::Absent { orphans: Vec::new() },
        })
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
