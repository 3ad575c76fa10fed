//! A user's shell, with the plugin installed, and the manual that they read.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Output, Scenario, Value, json};

/// A file of the repository.
pub fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

pub fn objects(yaml: &str) -> Vec<Value> {
    singleton_operator::webhook::documents::read(yaml.as_bytes()).unwrap_or_else(|e| panic!("{e}:\n{yaml}"))
}

/// The language and text of each fenced block in some Markdown.
pub fn code_blocks(markdown: &str) -> Vec<(String, String)> {
    let (mut blocks, mut lines) = (Vec::new(), markdown.lines());
    while let Some(line) = lines.next() {
        let Some((indent, language)) = line.split_once("```").filter(|(indent, _)| indent.trim().is_empty())
        else {
            continue;
        };
        let body = lines.by_ref().take_while(|line| line.trim() != "```");
        let body = body.map(|line| format!("{}\n", line.strip_prefix(indent).unwrap_or(line)));
        blocks.push((language.to_owned(), body.collect()));
    }
    blocks
}

/// A program that needs no cluster, run from the repository's top.
pub fn tool(program: &str, args: &str, input: &str) -> Output {
    let mut command = Command::new(program);
    command.args(super::commands::words(args)).current_dir(env!("CARGO_MANIFEST_DIR"));
    command.env("KUBECONFIG", "/dev/null");
    Output::of(command, input)
}

pub struct Shell<'a> {
    scenario: &'a Scenario,
    home: tempfile::TempDir,
}

impl Scenario {
    /// The administrator, with this merged into the kubeconfig's user. The context names the test's namespace.
    pub fn shell(&self, credentials: Value) -> Shell<'_> {
        let user = Shell { scenario: self, home: tempfile::tempdir().unwrap() };
        let mut config = objects(&fs::read_to_string(self.kubeconfig()).unwrap()).remove(0);
        config["contexts"][0]["context"]["namespace"] = json!(self.namespace);
        json_patch::merge(&mut config["users"][0]["user"], &credentials);
        fs::write(user.file("kubeconfig"), config.to_string()).unwrap();
        for name in ["singleton", "kubectl-singleton", "kubectl_complete-singleton"] {
            symlink(super::singleton_path(), user.file(name)).unwrap();
        }
        user
    }

    /// Someone whose only rights are this ClusterRole's, in the test's namespace.
    pub fn shell_with_role(&self, role: &str) -> Shell<'_> {
        self.kubectl(&format!("create rolebinding {role} --clusterrole {role} --user {role}-user"));
        self.shell(json!({"as": format!("{role}-user")}))
    }
}

impl Shell<'_> {
    /// In the directory that their commands run in, which is also on their PATH.
    pub fn file(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn command(&self, script: &str) -> Command {
        let mut shell = self.scenario.command("bash", "-euo pipefail -c");
        let path = format!("{}:{}", self.home.path().display(), std::env::var("PATH").unwrap());
        shell
            .arg(script)
            .current_dir(&self.home)
            .env("PATH", path)
            .env("KUBECONFIG", self.file("kubeconfig"));
        shell
    }

    pub fn run(&self, script: &str) -> Output {
        Output::of(self.command(script), "")
    }

    /// Takes the arguments of `kubectl auth can-i`.
    pub fn may(&self, what: &str) -> bool {
        let answer = self.run(&format!("kubectl auth can-i {what}"));
        assert!(answer.stdout.starts_with("yes") || answer.stdout.starts_with("no"), "{answer:#?}");
        answer.code == Some(0)
    }
}

/// A process of the test's own, which ends with it.
pub struct Background(pub std::process::Child);

impl Drop for Background {
    fn drop(&mut self) {
        // An error means that it has ended already.
        let _ = (self.0.kill(), self.0.wait());
    }
}
