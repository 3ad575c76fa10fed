//! What changes for one app when it is guarded.

use k8s_openapi::api::core::v1::{PodTemplateSpec, Service, Volume};
use kube::ResourceExt;
use serde_json::Value;

use crate::webhook::owners::pid_1_warning;

pub struct Advice {
    pub text: String,
    /// A second pod could do harm or fail to start, so none is added unless the user asks.
    pub rules_out_standbys: bool,
}

/// Takes a Deployment, StatefulSet or DaemonSet, its guarded container's name, and the namespace's Services.
pub fn review(owner: &Value, container: &str, services: &[Service]) -> anyhow::Result<Vec<Advice>> {
    let template: PodTemplateSpec = serde_json::from_value(owner["spec"]["template"].clone())?;
    let (labels, pod) =
        (template.metadata.unwrap_or_default().labels.unwrap_or_default(), template.spec.unwrap_or_default());
    let selects = |service: &&Service| {
        let selector = service.spec.as_ref().and_then(|spec| spec.selector.as_ref());
        selector
            .is_some_and(|it| !it.is_empty() && it.iter().all(|(key, value)| labels.get(key) == Some(value)))
    };
    let services = || services.iter().filter(selects);
    let volumes = |is: fn(&Volume) -> bool| {
        pod.volumes.iter().flatten().filter(move |it| is(it)).map(|it| it.name.clone())
    };
    let mut advice = Vec::new();
    let mut add = |rules_out_standbys, names: Vec<String>, text: &str| {
        if !names.is_empty() {
            advice.push(Advice { text: text.replace("{}", &names.join(", ")), rules_out_standbys });
        }
    };

    let strategy = owner["spec"]["strategy"]["type"].as_str().filter(|name| *name == "Recreate");
    add(
        false,
        strategy.into_iter().map(Into::into).collect(),
        "with the strategy {}, the app is down while its pod is replaced, now and in every rollout. Once \
         it is \
         guarded, RollingUpdate is safe too",
    );
    let claims = owner["spec"]["volumeClaimTemplates"].as_array().into_iter().flatten();
    let claims = claims.filter_map(|claim| claim["metadata"]["name"].as_str().map(String::from));
    add(
        true,
        claims.chain(volumes(|it| it.ephemeral.is_some() || it.host_path.is_some())).collect(),
        "each pod or node has its own data in volume {}, so a standby would take over without the active \
         pod's",
    );
    add(
        true,
        volumes(|it| it.persistent_volume_claim.is_some()).collect(),
        "a standby mounts volume {} too. If that is ReadWriteOnce, it can start only on the active pod's \
         node",
    );
    add(
        false,
        volumes(|it| it.empty_dir.is_some()).collect(),
        "what the app keeps in the emptyDir {} stays behind in a handoff",
    );
    let has_udp = |service: &&Service| {
        service
            .spec
            .iter()
            .flat_map(|spec| spec.ports.iter().flatten())
            .any(|it| it.protocol.as_deref() == Some("UDP"))
    };
    let ports =
        pod.containers.iter().filter(|it| it.name == container).flat_map(|it| it.ports.iter().flatten());
    let udp = ports
        .filter(|port| port.protocol.as_deref() == Some("UDP"))
        .map(|port| format!("port {}", port.container_port));
    add(
        true,
        udp.chain(services().filter(has_udp).map(|it| format!("Service {}", it.name_any()))).collect(),
        "a standby relays only TCP, and would drop the UDP of {}. Use a Service without a selector, named \
         in spec.service",
    );
    let sidecars =
        pod.init_containers.iter().flatten().filter(|it| it.restart_policy.as_deref() == Some("Always"));
    add(
        true,
        pod.containers
            .iter()
            .chain(sidecars)
            .map(|it| it.name.clone())
            .filter(|name| name != container)
            .collect(),
        "the sidecar {} is not guarded, and would run in every standby too",
    );
    let setup = pod.init_containers.iter().flatten().filter(|it| it.restart_policy.is_none());
    add(
        false,
        setup.map(|it| it.name.clone()).collect(),
        "the init container {} runs in each new pod, while the app is active in another",
    );
    let infers_check = |service: &&Service| {
        let has = |key: &str| service.annotations().keys().any(|it| it.ends_with(key));
        has("cloud.google.com/neg") && !has("cloud.google.com/backend-config")
    };
    add(
        false,
        services().filter(infers_check).map(ResourceExt::name_any).collect(),
        "a GKE Ingress cannot infer its health check from a guarded pod's readiness probe. Give Service {} \
         a BackendConfig",
    );
    add(false, Vec::from_iter(pid_1_warning(&owner["spec"]["template"])), "{}");
    add(
        false,
        owner["metadata"]["annotations"]["meta.helm.sh/release-name"]
            .as_str()
            .into_iter()
            .map(Into::into)
            .collect(),
        "it belongs to the Helm release {}. Afterwards, put the label and the replicas in that release's \
         values",
    );
    Ok(advice)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn each_change_for_the_app_is_named_and_some_rule_out_a_standby() {
        let service = |app, annotations, protocol| {
            let spec = json!({"selector": {"app": app}, "ports": [{"port": 53, "protocol": protocol}]});
            from_value::<Service>(
                json!({"metadata": {"name": "front", "annotations": annotations}, "spec": spec}),
            )
            .unwrap()
        };
        let pod = |fields| json!({"template": {"spec": fields}});
        let review = |spec: Value, services: &[Service]| {
            let template =
                json!({"metadata": {"labels": {"app": "a"}}, "spec": {"containers": [{"name": "app"}]}});
            let mut owner = json!({"spec": {"template": template}});
            json_patch::merge(&mut owner["spec"], &spec);
            review(&owner, "app", services).unwrap()
        };
        assert!(review(json!({}), &[service("other", json!({}), "UDP")]).is_empty());
        for (spec, services, text, rules_out_standbys) in [
            (json!({"strategy": {"type": "Recreate"}}), vec![], "strategy Recreate", false),
            (
                json!({"volumeClaimTemplates": [{"metadata": {"name": "data"}}]}),
                vec![],
                "own data in volume data",
                true,
            ),
            (
                pod(json!({"volumes": [{"name": "d", "persistentVolumeClaim": {"claimName": "c"}}]})),
                vec![],
                "ReadWriteOnce",
                true,
            ),
            (pod(json!({"containers": [{"name": "app"}, {"name": "log"}]})), vec![], "sidecar log", true),
            (json!({}), vec![service("a", json!({}), "UDP")], "UDP of Service front", true),
            (
                json!({}),
                vec![service("a", json!({"cloud.google.com/neg": ""}), "TCP")],
                "BackendConfig",
                false,
            ),
        ] {
            let [advice] = &review(spec, &services)[..] else { panic!("not one piece of advice for {text}") };
            assert!(
                advice.text.contains(text) && advice.rules_out_standbys == rules_out_standbys,
                "{}",
                advice.text
            );
        }
    }
}
