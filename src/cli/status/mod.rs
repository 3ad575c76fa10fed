//! `singleton status`: who is active, why, and what to do.

mod render;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::pin::pin;
use std::process::ExitCode;

use futures::StreamExt;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use kube::api::DynamicObject;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use self::render::{Entry, View};
use super::connection::Connection;
use super::first_cause;
use super::output::{Palette, print, verdict, warn};
use super::workloads::{Choice, Workloads, decode, in_time};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    choice: Choice,
    /// More columns, or the objects themselves
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// Go on printing each change
    #[arg(short, long)]
    watch: bool,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
enum Format {
    Wide,
    Json,
    Yaml,
}

pub async fn run(connection: &Connection, Args { choice, output, watch }: Args) -> anyhow::Result<ExitCode> {
    let workloads = Workloads::connect(connection, choice).await?;
    let objects = workloads.read().await?;
    let printer = Printer { workloads, format: output };
    if watch {
        return printer.follow(&objects).await.map(|()| ExitCode::SUCCESS);
    }
    let mut entries: Vec<_> = objects.iter().map(Entry::of).collect();
    if output.is_none_or(|format| format == Format::Wide) {
        printer.add_first_causes(&objects, &mut entries).await;
    }
    let text = match (&objects[..], output) {
        ([object], None) if printer.is_for_one() => {
            printer.view().detail(&entries[0], printer.lease_holder(object).await.as_deref())
        }
        ([object], _) if printer.is_for_one() && output != Some(Format::Wide) => printer.one(object)?,
        (_, Some(format @ (Format::Json | Format::Yaml))) => {
            let items: Vec<_> = objects.iter().map(plain).collect();
            serialize(format, &json!({"apiVersion": "v1", "kind": "List", "items": items}))?
        }
        ([], _) => {
            warn(format!("No SingletonWorkloads in {}.", printer.workloads.place()));
            String::new()
        }
        _ => printer.view().overview(&entries),
    };
    print(text)?;
    Ok(verdict(entries.iter().all(Entry::is_as_wanted)))
}

struct Printer {
    workloads: Workloads,
    format: Option<Format>,
}

impl Printer {
    fn is_for_one(&self) -> bool {
        self.workloads.choice.workload.is_some()
    }

    fn view(&self) -> View {
        View {
            now: Timestamp::now(),
            palette: Palette::for_stdout(),
            wide: self.format == Some(Format::Wide),
            namespaces: self.workloads.choice.all_namespaces,
        }
    }

    fn one(&self, object: &DynamicObject) -> anyhow::Result<String> {
        match self.format {
            Some(format @ (Format::Json | Format::Yaml)) => serialize(format, &plain(object)),
            _ => Ok(self.view().detail(&Entry::of(object), None)),
        }
    }

    /// A reader who may not see Events gets the controller's own account.
    async fn add_first_causes(&self, objects: &[DynamicObject], entries: &mut [Entry]) {
        let decoded =
            objects.iter().zip(entries).filter_map(|(object, entry)| Some((decode(object).ok()?, entry)));
        for (workload, entry) in decoded.filter(|(it, _)| first_cause::is_wanted(it)).take(first_cause::LIMIT)
        {
            if let Ok(Some(cause)) = first_cause::find(&self.workloads.client, &workload).await {
                entry.add_cause(&cause);
            }
        }
    }

    /// Agents fail over without the controller, and then only the Lease knows. Not every reader may see it.
    async fn lease_holder(&self, object: &DynamicObject) -> Option<String> {
        let leases = Api::<Lease>::default_namespaced(self.workloads.client.clone());
        let lease = in_time(leases.get(&object.name_any())).await.ok()?;
        let record = crate::store::kubernetes::record_of(&lease).ok()?;
        record.member().map(|member| member.name.clone())
    }

    /// Prints a workload whenever its spec or status changes, until nobody reads on.
    async fn follow(&self, first: &[DynamicObject]) -> anyhow::Result<()> {
        let field_selector =
            self.workloads.choice.workload.as_ref().map(|name| format!("metadata.name={name}"));
        let config = watcher::Config { field_selector, ..Default::default() };
        let mut events = pin!(watcher(self.workloads.api.clone(), config).default_backoff());
        let mut columns = self.view().columns(&first.iter().map(Entry::of).collect::<Vec<_>>());
        let in_rows = self.format.map_or(!self.is_for_one(), |format| format == Format::Wide);
        let mut shown = HashMap::new();
        let mut text = if in_rows { columns.line(&self.view().header()) } else { String::new() };
        while print(std::mem::take(&mut text))?
            && let Some(event) = events.next().await
        {
            match event {
                Ok(watcher::Event::InitApply(object) | watcher::Event::Apply(object)) => {
                    if shown.insert(object.uid(), object.data.clone()).as_ref() == Some(&object.data) {
                        continue;
                    }
                    text = match self.format {
                        _ if in_rows => columns.line(&self.view().row(&Entry::of(&object))),
                        Some(Format::Yaml) => format!("---\n{}", self.one(&object)?),
                        Some(_) => self.one(&object)?,
                        None => self.one(&object)? + "\n",
                    };
                }
                Ok(watcher::Event::Delete(object)) => {
                    shown.remove(&object.uid());
                    warn(format!("SingletonWorkload {} was deleted", object.name_any()));
                }
                Ok(watcher::Event::Init | watcher::Event::InitDone) => {}
                Err(error) => warn(format!("cannot watch, retrying: {error}")),
            }
        }
        Ok(())
    }
}

/// The object as kubectl shows it.
fn plain(object: &DynamicObject) -> Value {
    let mut object = object.clone();
    object.metadata.managed_fields = None;
    json!(object)
}

fn serialize(format: Format, value: &Value) -> anyhow::Result<String> {
    Ok(if format == Format::Yaml { serde_saphyr::to_string(value)? } else { format!("{value:#}\n") })
}
