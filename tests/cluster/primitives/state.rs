use super::assert_exits;
use crate::support::*;

#[test]
fn bytes_are_kept_exactly_and_a_refused_write_changes_nothing() {
    let t = Scenario::alone();
    let user = t.user("user");
    let run = |script: &str| user.run(script).success();
    assert_eq!(run("singleton state get doc"), "");
    run("head -c 524288 /dev/urandom >a; head -c 524288 /dev/urandom >b");
    run("singleton state set doc --schema 7 <a && singleton state set doc --schema 8 --if-version 1 <b");
    assert_exits(&user.run("(cat a; echo) | singleton state set doc"), 1, "over the limit of 524288 bytes");
    assert_exits(&user.run("singleton state set doc --if-version 1 <a"), 1, "is at version 2, not 1");
    let token = run("singleton lock doc -- printenv SINGLETON_TOKEN");
    for writer in ["", "singleton lock doc --"] {
        assert_exits(
            &user.run(&format!("{writer} singleton state set doc <a --token {token}")),
            1,
            "is stale",
        );
    }
    let outsider = "singleton lock doc -- env -u SINGLETON_TOKEN singleton state set doc <a";
    assert_exits(&user.run(outsider), 1, "belongs to");
    run("singleton state get doc | cmp - b && singleton state get doc --previous | cmp - a");

    // The flags of `lock` reach the `state` inside it.
    let built = singleton_path();
    t.singleton(&format!("lock doc -- {built} state restore")).success();
    run("singleton state get doc | cmp - a");
    let details: Value = serde_json::from_str(&run("singleton state get doc -o json")).unwrap();
    assert_eq!((&details["version"], &details["schema"]), (&json!(3), &json!(7)));
}

#[test]
fn only_the_active_pod_writes_and_its_rights_end_at_its_own_state() {
    let t = Scenario::shared();
    let app = App::gate("keeper").busybox().pod(json!({"automountServiceAccountToken": false}));
    let a = t.start(&app);
    let standby = t.standbys("keeper").remove(0);
    // As `kubectl exec` would, but it also works in a pod that is cut off.
    let exec = |pod: &str, args: &str, input: &str| {
        let mut command = t.command(singleton_path(), args);
        command.env("SINGLETON_API", "http://127.0.0.1:9748").env("SINGLETON_NAME", "keeper");
        t.pod(pod).init().on_its_network(|| Output::of(command, input))
    };
    exec(&a.pod, "state set", "first").success();
    exec(&standby.name, "state set", "standby").fails_with("this pod is a standby");
    assert_eq!(exec(&standby.name, "state get", "").success(), "first");
    Output::of(t.singleton_command("state set keeper"), "outsider").fails_with("belongs to");
    t.singleton("lock keeper -- true").fails_with("taken by a SingletonWorkload");

    let account = format!("--as system:serviceaccount:{}:default", t.namespace);
    let may =
        |request: &str| t.try_kubectl(&format!("auth can-i {request} {account}")).stdout.trim() == "yes";
    assert!(may("patch singletonstates/keeper"));
    for request in
        ["get singletonstates/other", "create singletonstates/other", "patch leases/other", "create leases"]
    {
        assert!(!may(request), "{request}");
    }

    t.singleton("handoff keeper").success();
    let b = t.wait_successor(&a);
    exec(&b.pod, &format!("state set --token {}", a.token), "stale").fails_with("is stale");
    assert_eq!(exec(&b.pod, "state get", "").success(), "first");
    t.wait_witnesses(&app, 1);
    t.cut_api(&t.pod(&b.pod));
    let away = exec(&b.pod, "state get", "");
    assert_exits(&away, 0, "last known value");
    assert_eq!(away.stdout, "first");
    exec(&b.pod, "state set", "unsent").fails_with("State keeper");
}
