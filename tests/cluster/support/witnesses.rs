//! Putting a guarded workload into a known position before a fault.

use std::net::{IpAddr, UdpSocket};

use super::{App, OPERATOR_NAMESPACE, Pod, Scenario, Term, Value, wait_for};

impl Scenario {
    /// Waits until the Lease lists this many witnesses, not counting the operator.
    #[track_caller]
    pub fn wait_witnesses(&self, app: &App, count: usize) {
        let operators: Vec<_> = self.operator_pods().into_iter().map(|pod| Value::from(pod.uid)).collect();
        wait_for(&format!("{count} witnesses of {}", app.name), || {
            let record = self.record(&app.name);
            let listed = record["terms"]["witnesses"].as_array().into_iter().flatten();
            let listed = listed.filter(|uid| !operators.contains(uid)).count();
            record["holder"]["held"].is_object() && listed == count
        });
    }

    /// Waits until a replica of the operator is a witness of the app, and returns it.
    #[track_caller]
    pub fn wait_operator_witness(&self, app: &str) -> Pod {
        wait_for(&format!("the operator to witness {app}"), || {
            let witnesses = self.status(app)["witnesses"].as_array()?.clone();
            let is_witness = |pod: &Pod| !pod.terminating && witnesses.contains(&pod.name.as_str().into());
            self.operator_pods().into_iter().find(is_witness)
        })
    }

    /// Gets the operator's replicas onto two nodes, and returns the elected one and the other.
    pub fn spread_operator(&self) -> [Pod; 2] {
        wait_for("the operator's replicas to be on two nodes", || {
            self.scale_operator(2);
            let leader = self.operator_leader();
            let other = self.operator_pods().into_iter().find(|pod| pod.uid != leader.uid)?;
            if other.node == leader.node {
                self.delete(&format!("{OPERATOR_NAMESPACE}/{}", other.object()));
            }
            (other.node != leader.node).then_some([leader, other])
        })
    }

    /// Sends one packet to the pod, from its own node.
    pub fn send_udp(&self, pod: &Pod, port: u16, bytes: &[u8]) {
        let ip: IpAddr = pod.ips[0].parse().unwrap();
        let send = || {
            self.place.cluster.enter_host(&pod.node);
            UdpSocket::bind(if ip.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?.send_to(bytes, (ip, port))
        };
        std::thread::scope(|threads| threads.spawn(send).join().unwrap()).unwrap();
    }

    /// Deploys the apps together, and waits until each is settled.
    #[track_caller]
    pub fn start_all<const N: usize>(&self, apps: &[App; N]) -> [Term; N] {
        apps.iter().for_each(|app| self.deploy(app));
        apps.each_ref().map(|app| self.wait_settled(app))
    }

    /// Hands the role to the app's pod on `node`, unless it is there already.
    #[track_caller]
    pub fn move_holder_to(&self, app: &App, node: &str) -> Term {
        let term = self.wait_settled(app);
        let pod =
            self.pods_of(&app.name).into_iter().find(|pod| pod.node == node).expect("a pod on that node");
        if pod.name == term.pod {
            return term;
        }
        self.singleton(&format!("handoff {} --to {}", app.name, pod.name)).success();
        self.wait_successor(&term);
        self.wait_settled(app)
    }
}
