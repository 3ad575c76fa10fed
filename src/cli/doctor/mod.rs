//! `singleton doctor`: finds what users get wrong. [`survey`] reads the cluster, and the checks are pure.

mod installation;
mod rights;
mod survey;
#[cfg(test)]
mod tests;
mod traffic;
mod workload;

use std::process::ExitCode;

pub use self::installation::OPERATOR_LABEL;
use super::connection::Connection;
use super::output::{Colour, Palette, describe, inert, print, verdict};
use super::workloads::{Choice, Workloads};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    choice: Choice,
    /// Exit with 3 on warnings too, and when something could not be checked
    #[arg(long)]
    strict: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    /// A promise is not kept, or something does not work.
    Error,
    /// It works, with less protection than it could have.
    Warning,
    /// A check lacked its facts.
    Skipped,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Finding {
    level: Level,
    subject: String,
    check: &'static str,
    problem: String,
    remedy: String,
}

/// Collects findings about one subject at a time.
#[derive(Default)]
struct Report {
    subject: String,
    findings: Vec<Finding>,
}

impl Report {
    fn about(&mut self, subject: impl Into<String>) -> &mut Self {
        self.subject = subject.into();
        self
    }

    fn add(
        &mut self,
        level: Level,
        check: &'static str,
        problem: impl Into<String>,
        remedy: impl Into<String>,
    ) {
        let subject = self.subject.clone();
        self.findings.push(Finding { level, subject, check, problem: problem.into(), remedy: remedy.into() });
    }

    /// What was read. A failure is reported, and never taken for an absence.
    fn known<T>(&mut self, what: &str, read: anyhow::Result<T>) -> Option<T> {
        read.inspect_err(|error| self.skip(what, error)).ok()
    }

    fn skip(&mut self, what: &str, error: &anyhow::Error) {
        self.add(Level::Skipped, "Unchecked", format!("cannot check {what}: {}", describe(error)), "");
    }

    fn text(&self, palette: Palette) -> String {
        let paragraph = |Finding { level, subject, check, problem, remedy }: &Finding| {
            let level = match level {
                Level::Error => palette.paint(Colour::Red, "error"),
                Level::Warning => palette.paint(Colour::Yellow, "warning"),
                Level::Skipped => "skipped".into(),
            };
            let remedy =
                if remedy.is_empty() { String::new() } else { format!("  Fix: {}\n", inert(remedy)) };
            format!("{level}: {subject}: {check}\n  {}\n{remedy}\n", inert(problem))
        };
        self.findings.iter().map(paragraph).collect()
    }

    fn count(&self, level: Level) -> usize {
        self.findings.iter().filter(|finding| finding.level == level).count()
    }
}

pub async fn run(connection: &Connection, Args { choice, strict }: Args) -> anyhow::Result<ExitCode> {
    let workloads = Workloads::connect(connection, choice).await?;
    let objects = workloads.read().await?;
    let mut report = survey::examine(&workloads, &objects).await;
    report.findings.sort();
    report.findings.dedup();
    let [errors, warnings, skipped] =
        [Level::Error, Level::Warning, Level::Skipped].map(|level| report.count(level));
    let summary =
        format!("workloads: {}, errors: {errors}, warnings: {warnings}, skipped: {skipped}\n", objects.len());
    print(report.text(Palette::for_stdout()) + &summary)?;
    Ok(verdict(if strict { report.findings.is_empty() } else { errors == 0 }))
}

/// The first few names, and how many more there are.
fn some_of<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 4;
    let names: Vec<_> = names.into_iter().collect();
    let shown = names.iter().take(SHOWN).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    match names.len().saturating_sub(SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
