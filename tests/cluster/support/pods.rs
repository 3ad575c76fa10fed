//! The namespace's pods, from a watch that also looks out for two active labels.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::StreamExt;
use k8s_openapi::api::core::v1 as core;
use kube::runtime::watcher::{Config, Event, watcher};
use kube::{Api, Client};
use serde_json::Value;
use tokio::runtime::Runtime;

use super::{Scenario, millis, wait_for};

#[derive(Clone, Debug)]
pub struct Pod {
    pub name: String,
    pub uid: String,
    /// Like the other strings, empty when it is not set.
    pub node: String,
    /// The `app` label.
    pub app: String,
    /// The role label.
    pub role: String,
    pub ips: Vec<String>,
    pub ready: bool,
    pub terminating: bool,
    pub restarts: u64,
    pub json: Arc<Value>,
}

impl From<Value> for Pod {
    fn from(json: Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let status = |list: &str| json["status"][list].as_array().into_iter().flatten();
        let metadata = &json["metadata"];
        Self {
            name: text(&metadata["name"]),
            uid: text(&metadata["uid"]),
            node: text(&json["spec"]["nodeName"]),
            app: text(&metadata["labels"]["app"]),
            role: text(&metadata["labels"]["singleton.rs/role"]),
            ips: status("podIPs").map(|address| text(&address["ip"])).collect(),
            ready: status("conditions").any(|c| c["type"] == "Ready" && c["status"] == "True"),
            terminating: !metadata["deletionTimestamp"].is_null(),
            restarts: status("containerStatuses").filter_map(|c| c["restartCount"].as_u64()).sum(),
            json: Arc::new(json),
        }
    }
}

impl Pod {
    /// Empty when it is not set.
    pub fn annotation(&self, key: &str) -> &str {
        self.json["metadata"]["annotations"][key].as_str().unwrap_or_default()
    }

    /// Ready, and neither terminating nor about to be replaced for having run the app.
    pub fn is_steady(&self) -> bool {
        let is_used =
            self.role == "standby" && self.annotation("singleton.rs/used") == self.restarts.to_string();
        self.ready && !self.terminating && !is_used
    }

    /// `pod/NAME`.
    pub fn object(&self) -> String {
        format!("pod/{}", self.name)
    }
}

#[derive(Default)]
struct Seen {
    pods: BTreeMap<String, Pod>,
    relisted: BTreeMap<String, Pod>,
    violations: Vec<String>,
}

impl Seen {
    fn take(&mut self, event: Event<core::Pod>) {
        let entry = |pod: core::Pod| {
            let pod = Pod::from(serde_json::to_value(pod).unwrap());
            (pod.name.clone(), pod)
        };
        match event {
            Event::Init => self.relisted.clear(),
            Event::InitApply(pod) => self.relisted.extend([entry(pod)]),
            Event::InitDone => {
                self.pods = std::mem::take(&mut self.relisted);
                self.look_for_two_labels();
            }
            Event::Apply(pod) => {
                let (name, pod) = entry(pod);
                let active = pod.role == "active";
                self.pods.insert(name, pod);
                if active {
                    self.look_for_two_labels();
                }
            }
            Event::Delete(pod) => drop(self.pods.remove(&entry(pod).0)),
        }
    }

    fn look_for_two_labels(&mut self) {
        let mut active = BTreeMap::new();
        for pod in self.pods.values().filter(|pod| pod.role == "active") {
            if let Some(other) = active.insert(&pod.app, &pod.name) {
                self.violations.push(format!("{other} and {} were both labelled active", pod.name));
            }
        }
        self.violations.dedup();
    }
}

#[derive(Clone, Default)]
pub(super) struct PodWatch(Arc<Mutex<Seen>>);

impl PodWatch {
    pub fn start(runtime: &Runtime, client: Client) -> Self {
        let watch = Self::default();
        let writer = watch.clone();
        runtime.spawn(async move {
            let mut events = watcher(Api::default_namespaced(client), Config::default()).boxed();
            while let Some(event) = events.next().await {
                match event {
                    Ok(event) => writer.seen().take(event),
                    Err(_) => tokio::time::sleep(millis(250)).await,
                }
            }
        });
        watch
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn violations(&self) -> Vec<String> {
        self.seen().violations.clone()
    }
}

impl Scenario {
    /// As last seen, so this also works while the API server is down.
    pub fn pods(&self) -> Vec<Pod> {
        self.watch.seen().pods.values().cloned().collect()
    }

    pub fn pods_of(&self, app: &str) -> Vec<Pod> {
        self.pods().into_iter().filter(|pod| pod.app == app).collect()
    }

    pub fn try_pod(&self, name: &str) -> Option<Pod> {
        self.watch.seen().pods.get(name).cloned()
    }

    #[track_caller]
    pub fn pod(&self, name: &str) -> Pod {
        wait_for(&format!("pod {name}"), || self.try_pod(name))
    }

    /// The pod with the active label.
    pub fn active(&self, app: &str) -> Option<Pod> {
        self.pods_of(app).into_iter().find(|pod| pod.role == "active")
    }

    pub fn standbys(&self, app: &str) -> Vec<Pod> {
        self.pods_of(app).into_iter().filter(|pod| pod.role == "standby" && !pod.terminating).collect()
    }
}
