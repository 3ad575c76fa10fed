//! Reads what the checks need, and runs them. It stores nothing in the cluster.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, ListParams, PostParams};
use kube::{Api, Client, CustomResourceExt, ResourceExt};
use serde_json::json;

use super::installation::{self, OPERATOR_LABEL, Operator};
use super::rights::Needs;
use super::workload::{LivePod, Patient, check_conditions};
use super::{Level, Report, traffic};
use crate::api::{SingletonWorkload, names};
use crate::cli::first_cause;
use crate::cli::output::describe;
use crate::cli::workloads::{Workloads, decode, in_time, list, refusal};

pub async fn examine(source: &Workloads, objects: &[DynamicObject]) -> Report {
    let mut survey = Survey { client: source.client.clone(), report: Report::default(), may_review: true };
    let mut namespaces: BTreeMap<String, Vec<SingletonWorkload>> =
        source.api.namespace().map(|namespace| (namespace.into(), Vec::new())).into_iter().collect();
    let mut inquiries = 0..first_cause::LIMIT;
    for object in objects {
        let report = survey.report.about(subject(object));
        match decode(object) {
            Ok(workload) => {
                check_conditions(&workload, report);
                if first_cause::is_wanted(&workload) && inquiries.next().is_some() {
                    let cause = report.known("Events", first_cause::find(&source.client, &workload).await);
                    cause
                        .flatten()
                        .into_iter()
                        .for_each(|cause| report.add(Level::Error, "NoPods", cause, ""));
                }
                namespaces.entry(workload.namespace().unwrap_or_default()).or_default().push(workload);
            }
            Err(error) => {
                report.add(Level::Error, "Invalid", describe(&error), "correct it, or upgrade this program")
            }
        }
    }
    let operators = survey.installation(namespaces.keys()).await;
    for (namespace, workloads) in &namespaces {
        survey.namespace(namespace, workloads, &operators).await;
    }
    survey.report
}

fn subject(workload: &impl ResourceExt) -> String {
    format!("{}/{}", workload.namespace().unwrap_or_default(), workload.name_any())
}

struct Survey {
    client: Client,
    report: Report,
    /// Turns false at the first failure to ask about rights, which would only repeat.
    may_review: bool,
}

impl Survey {
    async fn installation(&mut self, namespaces: impl Iterator<Item = &String>) -> Vec<Operator> {
        let deployments = Api::<Deployment>::all(self.client.clone());
        let deployments = list(&deployments, ListParams::default().labels(OPERATOR_LABEL)).await;
        let operators = self.report.about("operator").known("the operator", deployments);
        let operators: Option<Vec<_>> = operators.map(|found| found.iter().map(Operator::of).collect());
        operators.as_ref().inspect(|operators| installation::check_operators(operators, &mut self.report));
        let operators = operators.unwrap_or_default();

        let kind = ApiResource::erase::<CustomResourceDefinition>(&());
        let definitions = Api::<DynamicObject>::all_with(self.client.clone(), &kind);
        if let Some(served) =
            self.report.known("the CRD", in_time(definitions.get(SingletonWorkload::crd_name())).await)
        {
            installation::check_definition(
                &served.data,
                &json!(SingletonWorkload::crd()),
                &operators,
                &mut self.report,
            );
        }

        let namespaces: Vec<_> = namespaces.collect();
        for needs in operators.iter().flat_map(|operator| Needs::of_operator(operator, &namespaces)) {
            self.rights(&needs).await;
        }
        operators
    }

    async fn namespace(&mut self, namespace: &str, workloads: &[SingletonWorkload], operators: &[Operator]) {
        let report = self.report.about(format!("namespace {namespace}"));
        installation::check_served(operators, namespace, report);
        // If the operator could not be read, the webhook is taken to be on, as it is by default.
        let expected =
            operators.is_empty() || operators.iter().any(|one| one.has_webhook && one.serves(namespace));
        let needed = workloads.is_empty() || workloads.iter().any(|workload| workload.spec.mode.has_agent());
        if expected && needed {
            match try_the_webhook(&self.client, namespace).await {
                Err(error) if refusal(&error).is_none() => report.skip("the webhook", &error),
                answer => installation::check_webhook(answer.as_ref().err().and_then(refusal), report),
            }
        }
        if workloads.is_empty() {
            return;
        }

        let (client, all) = (|| self.client.clone(), ListParams::default);
        let Some(pods) = report.known("pods", list(&Api::namespaced(client(), namespace), all()).await)
        else {
            return;
        };
        let pods: Vec<_> = pods.into_iter().filter_map(LivePod::of).collect();
        let services = report.known("Services", list(&Api::namespaced(client(), namespace), all()).await);
        let budgets =
            report.known("disruption budgets", list(&Api::namespaced(client(), namespace), all()).await);
        for workload in workloads {
            let (patient, report) = (Patient::new(workload, &pods), self.report.about(subject(workload)));
            patient.check_pods(Timestamp::now(), report);
            patient.check_budgets(budgets.as_deref().unwrap_or_default(), report);
            traffic::check(&patient, services.as_deref().unwrap_or_default(), report);
            for account in patient.agent_accounts() {
                self.rights(&Needs::of_agent(namespace, account, &patient.name)).await;
            }
        }
    }

    async fn rights(&mut self, needs: &Needs) {
        if !self.may_review {
            return;
        }
        let answers =
            try_join_all(needs.rights.iter().map(|right| is_allowed(&self.client, needs, right))).await;
        match self.report.known("the rights of the operator and the agents", answers) {
            Some(allowed) => needs.check(&allowed, &mut self.report),
            None => self.may_review = false,
        }
    }
}

async fn is_allowed(client: &Client, needs: &Needs, right: &ResourceAttributes) -> anyhow::Result<bool> {
    let Needs { namespace, account, .. } = needs;
    let groups = [
        "system:authenticated".into(),
        "system:serviceaccounts".into(),
        format!("system:serviceaccounts:{namespace}"),
    ];
    let spec = SubjectAccessReviewSpec {
        user: Some(format!("system:serviceaccount:{namespace}:{account}")),
        groups: Some(groups.into()),
        resource_attributes: Some(right.clone()),
        ..Default::default()
    };
    let question = SubjectAccessReview { spec, ..Default::default() };
    let answer = in_time(Api::all(client.clone()).create(&PostParams::default(), &question)).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}

/// Only the API server can tell whether it reaches the webhook, so it is given a pod, as a dry run.
async fn try_the_webhook(client: &Client, namespace: &str) -> anyhow::Result<()> {
    let pod: Pod = serde_json::from_value(json!({
        "metadata": {"generateName": "singleton-doctor-", "labels": {names::WORKLOAD: "singleton-doctor.invalid"}},
        "spec": {"containers": [{"name": "none", "image": "none"}]},
    }))?;
    let dry_run = PostParams { dry_run: true, ..Default::default() };
    in_time(Api::namespaced(client.clone(), namespace).create(&dry_run, &pod)).await.map(drop)
}
