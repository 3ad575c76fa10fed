//! The cached objects of one namespace, and how they relate.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::index::{PodIndex, Postings, SelectorIndex};
use super::pod::PodView;
use super::snapshot::{FAMILIES, ManagedPod, Seen, Snapshot, slice_name};
use super::summary::{
    AccountView, BindingView, LeaseView, NodeView, RoleView, ServiceView, SliceView, WorkloadView,
};
use crate::api::injection::grant_name;
use crate::api::{Selector, names};

/// Summaries by name, each with its object's version.
pub type Table<S> = HashMap<String, (u64, Arc<S>)>;

#[derive(Default)]
pub struct Namespace {
    pub workloads: Table<WorkloadView>,
    pub pods: Table<PodView>,
    pub leases: Table<LeaseView>,
    pub roles: Table<RoleView>,
    pub bindings: Table<BindingView>,
    pub services: Table<ServiceView>,
    pub slices: Table<SliceView>,
    pub accounts: Table<AccountView>,
    pub nodes: Table<NodeView>,
    pub pod_index: PodIndex,
    pub selectors: SelectorIndex,
    pub workloads_by_service: Postings,
}

fn get<S>(table: &Table<S>, name: &str) -> Option<Arc<S>> {
    table.get(name).map(|(_, summary)| summary.clone())
}

impl Namespace {
    pub fn is_empty(&self) -> bool {
        let Self { workloads, pods, leases, roles, bindings, services, slices, accounts, nodes, .. } = self;
        workloads.len()
            + pods.len()
            + leases.len()
            + roles.len()
            + bindings.len()
            + services.len()
            + slices.len()
            + accounts.len()
            + nodes.len()
            == 0
    }

    /// What is known of nodes and replicas is left for the caller to add.
    pub fn observe(&self, name: &str) -> Seen {
        let Some(view) = get(&self.workloads, name) else {
            let naming = self.pod_index.naming(name).filter_map(|pod| get(&self.pods, pod));
            return Seen::Absent {
                orphans: naming.filter(|pod| pod.marks.managed_by.as_deref() == Some(name)).collect(),
            };
        };
        let Ok((workload, selector)) = &view.decoded else { return Seen::Undecodable(view) };

        let every_pod = || self.pods.keys().map(String::as_str).collect::<BTreeSet<_>>();
        let mut names = self.pod_index.candidates(selector).unwrap_or_else(every_pod);
        names.extend(self.pod_index.naming(name));
        let (mut pods, mut contested) = (Vec::new(), Vec::new());
        for pod in names.into_iter().filter_map(|pod| get(&self.pods, pod)) {
            let selected = pod.selected_by(selector);
            match self.manager(&pod) {
                Some(manager) if manager == name => pods.push(ManagedPod { view: pod, selected }),
                Some(manager) if selected => contested.push((pod.clone(), manager.to_owned())),
                _ => {}
            }
        }

        let lease = get(&self.leases, name);
        let account = |name: &String| Some((name.clone(), get(&self.accounts, name)?.created));
        let service = workload.spec.service.as_deref();
        let router = service.and_then(|service| {
            let naming = self.workloads_by_service.get(service);
            self.oldest(naming, |view| view.service() == Some(service))
        });
        Seen::Present(Box::new(Snapshot {
            lost_nodes: BTreeMap::new(),
            zones: BTreeMap::new(),
            cordoned: Default::default(),
            reachability: BTreeMap::new(),
            replicas: None,
            accounts: pods.iter().filter_map(|pod| account(&pod.service_account)).collect(),
            missing_accounts: Vec::new(),
            workload: workload.clone(),
            unlabelled: self.unlabelled_siblings(&pods, selector),
            pods,
            contested,
            lease,
            role: get(&self.roles, &grant_name(name)),
            binding: get(&self.bindings, &grant_name(name)),
            service: service.and_then(|service| get(&self.services, service)),
            service_rival: router.filter(|router| *router != name).map(Into::into),
            slices: FAMILIES.map(|family| get(&self.slices, &slice_name(name, family))),
            confirmed: false,
        }))
    }

    /// A selector on the workload label cannot see the pods from before their template got it. Any other
    /// selector is the user's word on which pods count.
    fn unlabelled_siblings(&self, pods: &[ManagedPod], selector: &Selector) -> Vec<Arc<PodView>> {
        let Some(label) = selector.match_labels.get(names::WORKLOAD) else { return Vec::new() };
        let guarded = pods.iter().filter(|pod| pod.agent.is_some());
        let owners: BTreeSet<_> = guarded.filter_map(|pod| pod.owner.as_deref()).collect();
        let names: BTreeSet<_> = owners.iter().flat_map(|owner| self.pod_index.owned_by(owner)).collect();
        let siblings = names.into_iter().filter_map(|pod| get(&self.pods, pod));
        siblings
            .filter(|pod| pod.owner.as_deref().is_some_and(|owner| owners.contains(owner)))
            .filter(|pod| pod.label(names::WORKLOAD) != Some(label))
            .collect()
    }

    /// The workloads whose agents run in the pods of this pod's owner.
    pub fn guarding_siblings<'a>(&'a self, pod: &'a PodView) -> impl Iterator<Item = &'a str> {
        let siblings = pod.owner.iter().flat_map(|owner| self.pod_index.guarded_of(owner));
        siblings.filter_map(|name| Some(self.pods.get(name)?.1.agent.as_ref()?.workload.as_str()))
    }

    /// The workload that has marked the pod, or that its agent serves, or else the first to select it.
    fn manager<'a>(&'a self, pod: &'a PodView) -> Option<&'a str> {
        pod.named_workloads().find(|name| self.workloads.contains_key(*name)).or_else(|| {
            let selects = |view: &WorkloadView| {
                view.decoded.as_ref().is_ok_and(|(_, selector)| pod.selected_by(selector))
            };
            self.oldest(self.selectors.candidates(pod), selects)
        })
    }

    /// The oldest of the workloads. Within one second, the one that is at work already.
    fn oldest<'a>(
        &self,
        names: impl Iterator<Item = &'a str>,
        fits: impl Fn(&WorkloadView) -> bool,
    ) -> Option<&'a str> {
        let ranked = names.filter_map(|name| {
            let (_, view) = self.workloads.get(name).filter(|(_, view)| fits(view))?;
            let (workload, _) = view.decoded.as_ref().ok()?;
            let idle = workload.status.as_ref().is_none_or(|status| status.token.is_none());
            Some((&workload.metadata.creation_timestamp, idle, name))
        });
        ranked.min().map(|(_, _, name)| name)
    }
}
