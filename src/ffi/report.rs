//! Listing a cache, and its report.

use std::ffi::c_void;

use super::boundary::{self, is_null};
use super::bytes::{call_for_text, kiln_bytes};
use super::cache::{kiln_cache, on_cache, or_default};
use super::host_key::raw_parts;
use super::owner::kiln_owner;
use super::status::kiln_status;
use crate::{Error, Format, Result};

/// An entry in memory. It and all that it points to are valid during the visitor's call.
#[repr(C)]
pub struct kiln_entry {
    pub struct_size: usize,
    /// With `key_size` and `key_kind`, the key as a call would give it.
    pub key: *const c_void,
    pub key_size: usize,
    pub key_kind: u32,
    /// How many owners the request that made it had.
    pub num_owners: u32,
    pub value: *mut c_void,
    /// Hits since it came in, or since the counters were cleared.
    pub hits: u64,
    /// How long it took to build, here or elsewhere.
    pub build_ns: u64,
    /// Its share of `max_bytes`.
    pub bytes: u64,
}

/// Returns true to go on to the next entry.
pub type kiln_visit_fn = Option<unsafe extern "C" fn(context: *mut c_void, entry: *const kiln_entry) -> bool>;

/// Visits the entries that were in memory at one moment, in no order: all of them, or those of `owner` unless that is
/// NULL. Borrows its arguments, and does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_cache_list(
    cache: *const kiln_cache,
    owner: *const kiln_owner,
    visit: kiln_visit_fn,
    context: *mut c_void,
) -> kiln_status {
    // SAFETY: the header's contract.
    unsafe {
        on_cache(cache, |cache| {
            let visit = visit.ok_or_else(|| is_null("visit"))?;
            for resident in cache.entries(owner.as_ref().map(|owner| owner.0.id()))? {
                let (key, key_size) = raw_parts(resident.key());
                let entry = kiln_entry {
                    struct_size: size_of::<kiln_entry>(),
                    key,
                    key_size,
                    key_kind: resident.key().kind.0,
                    num_owners: resident.owner_count() as u32,
                    value: resident.value.pointer,
                    hits: resident.hits,
                    build_ns: resident.build_ns,
                    bytes: resident.weight,
                };
                if !visit(context, &raw const entry) {
                    break;
                }
            }
            Ok(())
        })
    }
}

/// For people. The wording may change.
pub const KILN_FORMAT_TEXT: u32 = 0u32;
/// One JSON object, which only ever gains members.
pub const KILN_FORMAT_JSON: u32 = 1u32;
/// The counters, with those of each store, in Prometheus's text format.
pub const KILN_FORMAT_PROMETHEUS: u32 = 2u32;

pub(super) fn read_format(format: u32) -> Result<Format> {
    match format {
        KILN_FORMAT_TEXT => Ok(Format::Text),
        KILN_FORMAT_JSON => Ok(Format::Json),
        KILN_FORMAT_PROMETHEUS => Ok(Format::Prometheus),
        _ => Err(Error::invalid(format!("format {format} is unknown"))),
    }
}

/// Lookups, hit rate, time saved, and up to `rows` entries (0: 10) by hits and as many by build time, as text that the
/// caller owns. Borrows the cache, and does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_cache_report(
    cache: *const kiln_cache,
    format: u32,
    rows: u64,
    out: *mut *mut kiln_bytes,
) -> kiln_status {
    let rows = or_default(rows, 10).try_into().unwrap_or(usize::MAX);
    // SAFETY: the header's contract.
    unsafe { call_for_text(out, || Ok(boundary::borrow(cache, "cache")?.cache.report(read_format(format)?, rows))) }
}
