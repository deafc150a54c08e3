//! The arguments that every call with a key has: the key and the request.

use std::ffi::{c_char, c_void};
use std::time::Duration;

use smallvec::SmallVec;

use super::boundary::{self, Growable, check_flags, growable};
use super::host_key::HostObject;
use super::owner::kiln_owner;
use super::status::{KILN_MISS, KILN_OK, call_host, kiln_status};
use super::value::HostValue;
use crate::key::Unpacking;
use crate::{Error, ErrorKind, Key, KeyKind, Load, OwnerId, Request, Result, Verdict};

/// The key is the caller's own bytes.
pub const KILN_KEY_RAW: u32 = 0u32;
/// The key is from `kiln_key_finish`.
pub const KILN_KEY_BUILT: u32 = 1u32;
/// The key is from `kiln_key_finish`, and holds a tensor's state. It never reaches a store.
pub const KILN_KEY_STATE: u32 = 2u32;
/// The key is a `kiln_host_key`.
pub const KILN_KEY_HOST: u32 = 3u32;
/// As `KILN_KEY_STATE`, with a tensor that has no version. It always misses, and is never kept.
pub const KILN_KEY_UNCACHEABLE: u32 = 4u32;
/// In events and listings only: the key is the `uint64_t` id of a trie's sequence.
pub const KILN_KEY_FUSION: u32 = 5u32;
/// The key is fields in the packed form of docs/format.md, which is the quickest to write. It finds the same entry as
/// the key that `kiln_key_finish` gives for those fields.
pub const KILN_KEY_PACKED: u32 = 7u32;

const _: () = {
    assert!(KILN_KEY_RAW == KeyKind::RAW.0 && KILN_KEY_BUILT == KeyKind::BUILT.0 && KILN_KEY_STATE == KeyKind::STATE.0);
    assert!(KILN_KEY_HOST == KeyKind::HOST.0 && KILN_KEY_UNCACHEABLE == KeyKind::UNCACHEABLE.0);
    assert!(KILN_KEY_FUSION == KeyKind::FUSION.0 && KILN_KEY_PACKED == KeyKind::PACKED.0);
};

/// Checks a key, and runs `body` with it.
#[inline]
pub(super) unsafe fn with_key<R>(
    key: *const c_void,
    size: usize,
    kind: u32,
    body: impl FnOnce(Key<'_>) -> Result<R>,
) -> Result<R> {
    Key::check_size(size)?;
    // SAFETY: passed on from the caller.
    let object = (kind == KILN_KEY_HOST).then(|| unsafe { HostObject::borrow(key, size) }).transpose()?;
    let unpacking = Unpacking::default();
    body(match &object {
        Some(object) => Key::host(object),
        // SAFETY: as above.
        None if kind == KILN_KEY_PACKED => Key::packed(unsafe { boundary::bytes(key, size, "key") }?, &unpacking),
        // SAFETY: as above.
        None if kind < KILN_KEY_FUSION => Key::new(KeyKind(kind), unsafe { boundary::bytes(key, size, "key") }?),
        None => return Err(Error::invalid(format!("key_kind {kind} is unknown"))),
    })
}

/// Ignore what is cached or in flight. The new value replaces it.
pub const KILN_REQUEST_REFRESH: u32 = 1u32;
/// Neither read nor write a store.
pub const KILN_REQUEST_MEMORY_ONLY: u32 = 2u32;
/// Return `KILN_TIMEOUT` at once rather than wait for a build.
pub const KILN_REQUEST_NO_WAIT: u32 = 4u32;
/// Build here even if another process is building.
pub const KILN_REQUEST_NO_PEER_WAIT: u32 = 8u32;
/// The ticket belongs to no thread until one adopts it.
pub const KILN_REQUEST_DETACHED: u32 = 16u32;
/// For `kiln_cache_get` only: look in memory alone, wait for nobody, and do not count a miss.
pub const KILN_REQUEST_PROBE: u32 = 32u32;
/// Check files, variables and programs when an entry is loaded, and not again on each hit in memory.
pub const KILN_REQUEST_CHECK_ON_LOAD: u32 = 64u32;

/// The flags that make no difference to a hit on an entry without dependencies.
pub(super) const MISS_FLAGS: u32 = KILN_REQUEST_MEMORY_ONLY
    | KILN_REQUEST_NO_WAIT
    | KILN_REQUEST_NO_PEER_WAIT
    | KILN_REQUEST_DETACHED
    | KILN_REQUEST_CHECK_ON_LOAD;

/// The settings of one call.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kiln_request {
    pub struct_size: usize,
    /// `KILN_REQUEST_` flags.
    pub flags: u32,
    /// A `KILN_KEY_` value, which is part of the key.
    pub key_kind: u32,
    /// One limit for all waiting on others in this call. 0: none. A request to a server has its store's timeout instead.
    pub timeout_ms: u64,
    /// Polled on the calling thread at least every 100 ms while it waits for others or for a store. True ends
    /// the call with `KILN_CANCELLED`; a put keeps its value, and only gives up storing it.
    pub cancelled: Option<unsafe extern "C" fn(context: *mut c_void) -> bool>,
    /// Passed to `cancelled`, `load` and `guard`.
    pub context: *mut c_void,
    /// Owners of this cache, which are part of the key, in order. Such an entry lives in memory only.
    pub owners: *const *mut kiln_owner,
    /// The length of `owners`.
    pub num_owners: usize,
    /// Is shown each value that the call is about to return, unless the call has built it, on the calling thread.
    /// `KILN_OK`: use it. `KILN_MISS`: it is for others, so keep it and try the key's next entry. `KILN_CANCELLED` ends
    /// the call. Any other status: it is broken, so this cache never loads it again, and the next build replaces it.
    pub load: Option<unsafe extern "C" fn(context: *mut c_void, value: *const c_void) -> kiln_status>,
    /// Says whether a guard from `kiln_ticket_depends_on_guard` holds, before its entry is fetched. NULL: none does.
    pub guard: Option<unsafe extern "C" fn(context: *mut c_void, data: *const c_void, size: usize) -> bool>,
    /// Folders that may lie elsewhere for another caller, such as a checkout. A dependency below one is kept relative to it.
    pub roots: *const *const c_char,
    /// The length of `roots`.
    pub num_roots: usize,
}
growable!(
    kiln_request,
    least_size = 56,
    [flags, key_kind, timeout_ms, cancelled, context, owners, num_owners, load, guard, roots, num_roots]
);

/// Checks the request of a call whose key comes from elsewhere, and runs `body` with it.
pub(super) unsafe fn with_request<R>(
    request: *const kiln_request,
    body: impl FnOnce(&Request<'_>) -> Result<R>,
) -> Result<R> {
    if request.is_null() {
        return body(&Request::default());
    }
    // SAFETY: passed on from the caller.
    unsafe {
        if kiln_request::read(request)?.key_kind != KILN_KEY_RAW {
            return Err(Error::invalid("kiln_request.key_kind is set, but this call takes no key"));
        }
        Arguments { key: std::ptr::null(), key_size: 0, request }.with(|_, request| body(request))
    }
}

fn load_of<'a>(load: impl Fn(*const c_void) -> kiln_status + 'a) -> Load<'a> {
    Load::fallible(move |value: &HostValue| {
        let mut verdict = Verdict::Use;
        let ask = || match load(value.pointer) {
            KILN_MISS => {
                verdict = Verdict::NotMine;
                KILN_OK
            }
            status => status,
        };
        match call_host("load", ask) {
            Err(error) if error.kind() != ErrorKind::Cancelled => Ok(Verdict::Broken(error.to_string())),
            outcome => outcome.map(|()| verdict),
        }
    })
}

/// A call's key and request, not yet checked.
#[derive(Clone, Copy)]
pub struct Arguments {
    pub key: *const c_void,
    pub key_size: usize,
    pub request: *const kiln_request,
}

impl Arguments {
    /// Checks the arguments, and runs `body` with them and with whether the request is a probe.
    #[inline]
    pub unsafe fn with_probe<R>(self, body: impl FnOnce(Key<'_>, &Request<'_>, bool) -> Result<R>) -> Result<R> {
        // SAFETY: passed on from the caller.
        let given = unsafe { kiln_request::read(self.request) }?;
        let known = MISS_FLAGS | KILN_REQUEST_REFRESH | KILN_REQUEST_PROBE;
        check_flags(given.flags.into(), known.into(), "kiln_request.flags")?;
        // Copied, since a callback may free an owner in the middle of the call.
        let mut owners = SmallVec::<[OwnerId; 4]>::new();
        // SAFETY: passed on from the caller.
        for &owner in unsafe { boundary::slice(given.owners, given.num_owners, "kiln_request.owners") }? {
            // SAFETY: as above.
            owners.push(unsafe { boundary::borrow(owner, "one of kiln_request.owners") }?.0.id());
        }
        let has = |flag| given.flags & flag != 0;
        // SAFETY: the host's callback, with the host's context.
        let cancelled = given.cancelled.map(|cancelled| move || unsafe { cancelled(given.context) });
        let timeout = (given.timeout_ms != 0).then(|| Duration::from_millis(given.timeout_ms));
        // SAFETY: the host's callback, with the host's context and bytes that outlive the call.
        let guard = given
            .guard
            .map(|guard| move |data: &[u8]| unsafe { guard(given.context, data.as_ptr().cast(), data.len()) });
        // SAFETY: the host's callback, with the host's context and a live value.
        let load = given.load.map(|load| load_of(move |value| unsafe { load(given.context, value) }));
        // SAFETY: passed on from the caller.
        let roots = unsafe { boundary::slice(given.roots, given.num_roots, "kiln_request.roots") }?;
        // SAFETY: as above.
        let roots = roots.iter().map(|&root| unsafe { boundary::path(root, "one of kiln_request.roots") });
        let roots = roots.collect::<Result<Vec<_>>>()?;
        let request = Request {
            refresh: has(KILN_REQUEST_REFRESH),
            memory_only: has(KILN_REQUEST_MEMORY_ONLY),
            no_peer_wait: has(KILN_REQUEST_NO_PEER_WAIT),
            detached: has(KILN_REQUEST_DETACHED),
            no_wait: has(KILN_REQUEST_NO_WAIT),
            timeout,
            cancelled: cancelled.as_ref().map(|cancelled| cancelled as _),
            owners: &owners,
            roots: &roots,
            load: load.as_ref(),
            guard: guard.as_ref().map(|guard| guard as _),
            check_on_load: has(KILN_REQUEST_CHECK_ON_LOAD),
        };
        // SAFETY: passed on from the caller.
        unsafe { with_key(self.key, self.key_size, given.key_kind, |key| body(key, &request, has(KILN_REQUEST_PROBE))) }
    }

    /// Checks the arguments of a call that cannot be a probe, and runs `body` with them.
    #[inline]
    pub unsafe fn with<R>(self, body: impl FnOnce(Key<'_>, &Request<'_>) -> Result<R>) -> Result<R> {
        let body = |key: Key<'_>, request: &Request<'_>, is_probe| {
            if is_probe {
                return Err(Error::invalid(
                    "kiln_request.flags has KILN_REQUEST_PROBE, which is for kiln_cache_get only",
                ));
            }
            body(key, request)
        };
        // SAFETY: passed on from the caller.
        unsafe { self.with_probe(body) }
    }
}
