//! What every replica does, elected or not, so that a lost node is noticed in seconds.
//!
//! `promises` answers the heartbeats of holders that have no standby on another node, and frees the Lease of one
//! that falls silent. `probes` finds out which nodes still answer. `replicas` keeps track of the other replicas.
//! They have a thread of their own, so that no long list or burst of admissions makes a promise late.

mod probes;
mod promises;
mod replicas;

use std::sync::Arc;

use anyhow::Context as _;
use kube::Config;
use tokio::sync::oneshot;

use super::observe::Cache;
use crate::key_agreement::KeyPair;
use crate::lease::Member;
use crate::{listen, process, store};

/// Where a replica receives heartbeats, over UDP.
const PORT: u16 = 9747;

/// Runs until `leave` is sent or dropped, and then until no holder depends on this replica. `me` names its pod.
pub async fn run(
    config: Config,
    cache: Arc<Cache>,
    installation: String,
    me: Member,
    leave: oneshot::Receiver<()>,
) -> anyhow::Result<()> {
    // Each probe takes one.
    process::raise_descriptor_limit();
    let work = async move {
        let client = store::kubernetes::client(config).context("cannot set up the API client")?;
        let socket =
            listen::udp_everywhere(PORT).with_context(|| format!("cannot listen on UDP port {PORT}"))?;
        let keys = KeyPair::generate()?;
        tokio::select! {
            () = promises::keep(&client, &cache, &socket, &me, &keys, leave) => {}
            () = replicas::follow(&client, &cache, &installation, &me, keys.public()) => {}
            () = probes::run(&cache) => {}
        }
        anyhow::Ok(())
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (done, outcome) = oneshot::channel();
    std::thread::Builder::new().name("witness".into()).spawn(move || done.send(runtime.block_on(work)))?;
    outcome.await.context("the witness thread ended")?
}
