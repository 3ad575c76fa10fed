//! The results, as a table in the docs.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fmt, fs};

use crate::chart;

const BEGIN: &str = "<!-- make bench writes from here -->\n";
const END: &str = "<!-- to here -->";

/// The times of several rounds.
#[derive(Clone)]
pub struct Times(Vec<Duration>);

#[derive(Default)]
pub struct Report {
    rows: Vec<String>,
    bars: Vec<chart::Group>,
}

impl Times {
    pub fn median(&self) -> Duration {
        self.0[self.0.len() / 2]
    }
}

impl FromIterator<Duration> for Times {
    fn from_iter<I: IntoIterator<Item = Duration>>(rounds: I) -> Self {
        let mut rounds: Vec<_> = rounds.into_iter().collect();
        assert!(!rounds.is_empty(), "no round was measured");
        rounds.sort();
        Self(rounds)
    }
}

impl fmt::Display for Times {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, worst) = (self.0.len(), self.0[self.0.len() - 1]);
        write!(formatter, "{} (worst {} of {count})", span(self.median()), span(worst))
    }
}

pub fn timed(work: impl FnOnce()) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

pub fn span(time: Duration) -> String {
    match time.as_secs_f64() * 1000.0 {
        ms if ms < 0.1 => format!("{:.1} µs", ms * 1000.0),
        ms if ms < 100.0 => format!("{ms:.1} ms"),
        ms if ms < 2000.0 => format!("{ms:.0} ms"),
        ms => format!("{:.1} s", ms / 1000.0),
    }
}

impl Report {
    pub fn row(&mut self, measure: &str, ours: impl fmt::Display, peers: &str) {
        let row = format!("| {measure} | {ours} | {peers} |\n");
        print!("{row}");
        self.rows.push(row);
    }

    /// A row of times that is also drawn in the chart.
    pub fn race(&mut self, measure: &str, ours: &Times, peers: &[(&str, &Times)]) {
        let cells: Vec<_> = peers.iter().map(|(name, times)| format!("{name}: {times}")).collect();
        self.row(measure, ours, &cells.join("<br>"));
        let all = [("singleton-operator", ours)].into_iter().chain(peers.iter().copied());
        let bars = all.map(|(name, times)| (name.to_owned(), times.median())).collect();
        self.bars.push(chart::Group { title: measure.replace('`', ""), bars });
    }

    pub fn table(&self) -> String {
        format!("| measure | singleton-operator | peers |\n|---|---|---|\n{}", self.rows.concat())
    }

    pub fn publish(&self) {
        let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs");
        fs::write(docs.join("performance.svg"), chart::draw(&self.bars)).unwrap();
        let page = fs::read_to_string(docs.join("performance.md")).unwrap();
        let (before, rest) = page.split_once(BEGIN).expect("the opening marker");
        let (_, after) = rest.split_once(END).expect("the closing marker");
        let page = format!("{before}{BEGIN}{}\n\n{}{END}{after}", hardware(), self.table());
        fs::write(docs.join("performance.md"), page).unwrap();
    }
}

fn hardware() -> String {
    let info = fs::read_to_string("/proc/cpuinfo").unwrap();
    let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let cores = std::thread::available_parallelism().unwrap();
    format!(
        "Measured on {cores} cores ({}), which ran the whole cluster.",
        model.map_or("unknown", |(_, name)| name)
    )
}
