//! The operator's own pods: publishes this replica's key, tells the cache which replicas can be witnesses, and
//! takes one on a lost node out of the webhook's Service, where it would hold up the replacement pods.

use std::collections::HashSet;
use std::future::ready;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::Patch;
use kube::runtime::{WatchStreamExt, reflector, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::PORT;
use crate::api::names;
use crate::controller::apply::{patching, set_readiness};
use crate::controller::observe::{Cache, PodView, Reachability, Replica};
use crate::lease::Member;

/// Changes in reachability are picked up this often.
const REVIEW: Duration = Duration::from_millis(250);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(2);

pub async fn follow(client: &Client, cache: &Cache, installation: &str, me: &Member, public_key: &str) {
    let api = Api::<Pod>::default_namespaced(client.clone());
    let (store, writer) = reflector::store();
    let selection = watcher::Config::default().labels(&format!("{}={installation}", names::WITNESS_OF));
    // A watch that fails starts over with a list, as its version may be unknown to a restored etcd.
    let attempts = stream::repeat(()).flat_map(|()| {
        let pause = stream::once(sleep(RETRY)).filter_map(|()| ready(None));
        watcher(api.clone(), selection.clone()).take_while(|event| ready(event.is_ok())).chain(pause)
    });
    let watch = attempts.reflect(writer).for_each(|_| ready(()));
    let review = async {
        let _ = store.wait_until_ready().await;
        let (mut taken_out, mut is_failing) = (HashSet::new(), false);
        loop {
            let pods = store.state();
            let mut replicas: Vec<_> = pods.iter().filter_map(|pod| replica(cache, pod)).collect();
            replicas.sort_by(|one, other| one.member.uid.cmp(&other.member.uid));
            let is_published =
                |pod: &Pod| pod.annotations().get(names::WITNESS_KEY).is_some_and(|key| key == public_key);
            cache.set_replicas(replicas);
            let writes = async {
                if !pods.iter().any(|pod| is_published(pod)) {
                    let (labels, annotations) =
                        (json!({names::WITNESS_OF: installation}), json!({names::WITNESS_KEY: public_key}));
                    let patch =
                        json!({"metadata": {"uid": me.uid, "labels": labels, "annotations": annotations}});
                    api.patch(&me.name, &patching(), &Patch::Merge(patch)).await?;
                }
                for pod in pods.iter().map(|pod| PodView::of(pod)).filter(|pod| pod.uid != me.uid) {
                    match cache.reachability(pod.node.as_deref()) {
                        // Only once: a kubelet that undoes it knows better.
                        Reachability::Silent { .. } if pod.ready && !taken_out.contains(&pod.uid) => {
                            set_readiness(&api, &pod, false).await?;
                            taken_out.insert(pod.uid);
                        }
                        Reachability::Answering if pod.is_taken_out => {
                            drop(set_readiness(&api, &pod, true).await?)
                        }
                        Reachability::Answering => drop(taken_out.remove(&pod.uid)),
                        _ => {}
                    }
                }
                anyhow::Ok(())
            };
            let failure = timeout(REQUEST_TIMEOUT, writes).await.map_err(Into::into).flatten().err();
            if let Some(error) = failure.as_ref().filter(|_| !is_failing) {
                warn!(%error, "cannot update the operator's own pods; retrying");
            }
            is_failing = failure.is_some();
            sleep(if is_failing { RETRY } else { REVIEW }).await;
        }
    };
    futures::future::select(pin!(watch), pin!(review)).await;
}

fn replica(cache: &Cache, pod: &Pod) -> Option<Replica> {
    let view = PodView::of(pod);
    let (node, address) = (view.node.clone()?, *view.addresses.first()?);
    let port =
        view.ports.iter().find(|port| port.name == "metrics").and_then(|port| port.number.try_into().ok());
    Some(Replica {
        probe: port.map(|port| SocketAddr::new(address, port)),
        is_available: view.ready && !view.terminating() && !cache.reachability(Some(&node)).is_silent(),
        member: Member {
            name: view.name,
            uid: view.uid,
            node,
            address: Some(SocketAddr::new(address, PORT)),
            key: Some(pod.annotations().get(names::WITNESS_KEY)?.clone()),
        },
    })
}
