//! The controller and the plugin, with large workloads and with many.

use std::thread;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::rbac::v1::RoleBinding;
use kube::core::PartialObjectMeta;
use kube::runtime::watcher;
use kube::{Api, ResourceExt};
use singleton_operator::store::kubernetes::record_of;

use crate::paper_pods::{self, for_each};
use crate::recorder::Recorder;
use crate::report::{Report, Times, span, timed};
use crate::support::*;
use crate::usage::{cpu_time, status_mib};

const ROUNDS: usize = 21;
const UNRELATED_PODS: usize = 10_000;
const SIMULTANEOUS: usize = 100;
/// Lets the controller finish marking pods, as it would during a pod's grace period.
const REST: Duration = Duration::from_millis(400);

struct Fleet<'a> {
    t: &'a Scenario,
    promotions: Recorder<PartialObjectMeta<core::Pod>>,
}

pub fn measure(report: &mut Report) {
    let t = &Scenario::exclusive();
    let active = watcher::Config::default().labels("singleton.rs/role=active");
    let fleet =
        Fleet { t, promotions: Recorder::start(t, Api::default_namespaced(t.client.clone()), active) };
    paper_pods::with_node(t, || {
        for pods in [3, 50] {
            let group = format!("of-{pods}");
            fleet.start(&group, 1, pods);
            let measure = format!("Label mode, the kubelet's report to promotion, {pods} pods");
            report.row(&measure, fleet.handoffs(&format!("{group}-0")), "");
            t.delete(&format!("sw/{group}-0"));
        }
        for_each(UNRELATED_PODS, |index| paper_pods::create_pending(t, &format!("other-{index}"), "other"));
        for workloads in [100, 1000] {
            fleet.measure(report, workloads);
            for_each(workloads, |index| t.delete(&format!("sw/in-{workloads}-{index}")));
            wait_up_to(secs(300), "the workloads to go", || t.list("sw").is_empty());
        }
        for workloads in [100, 1000] {
            let measure =
                format!("{workloads} `Gate` workloads of one pod, until each pod may claim its Lease");
            report.row(&measure, span(admit(t, workloads)), "");
        }
    });
}

/// From creating the first workload and its pod, which the webhook guards, until each pod is in its line and has
/// the right to write its Lease. No agent runs in them, so none claims.
fn admit(t: &Scenario, workloads: usize) -> Duration {
    let leases = Recorder::<Lease>::start(t, Api::default_namespaced(t.client.clone()), Default::default());
    let bindings =
        Recorder::<RoleBinding>::start(t, Api::default_namespaced(t.client.clone()), Default::default());
    let (group, began) = (format!("gate-{workloads}-"), now());
    for_each(workloads, |index| {
        let app = App::gate(&format!("{group}{index}"));
        t.create("sw", &app.workload_manifest());
        paper_pods::create_guarded(t, &app.name);
    });
    let listed = leases.nth_object(began, workloads, "every line", |lease| {
        lease.name_any().contains(&group) && record_of(lease).is_ok_and(|record| !record.line.is_empty())
    });
    let granted = bindings.nth_object(began, workloads, "every grant", |binding| {
        binding.name_any().contains(&group) && binding.subjects.is_some()
    });
    listed.max(granted) - began
}

impl Fleet<'_> {
    fn measure(&self, report: &mut Report, workloads: usize) {
        let (t, group) = (self.t, format!("in-{workloads}"));
        let operator = [t.operator_leader().init().pid];
        let before = cpu_time(&operator);
        let started = self.start(&group, workloads, 3);
        let work = cpu_time(&operator) - before;
        let wrote =
            |period| t.requests_during(|| thread::sleep(period)).into_iter().filter(Request::is_write);
        wait_for("the controller to finish", || wrote(secs(1)).count() == 0);
        let idle_writes = wrote(secs(10)).filter(|request| request.resource != "leases").count();
        let handoffs = self.handoffs(&format!("{group}-0"));
        let together = self.fail_together(&group);
        let peak = status_mib(&operator, "VmHWM:");
        let [status, doctor] = ["status -A", "doctor -A"].map(|verb| {
            let run = |_| timed(|| assert_ne!(Output::of(t.command(singleton_path(), verb), "").stdout, ""));
            (0..3).map(run).collect::<Times>()
        });

        let ours = [
            format!("all active in {}, for {} of the operator's CPU", span(started), span(work)),
            format!("{peak:.0} MiB at the peak"),
            format!("{idle_writes} pod or status writes in 10 idle seconds"),
            format!("one handoff {handoffs}"),
            format!("{SIMULTANEOUS} failovers at once in {}", span(together)),
            format!("`status -A` {status}"),
            format!("`doctor -A` {doctor}"),
        ];
        let measure = format!("{workloads} workloads of 3 pods, among {UNRELATED_PODS} other pods");
        report.row(&measure, ours.join("<br>"), "");
    }

    /// From creating the first SingletonWorkload until each has an active pod. The pods are there already.
    fn start(&self, group: &str, workloads: usize, pods: usize) -> Duration {
        for_each(workloads * pods, |index| {
            let app = format!("{group}-{}", index / pods);
            paper_pods::create_ready(self.t, &format!("{app}-{}", index % pods), &app);
        });
        let began = now();
        for_each(workloads, |index| {
            drop(self.t.create("sw", &App::labelled(&format!("{group}-{index}")).workload_manifest()))
        });
        self.promoted(began, workloads, &[]) - began
    }

    /// When the last of `count` pods, none of them `old`, was first seen active.
    fn promoted(&self, since: Duration, count: usize, old: &[String]) -> Duration {
        self.promotions.nth_object(since, count, "the promotions", |pod| !old.contains(&pod.name_any()))
    }

    fn active_pod(&self, app: &str) -> String {
        self.promotions.after(Duration::ZERO, |seen| {
            seen.iter().rev().find(|(_, pod)| pod.labels()["app"] == app).unwrap().1.name_any()
        })
    }

    fn handoffs(&self, app: &str) -> Times {
        let round = |round| {
            let old = self.active_pod(app);
            self.t.delete(&format!("pod/{old}"));
            paper_pods::create_ready(self.t, &format!("{app}-new-{round}"), app);
            thread::sleep(REST);
            let sent = now();
            paper_pods::report_stopped(self.t, &old);
            let reported = now();
            let gap = self.promoted(sent, 1, std::slice::from_ref(&old)).saturating_sub(reported);
            self.t.force_delete(&format!("pod/{old}"));
            gap
        };
        (0..ROUNDS).map(round).collect()
    }

    fn fail_together(&self, group: &str) -> Duration {
        let old: Vec<_> =
            (0..SIMULTANEOUS).map(|index| self.active_pod(&format!("{group}-{index}"))).collect();
        for_each(SIMULTANEOUS, |index| self.t.delete(&format!("pod/{}", old[index])));
        thread::sleep(10 * REST);
        let began = now();
        for_each(SIMULTANEOUS, |index| paper_pods::report_stopped(self.t, &old[index]));
        self.promoted(began, SIMULTANEOUS, &old) - began
    }
}
