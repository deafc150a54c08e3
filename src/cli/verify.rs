//! `kilncache verify`.

use std::collections::BTreeSet;
use std::sync::Mutex;

use kilncache::format::{self, Flaw, Holds};
use kilncache::internal::{Admin, Id, Manifest};
use kilncache::{Error, ErrorKind, Result};
use serde_json::json;

use crate::args::Filter;
use crate::catalog::{self, Family, Variant};
use crate::outcomes::{Fault, Outcomes, lock};
use crate::output::{self, Report};
use crate::work::Work;

const MISREPRESENTED: Flaw = Flaw::Damaged("its manifest gives it other dependencies");

pub fn verify(store: &Admin, filter: &Filter, repair: bool, work: &Work) -> Result<Report> {
    let outcomes = Mutex::default();
    work.each("verifying", &catalog::select_families(store, filter, work)?, |family| {
        let manifest = check_head(store, family, &outcomes)?;
        for variant in &family.variants {
            let checked = check_variant(store, family.id, variant, manifest.as_ref(), &outcomes);
            checked.unwrap_or_else(|error| work.fail(&error));
        }
        Ok(None::<()>)
    });
    let outcomes = lock(&outcomes);
    let Outcomes { sound, bytes, .. } = *outcomes;
    let (damaged, stale) = (outcomes.count(Fault::is_damage), outcomes.count(Fault::is_stale));
    let unsigned = outcomes.count(|fault| fault == Fault::Flawed(Flaw::Unsigned));
    if repair && sound == 0 && unsigned > 0 {
        let message = "no entry is signed with KILN_SECRET, so none was removed: check the secret, or use clear";
        return Err(Error::new(ErrorKind::InvalidArgument, message));
    }
    let (is_removed, is_mended) = if repair { mend(store, &outcomes, work) } else { (false, false) };
    let is_removed = is_removed && unsigned == 0;

    let mut text = format!("{} sound ({}), {damaged} damaged", output::entries(sound), output::size(bytes));
    text += match (damaged, is_removed) {
        (0, _) => "",
        (_, true) => " and removed",
        // They may be sound under the right secret.
        _ if unsigned > 0 => "; --repair spares those that only lack the signature: check the secret",
        _ => "; --repair removes those",
    };
    text += &match (stale, is_mended) {
        (0, _) => String::new(),
        (_, true) => format!("; {stale} stale and mended"),
        _ if repair => format!("; {stale} stale, and not all mended: a signed manifest needs its KILN_SECRET"),
        _ => format!("; {stale} stale, which --repair mends"),
    };
    Ok(Report::new(
        format!("{}{text}\n", outcomes.lines()),
        json!({
            "sound": sound, "bytes": bytes, "damaged": damaged, "stale": stale, "repaired": is_removed && is_mended,
            "flaws": outcomes.to_json(),
        }),
        damaged > 0 && !is_removed,
    ))
}

/// Checks what lies under a key's name, and returns what that lists. `None` if this command cannot tell.
fn check_head(
    store: &Admin,
    &Family { id, head, .. }: &Family,
    outcomes: &Mutex<Outcomes>,
) -> Result<Option<Manifest>> {
    let Some(entry) = store.read(id)? else { return Ok(Some(Manifest::default())) };
    let (checked, is_manifest) = (store.check(id, &entry, true)?, format::holds(&entry) == Holds::Manifest);
    match &checked {
        _ if head.is_none() => {}
        Err(flaw) => lock(outcomes).add_fault(id, &entry, Fault::Flawed(*flaw), None),
        Ok(_) if !is_manifest => lock(outcomes).add_sound(&entry),
        Ok(manifest) if store.gone(id, manifest)?.is_empty() => {}
        Ok(_) => lock(outcomes).add_fault(id, &entry, Fault::ListsInVain, Some(id)),
    }
    Ok(match checked {
        Ok(manifest) if is_manifest => Some(manifest),
        Ok(_) | Err(Flaw::Damaged(_)) => Some(Manifest::default()),
        Err(Flaw::Newer | Flaw::Unsigned) => None,
    })
}

fn check_variant(
    store: &Admin,
    key: Id,
    &Variant { version, is_new }: &Variant,
    manifest: Option<&Manifest>,
    outcomes: &Mutex<Outcomes>,
) -> Result<()> {
    let id = key.of_variant(version);
    let Some(entry) = store.read(id)? else { return Ok(()) };
    let (fault, manifest) = match (store.check(id, &entry, true)?, manifest) {
        (Err(flaw), _) => (Some(Fault::Flawed(flaw)), manifest.map(|_| key)),
        (Ok(_), None) => (None, None),
        (Ok(_), Some(manifest)) if !manifest.lists(version) => ((!is_new).then_some(Fault::Unlisted), None),
        (Ok(own), Some(manifest)) => ((!manifest.includes(&own)).then_some(Fault::Flawed(MISREPRESENTED)), Some(key)),
    };
    match fault {
        None => lock(outcomes).add_sound(&entry),
        Some(fault) => lock(outcomes).add_fault(id, &entry, fault, manifest),
    }
    Ok(())
}

/// Says whether all that was to be removed is gone, and whether all manifests are right again.
///
/// An unlisted entry is removed, and not listed again: a refresh or an erase may have dropped it as wrong.
fn mend(store: &Admin, outcomes: &Outcomes, work: &Work) -> (bool, bool) {
    let is_unwanted = |fault| matches!(fault, Fault::Flawed(Flaw::Damaged(_)) | Fault::Unlisted);
    let unwanted: Vec<_> = outcomes.findings.iter().filter(|(_, finding)| is_unwanted(finding.fault)).collect();
    let removed = work.each("removing", &unwanted, |&(&id, finding)| store.remove(id, finding.version).map(Some));
    let manifests: BTreeSet<_> = outcomes.findings.values().filter_map(|finding| finding.manifest).collect();
    let manifests = Vec::from_iter(manifests);
    let mended = work.each("mending manifests", &manifests, |&id| Ok(store.mend(id)?.then_some(())));
    let is_removed = removed.len() == unwanted.len();
    (is_removed, is_removed && mended.len() == manifests.len())
}
