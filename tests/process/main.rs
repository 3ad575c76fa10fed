//! The process supervisor, with real processes.
//!
//! `init` must fork before any thread exists, which the standard harness does not allow. So this program is
//! both the runner and, when started again with `supervise` or `actions`, the program under test.

macro_rules! named {
    ($($case:ident,)*) => { &[$((stringify!($case), $case)),*] };
}

mod cases;
mod fence;
mod run;
mod subject;

use std::process::ExitCode;
use std::{env, thread};

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.split_first() {
        Some((verb, rest)) if verb == "supervise" => return subject::supervise(rest),
        Some((verb, _)) if verb == "actions" => return subject::actions(),
        _ => {}
    }
    let filter = arguments.iter().find(|word| !word.starts_with('-')).map_or("", String::as_str);
    let mut code = ExitCode::SUCCESS;
    for &(name, case) in cases::ALL.iter().chain(fence::ALL).filter(|(name, _)| name.contains(filter)) {
        let passed = thread::spawn(case).join().is_ok();
        println!("test {name} ... {}", if passed { "ok" } else { "FAILED" });
        if !passed {
            code = ExitCode::FAILURE;
        }
    }
    code
}
