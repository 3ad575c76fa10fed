//! The chart's monitors, alerts and dashboard, in a real Prometheus.

use std::collections::BTreeSet;
use std::fs;
use std::time::SystemTime;

use crate::support::*;

/// The control plane's host, on the cluster's own network.
const PROMETHEUS: (&str, u16) = ("10.250.0.1", 9090);
/// What Grafana would choose for `$__rate_interval`, for a scrape each second.
const WINDOW: &str = "8s";

fn rendered(kind: &str) -> Vec<Value> {
    let values =
        "monitoring.monitors=true,monitoring.alerts=true,monitoring.dashboard=true,monitoring.labels.team=db";
    let chart =
        tool("helm", &format!("template {OPERATOR} {CHART} -n {OPERATOR_NAMESPACE} --set {values}"), "");
    let found: Vec<_> =
        objects(&chart.success()).into_iter().filter(|object| object["kind"] == kind).collect();
    assert!(found.iter().all(|object| object["metadata"]["labels"]["team"] == "db"));
    found
}

#[test]
fn the_alerts_fire_when_they_should() {
    tool("promtool", "test rules tests/monitoring/alerts.yaml", "").success();
}

/// What the Prometheus Operator makes of a PodMonitor, for the fields that the chart uses.
fn scrape_config(t: &Scenario, monitor: &Value) -> Value {
    let (spec, endpoint) = (&monitor["spec"], &monitor["spec"]["podMetricsEndpoints"][0]);
    let equal = spec["selector"]["matchLabels"].as_object().into_iter().flatten();
    let present = spec["selector"]["matchExpressions"].as_array().into_iter().flatten();
    let selector: Vec<_> = (equal.map(|(key, value)| format!("{key}={}", value.as_str().unwrap())))
        .chain(present.map(|rule| rule["key"].as_str().unwrap().into()))
        .collect();
    let any = spec["namespaceSelector"]["any"] == true;
    let namespace = if any { json!(t.namespace) } else { monitor["metadata"]["namespace"].clone() };

    let meta = |name: &str| json!([format!("__meta_kubernetes_{name}")]);
    let port = endpoint.get("port");
    let port = port.map(
        |port| json!({"action": "keep", "source_labels": meta("pod_container_port_name"), "regex": port}),
    );
    let usual = [("namespace", "namespace"), ("pod_name", "pod"), ("pod_container_name", "container")]
        .map(|(source, target)| json!({"source_labels": meta(source), "target_label": target}));
    let own = endpoint["relabelings"].as_array().into_iter().flatten().map(|rule| {
        let rule =
            rule.to_string().replace("sourceLabels", "source_labels").replace("targetLabel", "target_label");
        serde_json::from_str(&rule).unwrap()
    });
    json!({
        "job_name": if any { "agents" } else { "operator" },
        "honor_labels": endpoint["honorLabels"] == true,
        "kubernetes_sd_configs": [{
            "role": "pod", "kubeconfig_file": t.kubeconfig(), "namespaces": {"names": [namespace]},
            "selectors": [{"role": "pod", "label": selector.join(",")}],
        }],
        "relabel_configs": port.into_iter().chain(usual).chain(own).collect::<Vec<Value>>(),
    })
}

struct Prometheus<'a> {
    t: &'a Scenario,
    began: u64,
    _server: Background,
    _files: Shell<'a>,
}

fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

impl<'a> Prometheus<'a> {
    fn start(t: &'a Scenario) -> Self {
        let user = t.shell(json!({}));
        let jobs: Vec<_> = rendered("PodMonitor").iter().map(|monitor| scrape_config(t, monitor)).collect();
        let global = json!({"scrape_interval": "1s", "evaluation_interval": "1s"});
        let config = json!({"global": global, "rule_files": ["rules.yml"], "scrape_configs": jobs});
        fs::write(user.file("prometheus.yml"), config.to_string()).unwrap();
        fs::write(user.file("rules.yml"), rendered("PrometheusRule")[0]["spec"].to_string()).unwrap();
        let (host, port) = PROMETHEUS;
        let flags = format!(
            "--config.file prometheus.yml --storage.tsdb.path data --web.listen-address {host}:{port}"
        );
        let server = user.command(&format!("exec prometheus {flags} --log.level error")).spawn().unwrap();
        let prometheus = Self { t, began: unix_time(), _server: Background(server), _files: user };
        wait_for("Prometheus to start", || t.http_get(host, port, "/-/ready"));
        prometheus
    }

    /// Fills in the dashboard's variables.
    #[track_caller]
    fn ask(&self, path: &str, query: &str) -> Vec<Value> {
        let query = query.replace("$namespace", &self.t.namespace).replace("$workload", ".+");
        let encoded: String =
            query.replace("$__rate_interval", WINDOW).bytes().map(|b| format!("%{b:02X}")).collect();
        let path = format!("/api/v1/{path}query={encoded}");
        let answer =
            wait_for(&format!("an answer to {query}"), || self.t.http_get(PROMETHEUS.0, PROMETHEUS.1, &path));
        serde_json::from_str::<Value>(&answer).unwrap()["data"]["result"].as_array().unwrap().clone()
    }

    #[track_caller]
    fn wait(&self, query: &str) {
        wait_for(query, || !self.ask("query?", query).is_empty());
    }

    #[track_caller]
    fn wait_since_start(&self, query: &str) {
        wait_for(query, || {
            !self
                .ask(&format!("query_range?start={}&end={}&step=1&", self.began, unix_time()), query)
                .is_empty()
        });
    }
}

#[test]
fn every_panel_of_the_dashboard_shows_what_happened() {
    let t = Scenario::shared();
    let prometheus = Prometheus::start(&t);
    let web = App::gate("web").spec(json!({"leaseDuration": "6s", "outageTolerance": "0s"}));
    let moved = App::gate("solo").replicas(1).metadata(json!({"annotations": {"singleton.rs/port": "9800"}}));
    // With no tolerance for outages, a holder has no witness.
    let [first, _] = t.start_all(&[web, moved.spec(json!({"outageTolerance": "0s"}))]);
    prometheus.wait("count(up{job='agents'}) == 3 and count(up{job='agents'} == 1) == 3");
    prometheus.wait(&format!("singleton_agent_active{{workload='web', pod='{}'}} == 1", first.pod));
    prometheus
        .wait("singleton_workload_active{namespace='$namespace', workload='web'} offset $__rate_interval");

    // A holder that cannot renew, and a workload whose Lease the API server refuses.
    t.keep_pods("web");
    let holder = t.pod(&first.pod);
    t.cut_api(&holder);
    t.kubectl("create quota leases --hard count/leases.coordination.k8s.io=2");
    wait_for("the quota to count", || t.kubectl("get quota leases -o jsonpath={.status.used}").contains('2'));
    t.create("sw", &App::gate("refused").workload_manifest());
    let second = t.wait_successor(&first);
    t.heal(&holder);
    prometheus.wait(&format!("singleton_agent_self_fences_total{{pod='{}'}} == 1", first.pod));
    prometheus.wait("sum(singleton_handoffs_total{namespace='$namespace', workload='web'}) == 1");
    let promotion = format!("pod {} is active with token {}", second.pod, second.token);
    wait_for("the promotion's Event", || {
        t.list("event").iter().any(|event| event["message"].to_string().contains(&promotion))
    });
    for (alert, workload) in [("Blocked", "refused"), ("NobodyActive", "refused"), ("NoStandby", "solo")] {
        prometheus.wait(&format!(
            "ALERTS{{alertname='Singleton{alert}', namespace='$namespace', workload='{workload}'}}"
        ));
    }
    prometheus.wait("absent(ALERTS{alertname='SingletonNoController'})");

    let files = rendered("ConfigMap")[0]["data"].take();
    let dashboard: Value = serde_json::from_str(files["singleton-operator.json"].as_str().unwrap()).unwrap();
    let targets =
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    for query in targets.map(|target| target["expr"].as_str().unwrap()) {
        let least = if query.contains("witnesses") && !query.contains("bool") { ">= 0" } else { "> 0" };
        prometheus.wait_since_start(&format!("({query}) {least}"));
    }

    let scraped = prometheus.ask("query?", "count by (__name__) ({__name__=~'singleton_.*'})");
    let family = |name: &str| {
        ["_bucket", "_sum", "_count"].iter().fold(name, |name, end| name.trim_end_matches(end)).to_owned()
    };
    let scraped: BTreeSet<_> =
        scraped.iter().map(|series| family(series["metric"]["__name__"].as_str().unwrap())).collect();
    let reference = read("docs/reference.md");
    let documented =
        reference.split('`').filter(|word| word.starts_with("singleton_")).map(String::from).collect();
    assert_eq!(scraped, documented, "docs/reference.md lists other metrics");

    t.kubectl("delete sw web solo refused");
    prometheus.wait(
        "absent({job='operator', namespace='$namespace'}) and on () count(up{job='operator'} == 1) == 2",
    );
}
