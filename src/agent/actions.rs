//! Running one probe or lifecycle hook, with the verdict that the kubelet would give.
//!
//! The webhook has already resolved named ports and expanded the `$(VAR)` references of exec probes, as both
//! need the container's spec.

mod http;
mod tls;

use std::error::Error;
use std::net::IpAddr;
use std::time::Duration;
use std::{io, iter};

use k8s_openapi::api::core::v1::{ExecAction, GRPCAction, LifecycleHandler, Probe};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::net::unix::pipe;
use tokio::time::{Instant, sleep, timeout_at};
use tonic::transport::Endpoint;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::process::{self, Tree};

/// Servers recognise probes by this prefix, to keep them out of logs or to skip a redirect.
const PROBE_AGENT: &str = "kube-probe/1.33";
/// How much of a command's output is kept, to explain its failure.
const OUTPUT_LIMIT: usize = 1024;
const OUTPUT_MARK: &str = ", and printed ";

/// Why an action did not succeed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ActionError {
    #[error("{0}")]
    Failed(String),
    /// The probe could not be run to its end. The kubelet counts that as neither success nor failure.
    #[error("{0}")]
    Inconclusive(String),
}

impl ActionError {
    fn of(error: impl Error) -> Self {
        let causes = iter::successors(Some(&error as &dyn Error), |&error| error.source());
        Self::Failed(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
    }
}

/// A failure's message for the Lease and the status. What a command printed can hold secrets, so it is only logged.
pub(super) fn without_output(message: &str) -> &str {
    message.split_once(OUTPUT_MARK).map_or(message, |(failure, _)| failure)
}

/// Runs actions against the app in this container.
#[derive(Clone)]
pub struct Actions {
    tree: Tree,
    pod_ip: IpAddr,
}

impl Actions {
    pub fn new(tree: Tree, pod_ip: IpAddr) -> Self {
        Self { tree, pod_ip }
    }

    /// Runs a probe once, within its own timeout.
    pub async fn probe(&self, probe: &Probe) -> Result<(), ActionError> {
        let deadline = Instant::now() + seconds(probe.timeout_seconds.unwrap_or(1).max(1));
        // Boxed, so that an idle agent does not carry the largest of these in every future that calls this.
        match probe {
            Probe { exec: Some(exec), .. } => within(deadline, Box::pin(self.exec(exec, &[]))).await,
            Probe { http_get: Some(get), .. } => Box::pin(http::probe(get, self.pod_ip, deadline)).await,
            Probe { tcp_socket: Some(tcp), .. } => {
                let address = (host_or(tcp.host.as_deref(), self.pod_ip), port_number(&tcp.port)?);
                within(deadline, async {
                    TcpStream::connect(address).await.map(drop).map_err(ActionError::of)
                })
                .await
            }
            Probe { grpc: Some(grpc), .. } => {
                within(deadline, Box::pin(check_health(grpc, self.pod_ip))).await
            }
            _ => Err(ActionError::Inconclusive("the probe has no handler that this agent knows".into())),
        }
    }

    /// Runs a hook, for as long as it takes: drop the future to end it. A command also gets `environment`.
    pub async fn hook(
        &self,
        hook: &LifecycleHandler,
        environment: &[(&str, String)],
    ) -> Result<(), ActionError> {
        match hook {
            LifecycleHandler { exec: Some(exec), .. } => Box::pin(self.exec(exec, environment)).await,
            LifecycleHandler { http_get: Some(get), .. } => Box::pin(http::hook(get, self.pod_ip)).await,
            LifecycleHandler { sleep: Some(pause), .. } => {
                sleep(seconds(pause.seconds)).await;
                Ok(())
            }
            // The API accepts `tcpSocket` here, and the kubelet fails it too.
            _ => Err(ActionError::Failed("a hook needs exec, httpGet or sleep".into())),
        }
    }

    async fn exec(&self, exec: &ExecAction, environment: &[(&str, String)]) -> Result<(), ActionError> {
        let words = exec.command.as_deref().unwrap_or_default();
        let program = words.first().map_or("", String::as_str);
        let start = || -> io::Result<_> {
            let (reader, writer) = io::pipe()?;
            let mut command = process::command(words)?;
            command.envs(environment.iter().cloned()).stdout(writer.try_clone()?).stderr(writer);
            Ok((pipe::Receiver::from_owned_fd(reader.into())?, self.tree.spawn_side(command)?))
        };
        let (mut output, child) =
            start().map_err(|error| ActionError::Inconclusive(format!("cannot run {program:?}: {error}")))?;

        let (mut kept, mut chunk) = (Vec::new(), [0; OUTPUT_LIMIT]);
        let status = loop {
            tokio::select! {
                biased;
                Ok(count @ 1..) = output.read(&mut chunk) => {
                    kept.extend(chunk[..count].iter().take(OUTPUT_LIMIT - kept.len()));
                }
                status = child.wait() => break status,
            }
        };
        // What the command left running would die of SIGPIPE if nobody read on.
        tokio::spawn(async move { tokio::io::copy(&mut output, &mut tokio::io::sink()).await });
        match process::exit_code(status) {
            0 => Ok(()),
            code => {
                let output = String::from_utf8_lossy(&kept);
                Err(ActionError::Failed(format!(
                    "{program:?} exited with {code}{OUTPUT_MARK}{:?}",
                    output.trim()
                )))
            }
        }
    }
}

async fn check_health(grpc: &GRPCAction, pod_ip: IpAddr) -> Result<(), ActionError> {
    let address = std::net::SocketAddr::new(pod_ip, port_number(&IntOrString::Int(grpc.port))?);
    let endpoint = Endpoint::from_shared(format!("http://{address}")).and_then(|e| e.user_agent(PROBE_AGENT));
    let channel = endpoint.map_err(ActionError::of)?.connect().await.map_err(ActionError::of)?;
    let request = HealthCheckRequest { service: grpc.service.clone().unwrap_or_default() };
    match HealthClient::new(channel).check(request).await.map_err(ActionError::of)?.get_ref().status() {
        ServingStatus::Serving => Ok(()),
        status => Err(ActionError::Failed(format!("the gRPC service is {}", status.as_str_name()))),
    }
}

async fn within<T>(
    deadline: Instant,
    action: impl Future<Output = Result<T, ActionError>>,
) -> Result<T, ActionError> {
    timeout_at(deadline, action).await.unwrap_or_else(|_| Err(ActionError::Failed("timed out".into())))
}

pub(super) fn seconds(count: impl Into<i64>) -> Duration {
    Duration::from_secs(count.into().clamp(0, i32::MAX.into()).unsigned_abs())
}

fn host_or(host: Option<&str>, pod_ip: IpAddr) -> String {
    host.filter(|host| !host.is_empty()).map_or_else(|| pod_ip.to_string(), str::to_owned)
}

fn port_number(port: &IntOrString) -> Result<u16, ActionError> {
    let number = match port {
        IntOrString::Int(number) => (*number).try_into().ok(),
        IntOrString::String(digits) => digits.parse().ok(),
    };
    number.ok_or_else(|| ActionError::Inconclusive(format!("the container has no port {port:?}")))
}

#[cfg(test)]
mod tests;
