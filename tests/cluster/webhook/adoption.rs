//! Real programs that name no command are guarded, rolled and released, each beside a plain Deployment.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use super::images::stock;
use crate::support::*;

const STOCK_CHART: &str = "tests/cluster/webhook/stock-chart";
const LABEL: &str = r"podLabels.singleton\.rs/workload";

/// An image of hack/lib/stock-images.sh.
struct Program {
    name: &'static str,
    image: &'static str,
    port: u16,
    /// How its command line starts.
    process: &'static str,
    question: &'static str,
    answer: &'static str,
}

const PROGRAMS: [Program; 3] = [
    Program {
        name: "nginx",
        image: "nginx:stock",
        port: 80,
        process: "nginx: master",
        question: "GET / HTTP/1.0\r\n\r\n",
        answer: "HTTP/1.1 200",
    },
    Program {
        name: "pushgateway",
        image: "prom/pushgateway:stock",
        port: 9091,
        process: "/bin/pushgateway",
        question: "GET /-/ready HTTP/1.0\r\n\r\n",
        answer: "HTTP/1.0 200",
    },
    Program {
        name: "redis",
        image: "redis:stock",
        port: 6379,
        process: "redis-server",
        question: "PING\r\n",
        answer: "+PONG",
    },
];

impl Program {
    fn helm(&self, t: &Scenario, release: &str, values: &str) -> Output {
        let values = format!("image={},port={},{values}", self.image, self.port);
        t.helm(&format!(
            "upgrade --install {release} {STOCK_CHART} -n {} --set {}",
            t.namespace,
            values.trim_end_matches(',')
        ))
    }

    fn answers(&self, pod: &Pod) -> bool {
        let exchange = || {
            let address = (pod.ips.first()?.parse::<std::net::IpAddr>().ok()?, self.port).into();
            let mut stream = std::net::TcpStream::connect_timeout(&address, secs(2)).ok()?;
            stream.set_read_timeout(Some(secs(5))).ok()?;
            stream.write_all(self.question.as_bytes()).ok()?;
            let mut reply = vec![0; self.answer.len()];
            stream.read_exact(&mut reply).ok().map(|()| reply)
        };
        exchange().is_some_and(|reply| reply == self.answer.as_bytes())
    }

    fn copies(&self, t: &Scenario, app: &str) -> Vec<(Pod, Process)> {
        let find = |pod: Pod| {
            Some((pod.clone(), pod.processes().into_iter().find(|it| it.command.starts_with(self.process))?))
        };
        t.pods_of(app).into_iter().filter_map(find).collect()
    }

    /// Waits until every pod answers, and returns the one process.
    #[track_caller]
    fn serves(&self, t: &Scenario, app: &str, pods: usize) -> Process {
        t.wait_rolled_out(&format!("deployment/{app}"));
        wait_for(&format!("{pods} pods of {app} to answer"), || {
            let all = t.pods_of(app);
            (all.len() == pods && all.iter().all(|pod| self.answers(pod)))
                .then(|| self.copies(t, app).pop())?
        })
        .1
    }

    /// Runs the steps, which get a check that the app serves as its plain twin does. Fails if two copies ever run.
    fn beside_a_plain_one(&self, t: &Scenario, steps: impl FnOnce(&dyn Fn(usize, bool)) + Send) {
        let twin = format!("plain-{}", self.name);
        for release in [&twin, self.name] {
            self.helm(t, release, "").success();
        }
        let plain = self.serves(t, &twin, 1);
        let serves = |pods, guarded: bool| {
            let process = self.serves(t, self.name, pods);
            assert_eq!((&process.command, process.inner_pid != 1), (&plain.command, guarded));
        };
        serves(1, false);
        let done = AtomicBool::new(false);
        std::thread::scope(|threads| {
            threads.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    // A scan can see one copy before a handoff and the next after it.
                    if let [(first, _), _, ..] = &self.copies(t, self.name)[..] {
                        assert!(
                            !first.runs(self.process) || self.copies(t, self.name).len() < 2,
                            "two copies of {} ran",
                            self.name
                        );
                    }
                    std::thread::sleep(millis(500));
                }
            });
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| steps(&serves)));
            done.store(true, Ordering::Relaxed);
            outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        });
    }
}

fn for_each_program(steps: impl Fn(&Scenario, &Program, &dyn Fn(usize, bool)) + Sync) {
    let t = Scenario::exclusive();
    t.enforce_restricted();
    std::thread::scope(|threads| {
        for program in &PROGRAMS {
            threads.spawn(|| program.beside_a_plain_one(&t, |serves| steps(&t, program, serves)));
        }
    });
}

#[test]
fn stock_charts_are_guarded_rolled_and_released_by_helm() {
    for_each_program(|t, program, serves| {
        let name = program.name;
        let upgrade = |values: &str| program.helm(t, name, values);
        t.create("sw", &App::gate(name).workload_manifest());
        let guarded = format!("{LABEL}={name},replicaCount=2");
        upgrade(&guarded).fails_with("add the label first");
        upgrade(&format!("{LABEL}={name}")).success();
        serves(1, true);
        upgrade(&guarded).success();
        serves(2, true);
        upgrade(&format!("{guarded},podAnnotations.release=second")).success();
        serves(2, true);
        upgrade("replicaCount=2").fails_with("scale to 1 first");
        t.singleton(&format!("suspend {name}")).success();
        upgrade("").success();
        serves(1, false);
    });
}

#[test]
fn stock_charts_are_guarded_rolled_and_released_by_adopt() {
    for_each_program(|t, program, serves| {
        let owner = format!("deployment/{}", program.name);
        t.singleton(&format!("adopt {owner}")).success();
        serves(2, true);
        t.roll(&owner);
        serves(2, true);
        t.singleton(&format!("adopt --undo {owner}")).success();
        serves(1, false);
        assert_eq!(t.try_get(&format!("sw/{}", program.name)), None);
    });
}

/// Runs the app unguarded, as its user did before.
fn run_plain(t: &Scenario, app: App) -> Value {
    let app = app.metadata(json!({"labels": {"singleton.rs/workload": null}}));
    t.apply(&app.owner_manifest(t).to_string());
    t.wait_rolled_out(&app.owner_name());
    t.get(&app.owner_name())["spec"].take()
}

#[test]
fn adopt_uses_the_users_login_where_the_pod_has_none() {
    let t = Scenario::shared();
    // The nodes can pull the image, as with a cloud identity, since they hold it under this name already.
    let registry = "10.250.0.1:5000";
    for node in t.list("node") {
        let node = node["metadata"]["name"].as_str().unwrap();
        let hosts = t.kubeconfig().with_file_name("registries");
        let pull = format!(
            "images pull --hosts-dir {} -u tester:sesame {registry}/library/test-app:stock",
            hosts.display()
        );
        t.harness(&format!("on {node} ctr -n k8s.io {pull}")).success();
    }
    // Unguarded pods have no token, so the journal's file lock is checked below in place of the tokens.
    t.allow_overlap();
    let app = |name| stock(name, &format!("{registry}/library/"));
    super::images::add_pull_secret(&t, "stale", registry, "stale");
    let before = run_plain(&t, app("none"));
    run_plain(&t, app("stale").pod(json!({"imagePullSecrets": [{"name": "stale"}]})).stateful_set());

    let user = t.shell(json!({}));
    let adopt = |args: &str| user.run(&format!("DOCKER_CONFIG=. singleton adopt {args}"));
    std::fs::write(user.file("config.json"), "{}").unwrap();
    adopt("deploy/none").fails_with("Run `docker login`");
    user.run(
        r#"echo '{"credsStore": "test"}' >config.json
        printf '#!/bin/sh\necho %s' "'"'{"Username": "tester", "Secret": "sesame"}'"'" >docker-credential-test
        chmod +x docker-credential-test"#,
    )
    .success();
    let command = json!(["/test-app", "entry$$(WHO)", "cmd"]);
    let manifests = objects(&adopt("deploy/none --dry-run").success());
    assert_eq!(manifests[0]["spec"]["command"], command);
    assert_eq!(
        manifests[1]["spec"]["template"]["metadata"]["annotations"]["singleton.rs/stop-signal"],
        "SIGUSR1"
    );
    assert_eq!((t.list("sw").len(), &t.get("deployment/none")["spec"]), (0, &before));

    for (owner, name) in [("deploy/none", "none"), ("sts/stale", "stale")] {
        let output = adopt(owner);
        assert!(!format!("{output:?}").contains("sesame"));
        assert!(output.success().contains("left it at one replica"), "the journal is a hostPath");
        assert_eq!(t.get(&format!("sw/{name}"))["spec"]["command"], command);
        assert!(wait_for("the active pod", || t.active(name)).runs("/test-app entry$(WHO) cmd"));
    }
    // This user can stop the guarded app, but not take the label off.
    t.kubectl("create role half --verb get,list,patch --resource singletonworkloads");
    t.kubectl("create rolebinding half --role half --user view-user");
    t.shell_with_role("view").run("singleton adopt --undo deploy/none").fails_with("is still guarded");
    wait_for("the guarded app to start again", || t.journal("none").terms.len() >= 3);

    adopt("--undo deploy/none").success();
    assert_eq!(t.get("deployment/none")["spec"], before);
    wait_for("the unguarded app to start again", || t.journal("none").terms.len() >= 4);
    for name in ["none", "stale"] {
        assert!(t.journal(name).entries.iter().all(|entry| entry.event != "overlap"));
    }
}

#[test]
fn adopt_restores_an_app_that_does_not_come_up_guarded() {
    let t = Scenario::shared();
    let script = r#"[ $$$$ = 1 ] || exit 100; trap exit TERM; while true; do sleep 3600 & wait; done"#;
    let app = App::gate("app").replicas(1).busybox().container(json!({"command": ["sh", "-c", script]}));
    let before = run_plain(&t, app);
    t.singleton("adopt deploy/app --timeout 3m").fails_with("must be PID 1");
    assert_eq!((t.try_get("sw/app"), t.get("deployment/app")["spec"].take()), (None, before));
    assert!(t.is_rolled_out("deployment/app"));
}
