//! Showing a job's record: as a table, or as a timeline.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use kilncache::internal::{printable, shorten};
use kilncache::{Error, ErrorKind, Result};
use serde_json::{Value as Json, json};

use crate::output::{self, Report, Table, cell, escaped};
use crate::record::{Event, Record};

pub fn report(path: &Path, as_trace: bool) -> Result<Report> {
    let unread = |error| Error::new(ErrorKind::Io, printable(&format!("cannot read {}: {error}", path.display())));
    let record = Record::read(path).map_err(unread)?;
    let mut spans = record.spans();
    if as_trace {
        let trace = trace(spans);
        return Ok(Report::new(output::json(&trace), trace, false));
    }
    spans.sort_by_key(|span| Reverse(span.ns));
    let row = |span: &Event| {
        let why = if span.reason.is_empty() { String::new() } else { format!("  ({})", span.why()) };
        let (time, key) = (output::time(Duration::from_nanos(span.ns)), shorten(span.key.clone(), 80));
        [time, cell(&span.event), span.pid.to_string(), cell(&span.cache), printable(&(key + &why))]
    };
    let table = Table::new([">TIME", "EVENT", ">PID", "NAME", "KEY"]).of(spans.iter().map(row));
    Ok(Report::new(table + &summary(&record), json!({"caches": record.figures(), "events": spans}), false))
}

/// A line for each cache.
pub fn summary(record: &Record) -> String {
    let mut lines = String::new();
    for (name, figures) in record.figures() {
        let (name, passed) = (escaped(name), figures.passed_through);
        let passed = if passed > 0 { format!(", {passed} passed through") } else { String::new() };
        let saved = figures.saved_ns.saturating_sub(figures.load_ns).saturating_sub(figures.wait_ns);
        lines += &format!(
            "kilncache: {name}: {} compiled, {} loaded, {} waited{passed}; {:.1} s saved\n",
            figures.compiled,
            figures.loaded,
            figures.waited,
            Duration::from_nanos(saved).as_secs_f64()
        );
    }
    lines
}

/// Chrome's trace events. The slices of a thread must nest, so a process has as many as its overlapping spans need.
fn trace(mut spans: Vec<Event>) -> Json {
    spans.sort_by_key(|span| (span.start_ns, Reverse(span.ns)));
    let origin = spans.first().map_or(0, |span| span.start_ns);
    // For each process: its number, and for each of its threads the ends of the open slices.
    let (mut processes, mut events) = (BTreeMap::<_, (usize, Vec<Vec<u64>>)>::new(), Vec::new());
    for span in &spans {
        let next = processes.len() + 1;
        let (number, threads) = processes.entry(span.process()).or_insert_with(|| {
            let name = format!("{} {}", span.host, span.pid);
            events.push(json!({"ph": "M", "name": "process_name", "pid": next, "args": {"name": name}}));
            (next, Vec::new())
        });
        let (start, end) = (span.start_ns - origin, (span.start_ns - origin).saturating_add(span.ns));
        threads.iter_mut().for_each(|open| open.retain(|&other| other > start));
        let thread = threads.iter().position(|open| open.last().is_none_or(|&other| end <= other));
        let thread = thread.unwrap_or_else(|| {
            threads.push(Vec::new());
            threads.len() - 1
        });
        threads[thread].push(end);
        events.push(json!({
            "ph": "X", "name": format!("{} {}", span.event, shorten(span.key.clone(), 80)), "cat": span.cache,
            "pid": number, "tid": *number * 1_000_000 + thread, "ts": start as f64 / 1e3, "dur": span.ns as f64 / 1e3,
            "args": {"key": span.key, "why": span.why()},
        }));
    }
    json!({"traceEvents": events, "displayTimeUnit": "ms"})
}
