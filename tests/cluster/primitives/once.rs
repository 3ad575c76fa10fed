use super::{Job, assert_exits, example, lines};
use crate::support::*;

fn outcomes(t: &Scenario, key: &str) -> Vec<Value> {
    let run: Value = serde_json::from_str(&t.singleton(&format!("runs '{key}' -o json")).success()).unwrap();
    run["attempts"].as_array().unwrap().iter().map(|attempt| attempt["status"].clone()).collect()
}

#[test]
fn a_hundred_racers_on_one_key_run_it_once() {
    let t = Scenario::alone();
    let user = t.user("user");
    let race = "sh -c 'read go; exec singleton once key -- sh -c \"echo $$ | tee -a ran; sleep 0.05\"'";
    let mut racers: Vec<_> = (0..100).map(|_| Job::start(&user, race)).collect();
    racers.iter_mut().for_each(|racer| racer.type_line("go"));
    let answers: Vec<_> =
        racers.iter_mut().map(|racer| (racer.line(), racer.child.wait().unwrap())).collect();
    let ran = lines(&t, "ran");
    assert_eq!(ran.len(), 1);
    assert!(answers.iter().all(|(result, status)| *result == ran[0] && status.success()), "{answers:?}");
    assert_eq!(outcomes(&t, "key"), ["succeeded"]);
}

#[test]
fn a_run_of_five_lease_durations_stays_the_only_one() {
    let t = Scenario::shared();
    let user = t.user("user");
    let once =
        |flags| format!("singleton once long --lease 6s {flags} -- sh -c 'echo $$ | tee -a ran; read go'");
    let mut winner = Job::start(&user, &once(""));
    let result = winner.line();
    let mut waiters = ["", "--retry"].map(|flags| Job::start(&user, &once(flags)));
    holds_for(secs(30), "others are turned away", || user.run(&once("--retry --wait 0s")).code == Some(75));
    winner.type_line("go");
    for waiter in &mut waiters {
        assert_eq!((&waiter.line(), waiter.exit_code()), (&result, Some(0)));
    }
    assert_eq!((winner.exit_code(), lines(&t, "ran")), (Some(0), vec![result]));
}

#[test]
fn a_replacement_pod_waits_for_the_terminating_one_and_does_not_repeat_it() {
    const WORK: &str = r#"
        trap 'until [ -e /journal/drained ]; do sleep 0.1; done; echo stop >>/journal/work; exit 1' TERM
        echo start >>/journal/work
        while :; do sleep 0.1; done
    "#;
    let t = Scenario::shared();
    t.apply(&example(&t, "cronjob.yaml").replace("0 * * * *", "0 0 29 2 *"));
    let mut job = t.get("cronjob/payout")["spec"]["jobTemplate"].take();
    job["metadata"] = json!({"name": "migrate"});
    let pod = &mut job["spec"]["template"]["spec"];
    pod["terminationGracePeriodSeconds"] = 120.into();
    let journal = json!({"name": "journal", "hostPath": {"path": t.directory}});
    pod["volumes"].as_array_mut().unwrap().push(journal);
    let container = &mut pod["containers"][0];
    container["command"] = json!(["/.singleton/singleton", "once", "migrate", "--", "sh", "-c", WORK]);
    container["volumeMounts"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "journal", "mountPath": "/journal"}));
    t.create("job", &job);

    wait_for("the work to start", || !lines(&t, "work").is_empty());
    let first = t.pods().remove(0);
    t.delete(&first.object());
    let asks = |pod: &Pod| pod.processes().iter().any(|process| process.command.contains("once migrate"));
    let second =
        wait_for("the replacement", || t.pods().into_iter().find(|pod| pod.uid != first.uid && asks(pod)));
    holds_for(secs(2), "the replacement waits", || asks(&first) && asks(&second));
    std::fs::write(t.directory.join("drained"), "").unwrap();
    let code = wait_for("the replacement's exit", || {
        t.pod(&second.name).json["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"].as_u64()
    });
    assert_eq!((code, lines(&t, "work")), (76, vec!["start".into(), "stop".into()]));
    assert_eq!(outcomes(&t, "migrate"), ["interrupted"]);
}

#[test]
fn an_unknown_outcome_stands_until_it_is_retried_resolved_or_forgotten() {
    let t = Scenario::shared();
    let user = t.user("user");
    assert_exits(&user.run("singleton once k -- no-such-program"), 127, "cannot run");
    assert_exits(&user.run("singleton runs k"), 1, "there is no run");
    assert_exits(&user.run("singleton once k --lease 3s -- sh -c 'kill -9 $PPID; sleep 600'"), 76, "");
    assert_exits(&user.run("singleton once k -- touch ran"), 76, "was interrupted");
    assert_exits(&user.run("singleton once k --retry -- sh -c 'echo no funds; exit 4'"), 4, "");
    let replayed = user.run("singleton once k -- touch ran");
    assert_exits(&replayed, 4, "--retry runs it again");
    assert_eq!(replayed.stdout, "no funds\n");
    user.run("singleton runs k --resolve succeeded && singleton once k --retry -- touch ran").success();
    assert_eq!(outcomes(&t, "k"), ["interrupted", "succeeded"]);
    assert!(t.user("auditor").run("singleton runs").success().contains("succeeded (resolved by"));
    assert!(!t.directory.join("ran").exists());

    user.run("singleton runs k --forget").success();
    let [whole, saved] = [(); 2].map(|()| user.run("singleton once k -- seq 20000"));
    assert_exits(&saved, 0, "only the first 65536 bytes");
    assert!(whole.stdout.ends_with("20000\n") && whole.stdout[..65536] == saved.stdout);
    assert_eq!(user.run("singleton once K -- echo other").success(), "other\n");
}

#[test]
fn a_signal_to_the_whole_group_interrupts_and_only_finished_runs_expire() {
    let t = Scenario::shared();
    let user = t.user("user");
    let work =
        r#"trap "exit 1" TERM; kill -TERM -$(cut -d" " -f5 /proc/$PPID/stat); while :; do sleep 0.1; done"#;
    assert_eq!(
        user.run(&format!("setsid -w singleton once cut --expire 1s -- sh -c '{work}'")).code,
        Some(1)
    );
    assert_exits(&user.run("singleton once done --expire 1s -- singleton state get"), 1, "no state");
    wait_for("the finished run to expire", || user.run("singleton runs done").code != Some(0));
    user.run("singleton runs --prune").success();
    assert_eq!(
        t.list("lease").len(),
        2,
        "what is left is the interrupted run and the time of the last sweep"
    );
    assert_eq!(outcomes(&t, "cut"), ["interrupted"]);
}
