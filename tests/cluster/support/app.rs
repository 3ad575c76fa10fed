//! Workloads made of the test app (hack/test-app, which lists its options).

use std::fs;

use serde_json::{Value, json};

use super::commands::words;
use super::{Scenario, Term, wait_for};

/// A SingletonWorkload and its Deployment or StatefulSet, all with one name, which is also the pods' `app`
/// label. There are two replicas, spread over the nodes, with one container, `app`.
#[derive(Clone)]
pub struct App {
    pub name: String,
    kind: &'static str,
    workload_spec: Value,
    owner_spec: Value,
    pod_spec: Value,
    pod_metadata: Value,
    container: Value,
    restricted: bool,
}

impl App {
    pub fn gate(name: &str) -> Self {
        Self::new(name, "Gate").label("singleton.rs/workload", name)
    }

    /// Follows the agent's role file.
    pub fn notify(name: &str) -> Self {
        Self::new(name, "Notify").label("singleton.rs/workload", name).args("--follow /.singleton/role")
    }

    /// Follows its annotations.
    pub fn labelled(name: &str) -> Self {
        let selector = json!({"selector": {"matchLabels": {"app": name}}});
        Self::new(name, "Label").spec(selector).args("--follow /pod/annotations")
    }

    fn new(name: &str, mode: &str) -> Self {
        let selector = json!({"matchLabels": {"app": name}});
        Self {
            name: name.to_owned(),
            kind: "Deployment",
            workload_spec: json!({"mode": mode}),
            owner_spec: json!({"replicas": 2, "selector": selector}),
            pod_spec: json!({"terminationGracePeriodSeconds": 10}),
            pod_metadata: json!({"labels": {"app": name}}),
            container: json!({
                "name": "app", "image": "localhost/test-app:scratch", "imagePullPolicy": "Never",
                "command": ["/test-app"], "args": [],
                "env": [{"name": "TEST_JOURNAL", "value": format!("/journal/{name}.log")}],
                "volumeMounts": [{"name": "journal", "mountPath": "/journal"}, {"name": "pod", "mountPath": "/pod"}],
            }),
            restricted: false,
        }
        .spread()
    }

    /// Puts the pods of one revision on different nodes.
    pub fn spread(self) -> Self {
        let constraint = json!({
            "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule",
            "nodeTaintsPolicy": "Honor", "labelSelector": {"matchLabels": {"app": self.name}},
            "matchLabelKeys": ["pod-template-hash"],
        });
        self.pod(json!({"topologySpreadConstraints": [constraint]}))
    }

    /// Puts the pods on that node for as long as it takes them.
    pub fn preferring(self, node: &str) -> Self {
        let there = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
        let preference = json!([{"weight": 100, "preference": {"matchExpressions": [there]}}]);
        self.pod(json!({
            "topologySpreadConstraints": null,
            "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preference}},
        }))
    }

    /// The same pods with no SingletonWorkload and no agent. Their terms may overlap, so no journal checks them.
    pub fn plain(mut self) -> Self {
        self.workload_spec = Value::Null;
        self.container["env"][0]["value"] = format!("/journal/{}.unchecked", self.name).into();
        self.metadata(json!({"labels": {"singleton.rs/workload": null}}))
    }

    pub fn replicas(self, replicas: u32) -> Self {
        self.owner(json!({"replicas": replicas}))
    }

    /// Adds to the test app's arguments.
    pub fn args(mut self, args: &str) -> Self {
        self.container["args"].as_array_mut().unwrap().extend(words(args).into_iter().map(Value::from));
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.container["env"].as_array_mut().unwrap().push(json!({"name": name, "value": value}));
        self
    }

    /// Burns a CPU limit on many threads.
    pub fn throttled(self, limit: &str, threads: u32) -> Self {
        self.args(&format!("--spin {threads}")).container(json!({"resources": {"limits": {"cpu": limit}}}))
    }

    /// Starts the test app through other programs, which the image with a shell has.
    pub fn under(self, wrapper: &[&str]) -> Self {
        self.busybox().container(json!({"command": ([wrapper, &["/test-app"]].concat())}))
    }

    pub fn grace(self, seconds: u32) -> Self {
        self.pod(json!({"terminationGracePeriodSeconds": seconds}))
    }

    /// A preStop hook that writes `pre-stop`, and after the wait, `pre-stop-done`.
    pub fn pre_stop(self, seconds: u32) -> Self {
        let command = json!(["/test-app", "note", "pre-stop", seconds.to_string()]);
        self.container(json!({"lifecycle": {"preStop": {"exec": {"command": command}}}}))
    }

    /// Serves on port 8080, with a readiness probe that [`Scenario::set_ready`] steers.
    pub fn http(self) -> Self {
        self.args("--http 8080").container(json!({
            "ports": [{"name": "http", "containerPort": 8080}],
            "readinessProbe": {"httpGet": {"path": "/ready", "port": "http"}, "periodSeconds": 1, "timeoutSeconds": 5},
        }))
    }

    /// The image with a shell, for `kubectl exec` and scripts.
    pub fn busybox(self) -> Self {
        self.container(json!({"image": "localhost/test-app:busybox"}))
    }

    pub fn stateful_set(mut self) -> Self {
        self.kind = "StatefulSet";
        self.owner(json!({"podManagementPolicy": "Parallel"}))
    }

    pub fn daemon_set(mut self) -> Self {
        self.kind = "DaemonSet";
        self.owner(json!({"replicas": null})).pod(json!({"topologySpreadConstraints": null}))
    }

    /// Fit for the restricted Pod Security level, which [`Scenario::enforce_restricted`] must turn on.
    pub fn restricted(mut self) -> Self {
        self.restricted = true;
        self.container(json!({"securityContext": {
            "runAsNonRoot": true, "runAsUser": 12345, "readOnlyRootFilesystem": true,
            "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        }}))
    }

    pub fn label(self, key: &str, value: &str) -> Self {
        self.metadata(json!({"labels": {key: value}}))
    }

    /// Merges into the SingletonWorkload's spec. Here and below, null removes a field.
    pub fn spec(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self.workload_spec, &patch);
        self
    }

    /// Merges into the Deployment's or StatefulSet's spec.
    pub fn owner(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self.owner_spec, &patch);
        self
    }

    /// Merges into the pod's metadata.
    pub fn metadata(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self.pod_metadata, &patch);
        self
    }

    /// Merges into the pod's spec. Containers and volumes given here are added to the app's.
    pub fn pod(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self.pod_spec, &patch);
        self
    }

    pub fn container(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self.container, &patch);
        self
    }

    /// Has the controller route the Service of its name, through `spec.service`.
    pub fn routed(self) -> Self {
        let name = self.name.clone();
        self.spec(json!({"service": name}))
    }

    pub fn is_routed(&self) -> bool {
        self.workload_spec["service"] == self.name
    }

    /// Such as `deployment/NAME`.
    pub fn owner_name(&self) -> String {
        format!("{}/{}", self.kind.to_lowercase(), self.name)
    }

    pub fn workload_manifest(&self) -> Value {
        json!({
            "apiVersion": "singleton.rs/v1alpha1", "kind": "SingletonWorkload",
            "metadata": {"name": self.name}, "spec": self.workload_spec,
        })
    }

    pub fn owner_manifest(&self, scenario: &Scenario) -> Value {
        let mut spec = self.owner_spec.clone();
        spec["template"] = self.pod_template(scenario);
        json!({"apiVersion": "apps/v1", "kind": self.kind, "metadata": {"name": self.name}, "spec": spec})
    }

    /// A pod with no owner.
    pub fn pod_manifest(&self, scenario: &Scenario, name: &str) -> Value {
        let mut pod = self.pod_template(scenario);
        json_patch::merge(&mut pod, &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}}));
        pod
    }

    pub fn pod_template(&self, scenario: &Scenario) -> Value {
        let journal = match self.restricted {
            true => json!({"name": "journal", "persistentVolumeClaim": {"claimName": "journal"}}),
            false => json!({"name": "journal", "hostPath": {"path": scenario.directory}}),
        };
        let annotations = json!({"path": "annotations", "fieldRef": {"fieldPath": "metadata.annotations"}});
        let volumes = vec![journal, json!({"name": "pod", "downwardAPI": {"items": [annotations]}})];
        let mut spec = self.pod_spec.clone();
        for (list, mut items) in [("containers", vec![self.container.clone()]), ("volumes", volumes)] {
            items.extend(spec[list].as_array().cloned().unwrap_or_default());
            spec[list] = items.into();
        }
        json!({"metadata": self.pod_metadata, "spec": spec})
    }
}

impl Scenario {
    /// Applies the SingletonWorkload and the owner of the pods, or changes them.
    #[track_caller]
    pub fn deploy(&self, app: &App) {
        let workload =
            if app.workload_spec.is_null() { String::new() } else { app.workload_manifest().to_string() };
        self.apply(&format!("{workload}\n{}", app.owner_manifest(self)));
    }

    /// Deploys the app and waits until it is settled.
    #[track_caller]
    pub fn start(&self, app: &App) -> Term {
        self.deploy(app);
        self.wait_settled(app)
    }

    /// Waits until every pod is Ready, one runs its term and carries the label, and the rest stand by.
    #[track_caller]
    pub fn wait_settled(&self, app: &App) -> Term {
        self.wait_rolled_out(&app.owner_name());
        wait_for(&format!("one pod of {} to be active, and the others standbys", app.name), || {
            let term = self.journal(&app.name).current()?;
            let pods = self.pods_of(&app.name);
            let role = |name: &str| if name == term.pod { "active" } else { "standby" };
            let labelled = pods.iter().all(|pod| pod.is_steady() && pod.role == role(&pod.name));
            (labelled && pods.iter().any(|pod| pod.name == term.pod)).then_some(term)
        })
    }

    /// Waits until the app has rolled out, and has no pod left to replace. It needs no journal.
    #[track_caller]
    pub fn wait_steady(&self, app: &App) {
        wait_for(&format!("{} to settle", app.name), || {
            self.pods_of(&app.name).iter().all(|pod| pod.is_steady()) && self.is_rolled_out(&app.owner_name())
        });
    }

    /// Waits for the first term that began after `previous`.
    #[track_caller]
    pub fn wait_successor(&self, previous: &Term) -> Term {
        wait_for(&format!("a successor to {}", previous.pod), || {
            self.journal(&previous.app).successor(previous)
        })
    }

    /// Fails if the term ends or another begins, now or during `period`.
    #[track_caller]
    pub fn assert_undisturbed(&self, term: &Term, period: std::time::Duration) {
        let is_latest = || self.journal(&term.app).terms.last().is_some_and(|last| last.start == term.start);
        super::holds_for(period, &format!("{} has no successor", term.pod), is_latest);
        let since = super::now();
        let beats = || self.journal(&term.app).latest(term).end > since;
        super::wait_up_to(super::secs(5), &format!("a sign of life from {}", term.pod), beats);
        assert!(is_latest(), "{} has a successor", term.pod);
    }

    /// Steers the pod's `/ready` and `check ready`.
    pub fn set_ready(&self, pod: &str, ready: bool) {
        self.set_failing(&format!("{pod}.unready"), !ready);
    }

    /// Steers the pod's `/live` and `check live`.
    pub fn set_live(&self, pod: &str, live: bool) {
        self.set_failing(&format!("{pod}.unlive"), !live);
    }

    fn set_failing(&self, switch: &str, failing: bool) {
        let file = self.directory.join(switch);
        if failing { fs::write(file, "") } else { fs::remove_file(file) }.unwrap();
    }

    /// Makes the pod's app exit, once.
    pub fn exit_app(&self, pod: &str, code: u8) {
        fs::write(self.directory.join(format!("{pod}.exit")), code.to_string()).unwrap();
    }

    /// Enforces the restricted Pod Security level. It forbids hostPath, so the journal becomes a claim.
    pub fn enforce_restricted(&self) {
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        self.patch(&format!("namespace/{}", self.namespace), json!({"metadata": {"labels": labels}}));
        let (size, modes) = (json!({"storage": "1Gi"}), json!(["ReadWriteMany"]));
        let volume = json!({
            "capacity": size, "accessModes": modes, "hostPath": {"path": self.directory},
            "claimRef": {"namespace": self.namespace, "name": "journal"},
        });
        self.create("persistentvolume", &json!({"metadata": {"name": self.namespace}, "spec": volume}));
        let claim =
            json!({"accessModes": modes, "resources": {"requests": size}, "volumeName": self.namespace});
        self.create("persistentvolumeclaim", &json!({"metadata": {"name": "journal"}, "spec": claim}));
    }
}
