//! A Gate standby passes connections on, and gets out of the app's way.

use crate::support::*;

#[test]
fn every_pod_answers_for_the_active_one() {
    let t = Scenario::shared();
    let app = App::gate("web").http().replicas(3);
    let a = t.start(&app);
    let all_answer_for = |term: &Term| {
        wait_for("the app to listen", || t.journal("web").find(&term.pod, "listening"));
        for ip in t.pods().iter().flat_map(|pod| &pod.ips) {
            assert_eq!(t.http_get(ip, 8080, "/"), Some(format!("{} {}\n", term.pod, term.token)), "at {ip}");
        }
    };
    all_answer_for(&a);
    for standby in t.standbys("web") {
        // Port 8080 is 1F90. Any socket left on it would keep an app without SO_REUSEADDR from binding.
        let table = format!("/proc/{}/net/tcp6", standby.init().pid);
        let on_port =
            |line: &&str| line.split_whitespace().nth(1).is_some_and(|local| local.ends_with(":1F90"));
        let sockets = || std::fs::read_to_string(&table).unwrap().lines().filter(on_port).count();
        wait_up_to(secs(5), "only the listener to be left", || sockets() == 1);
    }
    t.singleton("handoff web").success();
    t.wait_successor(&a);
    all_answer_for(&t.wait_settled(&app));
    assert!(t.pods().iter().all(|pod| pod.restarts == 0));
}
