//! Installing from the plain manifest and from a packaged chart, and what Argo CD makes of a workload.

use std::fs;

use crate::plugin::doctor;
use crate::security;
use crate::support::*;

const DEFINITIONS: &str = "-f crds";

/// Runs the health check as Argo CD does: in Lua 5.1, without most of its libraries.
pub fn argo_health(workload: &Value) -> String {
    fn lua(value: &Value) -> String {
        match value {
            Value::Null => "nil".into(),
            Value::String(text) => format!("[====[{text}]====]"),
            Value::Array(items) => {
                format!("{{{}}}", items.iter().map(|item| lua(item) + ",").collect::<String>())
            }
            Value::Object(fields) => {
                format!(
                    "{{{}}}",
                    fields
                        .iter()
                        .map(|(key, field)| format!("[{key:?}] = {},", lua(field)))
                        .collect::<String>()
                )
            }
            other => other.to_string(),
        }
    }
    let patch: Value = serde_saphyr::from_str(&read("deploy/argocd-health.yaml")).unwrap();
    let check = &patch["data"]["resource.customizations.health.singleton.rs_SingletonWorkload"];
    let script = format!(
        "local health = setfenv(assert(loadstring({})), {{obj = {}, ipairs = ipairs}})()
         assert(type(health.message) == 'string')
         io.write(health.status)",
        lua(check),
        lua(workload)
    );
    tool("lua5.1", "-", &script).success()
}

/// The plugin's tests give it real objects that are healthy, suspended and blocked.
#[test]
fn argo_cd_waits_for_what_passes_and_fails_on_what_does_not() {
    assert_eq!(argo_health(&json!({"metadata": {"generation": 1}})), "Progressing");
    for (generation, conditions, expected) in [
        (1, "Ready True Active, ServiceRouted True Routed, Blocked False Settled", "Healthy"),
        (2, "Ready True Active", "Progressing"),
        (1, "Ready False NoCandidate", "Progressing"),
        (1, "Ready False UnguardedPod, Blocked True UnguardedPod", "Progressing"),
        (1, "Ready False AwaitingProof, Blocked True AwaitingProof", "Degraded"),
        (1, "Ready False HolderUnknown, Blocked True HolderUnknown", "Degraded"),
        (1, "Ready False SelectorOverlap", "Degraded"),
        (1, "Ready True Active, ServiceRouted False ServiceMissing", "Progressing"),
        (1, "Ready True Active, ServiceRouted False ServiceHasSelector", "Degraded"),
    ] {
        let condition = |text: &str| {
            let words: Vec<_> = text.split_whitespace().collect();
            json!({"type": words[0], "status": words[1], "reason": words[2], "message": "", "observedGeneration": 1})
        };
        let status = json!({"conditions": conditions.split(',').map(condition).collect::<Vec<_>>()});
        assert_eq!(
            argo_health(
                &json!({"metadata": {"generation": generation}, "spec": {"mode": "Label"}, "status": status})
            ),
            expected,
            "{conditions}"
        );
    }
}

/// The manual's overlay, installed in place of the Helm release. Dropping it removes it, with the CRDs.
struct Overlay<'a> {
    t: &'a Scenario,
    user: Shell<'a>,
    namespace: String,
}

impl<'a> Overlay<'a> {
    fn replace_release(t: &'a Scenario) -> Self {
        let (user, image) = (t.shell(json!({})), t.operator_image());
        let (repository, tag) = image.rsplit_once(':').unwrap();
        let blocks = code_blocks(&read("docs/installation.md"));
        let (_, overlay) = blocks.iter().find(|(_, text)| text.contains("kind: Kustomization")).unwrap();
        let mut overlay = objects(overlay).remove(0);
        json_patch::merge(&mut overlay["images"][0], &json!({"newName": repository, "newTag": tag}));
        overlay["namespace"] = json!(format!("{}-op", t.namespace));
        fs::write(user.file("kustomization.yaml"), overlay.to_string()).unwrap();
        let base = overlay["resources"][0].as_str().unwrap();
        user.run(&format!("mkdir -p {base}; cp {}/deploy/* {base}", env!("CARGO_MANIFEST_DIR"))).success();
        user.run(&format!("sed -i s/log-level=info/log-level=trace/ {base}/install.yaml")).success();

        t.reinstall_operator_at_the_end();
        t.kubectl(&format!("delete {DEFINITIONS}"));
        t.helm(&format!("uninstall {OPERATOR} -n {OPERATOR_NAMESPACE} --no-hooks")).success();
        user.run("singleton status").fails_with("has no SingletonWorkload CRD");
        let installed = Self { t, user, namespace: overlay["namespace"].as_str().unwrap().into() };
        installed.user.run("kubectl apply -k .").success();
        t.wait_rolled_out(&format!("{}/deployment/{OPERATOR}", installed.namespace));
        installed
    }
}

impl Drop for Overlay<'_> {
    fn drop(&mut self) {
        // After a failure there are workloads left, whose finalizers need the operator.
        self.t.try_kubectl(&format!("delete {DEFINITIONS} --timeout 1m"));
        self.user.run("kubectl delete -k . --ignore-not-found --wait=false");
    }
}

/// One test, as each step needs the cluster to itself and an installation that it may spoil.
#[test]
fn kustomize_and_a_packaged_chart_each_install_a_working_operator() {
    let t = Scenario::exclusive();
    let image = t.operator_image();
    let guard_and_hand_over = |app: &App| {
        let first = t.start(app);
        t.singleton(&format!("handoff {}", app.name)).success();
        assert_ne!(t.wait_successor(&first).pod, first.pod);
    };

    let overlay = Overlay::replace_release(&t);
    let talkative = security::talkative_app();
    guard_and_hand_over(&talkative);
    security::assert_no_secret_is_logged(&t, &talkative, &overlay.namespace);
    t.kubectl(&format!("delete {} sw/{}", talkative.owner_name(), talkative.name));
    doctor::finds_each_fault_of_the_installation(&t, &overlay.namespace);
    drop(overlay);

    let user = t.shell(json!({}));
    let (repository, tag) = image.rsplit_once(':').unwrap();
    user.run(&format!(
        "helm package {}/{CHART}
         helm install {OPERATOR} ./*.tgz -n {OPERATOR_NAMESPACE} --set image.repository={repository},image.tag={tag}",
        env!("CARGO_MANIFEST_DIR")
    ))
    .success();
    t.scale_operator(2);
    guard_and_hand_over(&App::gate("packaged"));
}
