//! The manual's manifests and recipes, taken from its pages.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::*;

fn files_under(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

/// Whole YAML files, YAML blocks, and the here-documents of shell blocks. One without an apiVersion is a fragment.
fn manifests_in(file: &Path) -> Vec<String> {
    let in_block = |(language, text): (String, String)| match language.as_str() {
        "yaml" => vec![text],
        _ => text.split("<<").skip(1).filter_map(here_document).collect(),
    };
    let mut manifests = match file.extension().and_then(|extension| extension.to_str()) {
        Some("yaml" | "yml") => vec![read(file)],
        Some("md") => code_blocks(&read(file)).into_iter().flat_map(in_block).collect(),
        _ => Vec::new(),
    };
    manifests.retain(|text| text.lines().any(|line| line.starts_with("apiVersion:")));
    manifests
}

/// Takes what follows `<<`.
fn here_document(text: &str) -> Option<String> {
    let (opening, body) = text.split_once('\n')?;
    let end = opening.split_whitespace().next()?.trim_matches(['\'', '"', '-']);
    Some(body.split_once(&format!("\n{end}\n"))?.0.into())
}

/// As dry runs, so that pages may reuse names and name any image. The API server checks those like any other.
#[test]
fn the_api_server_accepts_every_manifest() {
    let t = Scenario::shared();
    let top = Path::new(env!("CARGO_MANIFEST_DIR"));
    let (mut pages, mut refused) = (Vec::new(), Vec::new());
    for file in ["README.md", "docs", "examples"].iter().flat_map(|path| files_under(&top.join(path))) {
        for manifest in manifests_in(&file) {
            // gitops.rs installs the overlay.
            let mut objects: Vec<_> =
                objects(&manifest).into_iter().filter(|o| o["kind"] != "Kustomization").collect();
            objects
                .iter_mut()
                .for_each(|object| json_patch::merge(object, &json!({"metadata": {"namespace": null}})));
            let stream: String = objects.iter().map(|object| format!("---\n{object}\n")).collect();
            let guards = objects
                .iter()
                .any(|object| ["Gate", "Notify"].iter().any(|mode| object["spec"]["mode"] == *mode));
            let mut streams = Vec::from_iter((!objects.is_empty()).then(|| stream.clone()));
            if guards
                && objects
                    .iter()
                    .any(|o| singleton_operator::webhook::manifest::labelled_template(o).is_some())
            {
                // A dry run makes no pods, so this stands in for the webhook.
                streams =
                    vec![Output::of(t.singleton_command("inject --agent-image agent"), &stream).success()];
            }
            for stream in streams {
                let apply = t.command("kubectl", &format!("-n {} create --dry-run=server -f -", t.namespace));
                let output = Output::of(apply, &stream);
                refused.extend(
                    (output.code != Some(0)).then(|| format!("{}: {}", file.display(), output.stderr)),
                );
            }
            pages.push(file.strip_prefix(top).unwrap().to_owned());
        }
    }
    assert!(refused.is_empty(), "{}", refused.join("\n"));
    assert!(
        ["docs/recipes.md", "examples/gate.yaml"].iter().all(|known| pages.contains(&known.into())),
        "{pages:?}"
    );
    t.report("manifests in the manual", pages.len());
}

/// Saves each YAML block under the name in its first line, and runs each shell block. Returns what they print.
fn follow(t: &Scenario, recipe: &str) -> String {
    let user = t.shell(json!({}));
    let step = |(language, text): (String, String)| match language.as_str() {
        "yaml" => {
            let name = text.lines().next().and_then(|line| line.strip_prefix("# ")).expect("a file name");
            fs::write(user.file(name), &text).unwrap();
            String::new()
        }
        "sh" => user.run(&text).success(),
        _ => String::new(),
    };
    code_blocks(recipe).into_iter().map(step).collect()
}

#[test]
fn every_recipe_does_what_it_says() {
    let t = Scenario::shared();
    let logs_of_active = |app: &str, text: &str| {
        wait_for(&format!("the active pod of {app} to log {text}"), || {
            t.active(app)
                .filter(|pod| t.try_kubectl(&format!("logs {} -c app", pod.name)).stdout.contains(text))
        })
    };
    let check = |title: &str, printed: &str| match title {
        "Guard a Deployment that is already running" => {
            logs_of_active("mailer", "sending");
            let standby = wait_for("a standby", || t.standbys("mailer").pop().filter(|pod| pod.ready));
            assert!(!t.logs(&standby.name).contains("sending"));
        }
        "Send traffic to the active pod only" => {
            let (active, service) = (t.active("shop").unwrap(), t.get("service/shop"));
            let answer = || t.http_get(service["spec"]["clusterIP"].as_str().unwrap(), 80, "/");
            wait_for("the active pod to answer", || answer() == Some(format!("{}\n", active.name)));
            assert!(printed.contains(&active.ips[0]), "{printed}");
        }
        "Keep a warm standby" => {
            let active = logs_of_active("indexer", "indexing");
            let standby = wait_for("a standby", || t.standbys("indexer").pop());
            let log = t.logs(&standby.name);
            assert!(
                log.contains("stopped indexing") && [active, standby].iter().all(|pod| pod.restarts == 0),
                "{log}"
            );
        }
        "Survive drains and the loss of a node" => {
            assert!(printed.contains("errors: 0"), "{printed}");
            let nodes: std::collections::BTreeSet<_> =
                t.pods_of("ledger").into_iter().map(|pod| pod.node).collect();
            assert_eq!(nodes.len(), 3);
        }
        "Stop the work for a migration" => {
            assert!(printed.contains("nobody is active") && printed.contains("migrated"), "{printed}");
            logs_of_active("ledger", "posting");
        }
        _ => panic!("say here what the recipe {title:?} must bring about"),
    };
    for recipe in read("docs/recipes.md").split("\n## ").skip(1) {
        check(recipe.lines().next().unwrap(), &follow(&t, recipe));
    }
}

#[test]
fn the_tutorial_guards_a_stock_chart_and_fails_over() {
    let t = Scenario::shared();
    let page = read("docs/tutorial.md");
    // The test cluster has the operator already, and other tests take nodes away.
    let steps = &page[page.find("\n## 2.").unwrap()..page.find("\n## 6.").unwrap()];
    let printed = follow(&t, steps);
    assert!(printed.contains("Terminated") && printed.contains("Requested"), "{printed}");

    let active = t.status("web")["activePod"].as_str().unwrap().to_owned();
    let service = t.get("service/web")["spec"]["clusterIP"].take();
    wait_for("the Service to answer", || {
        t.http_get(service.as_str().unwrap(), 80, "/") == Some(active.clone())
    });
    let servers =
        || Vec::from_iter(t.pods().into_iter().filter(|pod| pod.runs("nginx: master")).map(|pod| pod.name));
    assert_eq!(servers(), [active]);

    follow(&t, &page[page.find("\n## 7.").unwrap()..]);
    assert_eq!((t.try_get("sw/web"), t.try_get("deployment/web")), (None, None));
}
