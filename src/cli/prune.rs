//! `kilncache prune` and `kilncache clear`.

use std::io::Write;

use kilncache::Result;
use kilncache::internal::{Admin, Id};

use crate::args::{Budget, Filter};
use crate::catalog::{self, Entry, Role, youngest_first};
use crate::output::{self, Report};
use crate::sorted::Sorted;
use crate::work::Work;

const BATCH_SIZE: usize = 256;

/// Without a budget, every entry that passes the filter goes.
pub fn prune(store: &Admin, filter: &Filter, budget: &Budget, dry_run: bool, work: &Work) -> Result<Report> {
    let (mut removed, mut count, mut bytes, progress) =
        (Sorted::new(youngest_first), 0, 0u64, work.progress("removing"));
    let mut remove = |batch: Vec<Entry>| {
        // By version, so that an entry which a job has just written anew stays.
        let remove = |entry: &Entry| Ok((dry_run || store.remove(entry.id, entry.version)?).then(|| entry.clone()));
        work.each_of(&progress, &batch, remove).into_iter().try_for_each(|entry| {
            (count, bytes) = (count + 1, bytes.saturating_add(entry.size));
            removed.push(entry)
        })
    };
    let room = (budget.max_entries.unwrap_or(usize::MAX), budget.max_size.unwrap_or(u64::MAX));
    let (mut room, mut batch) = ((!budget.is_unlimited()).then_some(room), Vec::new());
    let mut manifests = Sorted::new(Ord::cmp);
    let judged = catalog::select(store, filter, youngest_first, work)?.for_each(|entry| {
        if entry.is_value() {
            room = room.and_then(|(entries, bytes)| entries.checked_sub(1).zip(bytes.checked_sub(entry.footprint())));
            batch.extend(room.is_none().then(|| entry.clone()));
        }
        if !dry_run && entry.role != Role::Alone && (room.is_none() || !entry.is_value()) {
            manifests.push((entry.key_id().key, entry.id.scope))?;
        }
        if batch.len() < BATCH_SIZE { Ok(()) } else { remove(std::mem::take(&mut batch)) }
    });
    judged.and_then(|()| remove(batch)).and_then(|()| mend(store, manifests, work)).map_err(catalog::sorting_failed)?;

    let (entries, size, store) = (output::entries(count), output::size(bytes), output::escaped(&store.to_string()));
    let write = move |as_json, out: &mut dyn Write| {
        if as_json {
            write!(
                out,
                "{{\n  \"removed\": {count},\n  \"bytes\": {bytes},\n  \"dry_run\": {dry_run},\n  \"entries\": "
            )?;
            catalog::write_json(&mut removed, "  ", out)?;
            return writeln!(out, "\n}}");
        }
        if dry_run {
            catalog::write_table(&mut removed, out)?;
        }
        writeln!(out, "{} {entries} ({size}) from {store}", if dry_run { "would remove" } else { "removed" })
    };
    Ok(Report { write: Box::new(write), is_finding: false })
}

/// A manifest is never pruned for its own age or size. It loses the entries that went, and goes with the last of them.
fn mend(store: &Admin, mut manifests: Sorted<(u128, u64)>, work: &Work) -> std::io::Result<()> {
    let (mut batch, progress) = (Vec::new(), work.progress("mending manifests"));
    let mend = |batch: Vec<Id>| _ = work.each_of(&progress, &batch, |&id| store.mend(id).map(Some));
    manifests.for_each(|&(key, scope)| {
        batch.push(Id { key, scope });
        if batch.len() == BATCH_SIZE {
            mend(std::mem::take(&mut batch));
        }
        Ok(())
    })?;
    mend(batch);
    Ok(())
}
