use std::convert::Infallible;

use axum::body::Body;
use http::{Request, Response};
use serde_json::{Value, from_value, json};
use tower::ServiceExt;

use super::*;
use crate::webhook::patch::tests::{agent, pod, workload};

/// An API server with the workloads `shop` and `leaving` in the namespace `team`, and no other namespace.
fn cluster() -> Client {
    let answer = |request: Request<kube::client::Body>| async move {
        let mut found = json!(workload(json!({"mode": "Gate"})));
        let failure = |code, reason| (code, json!(Status::failure("no", reason).with_code(code)));
        let path = request.uri().path();
        let (code, body) =
            match path.strip_prefix("/apis/singleton.rs/v1alpha1/namespaces/team/singletonworkloads/") {
                Some("shop") => (200, found),
                Some("leaving") => {
                    found["metadata"]["deletionTimestamp"] = "2020-01-01T00:00:00Z".into();
                    (200, found)
                }
                Some("private") => {
                    let hooks = json!({"onPromote": ["hush"], "onDemote": ["hush"]});
                    found["metadata"]["name"] = "private".into();
                    found["spec"] = json!({"mode": "Notify", "command": ["hush"], "hooks": hooks});
                    (200, found)
                }
                None if path == "/api/v1/namespaces/team/secrets" => failure(409, "AlreadyExists"),
                Some("slow") => std::future::pending().await,
                Some(_) => failure(404, "NotFound"),
                None => failure(403, "Forbidden"),
            };
        Ok::<_, Infallible>(Response::builder().status(code).body(Body::from(body.to_string())).unwrap())
    };
    Client::new(tower::service_fn(answer), "default")
}

async fn create(namespace: &str, pod: &Value) -> AdmissionResponse {
    let request = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "7", "operation": "CREATE", "namespace": namespace, "userInfo": {}, "object": pod,
        "kind": {"group": "", "version": "v1", "kind": "Pod"},
        "resource": {"group": "", "version": "v1", "resource": "pods"},
    }});
    let response =
        review(State((cluster(), agent())), Json(from_value(request).unwrap())).await.0.response.unwrap();
    assert_eq!(response.uid, "7");
    response
}

#[tokio::test]
async fn accepts_a_pod_with_a_patch_and_the_result_without_one() {
    let mut pod = pod(json!({}));
    let patch: json_patch::Patch =
        serde_json::from_slice(&create("team", &pod).await.patch.unwrap()).unwrap();
    json_patch::patch(&mut pod, &patch).unwrap();
    assert!(crate::api::injection::Injection::of(&from_value(pod.clone()).unwrap()).is_some());
    let again = create("team", &pod).await;
    assert_eq!((again.allowed, again.patch), (true, None));
}

#[tokio::test]
async fn the_answer_holds_neither_the_command_nor_the_hooks() {
    let response = create(
        "team",
        &pod(json!({"metadata": {"labels": {names::WORKLOAD: "private"}}, "app": {"command": null}})),
    )
    .await;
    let patch = String::from_utf8(response.patch.expect(&response.result.message)).unwrap();
    assert!(patch.contains("--launch-secret=singleton-agent-") && !patch.contains("hush"), "{patch}");
}

#[tokio::test]
async fn accepts_a_pod_without_the_label_unchanged() {
    let response = create("team", &pod(json!({"metadata": {"labels": null}}))).await;
    assert_eq!((response.allowed, response.patch), (true, None));
}

#[tokio::test(start_paused = true)]
async fn rejects_a_pod_whose_workload_cannot_be_read() {
    for (namespace, name, message) in [
        ("team", "absent", r#"there is no SingletonWorkload "absent" in namespace "team"; create it"#),
        ("team", "leaving", "is being deleted"),
        ("team", "slow", "timed out"),
        ("other", "shop", "add the namespace"),
        ("team", "", "set it to the name of a SingletonWorkload"),
        ("team", "shop?watch=1", "set it to the name of a SingletonWorkload"),
        ("../team", "shop", "not the name of a namespace"),
    ] {
        let response =
            create(namespace, &pod(json!({"metadata": {"labels": {names::WORKLOAD: name}}}))).await;
        assert!(!response.allowed && response.result.message.contains(message), "{response:?}");
    }
}

#[tokio::test]
async fn rejects_a_body_that_is_not_a_review_or_is_too_large() {
    let router = router(cluster(), agent());
    for (body, status) in [("{".into(), 400), ("[]".into(), 422), (" ".repeat(9 << 20), 413)] {
        let request = Request::post("/inject").header("content-type", "application/json");
        let response = router.clone().oneshot(request.body(Body::from(body)).unwrap()).await.unwrap();
        assert_eq!(response.status(), status);
    }
}
