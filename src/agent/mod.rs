//! The agent: the parent of a pod's app, which holds the Lease itself and decides when the app may act.
//!
//! `lease_driver` runs the lease protocol and moves the fence. `gate` or `notify` drives the app, and
//! talks to it through a `LeaseHandle`. All of it runs on one thread.

pub mod actions;
mod app;
mod environment;
mod gate;
mod heartbeats;
mod lease_driver;
mod lease_handle;
mod local_api;
mod metrics;
mod notify;
mod peers;
mod primitives_api;
mod probes;
mod refusal;
mod relay;
mod remote;

use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::Context;
pub use environment::Environment;
pub use remote::{RemoteState, run_pre_stop};
use tokio::net::TcpListener;

use self::actions::Actions;
use self::app::{App, RELEASE_WAIT};
use self::heartbeats::Heartbeats;
use self::lease_driver::LeaseDriver;
use self::metrics::Metrics;
use self::probes::Probes;
use crate::api::injection::{ModeSettings, PORT_ANNOTATION};
use crate::lease::{Admission, Member};
use crate::listen::{self, Audience};
use crate::primitives::Client;
use crate::process::{Tree, Worker};
use crate::store::{Key, KubernetesStore, Session};

/// Runs `words` under the workload's Lease, and returns the container's exit code.
pub async fn run(worker: Worker, environment: Environment, words: Vec<OsString>) -> anyhow::Result<u8> {
    let (tree, signals) = Tree::start(worker)?;
    tree.run_commands_nicely();
    let store = Arc::new(KubernetesStore::new(environment.cluster()?)?);
    let Environment { injection, me, address, .. } = &environment;
    let taken = |port| format!("cannot listen on port {port}; move it with the annotation {PORT_ANNOTATION}");
    let public = listen::everywhere(injection.port).with_context(|| taken(injection.port))?;
    let local = TcpListener::bind((Ipv4Addr::LOCALHOST, injection.api_port())).await;
    let local = local.with_context(|| taken(injection.api_port()))?;
    let metrics = Metrics::new();
    let heartbeats =
        Heartbeats::bind(&environment, metrics.clone()).await.with_context(|| taken(injection.port))?;

    let client = Client::new(store.clone()).with_identity(&me.name);
    let me = Member { key: Some(heartbeats.public_key().into()), ..me.clone() };
    let session = Session::new(store, Key::lease(&injection.workload), me, Admission::Listed);
    let (driver, lease) = LeaseDriver::new(session, heartbeats, metrics.clone(), tree.clone());
    let actions = Actions::new(tree.clone(), address.ip());
    let app = App::new(words, tree, actions, injection)?;
    let (api, calls) = local_api::router(&lease, &injection.mode);
    let api = api.merge(primitives_api::router(&lease, &client, &injection.workload)?);
    tokio::spawn(listen::serve(local, api, Audience::Pod));

    let mode = async {
        match &injection.mode {
            ModeSettings::Gate(settings) => {
                let probes = Probes::new(settings, app.actions.clone());
                let routes = metrics.router().merge(probes.router(&lease));
                tokio::spawn(listen::serve(public, routes, Audience::Anyone));
                let refused_connections = metrics.refused_connections.clone();
                gate::Gate { app, settings, lease, probes, refused_connections }.run(signals, calls).await
            }
            ModeSettings::Notify(hooks) => {
                tokio::spawn(listen::serve(public, metrics.router(), Audience::Anyone));
                notify::run(&app, hooks, &lease, signals, calls).await
            }
        }
    };
    // The mode goes first, so that its commands are in place before the first claim.
    let code = tokio::select! {
        biased;
        code = mode => code,
        cause = driver.run() => Err(cause).context("cannot set the fence's deadline, so the app may not run"),
    };
    // After an error the app may be alive with no fence, so nothing may delay the exit.
    let code = code?;
    // The locks that the app held through the local API.
    let _ = tokio::time::timeout(RELEASE_WAIT, client.flush()).await;
    Ok(code)
}
