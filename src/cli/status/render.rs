//! A workload's status as text.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::DynamicObject;

use crate::api::conditions::{BLOCKED, PROGRESSING, READY, Reason, SERVICE_ROUTED};
use crate::api::{Fencing, Mode, SingletonWorkloadSpec, SingletonWorkloadStatus};
use crate::cli::output::{Colour, Palette, describe, inert, table};
use crate::cli::workloads::decode;

const NONE: &str = "<none>";

/// A workload, and what its conditions come to.
pub struct Entry {
    namespace: String,
    name: String,
    /// Missing if the object cannot be decoded.
    spec: Option<SingletonWorkloadSpec>,
    status: SingletonWorkloadStatus,
    state: State,
    cause: String,
}

#[derive(PartialEq)]
enum State {
    Ready,
    Suspended,
    Blocked(String),
    NotReady(String),
}

impl Entry {
    pub fn of(object: &DynamicObject) -> Self {
        let decoded = decode(object);
        let status = decoded.as_ref().ok().and_then(|workload| workload.status.clone()).unwrap_or_default();
        let current = status.observed_generation == object.metadata.generation;
        let (state, cause) = match (&decoded, status.holding(BLOCKED), status.condition(READY)) {
            (Err(error), ..) => (State::Blocked(Reason::Invalid.to_string()), describe(error)),
            (_, Some(blocked), _) => (State::Blocked(blocked.reason.clone()), blocked.message.clone()),
            (_, _, Some(ready)) if current => match ready.reason.clone() {
                _ if ready.status == "True" => (State::Ready, String::new()),
                reason if reason == Reason::Suspended.to_string() => (State::Suspended, String::new()),
                reason => (State::NotReady(reason), ready.message.clone()),
            },
            _ => (
                State::NotReady("Unobserved".into()),
                "the controller has not seen the latest spec. If that lasts, run `kubectl singleton doctor`"
                    .into(),
            ),
        };
        Self {
            namespace: object.namespace().unwrap_or_default(),
            name: object.name_any(),
            spec: decoded.ok().map(|workload| workload.spec),
            status,
            state,
            cause,
        }
    }

    pub fn add_cause(&mut self, first: &str) {
        self.cause = format!("{}. {first}", self.cause);
    }

    pub fn is_as_wanted(&self) -> bool {
        matches!(self.state, State::Ready | State::Suspended)
    }

    fn mode(&self) -> String {
        self.spec.as_ref().map_or("<unknown>".into(), |spec| format!("{:?}", spec.mode))
    }

    /// What the mode and the timings in force promise now.
    fn guarantees(&self) -> Vec<(&'static str, String)> {
        let Some(spec) = &self.spec else { return Vec::new() };
        let status = &self.status;
        let exclusion = match (spec.mode, spec.fencing()) {
            _ if status.weak_fence.is_some() => "weakened: a starved or frozen app may outlive its Lease",
            (Mode::Gate, _) => "never two processes",
            (Mode::Label, Fencing::RoutingOnly) => "none: the label moves at once, and two pods may act",
            _ => "never two pods that were told they are active",
        };
        // Only a replica of the operator is a witness without being in the line.
        let by_operator = status.witnesses.iter().any(|witness| !status.line.contains(witness));
        let is_witnessed = !status.witnesses.is_empty() && status.failover_time != status.outage_tolerance;
        let lost_node = match (spec.mode, spec.fencing(), status.failover_time) {
            _ if status.active_pod.is_none() => None,
            (.., Some(wait)) if by_operator && is_witnessed => {
                Some(format!("the operator frees the role for a new pod after {}", span(wait.into())))
            }
            (.., Some(wait)) if !is_witnessed && (status.line.is_empty() || !status.witnesses.is_empty()) => {
                Some(format!(
                    "no witness on another node would notice, so the role is free only after {}",
                    span(wait.into())
                ))
            }
            _ if status.line.is_empty() => Some("nobody can take over until a new pod runs".into()),
            (Mode::Label, Fencing::RoutingOnly, _) => Some("the label moves once the pod is unready".into()),
            (Mode::Label, Fencing::Strict, _) => {
                Some("waits for the kubelet or an out-of-service taint".into())
            }
            (Mode::Label, ..) => {
                Some("waits for the kubelet, an out-of-service taint or the Node's deletion".into())
            }
            (.., wait) => wait.map(|wait| {
                let who = if status.witnesses.is_empty() { "a standby" } else { "a witness" };
                format!("{who} takes over after {}", span(wait.into()))
            }),
        };
        let outage = status
            .outage_tolerance
            .map(|limit| format!("the holder runs on for up to {}", span(limit.into())));
        [("Exclusion:", Some(exclusion.into())), ("Lost node:", lost_node), ("API outage:", outage)]
            .into_iter()
            .filter_map(|(name, text)| Some((name, text?)))
            .collect()
    }
}

pub struct View {
    pub now: Timestamp,
    pub palette: Palette,
    pub wide: bool,
    pub namespaces: bool,
}

impl View {
    /// A table, and under it the cause of whatever is wrong.
    pub fn overview(&self, entries: &[Entry]) -> String {
        let rows = table([self.header()].into_iter().chain(entries.iter().map(|entry| self.row(entry))));
        let causes = entries.iter().filter(|entry| !entry.is_as_wanted());
        causes.fold(rows, |text, entry| {
            format!("{text}\n{}/{}: {}\n", entry.namespace, entry.name, inert(&entry.cause))
        })
    }

    pub fn header(&self) -> Vec<String> {
        let wide = ["TOKEN", "WITNESSES", "FAILOVER", "TOLERANCE"];
        self.cells(["NAMESPACE", "NAME", "MODE", "ACTIVE", "NODE", "SINCE", "STANDBYS"], wide, "STATE".into())
    }

    pub fn row(&self, entry: &Entry) -> Vec<String> {
        let status = &entry.status;
        let usual = [
            entry.namespace.clone(),
            entry.name.clone(),
            entry.mode(),
            or_none(status.active_pod.as_ref()),
            or_none(status.active_node.as_ref()),
            or_none(status.since.as_ref().map(|since| self.age(since))),
            status.standbys.unwrap_or_default().to_string(),
        ];
        let wide = [
            or_none(status.token),
            status.witnesses.len().to_string(),
            or_none(status.failover_time.map(|time| span(time.into()))),
            or_none(status.outage_tolerance.map(|time| span(time.into()))),
        ];
        self.cells(usual, wide, self.state(entry))
    }

    fn cells<T: AsRef<str>>(&self, usual: [T; 7], wide: [T; 4], last: String) -> Vec<String> {
        let usual = usual.iter().skip(usize::from(!self.namespaces));
        let cells = usual.chain(wide.iter().filter(|_| self.wide));
        cells.map(|cell| inert(cell.as_ref())).chain([last]).collect()
    }

    /// Columns that fit these entries, for rows that are printed one by one.
    pub fn columns(&self, entries: &[Entry]) -> Columns {
        let mut columns = Columns(Vec::new());
        entries.iter().for_each(|entry| drop(columns.line(&self.row(entry))));
        columns
    }

    pub fn detail(&self, entry: &Entry, lease_holder: Option<&str>) -> String {
        let status = &entry.status;
        let mut fields = vec![("Mode:", entry.mode())];
        fields.extend(Some(("Cause:", entry.cause.clone())).filter(|_| !entry.is_as_wanted()));
        fields.extend(status.takeover_at.as_ref().map(|end| {
            let left = u64::try_from(end.0.as_second() - self.now.as_second()).unwrap_or_default();
            ("Wait ends:", format!("{} (in {})", end.0, span(Duration::from_secs(left))))
        }));
        if entry.state == State::Suspended {
            fields.push((
                "To resume:",
                format!("kubectl singleton resume {} -n {}", entry.name, entry.namespace),
            ));
        }
        let progress = status.condition(PROGRESSING).map(|condition| condition.message.clone());
        fields.extend(
            progress.filter(|text| !text.is_empty() && *text != entry.cause).map(|text| ("Handoff:", text)),
        );
        let node = status.active_node.as_ref().map(|node| format!(" on node {node}")).unwrap_or_default();
        fields.push(("Active:", or_none(status.active_pod.as_ref()) + &node));
        if let Some(holder) = lease_holder.filter(|holder| status.active_pod.as_deref() != Some(holder)) {
            fields.push((
                "Warning:",
                format!("the Lease names {holder}. If that lasts, the controller is down"),
            ));
        }
        fields.extend(
            status.since.as_ref().map(|since| ("Since:", format!("{} ({} ago)", since.0, self.age(since)))),
        );
        fields.push(("Token:", or_none(status.token)));
        fields.push(("Next in line:", names(&status.line)));
        if entry.spec.as_ref().is_some_and(|spec| spec.mode.has_agent()) {
            fields.push(("Witnesses:", names(&status.witnesses)));
        }
        fields.extend((!status.lost_nodes.is_empty()).then(|| ("Silent nodes:", names(&status.lost_nodes))));
        fields.extend(status.condition(SERVICE_ROUTED).map(|routed| ("Service:", routed.message.clone())));
        fields.extend(entry.guarantees());

        let head = [
            vec!["Name:".into(), format!("{}/{}", entry.namespace, entry.name)],
            vec!["State:".into(), self.state(entry)],
        ];
        let fields = fields.into_iter().map(|(name, text)| vec![name.into(), inert(&text)]);
        table(head.into_iter().chain(fields)) + &self.handoffs(status)
    }

    fn handoffs(&self, status: &SingletonWorkloadStatus) -> String {
        if status.handoffs.is_empty() {
            return String::new();
        }
        let rows = status.handoffs.iter().map(|handoff| {
            [
                format!("  {}", self.age(&handoff.time)),
                or_none(handoff.from.as_ref()),
                handoff.to.clone(),
                handoff.reason.clone(),
                or_none(handoff.gap.map(|gap| span(gap.into()))),
                handoff.cause.clone().unwrap_or_default(),
            ]
        });
        let rows =
            [["  AGE", "FROM", "TO", "REASON", "GAP", "CAUSE"].map(String::from)].into_iter().chain(rows);
        format!("\nRecent handoffs:\n{}", table(rows.map(|row| row.iter().map(|cell| inert(cell)).collect())))
    }

    fn state(&self, entry: &Entry) -> String {
        match &entry.state {
            State::Ready => self.palette.paint(Colour::Green, "Ready"),
            State::Suspended => self.palette.paint(Colour::Yellow, "Suspended"),
            State::NotReady(reason) => self.palette.paint(Colour::Yellow, &inert(reason)),
            State::Blocked(reason) => {
                self.palette.paint(Colour::Red, &format!("Blocked ({})", inert(reason)))
            }
        }
    }

    fn age(&self, time: &Time) -> String {
        match u64::try_from(self.now.as_second() - time.0.as_second()) {
            Ok(seconds @ 1..) => span(Duration::from_secs(seconds)),
            _ => "0s".into(),
        }
    }
}

/// Column widths, which grow when a row needs it.
pub struct Columns(Vec<usize>);

impl Columns {
    pub fn line(&mut self, cells: &[String]) -> String {
        self.0.resize(cells.len(), 0);
        let padded = cells.iter().zip(&mut self.0).map(|(cell, width)| {
            *width = cell.chars().count().max(*width);
            format!("{cell:width$}   ", width = *width)
        });
        padded.collect::<String>().trim_end().to_owned() + "\n"
    }
}

fn or_none(value: Option<impl ToString>) -> String {
    value.map_or(NONE.into(), |value| value.to_string())
}

fn names(names: &[String]) -> String {
    or_none((!names.is_empty()).then(|| names.join(", ")))
}

/// A duration in its two largest units.
pub fn span(duration: Duration) -> String {
    let units = |large: u64, name: &str, small: u64, small_name: &str| match duration.as_secs() {
        all if all % large < small => format!("{}{name}", all / large),
        all => format!("{}{name}{}{small_name}", all / large, all % large / small),
    };
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        1..60 => format!("{}s", (duration.as_millis() / 100) as f64 / 10.0),
        60..3600 => units(60, "m", 1, "s"),
        3600..86400 => units(3600, "h", 60, "m"),
        _ => units(86400, "d", 3600, "h"),
    }
}
