//! `singleton logs`: the active pod's log, and with `--follow`, that of each pod that takes over.

use std::collections::HashMap;
use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use futures::{AsyncBufReadExt, AsyncReadExt, StreamExt, TryStreamExt, future};
use k8s_openapi::jiff::Timestamp;
use kube::api::LogParams;
use tokio::time::{sleep, timeout};

use super::active_pod::{self, ActivePod, Tenure};
use super::connection::Connection;
use super::output::{describe, inert, print, warn};
use super::words;
use super::workloads::{in_time, refusal};

/// How long a pod is still read after the role has left it, so that its last lines come before its successor's.
const DRAIN: Duration = Duration::from_secs(1);
/// A successor's log is shown from this long before its promotion, which another machine's clock may have dated.
const CLOCK_SKEW: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(1);
/// A longer line is passed on in pieces.
const MAX_PIECE: u64 = 64 * 1024;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: active_pod::Args,
    /// Go on printing, and follow the role from pod to pod
    #[arg(short, long)]
    follow: bool,
    /// Begin with this many of the latest lines [default: all]
    #[arg(long, value_name = "LINES")]
    tail: Option<u32>,
    /// Begin this long ago [default: at the container's start]
    #[arg(long, value_name = "DURATION", value_parser = words::positive_duration)]
    since: Option<Duration>,
    /// Put its time before each line
    #[arg(long)]
    timestamps: bool,
}

pub async fn run(connection: &Connection, args: Args) -> anyhow::Result<ExitCode> {
    let active = ActivePod::connect(connection, args.target).await?;
    let start = LogParams {
        tail_lines: args.tail.map(Into::into),
        since_seconds: args.since.map(|since| since.as_secs_f64().ceil() as i64),
        ..LogParams::default()
    };
    let mut reader =
        Reader { active: &active, follow: args.follow, timestamps: args.timestamps, printed: HashMap::new() };
    match active.now().await? {
        first if args.follow => reader.follow_role(first, start).await?,
        first => {
            let tenure = first?;
            announce(&tenure);
            reader.copy(&tenure.pod, &start).await?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn announce(Tenure { pod, token, .. }: &Tenure) {
    warn(inert(&format!("==> pod {pod} is active with token {token}")));
}

struct Reader<'a> {
    active: &'a ActivePod,
    follow: bool,
    timestamps: bool,
    /// The time of the latest line printed for each pod, by UID.
    printed: HashMap<Option<String>, Timestamp>,
}

enum Ended {
    Log,
    Output,
}

impl Reader<'_> {
    async fn follow_role(&mut self, first: anyhow::Result<Tenure>, start: LogParams) -> anyhow::Result<()> {
        let mut highest = first.as_ref().map_or(0, |tenure| tenure.token);
        let is_new = move |tenure: &Tenure| {
            let is_new = tenure.token > highest;
            highest = highest.max(tenure.token);
            future::ready(is_new)
        };
        let active = self.active;
        let mut successors = pin!(active.watch().try_filter(is_new).map_ok(|tenure| {
            let since_time = tenure.since.and_then(|since| since.checked_sub(CLOCK_SKEW).ok());
            (tenure, LogParams { since_time, ..LogParams::default() })
        }));
        let mut next = match first {
            Ok(tenure) => Some(Ok((tenure, start))),
            Err(cause) => {
                warn(format!("==> waiting, as {cause}"));
                successors.next().await
            }
        };
        while let Some((tenure, start)) = next.transpose()? {
            announce(&tenure);
            let mut copying = pin!(self.follow_pod(&tenure.pod, start));
            tokio::select! {
                ended = &mut copying => return ended,
                successor = successors.next() => next = successor,
            }
            if let Ok(ended) = timeout(DRAIN, copying).await {
                return ended;
            }
        }
        Ok(())
    }

    /// Outlasts restarts of the container and of the API server. Returns once nobody reads our output.
    async fn follow_pod(&mut self, pod: &str, start: LogParams) -> anyhow::Result<()> {
        let mut shown = None;
        loop {
            let trouble = match self.copy(pod, &start).await {
                Ok(Ended::Output) => return Ok(()),
                Ok(Ended::Log) => None,
                Err(error) if error.is::<Lasting>() => return Err(error),
                Err(error) if refusal(&error).is_some_and(|status| status.code == 403) => return Err(error),
                Err(error) => Some(describe(&error)),
            };
            // The pause comes first, since a pod that is gone usually has a successor by then.
            sleep(RETRY).await;
            if let Some(trouble) = trouble.as_ref().filter(|_| trouble != shown) {
                warn(inert(&format!("==> {trouble}; still trying")));
            }
            shown = trouble;
        }
    }

    /// Prints what has not been printed yet, until the log ends.
    async fn copy(&mut self, name: &str, start: &LogParams) -> anyhow::Result<Ended> {
        let pod = self.active.read(name).await?;
        let container = Some(self.active.container(&pod).map_err(Lasting)?);
        let printed = self.printed.get(&pod.metadata.uid).copied();
        let start = match printed {
            Some(_) => LogParams { since_time: printed.max(start.since_time), ..LogParams::default() },
            None => start.clone(),
        };
        let params = LogParams { container, follow: self.follow, timestamps: true, ..start };
        let failure = || format!("cannot read the log of pod {name}");
        let mut log = pin!(in_time(self.active.pods.log_stream(name, &params)).await.with_context(failure)?);
        let (mut lines, mut piece) = (Lines::after(printed, self.timestamps), Vec::new());
        while log.as_mut().take(MAX_PIECE).read_until(b'\n', &mut piece).await.with_context(failure)? > 0 {
            if !print(lines.unseen(&piece)).map_err(Lasting)? {
                return Ok(Ended::Output);
            }
            self.printed.extend(lines.latest.map(|time| (pod.metadata.uid.clone(), time)));
            piece.clear();
        }
        Ok(Ended::Log)
    }
}

/// An error that another try would not cure.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct Lasting(anyhow::Error);

/// The API resumes a log only at a whole second, so lines are asked for with their times, and repeats left out.
struct Lines {
    printed: Option<Timestamp>,
    latest: Option<Timestamp>,
    timestamps: bool,
    is_inside_line: bool,
    is_repeat: bool,
}

impl Lines {
    fn after(printed: Option<Timestamp>, timestamps: bool) -> Self {
        Self { printed, latest: printed, timestamps, is_inside_line: false, is_repeat: false }
    }

    fn unseen<'a>(&mut self, piece: &'a [u8]) -> &'a [u8] {
        let mut text = piece;
        if !std::mem::replace(&mut self.is_inside_line, !piece.ends_with(b"\n")) {
            let mut parts = piece.splitn(2, |byte| *byte == b' ');
            let time = parts.next().and_then(|word| str::from_utf8(word).ok()?.parse::<Timestamp>().ok());
            self.is_repeat = time.is_some() && time <= self.printed;
            self.latest = self.latest.max(time);
            text = parts.next().filter(|_| time.is_some() && !self.timestamps).unwrap_or(piece);
        }
        if self.is_repeat { &[] } else { text }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resumed_log_loses_its_repeats_and_nothing_else() {
        let mut lines = Lines::after("2027-01-01T00:00:00.5Z".parse().ok(), false);
        let pieces: [&[u8]; 7] = [
            b"2027-01-01T00:00:00.500000000Z seen, and",
            b" long\n",
            b"2027-01-01T00:00:00.700000000Z  \xff new ",
            b"2027-01-01T00:00:00.100000000Z is text here\n",
            b"2027-01-01T00:00:00.600000000Z from the other stream\n",
            b"2027-01-01T00:00:00.600000000Z \n",
            b"the kubelet's own remark\n",
        ];
        assert_eq!(
            pieces.map(|piece| lines.unseen(piece)).concat(),
            b" \xff new 2027-01-01T00:00:00.100000000Z is text here\nfrom the other stream\n\nthe kubelet's own remark\n"
        );
        assert_eq!(lines.latest, "2027-01-01T00:00:00.7Z".parse().ok());
        assert_eq!(Lines::after(None, true).unseen(pieces[4]), pieces[4]);
    }
}
