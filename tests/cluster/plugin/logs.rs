//! `logs` and `exec`, which find the active pod.

use std::fs;

use crate::support::*;

/// Numbers its lines, so that one that is lost or repeated shows.
const COUNTER: &str = r#"trap 'echo "$SINGLETON_TOKEN stopped"; exit' TERM
n=0; while :; do echo "$SINGLETON_TOKEN $n"; n=$((n + 1)); sleep 0.2 & wait; done"#;

#[test]
fn logs_and_exec_follow_the_role() {
    let t = Scenario::shared();
    let (user, viewer) = (t.shell(json!({})), t.shell_with_role("view"));
    let helper = json!({
        "name": "helper", "image": "localhost/test-app:busybox", "imagePullPolicy": "Never",
        "command": ["sh", "-c", "echo helping; trap exit TERM; sleep 3600 & wait"],
    });
    let app = App::gate("web").busybox().container(json!({"command": ["sh", "-c", COUNTER]}));
    let app = app.spec(json!({"container": "app"})).pod(json!({"containers": [helper]}));
    // kubectl would choose the helper.
    t.deploy(&app.metadata(json!({"annotations": {"kubectl.kubernetes.io/default-container": "helper"}})));
    t.wait_rolled_out("deployment/web");
    let settled = || {
        wait_for("an active pod and a standby", || {
            let status = t.status("web");
            let is_ready = t.condition("sw/web", "Ready")["status"] == "True" && status["standbys"] == 1;
            let active = (status["activePod"].as_str()?.to_owned(), status["token"].as_u64()?);
            (is_ready && t.record("web")["token"] == active.1).then_some(active)
        })
    };
    let (first, token) = settled();

    let shown = wait_for("a line", || {
        Some(viewer.run("singleton logs web")).filter(|shown| shown.stdout.contains(&format!("{token} 0\n")))
    });
    assert_eq!(shown.stderr, format!("==> pod {first} is active with token {token}\n"));
    assert_eq!(user.run("singleton logs sw/web -c helper").success(), "helping\n");
    let last = user.run("singleton logs web --tail 1 --timestamps").success();
    assert!(last.lines().count() == 1 && last.contains(&format!("Z {token} ")), "{last}");
    user.run("singleton logs web -f -c absent").fails_with("it has app, helper");
    user.run("singleton logs web -f | head -n 1").success();
    let standby = t.standbys("web").remove(0);
    wait_for("the standby's log to name the active pod", || t.logs(&standby.name).contains(&first));

    let script = r#"sh -c 'echo $SINGLETON_POD_NAME "$(cat)"; exit 7'"#;
    let ran = user.run(&format!("echo input | kubectl singleton exec web -i -- {script}"));
    assert_eq!((ran.code, ran.stdout), (Some(7), format!("{first} input\n")));
    let elsewhere =
        "mv kubeconfig moved; singleton --kubeconfig moved exec web -- hostname; mv moved kubeconfig";
    assert_eq!(user.run(elsewhere).success().trim(), first);
    user.run("PATH=. singleton exec web -- true").fails_with("cannot run kubectl");

    // A viewer may not read the Lease, and so goes by the status.
    let shells = [&user, &viewer];
    let follow = |shell: &Shell| shell.command("exec singleton logs web -f >log 2>notes").spawn().unwrap();
    let followers = shells.map(|shell| Background(follow(shell)));
    let followed = |shell: &Shell, file| fs::read_to_string(shell.file(file)).unwrap_or_default();
    let mut tokens = Vec::new();
    let mut wait_followed = || {
        let (pod, token) = settled();
        for shell in shells {
            wait_for("the active pod's lines", || followed(shell, "log").contains(&format!("{token} 3\n")));
            assert!(followed(shell, "notes").contains(&format!("pod {pod} is active with token {token}\n")));
        }
        tokens.push(token);
        pod
    };
    wait_followed();
    user.run("singleton handoff web").success();
    let second = wait_followed();
    t.delete(&format!("pod/{second}"));
    t.wait_gone(&format!("pod/{second}"));
    let third = wait_followed();
    user.run("singleton suspend web").success();
    for verb in ["logs web", "exec web -- true"] {
        user.run(&format!("singleton {verb}"))
            .fails_with(&format!("nobody is active. Pod {third} was active last"));
    }
    user.run("singleton resume web").success();
    wait_followed();

    t.delete("sw/web");
    for (shell, mut follower) in shells.into_iter().zip(followers) {
        assert_eq!(wait_for("the follower to end", || follower.0.try_wait().unwrap()).code(), Some(1));
        assert!(followed(shell, "notes").ends_with("SingletonWorkload web was deleted\n"));
        let log = followed(shell, "log");
        let mut lines = log.lines().filter_map(|line| {
            let (token, text) = line.split_once(' ')?;
            Some((token.parse::<u64>().ok()?, text))
        });
        for token in &tokens {
            for (number, line) in lines.by_ref().take_while(|line| *line != (*token, "stopped")).enumerate() {
                assert_eq!(line, (*token, number.to_string().as_str()), "{log}");
            }
        }
        assert_eq!(lines.next(), None, "{log}");
    }
}
