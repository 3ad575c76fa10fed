//! kubectl, Helm, our command line and the harness, run as a user would.
//!
//! Arguments are one string, split at spaces; single quotes keep words together.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use super::Scenario;

#[derive(Debug)]
pub struct Output {
    pub command: String,
    /// `None` after a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn of(mut command: Command, input: &str) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let name = format!("{:?} {:?}", command.get_program(), command.get_args().collect::<Vec<_>>());
        let mut child = command.spawn().unwrap_or_else(|error| panic!("{name}: {error}"));
        let mut stdin = child.stdin.take().unwrap();
        let output = std::thread::scope(|threads| {
            threads.spawn(move || stdin.write_all(input.as_bytes()));
            child.wait_with_output().unwrap()
        });
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            command: name,
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    /// Standard output, from a command that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{} failed:\n{}{}", self.command, self.stdout, self.stderr);
        self.stdout
    }

    /// The command must have failed, with this in its message.
    #[track_caller]
    pub fn fails_with(&self, message: &str) {
        assert!(
            self.code != Some(0) && self.stderr.contains(message),
            "expected a failure with {message:?}: {self:#?}"
        );
    }
}

/// The binary under test, which the cluster runs too.
pub fn singleton_path() -> &'static str {
    static PATH: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("SINGLETON_TEST_BINARY").ok());
    PATH.as_deref().unwrap_or(env!("CARGO_BIN_EXE_singleton"))
}

pub(super) fn words(line: &str) -> Vec<String> {
    let mut quoted = false;
    let separates = |c: char| {
        quoted ^= c == '\'';
        c.is_whitespace() && !quoted
    };
    line.split(separates).filter(|word| !word.is_empty()).map(|word| word.replace('\'', "")).collect()
}

impl Scenario {
    pub fn kubeconfig(&self) -> std::path::PathBuf {
        self.place.cluster.kubeconfig()
    }

    /// A command that reaches this cluster and no other, from the repository's top.
    pub fn command(&self, program: &str, args: &str) -> Command {
        let cluster = self.place.cluster;
        let mut command = Command::new(program);
        command.args(words(args)).current_dir(env!("CARGO_MANIFEST_DIR"));
        command.env("CLUSTER", &cluster.name).env("KUBECONFIG", cluster.kubeconfig());
        command.env("KUBECACHEDIR", cluster.directory.join("cache"));
        command.env_remove("https_proxy").env_remove("HTTPS_PROXY");
        command
    }

    /// In the test's namespace, unless the arguments name another.
    pub fn try_kubectl(&self, args: &str) -> Output {
        Output::of(self.command("kubectl", &format!("-n {} {args}", self.namespace)), "")
    }

    #[track_caller]
    pub fn kubectl(&self, args: &str) -> String {
        self.try_kubectl(args).success()
    }

    /// Takes YAML or JSON.
    pub fn try_apply(&self, manifest: &str) -> Output {
        Output::of(self.command("kubectl", &format!("-n {} apply -f -", self.namespace)), manifest)
    }

    #[track_caller]
    pub fn apply(&self, manifest: &str) {
        self.try_apply(manifest).success();
    }

    pub fn helm(&self, args: &str) -> Output {
        Output::of(self.command("helm", args), "")
    }

    /// Our command line in the test's namespace, to spawn or to give input to.
    pub fn singleton_command(&self, args: &str) -> Command {
        self.command(singleton_path(), &format!("-n {} {args}", self.namespace))
    }

    pub fn singleton(&self, args: &str) -> Output {
        Output::of(self.singleton_command(args), "")
    }

    /// Runs a verb of `hack/cluster`.
    pub fn harness(&self, args: &str) -> Output {
        Output::of(self.command(concat!(env!("CARGO_MANIFEST_DIR"), "/hack/cluster"), args), "")
    }

    pub fn logs(&self, pod: &str) -> String {
        self.kubectl(&format!("logs {pod} --all-containers"))
    }

    /// Runs `work` in a node's network, where the threads that it starts stay.
    pub fn on_node<T: Send>(&self, node: &str, work: impl FnOnce() -> T + Send) -> T {
        let enter = || {
            self.place.cluster.enter_host(node);
            work()
        };
        std::thread::scope(|threads| threads.spawn(enter).join().unwrap())
    }

    /// The body of a successful GET, sent from node n1, which reaches pods and ClusterIPs.
    pub fn http_get(&self, host: &str, port: u16, path: &str) -> Option<String> {
        use std::io::Read;
        let exchange = || {
            let address = (host.parse::<std::net::IpAddr>().expect("an IP address"), port).into();
            let mut stream = std::net::TcpStream::connect_timeout(&address, super::secs(1)).ok()?;
            stream.set_read_timeout(Some(super::secs(5))).ok()?;
            stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: test\r\n\r\n").as_bytes()).ok()?;
            let mut reply = String::new();
            stream.read_to_string(&mut reply).ok()?;
            let (head, body) = reply.split_once("\r\n\r\n")?;
            head.split(' ').nth(1)?.starts_with('2').then(|| body.to_owned())
        };
        self.on_node("n1", exchange)
    }
}
