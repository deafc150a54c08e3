//! The commands that read whole entries, or change a store.

use std::collections::BTreeSet;
use std::io::Write;

use kilncache::format::{self, Flaw};
use kilncache::internal::{Admin, Id};
use kilncache::{Error, ErrorKind, Result};
use serde_json::{Value as Json, json};

use crate::args::{Budget, Filter};
use crate::catalog::{self, Entry, youngest_first};
use crate::output::{self, Report};
use crate::sorted::Sorted;
use crate::work::Work;

const BATCH_SIZE: usize = 256;

/// What became of each entry that was read.
struct Outcomes(Vec<(Id, Result<u64, Flaw>)>);

impl Outcomes {
    /// The count and the bytes of the sound ones.
    fn sound(&self) -> (usize, u64) {
        self.0
            .iter()
            .filter_map(|(_, outcome)| outcome.ok())
            .fold((0, 0), |(count, bytes), size| (count + 1, bytes + size))
    }

    fn flawed(&self) -> impl Iterator<Item = (Id, Flaw)> {
        self.0.iter().filter_map(|(id, outcome)| Some((*id, outcome.err()?)))
    }

    fn damaged(&self) -> usize {
        self.flawed().filter(|(_, flaw)| *flaw != Flaw::Newer).count()
    }

    fn lines(&self) -> String {
        self.flawed().map(|(id, flaw)| format!("{}  {}\n", catalog::short_id(id), catalog::describe(flaw))).collect()
    }

    fn to_json(&self) -> Json {
        self.flawed().map(|(id, flaw)| json!({"id": id.to_string(), "flaw": catalog::describe(flaw)})).collect()
    }
}

pub fn verify(store: &Admin, filter: &Filter, repair: bool, work: &Work) -> Result<Report> {
    let checked = work.each("verifying", &catalog::select_ids(store, filter, work)?, |&id| {
        let Some(bytes) = store.read(id)? else { return Ok(None) };
        let outcome = store.check(id, &bytes, true).map(|()| bytes.len() as u64);
        Ok(Some((id, format::version(&bytes), outcome)))
    });
    let outcomes = Outcomes(checked.iter().map(|&(id, _, outcome)| (id, outcome)).collect());
    let ((sound, bytes), damaged) = (outcomes.sound(), outcomes.damaged());
    let unsigned = outcomes.flawed().filter(|&(_, flaw)| flaw == Flaw::Unsigned).count();
    if repair && sound == 0 && unsigned > 0 {
        let message = "no entry is signed with KILN_SECRET, so none was removed: check the secret, or use clear";
        return Err(Error::new(ErrorKind::InvalidArgument, message));
    }
    let unwanted: Vec<_> =
        checked.iter().filter(|(.., outcome)| repair && matches!(outcome, Err(Flaw::Damaged(_)))).collect();
    let removed = work.each("removing", &unwanted, |&&(id, version, _)| store.remove(id, version).map(Some));
    let repair = repair && removed.len() == damaged;
    let ending = match (damaged, repair) {
        (0, _) => "",
        (_, true) => " and removed",
        // They may be sound under the right secret.
        _ if unsigned > 0 => "; --repair spares those that only lack the signature: check the secret",
        _ => "; --repair removes those",
    };
    Ok(Report::new(
        format!(
            "{}{} sound ({}), {damaged} damaged{ending}\n",
            outcomes.lines(),
            output::entries(sound),
            output::size(bytes)
        ),
        json!({"sound": sound, "bytes": bytes, "damaged": damaged, "repaired": repair, "flaws": outcomes.to_json()}),
        damaged > 0 && !repair,
    ))
}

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
    let judged = catalog::select(store, filter, youngest_first, work)?.for_each(|entry| {
        room = room.and_then(|(entries, bytes)| entries.checked_sub(1).zip(bytes.checked_sub(entry.size)));
        batch.extend(room.is_none().then(|| entry.clone()));
        if batch.len() < BATCH_SIZE { Ok(()) } else { remove(std::mem::take(&mut batch)) }
    });
    judged.and_then(|()| remove(batch)).map_err(catalog::sorting_failed)?;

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

/// The target is opened last, so that a failure before that leaves no new directory.
pub fn copy(
    from: &Admin,
    to: impl FnOnce() -> Result<Admin>,
    filter: &Filter,
    sign: bool,
    work: &Work,
) -> Result<Report> {
    if sign && !from.has_secret() {
        return Err(Error::new(ErrorKind::InvalidArgument, "--sign needs a secret: set KILN_SECRET"));
    }
    let (entries, to) = (catalog::select_ids(from, filter, work)?, to()?);
    let mut present = BTreeSet::new();
    to.list(|page| present.extend(page.iter().map(|entry| entry.id)))?;
    let mut unwanted = BTreeSet::new();
    if sign {
        // A copy that is there without the signature would never hit.
        let twins: Vec<_> = entries.iter().copied().filter(|id| present.contains(id)).collect();
        unwanted.extend(work.each("verifying", &twins, |&id| {
            Ok(to
                .read(id)?
                .filter(|bytes| to.check(id, bytes, true).is_err_and(|flaw| flaw != Flaw::Newer))
                .map(|_| id))
        }));
        present.retain(|id| !unwanted.contains(id));
    }
    // The youngest last, so that they are the youngest there too.
    let missing: Vec<_> = entries.iter().rev().copied().filter(|id| !present.contains(id)).collect();
    let outcomes = Outcomes(work.each_to_its_end("copying", &missing, |&id| {
        let Some(mut bytes) = from.read(id)? else { return Ok(None) };
        let checked = from.check(id, &bytes, !sign).map(|()| bytes.len() as u64);
        Ok((checked.is_err() || to.write(id, &mut bytes, sign, unwanted.contains(&id))?).then_some((id, checked)))
    }));
    let ((copied, bytes), skipped) = (outcomes.sound(), entries.len() - missing.len());
    Ok(Report::new(
        format!(
            "{}copied {} ({}); {skipped} already there\n",
            outcomes.lines(),
            output::entries(copied),
            output::size(bytes)
        ),
        json!({"copied": copied, "bytes": bytes, "already_there": skipped, "flaws": outcomes.to_json()}),
        outcomes.damaged() > 0,
    ))
}
