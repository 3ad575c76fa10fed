//! Where the cache keeps each kind of summary, and which workloads a change to one concerns.

use std::collections::{BTreeSet, HashMap};

use super::namespace::{Namespace, Table};
use super::pod::PodView;
use super::snapshot::Key;
use super::summary::{
    AccountView, BindingView, LeaseView, NodeView, RoleView, ServiceView, SliceView, Summary, WorkloadView,
};
use crate::lease::Record;

pub type Namespaces = HashMap<String, Namespace>;

pub trait Cached: Summary {
    fn table(objects: &mut Namespace) -> &mut Table<Self>;

    /// Adds the object to the indexes, or removes it.
    fn index(&self, _objects: &mut Namespace, _name: &str, _present: bool) {}

    /// The workloads to plan again when the object comes, changes or goes.
    fn concerns(&self, all: &Namespaces, namespace: &str, name: &str) -> Vec<Key>;
}

/// For the kinds that the controller creates and labels with their workload.
macro_rules! labelled {
    ($summary:ty, $table:ident) => {
        impl Cached for $summary {
            fn table(objects: &mut Namespace) -> &mut Table<Self> {
                &mut objects.$table
            }

            fn concerns(&self, _: &Namespaces, namespace: &str, _: &str) -> Vec<Key> {
                vec![Key::new(namespace, &self.workload)]
            }
        }
    };
}

labelled!(LeaseView, leases);
labelled!(RoleView, roles);
labelled!(BindingView, bindings);
labelled!(SliceView, slices);

impl Cached for WorkloadView {
    fn table(objects: &mut Namespace) -> &mut Table<Self> {
        &mut objects.workloads
    }

    fn index(&self, objects: &mut Namespace, name: &str, present: bool) {
        let Ok((_, selector)) = &self.decoded else { return };
        objects.selectors.file(name, selector, present);
        self.service().inspect(|service| objects.workloads_by_service.file(service, &name.into(), present));
    }

    fn concerns(&self, _: &Namespaces, namespace: &str, name: &str) -> Vec<Key> {
        vec![Key::new(namespace, name)]
    }
}

impl Cached for PodView {
    fn table(objects: &mut Namespace) -> &mut Table<Self> {
        &mut objects.pods
    }

    fn index(&self, objects: &mut Namespace, _: &str, present: bool) {
        objects.pod_index.file(self, present);
    }

    fn concerns(&self, all: &Namespaces, namespace: &str, _: &str) -> Vec<Key> {
        let Some(objects) = all.get(namespace) else { return Vec::new() };
        let workloads = objects.selectors.candidates(self).chain(self.named_workloads());
        let workloads: BTreeSet<_> = workloads.chain(objects.guarding_siblings(self)).collect();
        workloads.into_iter().map(|name| Key::new(namespace, name)).collect()
    }
}

impl Cached for AccountView {
    fn table(objects: &mut Namespace) -> &mut Table<Self> {
        &mut objects.accounts
    }

    fn concerns(&self, all: &Namespaces, namespace: &str, name: &str) -> Vec<Key> {
        let pods = all.get(namespace).into_iter().flat_map(|objects| objects.pods.values());
        let agents =
            pods.filter(|(_, pod)| pod.service_account == name).filter_map(|(_, pod)| pod.agent.as_ref());
        agents.map(|agent| Key::new(namespace, &agent.workload)).collect()
    }
}

impl Cached for ServiceView {
    fn table(objects: &mut Namespace) -> &mut Table<Self> {
        &mut objects.services
    }

    fn concerns(&self, all: &Namespaces, namespace: &str, name: &str) -> Vec<Key> {
        let workloads =
            all.get(namespace).into_iter().flat_map(|objects| objects.workloads_by_service.get(name));
        workloads.map(|workload| Key::new(namespace, workload)).collect()
    }
}

impl Cached for NodeView {
    fn table(objects: &mut Namespace) -> &mut Table<Self> {
        &mut objects.nodes
    }

    fn concerns(&self, all: &Namespaces, _: &str, name: &str) -> Vec<Key> {
        workloads_on(all, name)
    }
}

/// A scan, because a node seldom comes, goes or is shut down.
pub fn workloads_on(all: &Namespaces, name: &str) -> Vec<Key> {
    let mut keys = Vec::new();
    for (namespace, objects) in all.iter().filter(|(_, objects)| !objects.workloads.is_empty()) {
        let pods = objects.pods.values().map(|(_, pod)| pod).filter(|pod| pod.node.as_deref() == Some(name));
        let workloads = pods.flat_map(|pod| objects.selectors.candidates(pod).chain(pod.named_workloads()));
        // A holder's pod may be gone from the API, while its node can still prove that it stopped.
        let is_held_there = |lease: &LeaseView| {
            lease.record.as_ref().ok().and_then(Record::member).is_some_and(|holder| holder.node == name)
        };
        let held = objects.leases.iter().filter(|(_, (_, lease))| is_held_there(lease));
        let workloads = workloads.chain(held.map(|(workload, _)| workload.as_str()));
        keys.extend(workloads.map(|workload| Key::new(namespace, workload)));
    }
    keys
}
