//! Shares out the running clusters among the tests.

use std::path::PathBuf;
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};

/// With more tests at once, two cores keep requests waiting for so long that short leases are lost. While
/// another cluster is in use, there is one place less.
const SHARED_PLACES: usize = 4;
/// A test spends most of its time waiting, so one other test on another cluster leaves the machine quiet.
const TESTS_ON_A_QUIET_MACHINE: usize = 2;

pub struct Cluster {
    pub name: String,
    pub directory: PathBuf,
    pub ipv6: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// A place beside other tests.
    Shared,
    Exclusive,
    /// A cluster on a quiet machine.
    Quiet,
    /// The same, where the cluster's first family is IPv6.
    QuietIpv6,
    /// The whole machine.
    Alone,
}

/// A test's right to use a cluster.
pub struct Place {
    pub cluster: &'static Cluster,
    pub need: Need,
    index: usize,
    /// How much of the cluster it takes.
    places: usize,
}

#[derive(Default)]
struct Usage {
    taken: [usize; 9],
    waiting_to_share: usize,
    running: Vec<Need>,
}

static CLUSTERS: LazyLock<Vec<Cluster>> = LazyLock::new(find_clusters);
static USAGE: LazyLock<Mutex<Usage>> = LazyLock::new(Mutex::default);
static CHANGED: Condvar = Condvar::new();

fn find_clusters() -> Vec<Cluster> {
    let names = std::env::var("SINGLETON_TEST_CLUSTERS").unwrap_or_default();
    let root = PathBuf::from(std::env::var_os("CLUSTERS_DIR").unwrap_or_default());
    let cluster = |name: &str| {
        let directory = root.join(name);
        let ipv6 = std::fs::read_to_string(directory.join("family")).ok()?.trim() == "ipv6";
        Some(Cluster { name: name.to_owned(), directory, ipv6 })
    };
    names.split_whitespace().filter_map(cluster).collect()
}

fn usage() -> MutexGuard<'static, Usage> {
    USAGE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Need {
    /// How many tests may run at once, this one included.
    pub fn most_tests(self) -> Option<usize> {
        match self {
            Self::Shared | Self::Exclusive => None,
            Self::Quiet | Self::QuietIpv6 => Some(TESTS_ON_A_QUIET_MACHINE),
            Self::Alone => Some(1),
        }
    }

    fn places(self) -> usize {
        if self == Self::Shared { 1 } else { SHARED_PLACES }
    }
}

impl Place {
    /// Waits for a place. Tests that share have the first cluster until all of them are done.
    pub fn take(need: Need) -> Self {
        assert!(!CLUSTERS.is_empty(), "these tests need a cluster; run them with: make cluster-test");
        assert!(
            need != Need::QuietIpv6 || CLUSTERS.iter().any(|cluster| cluster.ipv6),
            "this test needs a cluster with IPv6 first; run it with FAMILY=ipv6 or CLUSTERS=2"
        );
        let sharing = usize::from(need == Need::Shared);
        let mut usage = usage();
        usage.waiting_to_share += sharing;
        loop {
            let most = usage.running.iter().chain([&need]).filter_map(|it| it.most_tests()).min();
            let is_crowded = most.is_some_and(|most| usage.running.len() >= most);
            let suits = |index: usize| match need {
                _ if is_crowded => false,
                Need::Shared => index == 0,
                Need::Exclusive => index > 0 || usage.waiting_to_share == 0,
                Need::Quiet => usage.waiting_to_share == 0,
                Need::QuietIpv6 => usage.waiting_to_share == 0 && CLUSTERS[index].ipv6,
                Need::Alone => true,
            };
            let withheld = sharing * usize::from(usage.taken[1..] != [0; 8]);
            let has_room = |index: usize| usage.taken[index] + need.places() + withheld <= SHARED_PLACES;
            if let Some(index) = (0..CLUSTERS.len()).rev().find(|&index| suits(index) && has_room(index)) {
                usage.taken[index] += need.places();
                usage.waiting_to_share -= sharing;
                usage.running.push(need);
                return Self { cluster: &CLUSTERS[index], need, index, places: need.places() };
            }
            usage = CHANGED.wait(usage).unwrap_or_else(PoisonError::into_inner);
        }
    }

    /// A second place for the same test, which takes no more room.
    pub fn beside(&self) -> Self {
        Self { need: Need::Shared, places: 0, ..*self }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut usage = usage();
        usage.taken[self.index] -= self.places;
        if let Some(own) = usage.running.iter().position(|need| *need == self.need && self.places > 0) {
            usage.running.swap_remove(own);
        }
        CHANGED.notify_all();
    }
}

impl Cluster {
    pub fn kubeconfig(&self) -> PathBuf {
        self.directory.join("admin.conf")
    }

    /// Moves this thread, and the threads and programs that it starts from now on, to a host's network.
    pub fn enter_host(&self, host: &str) {
        enter_network(&format!("/run/netns/{}-{host}", self.name));
    }
}

pub fn enter_network(path: &str) {
    use std::os::fd::AsRawFd;
    let network = std::fs::File::open(path).expect("a running cluster");
    // SAFETY: the descriptor is open, and only this thread is affected.
    let result = unsafe { libc::setns(network.as_raw_fd(), libc::CLONE_NEWNET) };
    assert_eq!(result, 0, "cannot enter {path}: {}", std::io::Error::last_os_error());
}
