//! Which nodes answer. Kubernetes takes most of a minute to notice a dead one.
//!
//! Each second, one connection is opened to an agent or a replica on each node that has any. The result decides
//! only where traffic and new pods go, and never who may be active.

use std::collections::{HashMap, HashSet};
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use tokio::net::TcpStream;
use tokio::time::{MissedTickBehavior, interval, timeout};

use crate::clock;
use crate::controller::observe::{Cache, Reachability};
use crate::lease::Moment;

const INTERVAL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_millis(900);
const CONCURRENT_NODES: usize = 512;
/// How many more of a node's pods are tried in a round, when the usual one has not answered.
const ALTERNATIVES: usize = 4;
/// How often the pods of a node that has never answered are tried again. A network policy may be in the way.
const BLOCKED_RETRY: Duration = Duration::from_secs(30);

pub async fn run(cache: &Cache) {
    let mut nodes: HashMap<String, NodeProbe> = HashMap::new();
    let mut ticks = interval(INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let rounds: Vec<_> = (cache.probe_targets().into_iter())
            .map(|(name, targets)| {
                let mut node = nodes.remove(&name).unwrap_or_default();
                async move {
                    let (began, chosen) = (clock::now(), node.choose(clock::now(), &targets));
                    let answers = join_all(chosen.iter().map(|target| is_answered(*target))).await;
                    node.conclude(
                        began,
                        chosen.into_iter().zip(answers).find_map(|(it, ok)| ok.then_some(it)),
                    );
                    (name, node)
                }
            })
            .collect();
        nodes = stream::iter(rounds).buffer_unordered(CONCURRENT_NODES).collect().await;
        cache
            .set_reachability(nodes.iter().map(|(name, node)| (name.clone(), node.reachability())).collect());
    }
}

/// A refusal comes from a live kernel too, and a failure on our own side says nothing against the node.
async fn is_answered(target: SocketAddr) -> bool {
    match timeout(TIMEOUT, TcpStream::connect(target)).await {
        Ok(Err(error)) => !matches!(error.kind(), ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable),
        connected => connected.is_ok(),
    }
}

#[derive(Default)]
struct NodeProbe {
    /// The pod that answered last, and when. Only its silence means anything, as others may never be in reach.
    answered: Option<(SocketAddr, Moment)>,
    misses: u32,
    tried: HashSet<SocketAddr>,
    retry_at: Moment,
}

impl NodeProbe {
    fn choose(&mut self, now: Moment, targets: &[SocketAddr]) -> Vec<SocketAddr> {
        self.answered.take_if(|(usual, _)| !targets.contains(usual));
        let usual = self.answered.map(|(usual, _)| usual);
        if usual.is_some() && self.misses == 0 {
            return Vec::from_iter(usual);
        }
        if now >= self.retry_at {
            (self.tried, self.retry_at) = (HashSet::new(), now + BLOCKED_RETRY);
        }
        let others = targets.iter().copied().filter(|it| Some(*it) != usual && self.tried.insert(*it));
        usual.into_iter().chain(others.take(ALTERNATIVES)).collect()
    }

    fn conclude(&mut self, began: Moment, answered: Option<SocketAddr>) {
        match answered {
            Some(target) => *self = Self { answered: Some((target, began)), ..Self::default() },
            None => self.misses = self.misses.saturating_add(1),
        }
    }

    fn reachability(&self) -> Reachability {
        match self.answered {
            None => Reachability::Unknown,
            Some((_, since)) if self.misses > 1 => Reachability::Silent { since },
            Some(_) => Reachability::Answering,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_silent_only_when_a_pod_that_used_to_answer_and_its_neighbours_do_not() {
        let targets = [1, 2].map(|port| SocketAddr::from(([10, 0, 0, 1], port)));
        let (mut node, mut now) = (NodeProbe::default(), Moment::default());
        let mut after = |rounds: u32, present: &[SocketAddr], alive: &[SocketAddr]| {
            for _ in 0..rounds {
                now = now + INTERVAL;
                let answered = node.choose(now, present).into_iter().find(|target| alive.contains(target));
                node.conclude(now, answered);
            }
            node.reachability()
        };
        assert_eq!(after(5, &targets, &[]), Reachability::Unknown, "blocked from the start");
        assert_eq!(after(30, &targets, &targets), Reachability::Answering);
        assert_eq!(after(2, &targets, &targets[1..]), Reachability::Answering, "one pod is gone");
        assert_eq!(after(1, &targets, &[]), Reachability::Answering, "one packet is lost");
        assert_eq!(after(1, &targets, &[]), Reachability::Silent { since: Moment(37 * INTERVAL) });
        assert_eq!(after(1, &targets[..1], &[]), Reachability::Unknown);
    }
}
