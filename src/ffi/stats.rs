//! Reading a cache's counters.

use super::boundary::{self, Growable, call, growable, is_null};
use super::cache::kiln_cache;
use super::status::{KILN_MISS, KILN_OK, kiln_status};
use crate::StoreStats;

/// A cache's counters and sizes. Each get, acquire or get_or_create counts as exactly one of `hits`, `store_hits` and
/// `misses`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kiln_stats {
    pub struct_size: usize,
    /// Lookups served from memory, or by a build that they waited for.
    pub hits: u64,
    /// Lookups served from a store.
    pub store_hits: u64,
    /// Lookups that ended in a ticket, in nothing or in an error.
    pub misses: u64,
    /// Calls that waited for another thread.
    pub waits: u64,
    /// Calls that waited for another process.
    pub peer_waits: u64,
    /// Tickets that were published.
    pub builds: u64,
    /// Tickets that were failed.
    pub build_failures: u64,
    /// Entries that made way for others, or for a smaller budget.
    pub evictions: u64,
    /// Entries in memory.
    pub entries: u64,
    /// Their total weight.
    pub bytes: u64,
    /// The budget in entries.
    pub max_entries: u64,
    /// The budget in weight. No limit reads as `KILN_UNLIMITED`.
    pub max_bytes: u64,
    /// Entries written to a store.
    pub store_writes: u64,
    /// Store operations that failed.
    pub store_errors: u64,
    /// Stored entries that were damaged, or that the host rejected.
    pub store_rejections: u64,
    /// Comparisons made in verify mode.
    pub verified: u64,
    /// Those that found a difference.
    pub verify_mismatches: u64,
    /// The time that builds took.
    pub build_ns: u64,
    /// The build time of every value that a lookup was served.
    pub saved_ns: u64,
    /// The time spent reading and deserializing the entries that were loaded.
    pub load_ns: u64,
    /// The time that calls waited for other threads and processes.
    pub wait_ns: u64,
}
growable!(
    kiln_stats,
    least_size = 160,
    [
        hits,
        store_hits,
        misses,
        waits,
        peer_waits,
        builds,
        build_failures,
        evictions,
        entries,
        bytes,
        max_entries,
        max_bytes,
        store_writes,
        store_errors,
        store_rejections,
        verified,
        verify_mismatches,
        build_ns,
        saved_ns,
        load_ns,
        wait_ns
    ]
);

/// Fills `*out`, whose `struct_size` the caller has set. Borrows both, and does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_cache_stats(cache: *const kiln_cache, out: *mut kiln_stats) -> kiln_status {
    call(|| {
        // SAFETY: the header's contract.
        let stats = unsafe { boundary::borrow(cache, "cache") }?.cache.stats();
        if out.is_null() {
            return Err(is_null("out"));
        }
        let stats = kiln_stats {
            struct_size: 0,
            hits: stats.hits,
            store_hits: stats.store_hits,
            misses: stats.misses,
            waits: stats.waits,
            peer_waits: stats.peer_waits,
            builds: stats.builds,
            build_failures: stats.build_failures,
            evictions: stats.evictions,
            entries: stats.entries,
            bytes: stats.bytes,
            max_entries: stats.max_entries,
            max_bytes: stats.max_bytes,
            store_writes: stats.store_writes,
            store_errors: stats.store_errors,
            store_rejections: stats.store_rejections,
            verified: stats.verified,
            verify_mismatches: stats.verify_mismatches,
            build_ns: stats.build_ns,
            saved_ns: stats.saved_ns,
            load_ns: stats.load_ns,
            wait_ns: stats.wait_ns,
        };
        // SAFETY: the header's contract.
        unsafe { stats.write(out) }?;
        Ok(KILN_OK)
    })
}

/// What one cache has done with one of its stores.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kiln_store_stats {
    pub struct_size: usize,
    /// Entries that were loaded from it, for a lookup or a prefetch.
    pub hits: u64,
    /// Lookups and prefetches that it answered, without an entry that could be used.
    pub misses: u64,
    /// Entries written to it.
    pub writes: u64,
    /// Operations that failed.
    pub errors: u64,
    /// Entries that were damaged, or that the host rejected.
    pub rejections: u64,
    /// The size, as stored, of the sound entries that were read.
    pub bytes_read: u64,
    /// That of the entries that were written.
    pub bytes_written: u64,
}
growable!(kiln_store_stats, least_size = 64, [hits, misses, writes, errors, rejections, bytes_read, bytes_written]);

/// Fills `*out`, whose `struct_size` the caller has set, for the store that was attached after `index` others; `KILN_MISS`
/// if there is none. Borrows both, and does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kiln_cache_store_stats(
    cache: *const kiln_cache,
    index: usize,
    out: *mut kiln_store_stats,
) -> kiln_status {
    // SAFETY: the header's contract.
    call(|| unsafe {
        let stores = boundary::borrow(cache, "cache")?.cache.store_stats();
        if out.is_null() {
            return Err(is_null("out"));
        }
        let Some(&StoreStats { hits, misses, writes, errors, rejections, bytes_read, bytes_written, .. }) =
            stores.get(index)
        else {
            return Ok(KILN_MISS);
        };
        kiln_store_stats { struct_size: 0, hits, misses, writes, errors, rejections, bytes_read, bytes_written }
            .write(out)?;
        Ok(KILN_OK)
    })
}
