//! Why a pod cannot be guarded, and what to do about it.

use crate::api::Mode;
use crate::api::injection::{PORT_ANNOTATION, STOP_SIGNAL_ANNOTATION};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "the pod has several containers ({names}); set spec.container of SingletonWorkload {workload:?} to \
         the one to guard, or name it in the pod annotation kubectl.kubernetes.io/default-container"
    )]
    SeveralContainers { workload: String, names: String },
    #[error(
        "SingletonWorkload {workload:?} guards container {wanted:?}, which is not in spec.containers; set \
         its spec.container to one of: {names}"
    )]
    NoSuchContainer { workload: String, wanted: String, names: String },
    #[error(
        "the pod would never become active, because the selector of SingletonWorkload {workload:?} \
         ({selector}) does not match it; add those labels to the pod template"
    )]
    NotSelected { workload: String, selector: String },
    #[error("the pod sets {0}, but the agent must be PID 1 to be sure that the app has stopped; remove {0}")]
    SharedPids(&'static str),
    #[error("the agent runs only on Linux; a Windows app has to follow its role by itself, in mode Label")]
    Windows,
    #[error(
        "the agent needs port {port}, which {user} uses; set the pod annotation {PORT_ANNOTATION} to a free \
         port whose successor is free too"
    )]
    PortTaken { port: u16, user: String },
    #[error("the pod annotation {PORT_ANNOTATION} is {0:?}; set it to a number from 1024 to 65534")]
    BadPort(String),
    #[error(
        "the agent cannot pass on the stop signal {0:?}; set the pod annotation \
         {STOP_SIGNAL_ANNOTATION} to SIGTERM, SIGINT, SIGQUIT, SIGHUP, SIGUSR1, SIGUSR2 or SIGWINCH"
    )]
    BadStopSignal(String),
    #[error(
        "port {port} belongs to container {container:?}, which runs in standbys too; remove it from \
         spec.forwardPorts of SingletonWorkload {workload:?}"
    )]
    ForwardsAnothersPort { port: u16, container: String, workload: String },
    #[error(
        "the container has {count} TCP ports, and a standby relays at most {limit}; choose them in \
         spec.forwardPorts of SingletonWorkload {workload:?}"
    )]
    TooManyPorts { count: usize, limit: usize, workload: String },
    #[error("the agent needs the {0}, which the pod already uses; rename the pod's")]
    NameTaken(String),
    #[error("this version of the agent cannot run {0}; remove it, use an exec handler, or use mode Notify")]
    UnknownHandler(String),
    #[error(
        "the container's probes and hooks take {size} bytes, and the limit is {limit}; move long scripts \
         into files"
    )]
    TooLarge { size: usize, limit: usize },
    #[error(
        "the pod holds only a part of the agent, so it was probably copied from a running pod; start again \
         from the manifest without the agent"
    )]
    PartlyInjected,
    #[error(
        "the pod already has the agent of SingletonWorkload {workload:?} in mode {mode:?}; start again from \
         the manifest without the agent"
    )]
    InjectedForAnother { workload: String, mode: Mode },
    #[error("the pod is not valid: {0}")]
    Malformed(String),
}
