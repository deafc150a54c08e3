//! The commands that read whole entries, or change a store.

use std::collections::BTreeSet;

use kilncache::format::{self, Flaw};
use kilncache::internal::{Admin, Id};
use kilncache::{Error, ErrorKind, Result};
use serde_json::{Value as Json, json};

use crate::args::{Budget, Filter};
use crate::catalog::{self, Entry, total_size};
use crate::output::{self, Report};
use crate::work::Work;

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
    let entries = catalog::select(store, filter, work)?;
    let checked = work.each("verifying", &entries, |&Entry { id, .. }| {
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
    Ok(Report {
        text: format!(
            "{}{} sound ({}), {damaged} damaged{ending}\n",
            outcomes.lines(),
            output::entries(sound),
            output::size(bytes)
        ),
        json: json!({"sound": sound, "bytes": bytes, "damaged": damaged, "repaired": repair, "flaws": outcomes.to_json()}),
        is_finding: damaged > 0 && !repair,
    })
}

/// Without a budget, every entry that passes the filter goes.
pub fn prune(store: &Admin, filter: &Filter, budget: &Budget, dry_run: bool, work: &Work) -> Result<Report> {
    let mut entries = catalog::select(store, filter, work)?;
    let mut room = budget.max_size.unwrap_or(u64::MAX);
    let fits = |entry: &&Entry| room.checked_sub(entry.size).map(|rest| room = rest).is_some();
    let most = if budget.is_unlimited() { 0 } else { budget.max_entries.unwrap_or(usize::MAX) };
    let unwanted = entries.split_off(entries.iter().take(most).take_while(fits).count());
    // By version, so that an entry which a job has just written anew stays.
    let gone = work.each("removing", &unwanted, |entry| {
        Ok((dry_run || store.remove(entry.id, entry.version)?).then_some(entry.id))
    });
    let gone: BTreeSet<_> = gone.into_iter().collect();
    let removed: Vec<_> = unwanted.into_iter().filter(|entry| gone.contains(&entry.id)).collect();
    let (count, bytes) = (removed.len(), total_size(&removed));
    let lead = if dry_run { catalog::as_table(&removed) + "would remove" } else { "removed".into() };
    Ok(Report {
        text: format!(
            "{lead} {} ({}) from {}\n",
            output::entries(count),
            output::size(bytes),
            output::escaped(&store.to_string())
        ),
        json: json!({"removed": count, "bytes": bytes, "dry_run": dry_run, "entries": removed.iter().map(Entry::to_json).collect::<Json>()}),
        is_finding: false,
    })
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
    let (entries, to) = (catalog::select(from, filter, work)?, to()?);
    let mut present: BTreeSet<_> = to.list()?.iter().map(|entry| entry.id).collect();
    let mut unwanted = BTreeSet::new();
    if sign {
        // A copy that is there without the signature would never hit.
        let twins: Vec<_> = entries.iter().map(|entry| entry.id).filter(|id| present.contains(id)).collect();
        unwanted.extend(work.each("verifying", &twins, |&id| {
            Ok(to
                .read(id)?
                .filter(|bytes| to.check(id, bytes, true).is_err_and(|flaw| flaw != Flaw::Newer))
                .map(|_| id))
        }));
        present.retain(|id| !unwanted.contains(id));
    }
    // The youngest last, so that they are the youngest there too.
    let missing: Vec<_> = entries.iter().rev().map(|entry| entry.id).filter(|id| !present.contains(id)).collect();
    let outcomes = Outcomes(work.each_to_its_end("copying", &missing, |&id| {
        let Some(mut bytes) = from.read(id)? else { return Ok(None) };
        let checked = from.check(id, &bytes, !sign).map(|()| bytes.len() as u64);
        Ok((checked.is_err() || to.write(id, &mut bytes, sign, unwanted.contains(&id))?).then_some((id, checked)))
    }));
    let ((copied, bytes), skipped) = (outcomes.sound(), entries.len() - missing.len());
    Ok(Report {
        text: format!(
            "{}copied {} ({}); {skipped} already there\n",
            outcomes.lines(),
            output::entries(copied),
            output::size(bytes)
        ),
        json: json!({"copied": copied, "bytes": bytes, "already_there": skipped, "flaws": outcomes.to_json()}),
        is_finding: outcomes.damaged() > 0,
    })
}
