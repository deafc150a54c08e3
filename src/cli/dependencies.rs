//! An entry's dependencies and a manifest's list, in words and as JSON.

use std::collections::BTreeMap;

use kilncache::format::{self, Holds};
use kilncache::internal::{Admin, Dependency, Id, Manifest};
use kilncache::{Error, ErrorKind, Result};
use serde_json::{Value as Json, json};

use crate::catalog;

/// What [`Admin::check`] says that the entry with this `start` lists. Only the whole entry can tell.
pub fn read(store: &Admin, id: Id, start: &[u8]) -> Result<Manifest> {
    if format::holds(start) == Holds::Value {
        return Ok(Manifest::default());
    }
    let entry = store.read(id)?.ok_or_else(|| catalog::just_removed(id))?;
    let flawed = |flaw| Error::new(ErrorKind::Io, format!("entry {id} is {}", catalog::describe(flaw)));
    store.check(id, &entry, false)?.map_err(flawed)
}

/// Of a value, given what [`read`] returned for it.
pub fn of_value(listed: &Manifest) -> Vec<&Dependency> {
    listed.variants().next().map(|(_, dependencies)| dependencies).unwrap_or_default()
}

/// `None` for what has no content: a guard, an absence, an unset variable or a program that was not found.
fn digest(dependency: &Dependency) -> Option<String> {
    let digest = Some(dependency.digest()).filter(|&digest| digest != [0; 32])?;
    Some(digest.iter().map(|byte| format!("{byte:02x}")).collect())
}

fn short_digest(dependency: &Dependency) -> String {
    digest(dependency).map_or("-".into(), |digest| digest[..8].into())
}

pub fn line(dependency: &Dependency) -> String {
    format!("{:10}{dependency}", short_digest(dependency))
}

pub fn to_json(dependencies: &[&Dependency]) -> Json {
    dependencies.iter().map(|dependency| json!({"on": dependency.to_string(), "digest": digest(dependency)})).collect()
}

/// The lines of a manifest: each entry with the dependencies that set it apart, and then those that all have.
pub fn manifest_lines(id: Id, manifest: &Manifest) -> (Vec<String>, Vec<String>) {
    let mut uses = BTreeMap::<_, usize>::new();
    manifest.variants().flat_map(|(_, needs)| needs).for_each(|dependency| *uses.entry(dependency).or_default() += 1);
    let count = manifest.versions().count();
    let entries = manifest.variants().flat_map(|(version, needs)| {
        let own = needs.into_iter().filter(|need| uses[need] < count).map(|need| format!("  {}", line(need)));
        [catalog::short_id(id.of_variant(version))].into_iter().chain(own)
    });
    (entries.collect(), uses.iter().filter(|&(_, &uses)| uses >= count).map(|(need, _)| line(need)).collect())
}

/// Each dependency of either value, and its digest in each that has it.
pub fn side_by_side(values: [&Manifest; 2]) -> impl Iterator<Item = (String, Option<String>, Option<String>)> {
    let mut digests = BTreeMap::<_, [Option<String>; 2]>::new();
    for (side, listed) in values.into_iter().enumerate() {
        for dependency in of_value(listed) {
            digests.entry(dependency.to_string()).or_default()[side] = Some(short_digest(dependency));
        }
    }
    digests.into_iter().map(|(name, [first, second])| (name, first, second))
}
