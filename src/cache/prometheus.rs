//! A cache's counters in Prometheus's text format.

use super::stats::Stats;
use crate::metrics::{Kind, Metrics};
use crate::tiers::StoreStats;

pub fn render(name: &str, stats: &Stats, stores: &[StoreStats]) -> String {
    let (mut metrics, seconds) = (Metrics::default(), |nanoseconds: u64| nanoseconds as f64 / 1e9);
    for (metric, help, value) in [
        ("memory_hits_total", "Lookups served from memory, or by a build that they waited for.", stats.hits as f64),
        ("loads_total", "Lookups served from a store.", stats.store_hits as f64),
        ("misses_total", "Lookups that were not served.", stats.misses as f64),
        ("waits_total", "Calls that waited for another thread.", stats.waits as f64),
        ("peer_waits_total", "Calls that waited for another process.", stats.peer_waits as f64),
        ("builds_total", "Builds that were published.", stats.builds as f64),
        ("build_failures_total", "Builds that failed.", stats.build_failures as f64),
        ("evictions_total", "Entries that left memory to make way for others.", stats.evictions as f64),
        ("verify_mismatches_total", "Builds in verify mode that differed.", stats.verify_mismatches as f64),
        ("saved_seconds_total", "The build time of every value that was served.", seconds(stats.saved_ns)),
        ("build_seconds_total", "Time spent building.", seconds(stats.build_ns)),
        ("load_seconds_total", "Time spent reading and deserializing entries.", seconds(stats.load_ns)),
        ("wait_seconds_total", "Time spent waiting for other threads and processes.", seconds(stats.wait_ns)),
    ] {
        metrics.family(metric, Kind::Counter, help).sample(&[("cache", name)], value);
    }
    for (metric, help, value) in
        [("memory_entries", "Entries in memory.", stats.entries), ("memory_bytes", "Their weight.", stats.bytes)]
    {
        metrics.family(metric, Kind::Gauge, help).sample(&[("cache", name)], value as f64);
    }
    let mut for_each_store = |metric, help, value: fn(&StoreStats) -> u64| {
        let mut family = metrics.family(metric, Kind::Counter, help);
        for (tier, store) in stores.iter().enumerate() {
            let labels = [("cache", name), ("tier", &tier.to_string()), ("store", &store.location)];
            family.sample(&labels, value(store) as f64);
        }
    };
    for_each_store("store_hits_total", "Entries loaded from the store.", |store| store.hits);
    for_each_store("store_misses_total", "Lookups for which the store had nothing of use.", |store| store.misses);
    for_each_store("store_writes_total", "Entries written to the store.", |store| store.writes);
    for_each_store("store_errors_total", "Operations on the store that failed.", |store| store.errors);
    for_each_store("store_rejections_total", "Entries that were damaged or rejected.", |store| store.rejections);
    for_each_store("store_read_bytes_total", "Bytes of entries read from the store.", |store| store.bytes_read);
    for_each_store("store_written_bytes_total", "Bytes of entries written to the store.", |store| store.bytes_written);
    metrics.into_text()
}
