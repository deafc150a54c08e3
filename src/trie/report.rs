//! A trie's counters, and its content as text.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use serde_json::json;

use super::run::{Node, Run};
use super::shared::{Shared, TrieStats};
use crate::cache::{Format, Value, hit_rate};
use crate::key::records;
use crate::metrics::{Kind, Metrics};

pub fn counters<V: Value>(trie: &Shared<V>, format: Format) -> String {
    let (stats, rows) = trie.locked(|state| (state.stats(), state.rows()));
    let TrieStats { fusions, max_fusions, records, lookups, hits } = stats;
    let rate = hit_rate(hits, lookups);
    if format == Format::Json {
        let by_id: Vec<_> = rows.iter().map(|(id, hits, _)| json!({"id": id, "hits": hits})).collect();
        let report = json!({
            "fusions": fusions, "max_fusions": max_fusions, "records": records,
            "lookups": lookups, "hits": hits, "hit_rate": rate, "by_id": by_id,
        });
        return report.to_string();
    }
    if format == Format::Prometheus {
        let mut metrics = Metrics::default();
        metrics.family("trie_fusions", Kind::Gauge, "Sequences in the trie.").sample(&[], fusions as f64);
        metrics.family("trie_lookups_total", Kind::Counter, "Lookups of sequences.").sample(&[], lookups as f64);
        metrics.family("trie_hits_total", Kind::Counter, "Those of known sequences.").sample(&[], hits as f64);
        return metrics.into_text();
    }
    let mut text = format!("{fusions} fusions, {lookups} lookups, {hits} hits, hit rate {:.1}%\n", 100.0 * rate);
    rows.iter().for_each(|(id, hits, _)| _ = writeln!(text, "fusion {id}: {hits} hits"));
    text
}

pub fn records<V: Value>(trie: &Shared<V>) -> String {
    let (runs, rows) = trie.locked(|state| {
        let runs = state.tree.runs.entries(None).into_iter();
        (
            runs.map(|(run, _)| (Arc::clone(&run), run.live_records(0).map_or(0, <[u8]>::len))).collect::<Vec<_>>(),
            state.rows(),
        )
    });
    let ends: BTreeMap<_, _> = rows.into_iter().map(|(id, hits, node)| (node, (id, hits))).collect();
    // By the node that they follow, each record with the node that it leads to. Older ones sort first.
    let mut steps = BTreeMap::<(Node, Node), (&Run, _)>::new();
    for (run, live) in &runs {
        let (mut from, mut to) = (run.parent.node(), run.base);
        for record in records::iter(&run.records[..*live]) {
            to += records::size_of(record) as Node;
            steps.insert((std::mem::replace(&mut from, to), to), (run, record));
        }
    }
    let (mut text, mut pending) = (String::new(), vec![(0, 0, 0, "root".to_owned())]);
    while let Some((node, position, indent, label)) = pending.pop() {
        let end = ends.get(&node).map(|(id, hits)| format!(" -> fusion {id}, {hits} hits")).unwrap_or_default();
        _ = writeln!(text, "{:indent$}{label}{end}", "");
        let next = steps.range((node, 0)..=(node, Node::MAX));
        let indent = if next.clone().nth(1).is_some() { (indent + 2).min(64) } else { indent };
        pending.extend(next.rev().map(|(&(_, to), (run, record))| {
            (to, position + 1, indent, format!("{position}: {}", run.linked(*record).brief()))
        }));
    }
    text
}
