//! `kilncache copy`.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use kilncache::format::{self, Flaw, Holds};
use kilncache::internal::{Admin, Id, MOST_VARIANTS, Manifest};
use kilncache::{Error, ErrorKind, Result};
use serde_json::json;

use crate::args::Filter;
use crate::catalog::{self, Family};
use crate::outcomes::{Fault, Outcomes, lock};
use crate::output::{self, Report};
use crate::work::Work;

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
    let (mut families, to) = (catalog::select_families(from, filter, work)?, &to()?);
    let (mut present, outcomes, already_there, left_out) = <(BTreeSet<_>, _, _, _)>::default();
    to.list(|page| present.extend(page.iter().map(|entry| entry.id)))?;
    let copying = Copying { from, to, sign, work, present, outcomes, already_there, left_out };
    // The youngest last, so that they are the youngest there too.
    families.reverse();
    work.each_to_its_end("copying", &families, |family| copying.family(family).map(|()| None::<()>));

    let (outcomes, skipped, left_out) =
        (lock(&copying.outcomes), copying.already_there.load(Relaxed), copying.left_out.load(Relaxed));
    let Outcomes { sound: copied, bytes, .. } = *outcomes;
    let mut text = format!("copied {} ({}); {skipped} already there", output::entries(copied), output::size(bytes));
    if left_out > 0 {
        text += &format!("; {left_out} left out, which no manifest lists or the target's has no room for");
    }
    Ok(Report::new(
        format!("{}{text}\n", outcomes.lines()),
        json!({
            "copied": copied, "bytes": bytes, "already_there": skipped, "left_out": left_out, "flaws": outcomes.to_json(),
        }),
        outcomes.count(Fault::is_damage) > 0,
    ))
}

struct Copying<'a> {
    from: &'a Admin,
    to: &'a Admin,
    sign: bool,
    work: &'a Work,
    /// What the target had at the start.
    present: BTreeSet<Id>,
    outcomes: Mutex<Outcomes>,
    already_there: AtomicUsize,
    left_out: AtomicUsize,
}

/// A sound entry, and what [`Admin::check`] says that it lists.
type Sound = (Vec<u8>, Manifest);

fn is_manifest(entry: &[u8]) -> bool {
    format::check_head(entry).is_ok() && format::holds(entry) == Holds::Manifest
}

impl Copying<'_> {
    fn family(&self, Family { id, head, variants }: &Family) -> Result<()> {
        let (id, versions) = (*id, variants.iter().map(|variant| variant.version));
        if *head == Some(Holds::Value) {
            let joins_others = self.present.contains(&id) && self.to.header(id)?.is_some_and(|it| is_manifest(&it));
            if !joins_others {
                return self.entry(id, id).map(drop);
            }
            return self.read(id)?.map_or(Ok(()), |alone| self.merge(id, &[format::version(&alone.0)], alone));
        }
        let manifest = if head.is_some() && !variants.is_empty() { self.read(id)? } else { None };
        match manifest.filter(|(entry, _)| is_manifest(entry)) {
            Some(manifest) => self.merge(id, &Vec::from_iter(versions), manifest)?,
            None => _ = self.left_out.fetch_add(variants.len(), Relaxed),
        }
        Ok(())
    }

    /// From the source. A flaw is reported.
    fn read(&self, id: Id) -> Result<Option<Sound>> {
        let Some(entry) = self.from.read(id)? else { return Ok(None) };
        let checked = self.from.check(id, &entry, !self.sign)?;
        let checked = checked.map_err(|flaw| lock(&self.outcomes).add_fault(id, &entry, Fault::Flawed(flaw), None));
        Ok(checked.ok().map(|listed| (entry, listed)))
    }

    /// Copies one value, unless the target has it. Says whether the target has it now.
    fn entry(&self, source: Id, target: Id) -> Result<bool> {
        let is_present = self.present.contains(&target);
        // A copy that is there without the signature would never hit.
        let twin = if is_present && self.sign { self.to.read(target)? } else { None };
        let checked = twin.map(|twin| self.to.check(target, &twin, true)).transpose()?;
        let replace = matches!(checked, Some(Err(Flaw::Unsigned | Flaw::Damaged(_))));
        if is_present && !replace {
            self.already_there.fetch_add(1, Relaxed);
            return Ok(true);
        }
        let Some((mut entry, _)) = self.read(source)? else { return Ok(false) };
        if self.to.write(target, &mut entry, self.sign, replace)? {
            lock(&self.outcomes).add_sound(&entry);
        }
        Ok(true)
    }

    /// What the target has under a key's name, unless that is of no use and may be replaced.
    fn target(&self, id: Id) -> Result<Option<Sound>> {
        let Some(entry) = self.to.read(id)? else { return Ok(None) };
        match self.to.check(id, &entry, true)? {
            Ok(listed) => Ok(Some((entry, listed))),
            Err(Flaw::Damaged(_)) => Ok(None),
            Err(Flaw::Unsigned) if self.sign => Ok(None),
            Err(flaw) => Err(self.cannot_merge(id, &catalog::describe(flaw))),
        }
    }

    fn cannot_merge(&self, id: Id, why: &str) -> Error {
        Error::new(ErrorKind::Io, format!("store {}: cannot add entries to the key of {id}: it is {why}", self.to))
    }

    /// Copies the `chosen` ones of the versions that are on offer, and lists them beside all that the target lists.
    fn merge(&self, id: Id, chosen: &[u64], (mut source, offered): Sound) -> Result<()> {
        let (head, listed) = self.target(id)?.unzip();
        let listed = listed.unwrap_or_default();
        // A filter narrows what is copied, and not what stays listed when a store is signed in place.
        let is_wanted = |version: &u64| chosen.contains(version) || self.present.contains(&id.of_variant(*version));
        let added = offered.versions().filter(|&version| !listed.lists(version)).filter(is_wanted);
        let mut added: Vec<_> = added.take(MOST_VARIANTS - listed.versions().count()).collect();
        if !added.is_empty() && head.as_ref().is_some_and(|head| !self.to.signs_alike(head)) {
            return Err(self.cannot_merge(id, "signed, so set KILN_SECRET"));
        }

        for &version in chosen.iter().rev() {
            let name = id.of_variant(version);
            if head.as_ref().is_some_and(|head| !is_manifest(head) && format::version(head) == version) {
                self.already_there.fetch_add(1, Relaxed);
            } else if !added.contains(&version) && !listed.lists(version) {
                self.left_out.fetch_add(1, Relaxed);
            } else {
                let copied = self.entry(if is_manifest(&source) { name } else { id }, name);
                if !copied.inspect_err(|error| self.work.fail(error)).unwrap_or(false) {
                    added.retain(|&other| other != version);
                }
            }
        }
        if added.is_empty() {
            return Ok(());
        }

        // Read again, since a job may have listed an entry while these were copied.
        let listed = match self.target(id)? {
            // Only the whole manifest keeps its signature.
            None if !self.sign && !self.from.signs_alike(&source) => {
                return self.to.write(id, &mut source, false, true).map(drop);
            }
            None => Manifest::default(),
            Some((head, _)) if !self.to.signs_alike(&head) => {
                return Err(self.cannot_merge(id, "signed, so set KILN_SECRET"));
            }
            Some((head, listed)) if is_manifest(&head) => listed,
            Some((mut alone, listed)) => {
                self.to.write(id.of_variant(format::version(&alone)), &mut alone, false, true)?;
                listed
            }
        };
        let new = offered.variants().filter(|&(version, _)| added.contains(&version) && !listed.lists(version));
        let mut merged: Vec<_> = listed.variants().chain(new).take(MOST_VARIANTS).collect();
        merged.sort_by_key(|&(version, _)| Reverse(version));
        self.to.write_manifest(id, &source, &Manifest::new(merged.into_iter()))
    }
}
