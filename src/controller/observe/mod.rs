//! Watches the cluster, and gathers what is known about one workload into a [`Snapshot`].
//!
//! Each module uses only those before it: `gate`, `trouble`, `pod`, `summary`, `snapshot`, `index`, `namespace`, `filing`, `cache`, `watch`.

mod cache;
mod filing;
mod gate;
mod index;
mod namespace;
mod pod;
mod snapshot;
mod summary;
mod trouble;
mod watch;

pub use cache::{Cache, Replica};
pub use filing::Cached;
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use kube::Client;

#[cfg(test)]
pub use gate::GateView;
#[cfg(test)]
pub use pod::{Agent, NamedPort};
pub use pod::{HOLDER_DELETION_COST, Life, Marks, NODE_SILENT, PodView};
pub use snapshot::{FAMILIES, Key, ManagedPod, Reachability, Seen, Snapshot, slice_name};
pub use summary::{
    AccountView, BindingView, LeaseView, NodeState, NodeView, RoleView, Route, ServiceView, SliceView,
    Summary, WorkloadView,
};
pub use trouble::Exit;
#[cfg(test)]
pub use trouble::{Disruption, Trouble};

/// Keeps the cache up to date for the namespaces, or for all if there are none. Never returns.
pub async fn follow(client: &Client, cache: &Cache, namespaces: &[String]) {
    let mut feeds: Vec<BoxFuture<()>> = vec![watch::follow::<NodeView>(client.clone(), cache, None).boxed()];
    for scope in namespaces.iter().cloned().map(Some).chain(namespaces.is_empty().then_some(None)) {
        feeds.extend([
            watch::follow::<WorkloadView>(client.clone(), cache, scope.clone()).boxed(),
            watch::follow::<PodView>(client.clone(), cache, scope.clone()).boxed(),
            watch::follow::<LeaseView>(client.clone(), cache, scope.clone()).boxed(),
            watch::follow::<RoleView>(client.clone(), cache, scope.clone()).boxed(),
            watch::follow::<BindingView>(client.clone(), cache, scope.clone()).boxed(),
            watch::follow::<ServiceView>(client.clone(), cache, scope.clone()).boxed(),
            watch::follow::<AccountView>(client.clone(), cache, scope.clone()).boxed(),
            watch::follow::<SliceView>(client.clone(), cache, scope).boxed(),
        ]);
    }
    join_all(feeds).await;
}
