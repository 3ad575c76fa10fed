use serde_json::json;

use super::*;
use crate::webhook::documents::{read, write};
use crate::webhook::patch::tests::{agent, pod, workload};

fn gate(namespace: Option<&str>, command: &str) -> Value {
    let mut workload = workload(json!({"mode": "Gate", "command": [command]}));
    workload.metadata.namespace = namespace.map(Into::into);
    json!(workload)
}

#[test]
fn every_kind_of_template_is_injected_and_nothing_else_changes() {
    let template = pod(json!({"apiVersion": null, "kind": null}));
    let before = [
        pod(json!({})),
        json!({"kind": "Deployment", "spec": {"template": template}}),
        json!({"kind": "CronJob", "spec": {"jobTemplate": {"spec": {"template": template}}}}),
        json!({"kind": "PodTemplate", "template": template}),
        json!({"kind": "Service", "metadata": template["metadata"]}),
        pod(json!({"metadata": {"labels": null}})),
        gate(None, "/entry"),
    ];
    let mut after = before.clone();
    assert!(inject(&mut after, None, &agent()).unwrap().is_empty());
    let changed: Vec<_> = before.iter().zip(&after).map(|(before, after)| before != after).collect();
    assert_eq!(changed, [true, true, true, true, false, false, false]);
}

#[test]
fn a_template_takes_the_workload_of_its_own_namespace() {
    let run = |namespace: Option<&str>, flag, workloads: &[Value]| {
        let pod = pod(json!({"metadata": {"namespace": namespace}, "app": {"command": null}}));
        let mut objects = [&[pod], workloads].concat();
        let result = inject(&mut objects, flag, &agent());
        result.map_or_else(
            |error| format!("{error:#}"),
            |_| objects[0]["spec"]["containers"][0]["command"][3].to_string(),
        )
    };
    let both = [gate(Some("a"), "/a"), gate(Some("b"), "/b")];
    for (outcome, expected) in [
        (run(Some("a"), None, &both), "/a"),
        (run(None, Some("b"), &both), "/b"),
        (run(Some("c"), None, &[gate(None, "/any")]), "/any"),
        (run(None, None, &both), "choose with --namespace"),
        (run(Some("c"), None, &both), r#"Pod "shop": the input has no SingletonWorkload "shop""#),
    ] {
        assert!(outcome.contains(expected), "{outcome}");
    }
}

#[test]
fn the_lookup_gets_the_pull_secrets_of_a_service_account_in_the_input() {
    let account = json!({"kind": "ServiceAccount", "metadata": {"name": "default"}, "imagePullSecrets": [{"name": "login"}]});
    let mut objects =
        [pod(json!({"app": {"command": null}})), account, json!(workload(json!({"mode": "Gate"})))];
    inject(&mut objects, None, &agent()).unwrap();
    assert_eq!(objects[0]["spec"]["volumes"][2]["projected"]["sources"][0]["secret"]["name"], "login");
}

#[test]
fn a_label_in_the_wrong_place_is_an_error() {
    let deployment =
        json!({"kind": "Deployment", "metadata": pod(json!({}))["metadata"], "spec": {"template": {}}});
    let error = inject(&mut [deployment, gate(None, "/entry")], None, &agent()).unwrap_err();
    assert!(error.to_string().contains("add it to spec.template.metadata.labels"), "{error}");
}

#[test]
fn files_are_read_as_kubectl_reads_them() {
    let text = "# note\n---\n---\nkind: A\nmode: 0400\nflag: yes\nbase: &b {x: 1.0}\ncopy: {<<: *b}\n---\n\
                {\"kind\": \"List\", \"items\": [{\"kind\": \"B\"}]}\n";
    let expected = [
        json!({"kind": "A", "mode": 256, "flag": true, "base": {"x": 1}, "copy": {"x": 1}}),
        json!({"kind": "B"}),
    ];
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf_16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), windows.as_bytes(), &utf_16] {
        assert_eq!(read(bytes).unwrap(), expected);
    }
    assert!(
        read(&b"just text"[..]).unwrap_err().to_string().contains("document 1 is not a Kubernetes object")
    );
}

#[test]
fn words_and_merges_mean_what_they_mean_to_kubectl_or_are_refused() {
    let field = |text: &str| {
        read(format!("kind: A\nbase: &b {{x: 1}}\nfield: {text}").as_bytes())
            .map(|mut all| all[0]["field"].take())
    };
    for (text, expected) in [
        (
            "[8e12345, 0X1F, 1_0.5, 1_, tRUE, oN, 089, -0b11, é]",
            json!(["8e12345", 31, 10.5, 1, "tRUE", "oN", 89, -3, "é"]),
        ),
        ("{on: a, 0644: a, 1e3: a, 0x1F: a}", json!({"true": "a", "420": "a", "1000": "a", "31": "a"})),
        ("{a: 2, <<: [*b, {x: 3}]}", json!({"a": 2, "x": 1})),
        ("[.5_0, .50_, 0b-1, 7e170]", json!([0.5, ".50_", -1, 7e170])),
        ("{<<: *b, x: 2}", json!({"x": 2})),
    ] {
        assert_eq!(field(text).unwrap(), expected);
    }
    for (text, cause) in [
        ("{x: 2, <<: *b}", "put `<<` first"),
        ("{x: 2, <<: [*b]}", "put `<<` first"),
        (".inf", "in quotes"),
        ("{~: a}", "in quotes"),
    ] {
        let refusal = format!("{:#}", field(text).unwrap_err());
        assert!(refusal.starts_with("line 3") && refusal.contains(cause), "{refusal}");
    }
    let list = read(&b"{apiVersion: v1, kind: PodList, items: [{spec: {}}]}"[..]).unwrap();
    assert_eq!(list, [json!({"apiVersion": "v1", "kind": "Pod", "spec": {}})]);
}

#[test]
fn text_that_looks_like_something_else_stays_text() {
    let long = "word  ".repeat(40);
    let texts = [
        "0400",
        "yes",
        "n",
        "1e3",
        "1_000",
        "0x1F",
        "0X1F",
        "1_",
        "8e12345",
        "~",
        "",
        " a\n\tb \n\n",
        "a\r\nb",
        "- a: #b",
        "---",
        &long,
    ];
    let objects = [json!({"kind": "ConfigMap", "data": texts, "on": {}, "y": []})];
    assert!(!write(&objects).unwrap().contains('\t'), "kubectl takes a tab for indentation");
    assert_eq!(read(write(&objects).unwrap().as_bytes()).unwrap(), objects);
}

#[test]
fn json_objects_may_follow_one_another() {
    let objects = [json!({"kind": "A"}), json!({"kind": "B"})];
    for between in ["", "\n", "\n---\n"] {
        let text = format!("{}{between}{}\n", objects[0], objects[1]);
        assert_eq!(read(text.as_bytes()).unwrap(), objects, "{text}");
    }
}
