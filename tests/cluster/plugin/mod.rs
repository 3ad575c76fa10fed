//! `kubectl singleton`, as someone on call uses it.

pub mod doctor;
mod habits;
mod logs;

use std::fs;

use crate::gitops::argo_health;
use crate::support::*;

/// The value after `NAME:` in the detailed status.
fn field<'a>(status: &'a str, name: &str) -> &'a str {
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.unwrap_or_else(|| panic!("no {name} in:\n{status}")).trim()
}

#[test]
fn status_follows_a_handoff_a_suspension_and_a_resumption() {
    let t = Scenario::shared();
    let (app, user) = (App::gate("web").args("--drain 1"), t.shell(json!({})));
    let first = t.start(&app);
    let (holder, standby) = (t.pod(&first.pod), t.standbys("web").remove(0));
    let status = |flags: &str| user.run(&format!("kubectl singleton status {flags}")).success();
    t.wait_reason("web", "Ready", "Active");
    wait_for("a witness in the status", || t.status("web")["witnesses"].is_array());

    let detail = status("web");
    assert_eq!(field(&detail, "Active"), format!("{} on node {}", holder.name, holder.node));
    assert_eq!(field(&detail, "Token"), first.token.to_string());
    assert_eq!([field(&detail, "Next in line"), field(&detail, "Witnesses")], [&standby.name; 2]);
    assert_eq!(field(&detail, "Lost node"), "a witness takes over after 4s");
    assert_eq!(field(&detail, "API outage"), "the holder runs on for up to 5m");
    assert!(status("-o wide").contains(&first.token.to_string()) && status("").contains(&first.pod));
    for flags in ["sw/web -o json", "web -oyaml", "--output=json"] {
        assert_eq!(objects(&status(flags))[0]["status"]["activePod"], first.pod, "{flags}");
    }
    // Other tests' workloads decide the exit code here.
    let everywhere = user.run("kubectl singleton status -A -n default").stdout;
    assert!(
        everywhere.lines().any(|row| row.starts_with(&t.namespace) && row.contains(&first.pod)),
        "{everywhere}"
    );
    assert_eq!(argo_health(&t.get("sw/web")), "Healthy");

    let _watch = Background(user.command("exec singleton status --watch >watched").spawn().unwrap());
    let watched = |text: &str| {
        wait_for(&format!("{text} to be watched"), || {
            fs::read_to_string(user.file("watched")).is_ok_and(|rows| rows.contains(text))
        })
    };
    watched(&first.pod);
    user.run("kubectl singleton handoff web").success();
    let second = t.wait_successor(&first);
    watched(&second.pod);
    t.wait_reason("web", "Ready", "Active");
    let detail = status("web");
    let handoff: Vec<_> = detail.lines().last().unwrap().split_whitespace().collect();
    assert_eq!(handoff[1..4], [&first.pod, &second.pod, "Requested"], "{detail}");
    assert!(handoff[4].ends_with('s'), "{detail}");

    user.run("kubectl singleton suspend web").success();
    let returned = now();
    watched("Suspended");
    assert!(field(&status("web"), "To resume").starts_with("kubectl singleton resume web"));
    assert_eq!(argo_health(&t.get("sw/web")), "Suspended");
    user.run("kubectl singleton suspend web").success();
    assert!(t.journal("web").terms.iter().all(|term| term.end < returned), "a process outlived `suspend`");

    user.run("kubectl singleton resume web").success();
    assert_eq!(field(&status("web"), "Token"), t.wait_successor(&second).token.to_string());
}

#[test]
fn a_blocked_workload_comes_with_the_command_that_unblocks_it() {
    let t = Scenario::shared();
    let user = t.shell(json!({}));
    let first = t.start(&App::labelled("job"));
    // Its Lease can no longer be read.
    t.annotate("lease/job", "singleton.rs/record", "{");
    t.wait_reason("job", "Blocked", "LeaseUnreadable");
    assert_eq!(argo_health(&t.get("sw/job")), "Degraded");

    let [table, detail] = ["", "job"].map(|name| user.run(&format!("kubectl singleton status {name}")));
    assert_eq!([table.code, detail.code], [Some(3); 2]);
    assert_eq!(field(&detail.stdout, "State"), "Blocked (LeaseUnreadable)");
    let cause = field(&detail.stdout, "Cause");
    assert!(table.stdout.contains(cause), "{table:#?}");
    doctor::wait_finding(&user, "job", "error Blocked");
    user.run("kubectl singleton suspend job --timeout 1s").fails_with("the change stands");
    user.run("kubectl singleton resume job --no-wait").success();

    user.run(cause.split('`').nth(1).expect("a command")).success();
    wait_for("the workload to be Ready", || user.run("singleton status job").code == Some(0));
    t.assert_undisturbed(&first, secs(0));
}
