//! The files in examples/, run as they are.

use std::collections::BTreeSet;

use super::example;
use crate::support::*;

fn counts(log: &str) -> Vec<u64> {
    log.lines().filter_map(|line| line.strip_prefix("count ")?.parse().ok()).collect()
}

#[test]
fn the_counter_has_no_gap_or_repeat_and_outlives_its_workload() {
    let t = Scenario::shared();
    t.apply(&example(&t, "counter.yaml"));
    t.wait_rolled_out("deployment/counter");
    let user = t.shell(json!({}));
    let _follower = Background(user.command("exec singleton logs counter -f >log 2>notes").spawn().unwrap());
    let printed = || counts(&std::fs::read_to_string(user.file("log")).unwrap_or_default());
    wait_for("the first count", || !printed().is_empty());
    let stored = || t.singleton("state get counter").success().trim().parse().unwrap_or(0_u64);
    let wait_step = || {
        let before = stored();
        wait_for("the counter to go on", || stored() > before);
    };
    for _ in 0..3 {
        wait_step();
        t.singleton("handoff counter").success();
    }
    wait_step();
    t.singleton("suspend counter").success();
    let last = stored();
    wait_for("the last count", || printed().contains(&last));
    assert_eq!(printed(), Vec::from_iter(1..=last));

    t.delete("deployment/counter");
    wait_for("the pods to go", || t.pods().is_empty());
    t.delete("sw/counter");
    t.wait_gone("sw/counter");
    t.apply(&example(&t, "counter.yaml"));
    let first = || counts(&t.try_kubectl("logs -l app=counter -c app --tail=-1").stdout).into_iter().min();
    assert_eq!(wait_for("a new count", first), last + 1);
}

#[test]
fn a_second_job_of_the_cronjob_gets_the_result_of_the_first() {
    let t = Scenario::shared();
    t.apply(&example(&t, "cronjob.yaml"));
    let results = ["first", "second"].map(|job| {
        t.kubectl(&format!("create job {job} --from cronjob/payout"));
        t.wait_condition(&format!("job/{job}"), "Complete", "True");
        t.kubectl(&format!("logs job/{job} -c payout"))
    });
    // Midnight may fall between the two.
    let keys = BTreeSet::from_iter(results.iter().map(|result| result.split_once(": paid by ").unwrap().0));
    assert_eq!(BTreeSet::from_iter(&results).len(), keys.len(), "{results:?}");
    let runs = t.singleton("runs").success();
    assert!(keys.iter().all(|key| key.starts_with("payout 20") && runs.contains(key)), "{runs}");
    assert!(t.pods().iter().all(|pod| pod.role.is_empty()));
}

#[test]
fn the_python_client_uses_state_a_lock_and_a_key() {
    let t = Scenario::shared();
    let agent = t.pod(&t.start(&App::gate("python").replicas(1)).pod).init();
    let python = |args: &str| {
        let mut command = t.command("python3", &format!("-B {args}"));
        command.env("SINGLETON_API", "http://127.0.0.1:9748").env("PYTHONPATH", "examples");
        agent.on_its_network(|| Output::of(command, ""))
    };
    python("examples/client.py").fails_with("Refused: 403");
    t.bind_role("user", "default");
    wait_for("the role to take effect", || {
        python(r#"-c 'import client; client.Agent().once("probe", lambda _: b"")'"#).code == Some(0)
    });
    let printed = [(); 2].map(|()| python("examples/client.py").success());
    assert_eq!(printed[0], "starts: 2\ninvoice: 1001\nonce: migrated at start 2\n");
    assert_eq!(printed[1], "starts: 3\ninvoice: 1002\nonce: migrated at start 2\n");

    // The agent would renew for ever what a dead caller had held.
    python(r#"-c 'import client, os; client.Agent().once("crash", lambda _: os._exit(1))'"#);
    t.singleton("once crash --wait 30s -- true").fails_with("was interrupted");
    python(r#"-c 'import client; client.Agent().once("raise", lambda _: 1 / 0)'"#).fails_with("ZeroDivision");
    t.singleton("once raise --wait 30s -- true").fails_with("was interrupted");
}
