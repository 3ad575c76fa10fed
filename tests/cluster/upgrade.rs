//! An upgrade from an earlier release, which `make upgrade-test` builds.

use std::path::Path;

use crate::support::*;

const OLD_IMAGE: &str = "localhost/singleton-operator:earlier";

fn has_old_agent(pod: &Pod) -> bool {
    pod.json["spec"]["initContainers"].to_string().contains(OLD_IMAGE)
}

fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap()
}

/// Leaves nothing of this build on the cluster, not even its election's record.
fn install_old_release(t: &Scenario, old: &Path) {
    t.reinstall_operator_at_the_end();
    t.harness(&format!("load {}", old.join("earlier.tar").display())).success();
    t.helm(&format!("uninstall {OPERATOR} -n {OPERATOR_NAMESPACE} --no-hooks --wait")).success();
    wait_for("the operator's pods to go", || t.operator_pods().is_empty());
    t.kubectl(&format!("-n {OPERATOR_NAMESPACE} delete lease {OPERATOR} --ignore-not-found"));
    let (chart, (repository, tag)) = (old.join(CHART), OLD_IMAGE.split_once(':').unwrap());
    let image = format!("image.repository={repository},image.tag={tag}");
    t.helm(&format!("install {OPERATOR} {} -n {OPERATOR_NAMESPACE} --wait --set {image}", chart.display()))
        .success();
    t.scale_operator(2);
}

/// What must outlast a change of the operator: each workload's term, its history, and its pods.
fn lasting(t: &Scenario, app: &App) -> Value {
    let (record, status) = (t.record(&app.name), t.status(&app.name));
    let pick = |object: &Value, fields: &[&str]| Value::from_iter(fields.iter().map(|f| object[f].clone()));
    let handoffs = status["handoffs"].as_array().into_iter().flatten();
    json!({
        "record": pick(&record, &["epoch", "token", "timings", "acquiredAt"]),
        "holder": [&record["holder"]["held"]["run"], &record["holder"]["held"]["member"]["uid"]],
        "last": pick(&record["last"], &["uid", "token", "reason"]),
        "status": pick(&status, &["activePod", "token", "since"]),
        "lease": status["lease"]["uid"],
        "handoffs": Value::from_iter(handoffs.map(|one| pick(one, &["time", "from", "to", "token", "reason"]))),
        "pods": Value::from_iter(t.pods_of(&app.name).iter().map(|pod| json!([pod.name, pod.restarts]))),
    })
}

#[track_caller]
fn assert_moves_nothing(t: &Scenario, apps: &[App], change: impl FnOnce()) {
    let before: Vec<_> = apps.iter().map(|app| (t.wait_settled(app), lasting(t, app))).collect();
    change();
    t.operator_leader();
    // Longer than a failover, and than the controller's patience with an unready holder.
    holds_for(secs(15), "every pod is Ready", || t.pods().iter().all(|pod| pod.ready));
    for (app, (term, kept)) in apps.iter().zip(before) {
        t.assert_undisturbed(&term, secs(0));
        assert_eq!(lasting(t, app), kept, "{}", app.name);
        t.wait_reason(&app.name, "Ready", "Active");
    }
}

/// Hands off to a standby with an agent of that age.
fn hand_off(t: &Scenario, app: &App, to_old: bool) -> Term {
    let term = t.wait_settled(app);
    let to = wait_for("a standby in line", || {
        let line = t.status(&app.name)["line"].to_string();
        t.standbys(&app.name).into_iter().find(|pod| has_old_agent(pod) == to_old && line.contains(&pod.name))
    });
    t.singleton(&format!("handoff {} --to {}", app.name, to.name)).success();
    t.wait_successor(&term)
}

#[test]
#[ignore = "it needs an earlier release; run: make upgrade-test"]
fn an_upgrade_moves_nothing_and_old_and_new_agents_work_together() {
    let old = std::env::var_os("SINGLETON_EARLIER").expect("run this with: make upgrade-test");
    let (t, old) = (Scenario::exclusive(), Path::new(&old));
    let (old_binary, new_image) = (old.join("singleton").display().to_string(), t.operator_image());
    let old_cli = |args: &str| t.command(&old_binary, &format!("-n {} {args}", t.namespace));
    let run_old = |args: &str, input: &str| Output::of(old_cli(args), input).success();
    install_old_release(&t, old);

    let apps = [
        App::gate("gate").http(),
        App::notify("notify").args("--acknowledge /v1/acknowledge?token={token}"),
        App::labelled("label"),
        App::gate("alone").replicas(1),
    ];
    let agents = &apps[..2];
    for term in t.start_all(&apps) {
        t.delete(&format!("pod/{}", term.pod));
        t.wait_successor(&term);
        t.wait_gone(&format!("pod/{}", term.pod));
    }
    for value in ["earlier", "kept"] {
        run_old("state set gate --force --schema 3", value);
    }
    run_old("once payout -- echo paid", "");
    let records = ["state get gate -o json", "state get gate --previous -o json", "runs payout -o json"];
    let written = records.map(|args| parse(&run_old(args, "")));
    let mut old_holder = old_cli("lock deploy -- sh -c 'echo $SINGLETON_TOKEN; exec cat'");
    old_holder.stdin(std::process::Stdio::piped()).stdout(std::process::Stdio::piped());
    let mut old_holder = Background(old_holder.spawn().unwrap());

    assert_moves_nothing(&t, &apps, || t.install_operator(&new_image, CHART, ""));
    assert_eq!(records.map(|args| parse(&t.singleton(args).success())), written);
    assert_eq!(t.singleton("once payout -- echo twice").success(), "paid\n");
    assert_eq!(t.singleton("lock deploy --wait 1s -- true").code, Some(75));
    drop(old_holder.0.stdin.take());
    let old_token = std::io::read_to_string(old_holder.0.stdout.take().unwrap()).unwrap();
    let new_token = t.singleton("lock deploy -- printenv SINGLETON_TOKEN").success();
    assert!(new_token.trim().parse::<u64>().unwrap() > old_token.trim().parse().unwrap());

    // One pod of each age: each hands off to the other, and takes over as its witness.
    for app in agents {
        hand_off(&t, app, true);
        let replaced = t.standbys(&app.name).remove(0);
        t.delete(&replaced.object());
        t.wait_gone(&replaced.object());
        hand_off(&t, app, false);
        hand_off(&t, app, true);
        for is_old in [true, false] {
            let term = t.wait_settled(app);
            let (holder, witness) = (t.pod(&term.pod), t.standbys(&app.name).remove(0));
            assert_eq!((has_old_agent(&holder), has_old_agent(&witness)), (is_old, !is_old));
            wait_for("the witness", || t.status(&app.name)["witnesses"].to_string().contains(&witness.name));
            let cut = now();
            t.cut(&holder);
            let next = t.wait_successor(&term);
            t.heal(&holder);
            t.report(&format!("{}: takeover from a cut holder (old: {is_old})", app.name), next.start - cut);
            assert!(next.pod == witness.name && next.start - cut < secs(8), "{next:?}");
        }
    }

    for app in &apps {
        let before = t.wait_settled(app);
        t.roll(&app.owner_name());
        let after = t.wait_settled(app);
        let journal = t.journal(&app.name);
        assert!(!t.pods_of(&app.name).iter().any(has_old_agent));
        t.report(&format!("{}: the rollout's gap", app.name), journal.gap_after(&before));
        assert_eq!(
            journal.successor(&before).unwrap().start,
            after.start,
            "more than one handoff:\n{journal}"
        );
    }
    assert_eq!(t.singleton("state get gate").success(), "kept");

    assert_moves_nothing(&t, &apps, || {
        t.helm(&format!("rollback {OPERATOR} -n {OPERATOR_NAMESPACE} --wait")).success();
        t.scale_operator(2);
        assert_eq!(t.operator_image(), OLD_IMAGE);
    });
    assert_eq!(records.map(|args| parse(&run_old(args, ""))), written);
    for app in agents {
        hand_off(&t, app, false);
    }
}
