//! Observes a workload from the API server itself, for the few decisions that a cache cannot carry.

use std::sync::Arc;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;

use super::{Applied, Applier, ApplyError};
use crate::controller::observe::{LeaseView, NodeState, NodeView, PodView, Seen, Snapshot, Summary};

impl Applier<'_> {
    /// The list comes after one sight of the term, so it has every earlier holder. It comes before another,
    /// so no stamp in it can be from a later term.
    pub(super) async fn confirm(&self, before: &Snapshot) -> Result<Applied, ApplyError> {
        let (cache, key) = (&self.context.cache, self.key);
        let selected = ListParams::default().labels(&before.workload.selector().to_string());
        self.api::<Pod>().list(&selected).await?.iter().for_each(|pod| cache.absorb::<PodView>(pod));
        let Some(Seen::Present(mut seen)) = cache.observe(key) else { return Err(ApplyError::Outdated) };

        let lease = self.api::<Lease>().get_opt(&key.name).await?;
        let view = lease.as_ref().map(LeaseView::of);
        match (&lease, &seen.lease) {
            // The watch would never report a change to a Lease without our label.
            (Some(lease), _) if view.as_ref().is_some_and(LeaseView::is_watched) => {
                cache.absorb::<LeaseView>(lease)
            }
            (_, Some(cached)) => cache.forget::<LeaseView>(&key.namespace, &key.name, &cached.version),
            (_, None) => {}
        }
        seen.lease = view.map(Arc::new);
        seen.confirmed =
            before.term() == seen.term() && seen.workload.metadata.uid == before.workload.metadata.uid;

        let held_on = seen.record().and_then(|record| record.member()).map(|holder| holder.node.clone());
        if let Some(node) = held_on.filter(|node| seen.lost_nodes.contains_key(node)) {
            let found = self.summarized::<NodeView>().get_opt(&node).await?;
            seen.lost_nodes
                .insert(node, found.as_ref().map_or(NodeState::Deleted, |node| NodeView::of(node).state));
        }
        Ok(Applied::Read(seen))
    }
}
