//! What the agents need: rights to their own Lease and state, and the key for their heartbeats.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::api::rbac::v1::Subject;
use kube::ResourceExt;

use super::{FollowUp, Inputs, Write};
use crate::api::conditions::{Finding, Reason};
use crate::api::rights;
use crate::controller::observe::ManagedPod;
use crate::lease::Record;

/// The controller may not read Secrets. It learns that one is missing by creating it, while a pod waits.
const SECRET_RETRY: Duration = Duration::from_secs(10);
/// The kubelet renews the agent's token after four fifths of its hour.
const TOKEN_RENEWAL: Duration = Duration::from_secs(50 * 60);

pub(super) fn grant(
    inputs: &Inputs,
    record: Option<&Record>,
    blocked: Option<&Finding>,
) -> (Vec<Write>, FollowUp) {
    let mut writes = Vec::new();
    let (role, binding, uid) = (&inputs.seen.role, &inputs.seen.binding, inputs.seen.workload.uid());
    if !inputs.spec.mode.has_agent() {
        return Default::default();
    } else if record.is_none() {
        // Naming a workload after someone's Lease must not give access to it.
        let taken = blocked.is_some_and(|blocked| blocked.reason == Reason::LeaseTaken);
        let bound = binding.as_ref().is_some_and(|binding| !binding.subjects.is_empty());
        return (Vec::from_iter((taken && bound).then_some(Write::Binding(Vec::new()))), FollowUp::default());
    }

    let rules: Vec<_> = rights::AGENT.iter().map(|rule| rule.for_name(inputs.name)).collect();
    if role.as_ref().is_none_or(|role| role.rules != rules || role.owner != uid) {
        writes.push(Write::Role(rules));
    }
    let pods: Vec<_> =
        inputs.seen.pods.iter().filter(|pod| pod.has_agent_of(inputs.name) && pod.may_run()).collect();
    let accounts: BTreeSet<_> = pods.iter().map(|pod| &pod.service_account).collect();
    let subjects: Vec<_> = accounts.into_iter().map(|name| subject(inputs, name)).collect();
    // Kubernetes checks a binding against its Role, so that comes first.
    if writes.is_empty()
        && binding.as_ref().is_none_or(|bound| bound.subjects != subjects || bound.owner != uid)
    {
        writes.push(Write::Binding(subjects));
    }
    // A pod that has run before waits for the Secret too, after a reboot.
    let awaited = pods.iter().any(|pod| pod.node.is_some() && !pod.is_agent_running && !pod.terminating());
    let stale =
        pods.iter().filter(|pod| has_void_token(inputs, pod) && pod.owner.is_some() && !pod.terminating());
    writes
        .extend(stale.map(|pod| Write::DeletePod(pod.view.clone(), "its service account was created again")));
    let retry_at = inputs.memory.secret_seen_at.filter(|_| awaited).map(|seen_at| seen_at + SECRET_RETRY);
    if inputs.memory.secret_seen_at.is_none() || inputs.is_past(retry_at) {
        writes.push(Write::Secret);
    }
    (writes, inputs.wake_at(retry_at))
}

/// The API server refuses the token of a service account that is gone.
pub(super) fn missing_account(inputs: &Inputs) -> Option<Finding> {
    let mut agents = inputs.seen.pods.iter().filter(|pod| pod.is_agent_running && !pod.terminating());
    let pod = agents.find(|pod| inputs.seen.missing_accounts.contains(&pod.service_account))?;
    Some(Reason::AccountMissing.because(format!(
        "service account {0} does not exist, so the API server refuses the agents (401 Unauthorized). Run \
         `kubectl create serviceaccount {0} -n {1}`, and their pods are replaced",
        pod.service_account, inputs.namespace
    )))
}

/// A token names the UID of its service account. The agent of an older pod gets 401 until the kubelet renews it.
fn has_void_token(inputs: &Inputs, pod: &ManagedPod) -> bool {
    inputs.seen.accounts.get(&pod.service_account).is_some_and(|created| {
        *created > pod.created && !inputs.is_past(inputs.moment_of(*created, TOKEN_RENEWAL))
    })
}

fn subject(inputs: &Inputs, account: &str) -> Subject {
    Subject {
        kind: "ServiceAccount".into(),
        name: account.into(),
        namespace: Some(inputs.namespace.into()),
        api_group: None,
    }
}
