//! What it costs to guard a stock image: `adopt`, and reading its entrypoint at each pod's start.

use crate::report::{Report, Times, timed};
use crate::support::programs::server;
use crate::support::*;

const ROUNDS: usize = 3;

pub fn measure(report: &mut Report) {
    let t = &Scenario::exclusive();
    let stock = |name: &str| server(name, "prom/pushgateway:stock", 9091, "/-/ready");
    let start = |app: &App| {
        timed(|| {
            t.deploy(app);
            t.wait_rolled_out(&app.owner_name());
        })
    };
    // Every node has the image from here on.
    start(&stock("pull").plain().replicas(3).spread());
    let starts = |kind: &str, change: &dyn Fn(App) -> App| -> Times {
        (0..ROUNDS).map(|round| start(&change(stock(&format!("{kind}-{round}"))))).collect()
    };
    let plain = starts("plain", &App::plain);
    let named = starts("named", &|app| app.container(json!({"command": ["/bin/pushgateway"]})));
    let read = starts("read", &|app| app);
    let ours = format!("entrypoint read from the registry: {read}<br>with a `command`: {named}");
    report.row("A new Deployment of Pushgateway, until it is available", ours, &format!("plain: {plain}"));

    let adopt = |round| timed(|| drop(t.singleton(&format!("adopt deploy/plain-{round}")).success()));
    report.row("`adopt` of that Deployment", (0..ROUNDS).map(adopt).collect::<Times>(), "");
}
