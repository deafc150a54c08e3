//! What a cache holds and what it has saved, for people and for programs.

use std::cmp::Reverse;
use std::fmt::Write;
use std::time::Duration;

use serde_json::{Value as Json, json};

use super::prometheus;
use super::stats::Stats;
use crate::key::{Key, KeyKind};
use crate::memory::Ref;
use crate::text::Escaped;
use crate::tiers::StoreStats;

/// The form of a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// For people. Its wording may change.
    Text,
    /// One object, which only ever gains members.
    Json,
    /// Prometheus's text format. It has the counters, and no entries.
    Prometheus,
}

/// An entry in memory.
#[non_exhaustive]
pub struct Resident<V> {
    /// Its value.
    pub value: Ref<V>,
    /// Hits since it came in, or since the counters were cleared.
    pub hits: u64,
    /// How long it took to build, here or elsewhere.
    pub build_ns: u64,
    /// Its share of `max_bytes`.
    pub weight: u64,
}

impl<V> Resident<V> {
    /// Its key, as a call would give it.
    pub fn key(&self) -> Key<'_> {
        Ref::key(&self.value).as_given()
    }

    /// How many owners the request that made it had. A trie's entry has one more, which is the trie's own.
    pub(crate) fn owner_count(&self) -> usize {
        let key = Ref::key(&self.value);
        key.owners().count() - usize::from(key.kind == KeyKind::FUSION)
    }
}

/// 0 for no lookups.
pub fn hit_rate(hits: u64, lookups: u64) -> f64 {
    hits as f64 / lookups.max(1) as f64
}

fn time(nanoseconds: u64) -> String {
    format!("{:.1?}", Duration::from_nanos(nanoseconds))
}

/// The counters, and up to `rows` entries by hits and as many by build time.
pub fn render<V>(
    name: &str,
    stats: &Stats,
    stores: &[StoreStats],
    entries: impl FnOnce() -> Vec<Resident<V>>,
    format: Format,
    rows: usize,
) -> String {
    match format {
        Format::Text => as_text(name, stats, stores, &tables(&entries(), rows)),
        Format::Json => as_json(name, stats, stores, &tables(&entries(), rows)).to_string(),
        Format::Prometheus => prometheus::render(name, stats, stores),
    }
}

fn tables<V>(entries: &[Resident<V>], rows: usize) -> [Vec<&Resident<V>>; 2] {
    let top = |rank: fn(&Resident<V>) -> (u64, u64)| {
        let mut ranked: Vec<_> = entries.iter().collect();
        ranked.sort_by_key(|entry| Reverse(rank(entry)));
        ranked.truncate(rows);
        ranked
    };
    [top(|entry| (entry.hits, entry.build_ns)), top(|entry| (entry.build_ns, entry.hits))]
}

fn as_text<V>(name: &str, stats: &Stats, stores: &[StoreStats], tables: &[Vec<&Resident<V>>; 2]) -> String {
    let Stats {
        hits, store_hits, misses, waits, peer_waits, builds, build_failures, entries, bytes, evictions, ..
    } = stats;
    let Stats { store_writes, store_errors, store_rejections, verified, verify_mismatches, .. } = stats;
    let lookups = hits + store_hits + misses;
    let (name, percent) = (Escaped(name.as_bytes()), 100.0 * hit_rate(hits + store_hits, lookups));
    let (saved, spent) = (time(stats.saved_ns), time(stats.build_ns));
    let mut text = format!(
        "cache \"{name}\": {lookups} lookups, hit rate {percent:.1}%, time saved {saved}\n\
         lookups  {hits} hits, {store_hits} store hits, {misses} misses; {waits} waits, {peer_waits} peer waits\n\
         builds   {builds} in {spent}, {build_failures} failed\n\
         memory   {entries} entries, {bytes} bytes, {evictions} evictions\n\
         stores   {store_writes} writes, {store_errors} errors, {store_rejections} rejections\n"
    );
    for StoreStats { location, hits, misses, errors, bytes_read, bytes_written, .. } in stores {
        let (location, bytes) =
            (Escaped(location.as_bytes()), format!("{bytes_read} bytes read, {bytes_written} written"));
        _ = writeln!(text, "         {location}: {hits} hits, {misses} misses, {errors} errors; {bytes}");
    }
    _ = writeln!(text, "time     {} loading, {} waiting", time(stats.load_ns), time(stats.wait_ns));
    if *verified > 0 {
        _ = writeln!(text, "verify   {verified} verified, {verify_mismatches} mismatches");
    }
    for (title, table) in ["by hits", "by build time"].iter().zip(tables).filter(|(_, table)| !table.is_empty()) {
        _ = writeln!(text, "\nentries {title}\n{:>10} {:>10}  key", "hits", "build");
        for entry in table {
            _ = writeln!(text, "{:>10} {:>10}  {}", entry.hits, time(entry.build_ns), Ref::key(&entry.value).brief());
        }
    }
    text
}

fn as_json<V>(name: &str, stats: &Stats, stores: &[StoreStats], tables: &[Vec<&Resident<V>>; 2]) -> Json {
    let row = |Resident { value, hits, build_ns, weight }: &Resident<V>| json!({"key": Ref::key(value).brief(), "hits": hits, "build_ns": build_ns, "bytes": weight});
    let [by_hits, by_build_time] = tables.each_ref().map(|table| table.iter().copied().map(row).collect::<Json>());
    let lookups = stats.hits + stats.store_hits + stats.misses;
    let mut report = json!({
        "name": name, "lookups": lookups, "hit_rate": hit_rate(stats.hits + stats.store_hits, lookups),
        "by_hits": by_hits, "by_build_time": by_build_time,
    });
    macro_rules! add {
        ($($counter:ident)+) => { $(report[stringify!($counter)] = stats.$counter.into();)+ };
    }
    add!(hits store_hits misses waits peer_waits builds build_failures evictions entries bytes max_entries max_bytes);
    add!(store_writes store_errors store_rejections verified verify_mismatches build_ns saved_ns load_ns wait_ns);
    let store = |StoreStats { location, hits, misses, writes, errors, rejections, bytes_read, bytes_written }: &_| {
        json!({
            "location": location, "hits": hits, "misses": misses, "writes": writes, "errors": errors,
            "rejections": rejections, "bytes_read": bytes_read, "bytes_written": bytes_written,
        })
    };
    report["stores"] = stores.iter().map(store).collect();
    report
}
