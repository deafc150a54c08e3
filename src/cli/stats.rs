//! `kilncache stats`.

use std::collections::BTreeMap;
use std::time::Duration;

use kilncache::Result;
use kilncache::internal::{Admin, Kind, Metrics};
use serde_json::{Value as Json, json};

use crate::args::Filter;
use crate::catalog::{self, Entry};
use crate::output::{self, Report, Table, cell, escaped};
use crate::work::Work;

#[derive(Default)]
struct Sums {
    entries: usize,
    manifests: usize,
    /// Of both.
    bytes: u64,
    build_ns: u64,
    youngest: Option<Duration>,
}

impl Sums {
    /// The youngest comes first.
    fn add(&mut self, entry: &Entry) {
        self.entries += usize::from(entry.is_value());
        self.manifests += usize::from(!entry.is_value() || entry.manifest_size > 0);
        self.bytes = self.bytes.saturating_add(entry.footprint());
        self.build_ns = self.build_ns.saturating_add(entry.build_time.as_nanos() as u64);
        self.youngest.get_or_insert(entry.age);
    }

    fn build_time(&self) -> String {
        output::time(Duration::from_nanos(self.build_ns))
    }
}

/// By name and compat.
type Caches = BTreeMap<(String, String), Sums>;

pub fn stats(store: &Admin, filter: &Filter, prometheus: bool, work: &Work) -> Result<Report> {
    let (mut all, mut caches, mut unreadable) = (Sums::default(), Caches::new(), 0);
    let add = |entry: &Entry| {
        all.add(entry);
        match entry.flaw {
            None => caches.entry((entry.name.clone(), entry.compat.clone())).or_default().add(entry),
            Some(_) => unreadable += 1,
        }
        Ok(())
    };
    catalog::select(store, filter, catalog::youngest_first, work)?.for_each(add).map_err(catalog::sorting_failed)?;
    let store = store.to_string();
    let text = if prometheus {
        as_prometheus(&store, &caches, unreadable)
    } else {
        as_text(&store, &all, &caches, unreadable)
    };
    let caches = caches.iter().map(|((name, compat), sums)| {
        json!({"name": name, "compat": compat, "entries": sums.entries, "bytes": sums.bytes, "build_ns": sums.build_ns})
    });
    let json = json!({
        "store": store, "entries": all.entries, "manifests": all.manifests, "bytes": all.bytes, "build_ns": all.build_ns,
        "unreadable": unreadable, "caches": caches.collect::<Json>(),
    });
    Ok(Report::new(text, json, false))
}

fn as_text(store: &str, all: &Sums, caches: &Caches, unreadable: usize) -> String {
    let (entries, size) = (output::entries(all.entries), output::size(all.bytes));
    let mut text = format!("{}: {entries}, {size}, built in {}\n", escaped(store), all.build_time());
    text += &Table::new(["NAME", ">ENTRIES", ">SIZE", ">BUILD", ">YOUNGEST", "COMPAT"]).of(caches.iter().map(
        |((name, compat), sums)| {
            let youngest = output::time(sums.youngest.unwrap_or_default());
            [
                cell(name),
                sums.entries.to_string(),
                output::size(sums.bytes),
                sums.build_time(),
                youngest,
                escaped(compat),
            ]
        },
    ));
    if unreadable > 0 {
        text += &format!("{} damaged or in a newer format: see verify\n", output::entries(unreadable));
    }
    text
}

fn as_prometheus(store: &str, caches: &Caches, unreadable: usize) -> String {
    let mut metrics = Metrics::default();
    let mut add = |name, help, figure: fn(&Sums) -> f64| {
        let mut family = metrics.family(name, Kind::Gauge, help);
        for ((name, compat), sums) in caches {
            family.sample(&[("store", store), ("cache", name), ("compat", compat)], figure(sums));
        }
    };
    add("stored_entries", "Entries in the store.", |sums| sums.entries as f64);
    add("stored_bytes", "Their size, with their manifests.", |sums| sums.bytes as f64);
    add("stored_build_seconds", "The time that they took to build.", |sums| sums.build_ns as f64 / 1e9);
    let mut family =
        metrics.family("unreadable_entries", Kind::Gauge, "Entries that are damaged or in a newer format.");
    family.sample(&[("store", store)], unreadable as f64);
    metrics.into_text()
}
