//! A lost node costs a guarded app seconds, while a plain one stays down until someone steps in.

use super::{Lineup, python};
use crate::support::*;

#[test]
fn a_lone_server_is_back_from_a_lost_node_long_before_a_plain_one() {
    let t = Scenario::alone();
    let [Pod { node: spared, .. }, Pod { node, .. }] = t.spread_operator();
    let lineup = Lineup::start(&t, |name| python(name, 1).preferring(&node), &[1]);
    assert!(t.pods().iter().all(|pod| pod.node == node));
    t.wait_operator_witness("guarded-1");
    let [plain, guarded] = ["plain", "guarded-1"].map(|app| Clients::start(&t, &spared, app, millis(50)));

    t.power_off(&node);
    let guarded = guarded.finish();
    // Without this the plain one would wait for another five minutes.
    t.kubectl(&format!("taint node {node} node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"));
    let outcomes = [plain.finish(), guarded];
    t.report("a lost node, for a plain app and a guarded one", &outcomes);
    assert!(outcomes[1].pause < outcomes[0].pause.min(secs(15)), "{outcomes:#?}");
    lineup.assert_explained(&format!("node {node} was lost"), &outcomes);
}
