//! Someone at a shell, who has the chart's user role in the test's namespace and nothing else.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{OPERATOR, Output, Scenario, Value, json, wait_for};

pub struct User<'a> {
    pub kubeconfig: PathBuf,
    scenario: &'a Scenario,
}

impl Scenario {
    /// Binds the chart's role `user` or `auditor` to a service account, in a RoleBinding of the same name.
    #[track_caller]
    pub fn bind_role(&self, role: &str, account: &str) {
        let role = json!({"kind": "ClusterRole", "name": format!("{OPERATOR}-{role}")});
        let subjects = json!([{"kind": "ServiceAccount", "name": account}]);
        self.create(
            "rolebinding",
            &json!({"metadata": {"name": account}, "roleRef": role, "subjects": subjects}),
        );
    }

    /// A service account with that role, whose requests are in the audit log.
    #[track_caller]
    pub fn user(&self, role: &str) -> User<'_> {
        self.create("serviceaccount", &json!({"metadata": {"name": role}}));
        self.bind_role(role, role);
        let mut config: Value = serde_json::from_str(&self.kubectl("config view --raw -o json")).unwrap();
        config["users"][0]["user"] = json!({"token": self.kubectl(&format!("create token {role}")).trim()});
        config["contexts"][0]["context"]["namespace"] = self.namespace.clone().into();
        let user = User { kubeconfig: self.directory.join(format!("{role}.conf")), scenario: self };
        fs::write(&user.kubeconfig, config.to_string()).unwrap();
        wait_for("the role to take effect", || user.run("singleton runs").code == Some(0));
        user
    }
}

impl User<'_> {
    /// A shell script in the test's directory, with our command line and the examples on its path.
    pub fn command(&self, script: &str) -> Command {
        let built = Path::new(super::singleton_path()).parent().unwrap().display();
        let examples = Path::new(env!("CARGO_BIN_EXE_singleton")).with_file_name("examples");
        let mut command = self.scenario.command("sh", "-c");
        command.arg(script).current_dir(&self.scenario.directory).env("KUBECONFIG", &self.kubeconfig);
        command.env("PATH", format!("{built}:{}:{}", examples.display(), std::env::var("PATH").unwrap()));
        command.env_remove("SINGLETON_STORE");
        command
    }

    pub fn run(&self, script: &str) -> Output {
        Output::of(self.command(script), "")
    }
}

impl super::Process {
    /// Runs `action` on this process's network, where its pod's local API is.
    pub fn on_its_network<T: Send>(&self, action: impl FnOnce() -> T + Send) -> T {
        let enter = || {
            super::pool::enter_network(&format!("/proc/{}/ns/net", self.pid));
            action()
        };
        std::thread::scope(|threads| threads.spawn(enter).join().unwrap())
    }
}
