//! The `kilncache` command: looks into stores, and looks after them.

#![forbid(unsafe_code)]

mod args;
mod catalog;
mod compile;
mod copy;
mod dependencies;
mod fault;
mod inspect;
mod outcomes;
mod output;
mod prune;
mod record;
mod report;
mod run;
mod sorted;
mod stats;
mod verify;
mod work;

use std::io::{self, Write};
use std::process::ExitCode;

use args::{Args, Command};
use catalog::ShortId;
use clap::Parser;
use kilncache::Result;
use kilncache::internal::Admin;
use output::Report;
use work::Work;

fn run(command: Command, work: &Work) -> Result<Report> {
    let open = |store: Option<std::ffi::OsString>| Admin::open(store.as_deref(), false, false);
    match command {
        Command::Run(_) => unreachable!("it has no report"),
        Command::Compile { command } => Err(compile::hand_over(&command)),
        Command::Report { record, trace } => report::report(&record, trace),
        Command::Doctor { store } => inspect::doctor(store.as_deref()),
        Command::Stats { store, filter, prometheus } => stats::stats(&open(store)?, &filter, prometheus, work),
        Command::Ls { store, filter, order } => inspect::ls(&open(store)?, &filter, &order, work),
        Command::Show { store, id } => ShortId::parse(&id).and_then(|id| inspect::show(&open(store)?, &id)),
        Command::Diff { mut words } => {
            let ids = words.split_off(words.len() - 2);
            let ids = [ShortId::parse(&ids[0])?, ShortId::parse(&ids[1])?];
            inspect::diff(&open(words.pop())?, ids)
        }
        Command::Verify { store, filter, repair } => verify::verify(&open(store)?, &filter, repair, work),
        Command::Prune { store, filter, budget, dry_run } => {
            if filter.is_empty() && budget.is_unlimited() {
                let message =
                    "prune needs a filter or a budget, such as --older-than 7d or --max-size 10G; clear removes all";
                return Err(kilncache::Error::new(kilncache::ErrorKind::InvalidArgument, message));
            }
            prune::prune(&open(store)?, &filter, &budget, dry_run, work)
        }
        Command::Clear { store, filter, dry_run } => {
            prune::prune(&open(store)?, &filter, &Default::default(), dry_run, work)
        }
        Command::Copy { from, to, filter, sign, shared } => {
            copy::copy(&open(Some(from))?, || Admin::open(Some(&to), true, shared), &filter, sign, work)
        }
    }
}

fn main() -> ExitCode {
    let (Args { command, json }, work) = (Args::parse(), Work::default());
    if let Command::Run(arguments) = command {
        let ending = run::run(arguments, json).map_err(|error| work.fail(&error));
        work.finish();
        return ending.unwrap_or(ExitCode::from(2));
    }
    let report = run(command, &work).map_err(|error| work.fail(&error)).ok();
    let is_finding = report.as_ref().is_some_and(|report| report.is_finding);
    if let Some(Report { write, .. }) = report {
        let mut out = io::BufWriter::new(io::stdout().lock());
        match write(json, &mut out).and_then(|()| out.flush()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                work.fail(&format!("cannot write the output: {error}"))
            }
            _ => {}
        }
    }
    ExitCode::from(if work.finish() { is_finding.into() } else { 2 })
}
