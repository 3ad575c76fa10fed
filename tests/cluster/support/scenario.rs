//! One test's namespace, from its creation to the checks that end every test.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use kube::config::Kubeconfig;
use kube::{Client, Config};
use serde_json::json;
use tokio::runtime::Runtime;

use super::faults::Undo;
use super::journal::Journals;
use super::pods::PodWatch;
use super::pool::{Need, Place};
use super::{Journal, millis, wait_for};

/// A namespace on a cluster. When it goes out of scope it checks that no two terms overlapped, that tokens
/// only grew and that no two pods of an app were labelled active; then it undoes the faults and cleans up.
/// After a failure it prints the pods, their logs, the events and the journals.
pub struct Scenario {
    pub namespace: String,
    /// Mounted at `/journal` in the test app's pods.
    pub directory: PathBuf,
    /// For [`Scenario::block_on`], where the methods here are not enough.
    pub client: Client,
    pub(super) watch: PodWatch,
    pub(super) journals: Journals,
    pub(super) undo: Mutex<Vec<Undo>>,
    check_terms: AtomicBool,
    check_labels: AtomicBool,
    starves_pods: AtomicBool,
    began: Instant,
    runtime: Runtime,
    pub(super) place: Place,
}

impl Scenario {
    /// For a test that keeps to its namespace. It may cut off its own pods.
    pub fn shared() -> Self {
        Self::begin(Place::take(Need::Shared))
    }

    /// For a test that disturbs nodes, the API server or the operator.
    pub fn exclusive() -> Self {
        Self::begin(Place::take(Need::Exclusive))
    }

    /// Exclusive, for a test that holds a time against a tight budget.
    pub fn quiet() -> Self {
        Self::begin(Place::take(Need::Quiet))
    }

    /// Quiet, on a cluster where a pod's first address is IPv6.
    pub fn quiet_on_ipv6() -> Self {
        Self::begin(Place::take(Need::QuietIpv6))
    }

    /// Exclusive, for a test that takes all the processors, or that times the start of a pod.
    pub fn alone() -> Self {
        Self::begin(Place::take(Need::Alone))
    }

    /// Another namespace on the same cluster.
    pub fn neighbour(&self) -> Self {
        Self::begin(self.place.beside())
    }

    fn begin(place: Place) -> Self {
        place.cluster.enter_host("cp");
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let namespace = namespace_for_this_test();
        let client = runtime.block_on(async {
            let kubeconfig = Kubeconfig::read_from(place.cluster.kubeconfig()).unwrap();
            let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
            (config.default_namespace, config.proxy_url, config.default_retry) =
                (namespace.clone(), None, false);
            Client::try_from(config).unwrap()
        });
        let directory = place.cluster.directory.join("journals").join(&namespace);
        fs::create_dir_all(&directory).unwrap();
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o777)).unwrap();
        let scenario = Self {
            watch: PodWatch::start(&runtime, client.clone()),
            journals: Journals::new(directory.clone()),
            undo: Mutex::default(),
            check_terms: true.into(),
            check_labels: true.into(),
            starves_pods: false.into(),
            began: Instant::now(),
            namespace,
            directory,
            client,
            runtime,
            place,
        };
        scenario.create("namespace", &json!({"metadata": {"name": scenario.namespace}}));
        wait_for("the namespace's service account", || scenario.try_get("serviceaccount/default"));
        scenario
    }

    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    /// What the processes of this [`App`](super::App) have done so far.
    pub fn journal(&self, app: &str) -> Journal {
        self.journals.read(app)
    }

    /// For `RoutingOnly` and pods without the agent, where terms may overlap.
    pub fn allow_overlap(&self) {
        self.check_terms.store(false, Ordering::Relaxed);
    }

    /// For a test that starves or freezes pods, where a process can be killed long before it is gone.
    pub fn allow_slow_exits(&self) {
        self.starves_pods.store(true, Ordering::Relaxed);
    }

    /// For a test that labels a second pod by hand.
    pub fn allow_two_active_labels(&self) {
        self.check_labels.store(false, Ordering::Relaxed);
    }

    /// Prints a measurement, even when the test passes.
    pub fn report(&self, what: &str, value: impl std::fmt::Debug) {
        use std::io::Write;
        let line = format!("measured: {what}: {value:.1?}\n");
        std::io::stderr().write_all(line.as_bytes()).unwrap();
    }

    /// How the promises were broken so far, if at all.
    pub fn violations(&self) -> Vec<String> {
        let mut violations = Vec::new();
        if self.check_terms.load(Ordering::Relaxed) {
            let silence = if self.starves_pods.load(Ordering::Relaxed) { millis(100) } else { Duration::MAX };
            let of_app = |app: &String| self.journal(app).violations_allowing(silence);
            violations.extend(self.journals.apps().iter().flat_map(of_app));
        }
        if self.check_labels.load(Ordering::Relaxed) {
            violations.extend(self.watch.violations());
        }
        violations
    }

    /// A test gives up its cluster without waiting for its namespace to go.
    #[track_caller]
    pub fn wait_earlier_tests_gone(&self) {
        self.require_exclusive();
        wait_for("earlier tests' namespaces to be gone", || {
            self.list("namespace").iter().all(|namespace| namespace["status"]["phase"] == "Active")
        });
    }

    #[track_caller]
    pub(super) fn require_exclusive(&self) {
        assert!(self.place.need != Need::Shared, "this disturbs other tests; use Scenario::exclusive()");
    }

    fn describe(&self) {
        let show = |args: &str| {
            let output = self.try_kubectl(&format!("--request-timeout=10s {args}"));
            println!("--- kubectl {args}\n{}{}", output.stdout, output.stderr);
        };
        println!("--- namespace {} on cluster {}", self.namespace, self.place.cluster.name);
        show("get pods -o wide -L singleton.rs/role");
        show("get singletonworkloads,leases -o yaml");
        show("events");
        for pod in self.pods() {
            show(&format!("logs {} --all-containers --tail=40", pod.name));
        }
        println!("--- the operator's log, on this namespace");
        let log = self.operator_log();
        let lines: Vec<&str> = log.lines().filter(|line| line.contains(&self.namespace)).collect();
        println!("{}", lines[lines.len().saturating_sub(60)..].join("\n"));
        for app in self.journals.apps() {
            println!("--- journal of {app}\n{}", self.journal(&app));
        }
    }

    fn clean_up(&self, failed: bool) {
        let namespace = format!("namespace/{}", self.namespace);
        if failed && std::env::var_os("KEEP").is_some() {
            println!("--- kept; remove it with: kubectl delete namespace {}", self.namespace);
        } else if self.try_get(&namespace).is_some() {
            self.delete(&namespace);
            if self.place.need.most_tests().is_some() {
                // The next test may need a quiet machine too.
                wait_for("the pods to go", || self.list("pod").is_empty());
            }
        }
    }
}

impl Drop for Scenario {
    fn drop(&mut self) {
        let violations = self.violations();
        let failed = std::thread::panicking() || !violations.is_empty();
        let ending = catch_unwind(AssertUnwindSafe(|| {
            self.resume_api();
            if failed {
                self.describe();
            }
            self.restore();
            self.clean_up(failed);
        }));
        let took = Duration::from_secs(self.began.elapsed().as_secs());
        self.report(&format!("{} on {} took", self.namespace, self.place.cluster.name), took);
        if std::thread::panicking() {
            violations.iter().for_each(|violation| println!("also: {violation}"));
            return;
        }
        assert!(violations.is_empty(), "promises were broken:\n{}", violations.join("\n"));
        ending.unwrap_or_else(|panic| resume_unwind(panic));
    }
}

fn namespace_for_this_test() -> String {
    let thread = std::thread::current();
    let test = thread.name().and_then(|name| name.rsplit("::").next()).unwrap_or("test");
    let stem: String = test.replace('_', "-").chars().take(40).collect();
    format!("{}-{:04x}", stem.trim_end_matches('-'), fastrand::u16(..))
}
