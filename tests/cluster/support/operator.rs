//! The installed operator.

use super::faults::Undo;
use super::{Pod, Scenario, Value, wait_for};

/// The Helm release, and so the name of its Deployment, Service, election Lease and webhook configuration.
pub const OPERATOR: &str = "singleton-operator";
pub const OPERATOR_NAMESPACE: &str = "singleton-system";
pub const CHART: &str = "charts/singleton-operator";
const REPLICAS: u32 = 2;

fn object(kind: &str) -> String {
    format!("{OPERATOR_NAMESPACE}/{kind}/{OPERATOR}")
}

impl Scenario {
    pub fn operator_pods(&self) -> Vec<Pod> {
        let pods = self.list(&format!("{OPERATOR_NAMESPACE}/pod/")).into_iter();
        pods.filter(|pod| pod["metadata"]["labels"]["app.kubernetes.io/component"] == "controller")
            .map(Pod::from)
            .collect()
    }

    /// The replica that its election Lease names.
    #[track_caller]
    pub fn operator_leader(&self) -> Pod {
        wait_for("a leader among the operator's pods", || {
            let lease = self.try_get(&object("lease"))?;
            let holder = lease["spec"]["holderIdentity"].as_str()?;
            self.operator_pods().into_iter().find(|pod| holder.starts_with(&pod.name) && !pod.terminating)
        })
    }

    pub fn operator_log(&self) -> String {
        let selector = "app.kubernetes.io/component=controller";
        self.try_kubectl(&format!(
            "-n {OPERATOR_NAMESPACE} logs -l {selector} --tail=-1 --request-timeout=10s"
        ))
        .stdout
    }

    /// The image of the build under test.
    pub fn operator_image(&self) -> String {
        let image = &self.get(&object("deployment"))["spec"]["template"]["spec"]["containers"][0]["image"];
        image.as_str().unwrap().to_owned()
    }

    /// Waits until exactly that many pods exist, all Ready. The webhook goes with the last one.
    #[track_caller]
    pub fn scale_operator(&self, replicas: u32) {
        self.require_exclusive();
        self.scale(&object("deployment"), replicas);
        wait_for(&format!("{replicas} ready pods of the operator"), || {
            let pods = self.operator_pods();
            let runs = |pod: &Pod| pod.ready && !pod.terminating && !pod.processes().is_empty();
            pods.len() == replicas as usize && pods.iter().all(runs)
        });
    }

    /// Kills the leader's process. Its container restarts in place, later each time.
    #[track_caller]
    pub fn kill_operator_leader(&self) -> Pod {
        self.require_exclusive();
        let leader = self.operator_leader();
        leader.kill_containers();
        leader
    }

    /// Stops the leader's process until [`Scenario::restore`].
    #[track_caller]
    pub fn pause_operator_leader(&self) -> Pod {
        self.require_exclusive();
        let leader = self.operator_leader();
        self.pause(&leader.init());
        leader
    }

    /// Runs `helm upgrade` with these flags, and waits until only new pods are left.
    #[track_caller]
    pub fn upgrade_operator(&self, chart: &str, flags: &str) {
        self.reinstall_operator_at_the_end();
        self.install_operator(&self.operator_image(), chart, flags);
    }

    /// For a test that changes or removes the release.
    #[track_caller]
    pub fn reinstall_operator_at_the_end(&self) {
        self.require_exclusive();
        self.remember(Undo::Reinstall { image: self.operator_image() });
    }

    #[track_caller]
    pub fn install_operator(&self, image: &str, chart: &str, flags: &str) {
        let (repository, tag) = image.rsplit_once(':').unwrap();
        let registries = self.place.cluster.directory.join("values.json");
        let image = format!("image.repository={repository},image.tag={tag}");
        let values = format!("--reset-values -f {} --set {image} {flags}", registries.display());
        self.helm(&format!("upgrade --install {OPERATOR} {chart} -n {OPERATOR_NAMESPACE} --wait {values}"))
            .success();
        self.scale_operator(REPLICAS);
    }

    /// Replaces restarted pods too, so that the next test does not inherit the kubelet's back-off.
    pub(super) fn restore_operator(&self) {
        for pod in self.operator_pods().iter().filter(|pod| pod.restarts > 0 || pod.processes().is_empty()) {
            let object = format!("{OPERATOR_NAMESPACE}/{}", pod.object());
            // An error means that it is gone already.
            let _ = self.request(http::Method::DELETE, &object, &Value::Null);
        }
        self.scale_operator(REPLICAS);
    }
}
