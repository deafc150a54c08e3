//! The list of a key's entries, which lies under the key's name when it has dependencies or several variants.
//!
//! It is only an index. Each entry has its own dependencies, so a wrong manifest costs a build and gives no wrong value.

use std::cmp::Reverse;
use std::collections::HashMap;

use crate::deadline::Deadline;
use crate::dependencies::{Dependency, Surroundings, decode_list, encode_list, take_number};

/// A full manifest drops its oldest entry.
pub const MOST_VARIANTS: usize = 64;

/// The entries of one key in one store, newest first.
#[derive(Debug, Default, PartialEq)]
pub struct Manifest {
    /// Variants have most of their dependencies in common, so each stands here once.
    dependencies: Vec<Dependency>,
    /// Each entry's version, and the positions of its dependencies.
    variants: Vec<(u64, Vec<u32>)>,
}

impl Manifest {
    /// Of the first [`MOST_VARIANTS`].
    pub fn new<'a>(variants: impl Iterator<Item = (u64, Vec<&'a Dependency>)>) -> Self {
        let (mut dependencies, mut positions) = (Vec::new(), HashMap::new());
        let mut position = |dependency: &'a Dependency| {
            *positions.entry(dependency.meaning()).or_insert_with(|| {
                dependencies.push(dependency.clone());
                dependencies.len() as u32 - 1
            })
        };
        let listed = |(version, needs): (u64, Vec<_>)| (version, needs.into_iter().map(&mut position).collect());
        let variants = variants.take(MOST_VARIANTS).map(listed).collect();
        Self { dependencies, variants }
    }

    /// Of one entry.
    pub fn of_one(version: u64, dependencies: &[Dependency]) -> Self {
        Self::new([(version, dependencies.iter().collect())].into_iter())
    }

    /// Each entry's version and dependencies.
    pub fn variants(&self) -> impl Iterator<Item = (u64, Vec<&Dependency>)> {
        let needs = |positions: &[u32]| positions.iter().map(|&at| &self.dependencies[at as usize]).collect();
        self.variants.iter().map(move |(version, positions)| (*version, needs(positions)))
    }

    /// Each entry's version.
    pub fn versions(&self) -> impl Iterator<Item = u64> {
        self.variants.iter().map(|&(version, _)| version)
    }

    /// Whether this version is listed.
    pub fn lists(&self, version: u64) -> bool {
        self.versions().any(|listed| listed == version)
    }

    /// Whether it lists all that `other` does, and with the same dependencies.
    pub fn includes(&self, other: &Self) -> bool {
        let agree = |ours: &[&Dependency], theirs: &[&Dependency]| {
            ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| a.meaning() == b.meaning())
        };
        other
            .variants()
            .all(|(version, theirs)| self.variants().any(|(at, ours)| at == version && agree(&ours, &theirs)))
    }

    /// The versions whose dependencies hold. If there is none, what stopped the entry whose check got furthest.
    pub(crate) fn fitting(&self, surroundings: Surroundings<'_>, deadline: Deadline<'_>) -> Result<Vec<u64>, String> {
        let (mut verdicts, mut fitting, mut stops) = (vec![None; self.dependencies.len()], Vec::new(), Vec::new());
        for (version, positions) in &self.variants {
            let mut holds =
                |at: usize| *verdicts[at].get_or_insert_with(|| surroundings.holds(&self.dependencies[at], deadline));
            match positions.iter().position(|&at| !holds(at as usize)) {
                None => fitting.push(*version),
                Some(held) => stops.push((held, &self.dependencies[positions[held] as usize])),
            }
        }
        let nearest = stops.into_iter().min_by_key(|&(held, _)| Reverse(held)).filter(|_| fitting.is_empty());
        nearest.map_or(Ok(fitting), |(_, dependency)| Err(dependency.change()))
    }

    /// Appends the payload of its entry.
    pub fn encode(&self, out: &mut Vec<u8>) {
        encode_list(&self.dependencies, out);
        out.extend((self.variants.len() as u32).to_le_bytes());
        for (version, positions) in &self.variants {
            out.extend(version.to_le_bytes());
            out.extend([positions.len() as u32].iter().chain(positions).flat_map(|number| number.to_le_bytes()));
        }
    }

    /// `None` for bytes that [`Self::encode`] cannot have written.
    pub fn decode(mut payload: &[u8]) -> Option<Self> {
        let (dependencies, rest) = (decode_list(&mut payload)?, &mut payload);
        let below = |limit: usize, rest: &mut &[u8]| {
            Some(u32::from_le_bytes(take_number(rest)?)).filter(|&n| (n as usize) < limit)
        };
        let count = below(MOST_VARIANTS + 1, rest)?;
        let variant = |_| {
            let (version, count) = (u64::from_le_bytes(take_number(rest)?), below(dependencies.len() + 1, rest)?);
            Some((version, (0..count).map(|_| below(dependencies.len(), rest)).collect::<Option<_>>()?))
        };
        let variants = (0..count).map(variant).collect::<Option<_>>()?;
        payload.is_empty().then_some(Self { dependencies, variants })
    }
}
