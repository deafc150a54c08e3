// kilncache's C API. SPDX-License-Identifier: MIT OR Apache-2.0
//
// These hold for every call; docs/c-api.md has the longer form.
//
// Errors     A call that can fail returns a kiln_status, and kiln_last_error() then names the cause.
// Structs    Set struct_size to sizeof the struct and zero the rest: zero selects the default, as does passing NULL
//            for options or a request. Structs only grow at their end, so old programs run on new libraries.
// Threads    Any call may come from any thread, but do not free a handle that another thread is using.
// Ownership  Pointers are borrowed for the call unless it says otherwise. Handles may be freed in any order, and
//            freeing NULL does nothing. A call that is handed a value owns it whatever the status, unless the cache
//            or ticket is NULL; every hand-over ends in one destroy.
// Blocking   "Does not block" means that a call waits for no build, store or callback of another thread. It may take a
//            short internal lock, and run `destroy` for values that it releases.
// Callbacks  They run under no lock of the library and may call into it. They must return: no exception, no longjmp.

#pragma once

// Generated from src/ffi by `make header`. Do not edit.
// clang-format off

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KILN_UNLIMITED UINT64_MAX  // As a budget: no limit.
#define KILN_NO_VERSION UINT64_MAX  // For a tensor whose writes are not counted.

// Spares the calls of a hit their jump through the procedure linkage table.
#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ >= 6
#define KILN_HOT __attribute__((__noplt__))
#else
#define KILN_HOT
#endif

// Evict the least recently used entry. The order is exact for a single calling thread.
#define KILN_POLICY_LRU 0u

// Keep what is dearest to get back for the room it takes: by its build time, or its load time if a store has it.
#define KILN_POLICY_COST 1u

// Cache as usual, unless the environment's `KILN_MODE` is `off`, `verify` or `refresh`.
#define KILN_MODE_ON 0u

// Every lookup misses. Nothing is kept, shared or waited for.
#define KILN_MODE_OFF 1u

// Every hit is built again and compared with the cached value. The caller gets the fresh one.
#define KILN_MODE_VERIFY 2u

// What the stores have of a key when it is first asked for is built again, and replaced. Otherwise as `KILN_MODE_ON`.
#define KILN_MODE_REFRESH 3u

// Clear the entries in memory. A build in flight serves its waiters and is stored, but is not kept.
#define KILN_CLEAR_MEMORY 1u

// Clear the entries with this cache's name and compat from its writable stores. A build in flight serves its waiters, but
// is neither kept nor stored.
#define KILN_CLEAR_STORES 2u

// Set the counters to zero.
#define KILN_CLEAR_STATS 4u

// The key is the caller's own bytes.
#define KILN_KEY_RAW 0u

// The key is from `kiln_key_finish`.
#define KILN_KEY_BUILT 1u

// The key is from `kiln_key_finish`, and holds a tensor's state. It never reaches a store.
#define KILN_KEY_STATE 2u

// The key is a `kiln_host_key`.
#define KILN_KEY_HOST 3u

// As `KILN_KEY_STATE`, with a tensor that has no version. It always misses, and is never kept.
#define KILN_KEY_UNCACHEABLE 4u

// In events and listings only: the key is the `uint64_t` id of a trie's sequence.
#define KILN_KEY_FUSION 5u

// The key is fields in the packed form of docs/format.md, which is the quickest to write. It finds the same entry as
// the key that `kiln_key_finish` gives for those fields.
#define KILN_KEY_PACKED 7u

// Ignore what is cached or in flight. The new value replaces it.
#define KILN_REQUEST_REFRESH 1u

// Neither read nor write a store.
#define KILN_REQUEST_MEMORY_ONLY 2u

// Return `KILN_TIMEOUT` at once rather than wait for a build.
#define KILN_REQUEST_NO_WAIT 4u

// Build here even if another process is building.
#define KILN_REQUEST_NO_PEER_WAIT 8u

// The ticket belongs to no thread until one adopts it.
#define KILN_REQUEST_DETACHED 16u

// For `kiln_cache_get` only: look in memory alone, wait for nobody, and do not count a miss.
#define KILN_REQUEST_PROBE 32u

// Check files, variables and programs when an entry is loaded, and not again on each hit in memory.
#define KILN_REQUEST_CHECK_ON_LOAD 64u

// The store is never written, claimed or waited on.
#define KILN_STORE_READ_ONLY 1u

// New directories and files are open to the group, whatever the umask. Without this they are private to the user,
// unless the group can write the store's directory, or the one in which the store is made.
#define KILN_STORE_SHARED 2u

// New entries are compressed, where that pays. This is the default for all but a directory.
#define KILN_STORE_COMPRESS 4u

// No new entry is compressed. This overrides `KILN_STORE_COMPRESS`.
#define KILN_STORE_NO_COMPRESS 8u

// The key was not seen before, or too long ago.
#define KILN_REASON_NEW 0u

// Its entry made way for others, or never fitted.
#define KILN_REASON_EVICTED 1u

// Its entry was erased or cleared.
#define KILN_REASON_CLEARED 2u

// A store has the key under another compat, or in a newer format.
#define KILN_REASON_COMPAT_DIFFERS 3u

// Its stored entry is damaged.
#define KILN_REASON_ENTRY_DAMAGED 4u

// The host rejected its entry.
#define KILN_REASON_ENTRY_REJECTED 5u

// A store could not be read.
#define KILN_REASON_STORE_UNAVAILABLE 6u

// Someone else is building it, and the call ended without that value.
#define KILN_REASON_IN_FLIGHT 7u

// The mode or the request says not to use the cache.
#define KILN_REASON_BYPASSED 8u

// No miss: in verify mode, the fresh value differs from the cached one.
#define KILN_REASON_MISMATCH 9u

// The key has entries, but a dependency or a guard of each does not hold, or the request's `load` declined it.
#define KILN_REASON_DEPENDENCY_CHANGED 10u

// For people. The wording may change.
#define KILN_FORMAT_TEXT 0u

// One JSON object, which only ever gains members.
#define KILN_FORMAT_JSON 1u

// The counters, with those of each store, in Prometheus's text format.
#define KILN_FORMAT_PROMETHEUS 2u

// A full trie refuses a new sequence with `KILN_LIMIT_EXCEEDED`, rather than evict the least recently used one.
#define KILN_TRIE_STRICT 1u

// Trouble that costs time. These are logged unless `KILN_LOG` is `off`.
#define KILN_LOG_WARNING 1u

// Why a lookup missed. These are logged if `KILN_LOG` is `explain` or `debug`.
#define KILN_LOG_EXPLAIN 2u

// What happens to each key. These are logged if `KILN_LOG` is `debug`.
#define KILN_LOG_DEBUG 3u

// A byte string: the value of a cache that was made without a `value_type`. Calls also return text in one; that is
// UTF-8, with a NUL after its last byte.
typedef struct kiln_bytes kiln_bytes;

// A cache of the host's values.
typedef struct kiln_cache kiln_cache;

// Takes one sequence at a time, record by record. One thread uses it at a time, and callbacks must not use it at all.
// The trie changes only when a sequence is finished.
typedef struct kiln_cursor kiln_cursor;

// A temporary folder: the value of a cache whose type is `kiln_directory_type()`.
typedef struct kiln_directory kiln_directory;

// The states of a list of tensors at one moment. It never changes, so any threads may use it at once.
typedef struct kiln_fingerprint kiln_fingerprint;

// Makes a key from named, typed fields, whose order does not matter. One thread uses it at a time.
//
// The calls that add to it copy their arguments, and do not block. `name` is NULL for an item of a list, and only
// there. After an error, each call returns that error until `kiln_key_reset`, so checking `kiln_key_finish` is enough.
typedef struct kiln_key kiln_key;

// A lifetime that entries can be tied to.
typedef struct kiln_owner kiln_owner;

// Where `serialize`, and the `get` of a host's store, write. Valid only during that call.
typedef struct kiln_sink kiln_sink;

// A place where entries outlive the process, and where processes agree on who builds. Whoever can write to it can run
// code in its readers.
typedef struct kiln_store kiln_store;

// The duty to build one key. It may be ended on any thread.
typedef struct kiln_ticket kiln_ticket;

// Makes keys for a cache from sequences of records. A finished sequence is a fusion. Its id counts from 0, means nothing
// in another process, and is never reused.
typedef struct kiln_trie kiln_trie;

// The outcome of a call: one of the `KILN_` codes from `KILN_OK` to `KILN_WOULD_COMPILE`.
typedef int32_t kiln_status;

// How a cache treats the host's values. It is copied by `kiln_cache_new`, and every callback is optional.
typedef struct kiln_value_type {
  size_t struct_size;
  // Passed to every callback.
  void *context;
  // Called once for each value that was handed over, on the thread that lets go of it last.
  void (*destroy)(void *context, void *value);
  // The value's share of `max_bytes`. If this is NULL or returns 0, the serialized size counts where it is known.
  uint64_t (*weigh)(void *context, const void *value);
  // Writes the value with `kiln_sink_write`. After a failure the value is cached, but not stored.
  kiln_status (*serialize)(void *context, const void *value, struct kiln_sink *sink);
  // Makes a value from `data`, which is borrowed and has passed its checksum. After a failure the key is built
  // again, and the stored entry stays until that build replaces it. `KILN_CANCELLED` only ends the lookup.
  kiln_status (*deserialize)(void *context, const void *data, size_t size, void **value);
  // Compares two values in verify mode. Without it, nothing is verified.
  kiln_status (*equal)(void *context, const void *a, const void *b, bool *same);
  // Called once, after the last `destroy`.
  void (*free_context)(void *context);
  // For values that can stop working while they are in memory. It is asked on each hit there, which makes hits
  // slower. After true, the value leaves memory and the lookup goes on to the stores.
  bool (*has_perished)(void *context, const void *value);
  // Asked once for each value, after `weigh`. Hits on a value that cannot perish stay fast. NULL: with `has_perished`,
  // every value can.
  bool (*can_perish)(void *context, const void *value);
} kiln_value_type;

// Keeps a value alive through eviction, clear and `kiln_cache_free`, until `kiln_ref_release`.
//
// It may be moved with memcpy, held for any time, and released on any thread. As an output it is zeroed on every
// outcome but `KILN_OK`. Its layout never changes.
typedef struct kiln_ref {
  void *value;
  size_t opaque[2];
} kiln_ref;

// The host's own threads, in place of those that a cache would start. It is copied by `kiln_cache_new`.
typedef struct kiln_executor {
  size_t struct_size;
  // Passed to every callback.
  void *context;
  // Arranges for `run(task)` to be called once on another thread, and returns `KILN_OK`; or refuses, with a failure.
  // `run` loads, builds and waits for others, so it may take long. It may be called after the cache was freed.
  kiln_status (*spawn)(void *context, void (*run)(void *task), void *task);
  // Optional. Called once, when the executor is no longer needed.
  void (*free_context)(void *context);
} kiln_executor;

// The settings of a cache.
typedef struct kiln_options {
  size_t struct_size;
  // UTF-8. Shown in reports, and part of a stored entry's identity.
  const char *name;
  // UTF-8. Whatever a stored value depends on besides its key: the compiler's build, its flags, the target.
  const char *compat;
  // NULL: the values are `kiln_bytes`.
  const struct kiln_value_type *value_type;
  // The most entries in memory. 0: 2048.
  uint64_t max_entries;
  // The most weight in memory. 0: no limit.
  uint64_t max_bytes;
  // A `KILN_POLICY_` value.
  uint32_t policy;
  // A `KILN_MODE_` value.
  uint32_t mode;
  // A value that was built in less time is not stored. One that is put always is.
  uint64_t min_store_ns;
  // If not 0, a publish or a put leaves its upload to the background, while at most so many bytes wait there. Call
  // `kiln_cache_flush` or `kiln_cache_free` before the process exits, or those writes are lost.
  uint64_t write_behind_bytes;
  // The most lookups that run in the background at once, and the most uploads. 0: 8.
  uint64_t max_threads;
  // NULL: the cache starts threads of its own, once it has work for them.
  const struct kiln_executor *executor;
} kiln_options;

// The settings of one call.
typedef struct kiln_request {
  size_t struct_size;
  // `KILN_REQUEST_` flags.
  uint32_t flags;
  // A `KILN_KEY_` value, which is part of the key.
  uint32_t key_kind;
  // One limit for all waiting on others in this call. 0: none. A request to a server has its store's timeout instead.
  uint64_t timeout_ms;
  // Polled on the calling thread at least every 100 ms while it waits for others or for a store. True ends
  // the call with `KILN_CANCELLED`; a put keeps its value, and only gives up storing it.
  bool (*cancelled)(void *context);
  // Passed to `cancelled`, `load` and `guard`.
  void *context;
  // Owners of this cache, which are part of the key, in order. Such an entry lives in memory only.
  struct kiln_owner *const *owners;
  // The length of `owners`.
  size_t num_owners;
  // Is shown each value that the call is about to return, unless the call has built it, on the calling thread.
  // `KILN_OK`: use it. `KILN_MISS`: it is for others, so keep it and try the key's next entry. `KILN_CANCELLED` ends
  // the call. Any other status: it is broken, so this cache never loads it again, and the next build replaces it.
  kiln_status (*load)(void *context, const void *value);
  // Says whether a guard from `kiln_ticket_depends_on_guard` holds, before its entry is fetched. NULL: none does.
  bool (*guard)(void *context, const void *data, size_t size);
  // Folders that may lie elsewhere for another caller, such as a checkout. A dependency below one is kept relative to it.
  const char *const *roots;
  // The length of `roots`.
  size_t num_roots;
} kiln_request;

// Builds a value. On `KILN_OK` the cache takes `*value`; otherwise the callback keeps whatever it made.
typedef kiln_status (*kiln_create_fn)(void *context, void **value);

// What `kiln_cache_get_or_start` does in the background. It is copied, and every callback is optional.
typedef struct kiln_job {
  size_t struct_size;
  // Passed to every callback.
  void *context;
  // As for `kiln_cache_get_or_create`. Without it, the job only loads.
  kiln_create_fn create;
  // Called once if the call returns `KILN_MISS`, perhaps before it has. `status` is `KILN_OK` with a borrowed `value`,
  // `KILN_MISS` for a job that only loads, or a failure that `kiln_last_error` explains.
  void (*done)(void *context, kiln_status status, const struct kiln_ref *value);
  // Called once, whatever the call returns, when the other callbacks are no longer needed.
  void (*free_context)(void *context);
} kiln_job;

// A cache's counters and sizes. Each get, acquire or get_or_create counts as exactly one of `hits`, `store_hits` and
// `misses`.
typedef struct kiln_stats {
  size_t struct_size;
  // Lookups served from memory, or by a build that they waited for.
  uint64_t hits;
  // Lookups served from a store.
  uint64_t store_hits;
  // Lookups that ended in a ticket, in nothing or in an error.
  uint64_t misses;
  // Calls that waited for another thread.
  uint64_t waits;
  // Calls that waited for another process.
  uint64_t peer_waits;
  // Tickets that were published.
  uint64_t builds;
  // Tickets that were failed.
  uint64_t build_failures;
  // Entries that made way for others, or for a smaller budget.
  uint64_t evictions;
  // Entries in memory.
  uint64_t entries;
  // Their total weight.
  uint64_t bytes;
  // The budget in entries.
  uint64_t max_entries;
  // The budget in weight. No limit reads as `KILN_UNLIMITED`.
  uint64_t max_bytes;
  // Entries written to a store.
  uint64_t store_writes;
  // Store operations that failed.
  uint64_t store_errors;
  // Stored entries that were damaged, or that the host rejected.
  uint64_t store_rejections;
  // Comparisons made in verify mode.
  uint64_t verified;
  // Those that found a difference.
  uint64_t verify_mismatches;
  // The time that builds took.
  uint64_t build_ns;
  // The build time of every value that a lookup was served.
  uint64_t saved_ns;
  // The time spent reading and deserializing the entries that were loaded.
  uint64_t load_ns;
  // The time that calls waited for other threads and processes.
  uint64_t wait_ns;
} kiln_stats;

// What one cache has done with one of its stores.
typedef struct kiln_store_stats {
  size_t struct_size;
  // Entries that were loaded from it, for a lookup or a prefetch.
  uint64_t hits;
  // Lookups and prefetches that it answered, without an entry that could be used.
  uint64_t misses;
  // Entries written to it.
  uint64_t writes;
  // Operations that failed.
  uint64_t errors;
  // Entries that were damaged, or that the host rejected.
  uint64_t rejections;
  // The size, as stored, of the sound entries that were read.
  uint64_t bytes_read;
  // That of the entries that were written.
  uint64_t bytes_written;
} kiln_store_stats;

// The settings of a store.
typedef struct kiln_store_options {
  size_t struct_size;
  // `KILN_STORE_` flags.
  uint64_t flags;
  // A directory's budget in bytes. 0: 10 GiB, or more if the directory was last given more.
  uint64_t max_bytes;
  // A directory's budget in entries. 0: 200,000, or more in the same way.
  uint64_t max_entries;
  // How long to wait for a live builder elsewhere before building here. 0: 10 minutes.
  uint64_t peer_wait_ms;
  // Entries are signed with it, and those that are not are rejected. NULL: `$KILN_SECRET`, if that is set. An empty
  // one is an error.
  const char *secret;
} kiln_store_options;

// One call to a host's store. It and all that it points to are valid during that call.
typedef struct kiln_store_call {
  size_t struct_size;
  // The entry's name: 49 characters, hexadecimal digits and a hyphen.
  const char *name;
  // A callback that waits should poll this on its own thread, and fail once it is true.
  bool (*cancelled)(void *context);
  // For `cancelled`.
  void *context;
} kiln_store_call;

// A store that the host keeps. It sees names and bytes; the library checks, signs, compresses and counts. A callback's
// failure is counted and warned of, with the message that it set, and fails no lookup.
typedef struct kiln_store_type {
  size_t struct_size;
  // Passed to every callback.
  void *context;
  // UTF-8. Tells the store from others in messages and reports.
  const char *name;
  // Writes the entry with `kiln_sink_write`, or returns `KILN_MISS`.
  kiln_status (*get)(void *context, const struct kiln_store_call *call, struct kiln_sink *sink);
  // Adds the whole entry or nothing. Without `replace`, a store that can tell keeps what it has, and returns `KILN_MISS`.
  kiln_status (*put)(void *context, const struct kiln_store_call *call, const void *data, size_t size, bool replace);
  // `KILN_MISS` if there was no such entry.
  kiln_status (*remove)(void *context, const struct kiln_store_call *call);
  // Optional: without it, nobody waits for another process. In one step: unless another holder has the name and its
  // term has not passed, gives it to `*holder` for `term_ms` from now. Then sets `*holder` to whoever has it. A term of 0
  // thus releases a claim. A thread of the library renews claims.
  kiln_status (*claim)(void *context, const struct kiln_store_call *call, uint64_t term_ms, uint64_t *holder);
  // How long the claim of a dead process lasts, at most a day. 0: 15 seconds.
  uint64_t lease_ms;
  // Optional. Called once, when no cache uses the store any more.
  void (*free_context)(void *context);
} kiln_store_type;

// Has the layout of DLPack's `DLTensor`, so a pointer to one may be cast. It never changes. Only the calls with
// `content` in their names read the data.
typedef struct kiln_tensor {
  void *data;
  int32_t device_type;
  int32_t device_id;
  // At most 1,024.
  int32_t ndim;
  uint8_t dtype_code;
  uint8_t dtype_bits;
  uint16_t dtype_lanes;
  const int64_t *shape;
  // In elements. NULL: compact and row-major.
  const int64_t *strides;
  uint64_t byte_offset;
} kiln_tensor;

// Where a tensor lies, and how often it was written. `kiln_tensor_state_add_content` adds the writes that were not
// counted. Its layout never changes.
typedef struct kiln_tensor_state {
  struct kiln_tensor tensor;
  // A count of the tensor's writes. With `KILN_NO_VERSION` it never counts as unchanged.
  uint64_t version;
  // Must differ between allocations, also when one has the address of another that was freed.
  uint64_t storage;
  // Whatever else the result depends on, such as `requires_grad` or a lazy conjugate.
  uint64_t flags;
} kiln_tensor_state;

// A miss or a mismatch. It and all that it points to are valid during the handler's call.
typedef struct kiln_event {
  size_t struct_size;
  // A `KILN_REASON_` value. Later releases may add some.
  uint32_t reason;
  // With `key` and `key_size`, the key as a call would give it.
  uint32_t key_kind;
  const void *key;
  size_t key_size;
  // What changed, such as `args[1].shape: [8,128] -> [8,256]` or `include/tile.h changed`; or "".
  const char *detail;
  // All of that, in one line.
  const char *message;
} kiln_event;

// Runs on the thread of the lookup, before that returns. Lookups that it makes itself are not reported.
typedef void (*kiln_event_fn)(void *context, const struct kiln_event *event);

// An entry in memory. It and all that it points to are valid during the visitor's call.
typedef struct kiln_entry {
  size_t struct_size;
  // With `key_size` and `key_kind`, the key as a call would give it.
  const void *key;
  size_t key_size;
  uint32_t key_kind;
  // How many owners the request that made it had.
  uint32_t num_owners;
  void *value;
  // Hits since it came in, or since the counters were cleared.
  uint64_t hits;
  // How long it took to build, here or elsewhere.
  uint64_t build_ns;
  // Its share of `max_bytes`.
  uint64_t bytes;
} kiln_entry;

// Returns true to go on to the next entry.
typedef bool (*kiln_visit_fn)(void *context, const struct kiln_entry *entry);

// The settings of a trie.
typedef struct kiln_trie_options {
  size_t struct_size;
  // `KILN_TRIE_` flags.
  uint64_t flags;
  // The most fusions. 0: 16,384. Their values count in the cache's budget too.
  uint64_t max_fusions;
} kiln_trie_options;

// A trie's counters and sizes.
typedef struct kiln_trie_counts {
  size_t struct_size;
  uint64_t fusions;
  uint64_t max_fusions;
  // The records of all fusions, with shared prefixes counted once.
  uint64_t records;
  // Times that a cursor finished.
  uint64_t lookups;
  // Times that its sequence was in the trie already.
  uint64_t hits;
} kiln_trie_counts;

// Receives a borrowed message, without a line break, and its `KILN_LOG_` level.
typedef void (*kiln_log_fn)(void *context, uint32_t level, const char *message);

// A key that cannot be bytes. Pass its address and size as the key, with `KILN_KEY_HOST`. Its entry lives in memory only.
//
// Two keys are compared only if they have the same `hash`, `context` and `equal`. A callback's failure ends the call with
// its status and message. `context` must stay valid until the last `destroy`.
typedef struct kiln_host_key {
  size_t struct_size;
  // The same for equal objects.
  uint64_t hash;
  // Borrowed for the call.
  void *object;
  // Passed to every callback.
  void *context;
  // Compares the caller's object with one that the cache has kept.
  kiln_status (*equal)(void *context, const void *a, const void *b, bool *same);
  // Makes the copy that the cache keeps. NULL: it keeps the pointer, and `destroy` must be NULL too.
  kiln_status (*clone)(void *context, const void *object, void **copy);
  // Called once for each copy, when nothing needs it any more.
  void (*destroy)(void *context, void *copy);
} kiln_host_key;

// Success.
#define KILN_OK 0

// The key is not there. This is no error, and sets no message.
#define KILN_MISS 1

// The request's time ran out while someone else was building.
#define KILN_TIMEOUT 2

// The request was cancelled.
#define KILN_CANCELLED 3

// The wait could never end, because the build waits for the calling thread.
#define KILN_CYCLE 4

// The build failed.
#define KILN_BUILD_FAILED 5

// An argument is malformed.
#define KILN_INVALID_ARGUMENT 6

// Something is too large, or there are too many of it.
#define KILN_LIMIT_EXCEEDED 7

// A file or a server failed. A lookup or a publish never reports this.
#define KILN_IO_ERROR 8

// A bug in the library was caught.
#define KILN_INTERNAL 9

// No store has the key, and the variable `KILN_NO_COMPILE` forbids building it.
#define KILN_WOULD_COMPILE 10

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "1.2.3". The string is static. Does not block.
const char *kiln_version(void);

// The name of a status, such as "KILN_TIMEOUT". The string is static, and never NULL. Does not block.
const char *kiln_status_name(kiln_status status);

// Why the calling thread's last failed call failed; never NULL. The library owns the string, which is valid until the
// thread's next call. Does not block.
const char *kiln_last_error(void);

// Lets a callback say why it is about to return a failure. Copies `message`, which may be NULL. Does not block.
void kiln_set_last_error(const char *message);

// Copies `data` into a byte string, which the caller owns until it hands it to a cache. Returns NULL, and sets the last
// error, on failure. Does not block.
struct kiln_bytes *kiln_bytes_new(const void *data, size_t size);

// The content, which `bytes` owns; NULL for NULL. Does not block.
const void *kiln_bytes_data(const struct kiln_bytes *bytes);

// The length of the content; 0 for NULL. Borrows `bytes`, and does not block.
size_t kiln_bytes_size(const struct kiln_bytes *bytes);

// Frees a byte string that was never handed to a cache. Does not block.
void kiln_bytes_free(struct kiln_bytes *bytes);

// Appends a copy of `data` to what is being serialized. Does not block.
kiln_status kiln_sink_write(struct kiln_sink *sink, const void *data, size_t size);

// The type of `kiln_directory` values, for `kiln_options.value_type`. It lives for ever, and your own type's callbacks
// may call its callbacks. Its `context` is the `parent` in which it unpacks folders: to choose one, copy the struct.
// Does not block.
const struct kiln_value_type *kiln_directory_type(void);

// Makes an empty folder in `parent`, which the caller owns until it hands it to a cache. NULL stands for `$TMPDIR`, or
// else `/tmp`. Blocks on the file system.
kiln_status kiln_directory_new(const char *parent, struct kiln_directory **out);

// The folder's absolute path, which `directory` owns; NULL for NULL. Does not block.
const char *kiln_directory_path(const struct kiln_directory *directory);

// What the type's `serialize` would write, in a byte string that the caller owns. Borrows `directory`, and blocks on the
// file system.
kiln_status kiln_directory_pack(const struct kiln_directory *directory,
                                struct kiln_bytes **out);

// Frees a directory that was never handed to a cache. Removes its folder, unless the other side of a fork still has it.
// Blocks on the file system.
void kiln_directory_free(struct kiln_directory *directory);

// Fills `*out` with another ref to the same value, which the caller owns. Does not block.
kiln_status kiln_ref_clone(const struct kiln_ref *ref, struct kiln_ref *out);

// Makes a cache, which the caller owns. Copies the options and takes the contexts of the value type and the
// executor: on failure `*out` is NULL and each `free_context` has been called. Does not block.
kiln_status kiln_cache_new(const struct kiln_options *options, struct kiln_cache **out);

// Frees the cache, and destroys the values that no ref holds. Refs and tickets stay valid. Blocks only on work
// in the background: it cancels the lookups that have not begun to build, and waits for the others and for the uploads.
void kiln_cache_free(struct kiln_cache *cache);

// Changes the budget in entries, and evicts at once to meet it. Here 0 keeps nothing, and `KILN_UNLIMITED` lifts the
// limit. Borrows the cache, and does not block.
kiln_status kiln_cache_set_max_entries(struct kiln_cache *cache, uint64_t max_entries);

// Changes the budget in weight, and evicts at once to meet it. Here 0 keeps only weightless values, and
// `KILN_UNLIMITED` lifts the limit. Borrows the cache, and does not block.
kiln_status kiln_cache_set_max_bytes(struct kiln_cache *cache, uint64_t max_bytes);

// Clears what the `KILN_CLEAR_` flags in `what` name; 0 is an error. Borrows the cache. Blocks only on stores.
kiln_status kiln_cache_clear(struct kiln_cache *cache, uint32_t what);

// Makes an owner, which the caller owns. `max_entries` caps its own entries, within the cache's one budget; 0: no cap.
// Borrows the cache, and does not block.
kiln_status kiln_owner_new(struct kiln_cache *cache, uint64_t max_entries, struct kiln_owner **out);

// Drops the owner's entries. A build in flight serves its waiters, but is not kept. Borrows the owner, and does not block.
void kiln_owner_clear(struct kiln_owner *owner);

// Clears the owner for good, and frees it. Tickets and calls that are already under way stay valid. Does not block.
void kiln_owner_free(struct kiln_owner *owner);

// Returns `KILN_OK` with a ref in `*out`, which the caller owns, or `KILN_MISS`. Looks in memory, then in the stores.
// Blocks on stores, but never for a build.
KILN_HOT
kiln_status kiln_cache_get(struct kiln_cache *cache,
                           const void *key,
                           size_t key_size,
                           const struct kiln_request *request,
                           struct kiln_ref *out);

// The primitive. Returns `KILN_OK` with a ref in `*out`, or `KILN_MISS` with a ticket in `*ticket`; the caller owns
// either. With a ticket, the caller builds the value and then calls exactly one of `kiln_ticket_publish`,
// `kiln_ticket_fail` and `kiln_ticket_abandon`. Blocks on stores, and while someone else builds the key.
KILN_HOT
kiln_status kiln_cache_acquire(struct kiln_cache *cache,
                               const void *key,
                               size_t key_size,
                               const struct kiln_request *request,
                               struct kiln_ref *out,
                               struct kiln_ticket **ticket);

// Acquires the key and, on a miss, calls `create` and publishes its value. The caller owns the ref in `*out`.
//
// If `create` returns `KILN_CANCELLED`, the build is abandoned and so does this call. Any other failure fails the
// build, and is `KILN_BUILD_FAILED` with the message that `create` set. Blocks as `kiln_cache_acquire` does.
KILN_HOT
kiln_status kiln_cache_get_or_create(struct kiln_cache *cache,
                                     const void *key,
                                     size_t key_size,
                                     const struct kiln_request *request,
                                     kiln_create_fn create,
                                     void *context,
                                     struct kiln_ref *out);

// Gives up the ref and zeroes it, so that a second release does nothing. Destroys the value if it has left its cache
// and this was its last ref. Does not block.
KILN_HOT void kiln_ref_release(struct kiln_ref *ref);

// Takes a copy of the next record, whose `kind` is `KILN_KEY_RAW`, `KILN_KEY_BUILT` or `KILN_KEY_HOST`. Returns `KILN_OK`
// if the prefix so far is known, and `KILN_MISS` if it is new. After an error the cursor has not moved. Does not block.
KILN_HOT
kiln_status kiln_cursor_step(struct kiln_cursor *cursor,
                             const void *record,
                             size_t size,
                             uint32_t kind);

// Takes `value`, and adds it unless the key is in memory already. `*out`, unless NULL, becomes a ref to whichever value
// is now cached, and the caller owns it. A build in flight is completed with that value. Blocks only on stores.
kiln_status kiln_cache_put(struct kiln_cache *cache,
                           const void *key,
                           size_t key_size,
                           const struct kiln_request *request,
                           void *value,
                           struct kiln_ref *out);

// Removes the key from memory and from the writable stores; `KILN_MISS` if it was in neither. A build in flight still
// serves its waiters, but is neither kept nor stored. Borrows its arguments. Blocks only on stores.
kiln_status kiln_cache_erase(struct kiln_cache *cache,
                             const void *key,
                             size_t key_size,
                             const struct kiln_request *request);

// Makes the calling thread the builder, in place of the one that acquired the ticket or last adopted it. This matters
// to cycle detection, and to dependencies. Borrows the ticket, and does not block.
void kiln_ticket_adopt(struct kiln_ticket *ticket);

// Overrides the build time, which is otherwise the ticket's age when it is published. Borrows the ticket, and does not
// block.
void kiln_ticket_set_cost(struct kiln_ticket *ticket, uint64_t nanoseconds);

// Takes the ticket and `value`. Caches the value and wakes the waiters, then blocks while it writes the stores.
//
// `*out`, unless NULL, becomes a ref that the caller owns: to `value`, or to that of a put that completed the build.
kiln_status kiln_ticket_publish(struct kiln_ticket *ticket, void *value, struct kiln_ref *out);

// Takes the ticket of a build that failed, and copies `message`, which may be NULL. One waiter gets a new ticket. If
// that build fails too, those still waiting get `KILN_BUILD_FAILED` and its message. A failure is never cached. Blocks
// only to release a claim in a store.
void kiln_ticket_fail(struct kiln_ticket *ticket, const char *message);

// Takes the ticket of a build that ends without a verdict. One waiter gets a new ticket, and the rest keep waiting.
// Blocks only to release a claim in a store.
void kiln_ticket_abandon(struct kiln_ticket *ticket);

// Says that the build read this file. Its entry is then used only where the file has the same content. If the file
// cannot be read, or changes during the build, the value is returned and not kept.
//
// For this call and its like, a NULL ticket is the innermost build on the calling thread, such as that of
// `kiln_cache_get_or_create`. Any thread may make them. They borrow their arguments, and block only on the file system.
kiln_status kiln_ticket_depends_on_file(struct kiln_ticket *ticket, const char *path);

// Says that the build looked for this path, and found nothing there. Blocks only on the file system.
kiln_status kiln_ticket_depends_on_absence(struct kiln_ticket *ticket, const char *path);

// Says that the build listed the names in this folder. Blocks only on the file system.
kiln_status kiln_ticket_depends_on_listing(struct kiln_ticket *ticket, const char *folder);

// Says that the build reads this environment variable, which may be unset. Its value at this call counts, and the entry
// holds only a digest of that. Does not block.
kiln_status kiln_ticket_depends_on_variable(struct kiln_ticket *ticket, const char *name);

// Says that the build ran this program, as found on `PATH`, or did not find it there. Blocks only on the file system.
kiln_status kiln_ticket_depends_on_program(struct kiln_ticket *ticket, const char *name);

// Says that the build read each file in a compiler's dependency file, as `-MD` writes it. Relative names in it start at
// `directory`, or if that is NULL at the working directory. Blocks only on the file system.
kiln_status kiln_ticket_depends_on_depfile(struct kiln_ticket *ticket, const char *path, const char *directory);

// Says that the value is right only under a condition of the host's own, which a request's `guard` judges from a copy of
// these bytes. Does not block.
kiln_status kiln_ticket_depends_on_guard(struct kiln_ticket *ticket,
                                         const void *data,
                                         size_t size);

// Says that the build makes this file or folder itself, so that nothing at or below it is a dependency. Blocks only on
// the file system.
kiln_status kiln_ticket_ignore(struct kiln_ticket *ticket, const char *path);

// Returns `KILN_OK` with a ref in `*out`, which the caller owns, if the value is in memory. Otherwise returns `KILN_MISS`,
// and runs `job` in the background, unless it can share the lookup of an earlier call. Takes the job's context.
//
// With `job` and `out` both NULL this is a prefetch: it loads the key from the stores, counts as no lookup, and returns
// `KILN_OK`. Does not block, and so does not use the request's `cancelled`. It refuses `load` and `guard`.
kiln_status kiln_cache_get_or_start(struct kiln_cache *cache,
                                    const void *key,
                                    size_t key_size,
                                    const struct kiln_request *request,
                                    const struct kiln_job *job,
                                    struct kiln_ref *out);

// Prefetches the keys that were used by the last run that gave this `name`, which is UTF-8. `kiln_cache_flush` and
// `kiln_cache_free` store those of this run. Call it once, after the stores are attached. Borrows both, and does not block.
kiln_status kiln_cache_prefetch_last_run(struct kiln_cache *cache,
                                         const char *name);

// Blocks until no lookup and no upload is left in the background, or the request times out or is cancelled. Borrows both.
kiln_status kiln_cache_flush(struct kiln_cache *cache,
                             const struct kiln_request *request);

// Fills `*out`, whose `struct_size` the caller has set. Borrows both, and does not block.
kiln_status kiln_cache_stats(const struct kiln_cache *cache, struct kiln_stats *out);

// Fills `*out`, whose `struct_size` the caller has set, for the store that was attached after `index` others; `KILN_MISS`
// if there is none. Borrows both, and does not block.
kiln_status kiln_cache_store_stats(const struct kiln_cache *cache,
                                   size_t index,
                                   struct kiln_store_stats *out);

// Opens a store, which the caller owns. `location` is a path, or a URL such as `redis://cache` or
// `s3://bucket/prefix`; NULL is `$KILN_STORE`, or else `kilncache` in the user's cache directory.
//
// Fails only for a malformed location or secret: a store that is unreachable or unwritable opens, warns once and is skipped.
// Blocks on the file system, but not on a server.
kiln_status kiln_store_open(const char *location,
                            const struct kiln_store_options *options,
                            struct kiln_store **out);

// Frees the handle. Caches that it is attached to go on using the store. Does not block.
void kiln_store_free(struct kiln_store *store);

// Adds a store to a cache that has a compat and can serialize its values. Stores are read in the order attached, and a
// hit is copied to the writable ones before it. Borrows both. Blocks while it brings the store within its budget.
kiln_status kiln_cache_attach(struct kiln_cache *cache, struct kiln_store *store);

// Attaches `$KILN_STORE`, or else the user's cache directory, with the budget `$KILN_MAX_SIZE`, and behind it each location
// in `$KILN_REMOTE`. If a variable is malformed, the error names it and nothing is attached. Borrows the cache, and blocks
// as `kiln_cache_attach` does.
kiln_status kiln_cache_attach_from_environment(struct kiln_cache *cache);

// Says that the value of `ref`, which came from this cache, does not work. It leaves memory and the writable stores, and
// this cache never loads it again; a newer value of its key stays. Borrows both. Blocks only on stores.
kiln_status kiln_cache_reject(struct kiln_cache *cache,
                              const struct kiln_ref *ref);

// For a compat: the CPU's architecture and instruction sets, as text that the caller owns. Does not block.
kiln_status kiln_compat_cpu(struct kiln_bytes **out);

// For a compat: the build id of the loaded library that holds `address`, as text that the caller owns. For a library
// without one, it blocks to take a digest of its file instead.
kiln_status kiln_compat_library(const void *address, struct kiln_bytes **out);

// Makes a store of the host's callbacks, which the caller owns. Copies `store_type` and takes its context: on failure
// `*out` is NULL and `free_context` has been called. The options' budgets do not apply. Does not block.
kiln_status kiln_store_new(const struct kiln_store_type *store_type,
                           const struct kiln_store_options *options,
                           struct kiln_store **out);

// Makes an empty builder, which the caller owns. Does not block.
kiln_status kiln_key_new(struct kiln_key **out);

// Frees a builder. Does not block.
void kiln_key_free(struct kiln_key *key);

// Empties a builder, which keeps its memory for the next key. Does not block.
void kiln_key_reset(struct kiln_key *key);

// Adds a field without a value. Does not block.
kiln_status kiln_key_add_none(struct kiln_key *key, const char *name);

// Adds a boolean, which differs from every integer. Does not block.
kiln_status kiln_key_add_bool(struct kiln_key *key, const char *name, bool value);

// Adds an integer. Does not block.
kiln_status kiln_key_add_int(struct kiln_key *key, const char *name, int64_t value);

// Adds an integer, which equals a signed one of the same value. Does not block.
kiln_status kiln_key_add_uint(struct kiln_key *key, const char *name, uint64_t value);

// Adds a float by its bits: 0.0 and -0.0 differ, and a NaN equals itself. Does not block.
kiln_status kiln_key_add_float(struct kiln_key *key, const char *name, double value);

// Adds `size` bytes of text. Does not block.
kiln_status kiln_key_add_string(struct kiln_key *key, const char *name, const char *text, size_t size);

// Adds bytes, which differ from the same text. Does not block.
kiln_status kiln_key_add_bytes(struct kiln_key *key, const char *name, const void *data, size_t size);

// Opens a list, whose order matters. Lists and maps nest up to 64 deep. Does not block.
kiln_status kiln_key_begin_list(struct kiln_key *key, const char *name);

// Opens a map of named fields, whose order does not matter. Does not block.
kiln_status kiln_key_begin_map(struct kiln_key *key, const char *name);

// Opens a field for large content, of which the key holds only a BLAKE3 digest. Does not block.
kiln_status kiln_key_begin_digest(struct kiln_key *key, const char *name);

// Feeds the open digest. How the content is split makes no difference. Does not block.
kiln_status kiln_key_update_digest(struct kiln_key *key, const void *data, size_t size);

// Closes the innermost list, map or digest. A name that a map has twice is found here. Does not block.
kiln_status kiln_key_end(struct kiln_key *key);

// Adds `size` bytes of fields that are encoded as docs/format.md says, as if by the calls that would have written them:
// they may be in the packed form, and lists and maps may be left open. Does not block.
kiln_status kiln_key_add_encoded(struct kiln_key *key, const void *data, size_t size);

// Gives the `key`, the `key_size` and the request's `key_kind` for a call. The builder owns the bytes, which are valid
// until it changes. Those of a `KILN_KEY_BUILT` are the same on every machine and in every release. Does not block.
kiln_status kiln_key_finish(struct kiln_key *key, const void **data, size_t *size, uint32_t *kind);

// A key of any kind as text that the caller owns, with control characters escaped. Borrows `key`, and does not block.
kiln_status kiln_key_print(const void *key, size_t key_size, uint32_t key_kind, struct kiln_bytes **out);

// Makes the state's version change with any write, by mixing a checksum of the content into it. Call it on a fresh state
// before each use in a key or a fingerprint.
//
// If `checksum` is NULL, it reads the elements of a tensor in host memory, and no byte between or around them. For
// another device, or elements that do not fill whole bytes, pass a checksum of your own: without one, as after an error,
// the version becomes `KILN_NO_VERSION`. Does not block.
kiln_status kiln_tensor_state_add_content(struct kiln_tensor_state *state,
                                          const uint64_t *checksum);

// Adds what a compiler sees of a tensor: a map of its dtype, device, shape and strides. Does not block.
kiln_status kiln_key_add_tensor_signature(struct kiln_key *key, const char *name, const struct kiln_tensor *tensor);

// Adds a list of the signatures of `count` tensors. Does not block.
kiln_status kiln_key_add_tensor_signatures(struct kiln_key *key,
                                           const char *name,
                                           const struct kiln_tensor *tensors,
                                           size_t count);

// Adds a tensor's signature, address, offset, version, storage and flags. The key's kind becomes `KILN_KEY_STATE`, or
// without a version `KILN_KEY_UNCACHEABLE`. Does not block.
kiln_status kiln_key_add_tensor_state(struct kiln_key *key, const char *name, const struct kiln_tensor_state *state);

// Takes a fingerprint, which the caller owns. Borrows the states, and does not block.
kiln_status kiln_fingerprint_new(const struct kiln_tensor_state *states, size_t count, struct kiln_fingerprint **out);

// Frees a fingerprint. Does not block.
void kiln_fingerprint_free(struct kiln_fingerprint *fingerprint);

// Whether it is of no tensors, or NULL. Does not block.
bool kiln_fingerprint_is_empty(const struct kiln_fingerprint *fingerprint);

// Whether these are the same tensors, in the same order, and all unchanged. A bad argument matches nothing. Borrows its
// arguments, and neither allocates nor blocks.
bool kiln_fingerprint_matches(const struct kiln_fingerprint *fingerprint,
                              const struct kiln_tensor_state *states,
                              size_t count);

// As `kiln_fingerprint_matches` on copies of the states that went through `kiln_tensor_state_add_content` without a
// checksum. Does not block.
bool kiln_fingerprint_matches_content(const struct kiln_fingerprint *fingerprint,
                                      const struct kiln_tensor_state *states,
                                      size_t count);

// A whole dispatch in one call: `kiln_cache_acquire` for the key that has the fields of `key`, and under `name` the list
// that `kiln_key_add_tensor_signatures` would add. `key` keeps its fields, and does not get the list, so it serves for the
// next dispatch as it is. The request has no `key_kind`. Blocks as `kiln_cache_acquire` does.
KILN_HOT
kiln_status kiln_cache_acquire_with_tensors(struct kiln_cache *cache,
                                            struct kiln_key *key,
                                            const char *name,
                                            const struct kiln_tensor *tensors,
                                            size_t count,
                                            const struct kiln_request *request,
                                            struct kiln_ref *out,
                                            struct kiln_ticket **ticket);

// Has `handler` told of each miss, with its reason, and of each mismatch; NULL ends that. Takes `context`: `free_context`,
// unless NULL, is called once the handler is no longer needed. Does not block.
kiln_status kiln_cache_set_event_handler(struct kiln_cache *cache,
                                         kiln_event_fn handler,
                                         void *context,
                                         void (*free_context)(void *context));

// As `kiln_cache_set_event_handler`, but no key is printed, compared or looked for, so a miss costs little more than it
// would unheard. An event has no `detail`, and a key that a store has under another compat counts as new. Does not block.
kiln_status kiln_cache_set_brief_event_handler(struct kiln_cache *cache,
                                               kiln_event_fn handler,
                                               void *context,
                                               void (*free_context)(void *context));

// Visits the entries that were in memory at one moment, in no order: all of them, or those of `owner` unless that is
// NULL. Borrows its arguments, and does not block.
kiln_status kiln_cache_list(const struct kiln_cache *cache,
                            const struct kiln_owner *owner,
                            kiln_visit_fn visit,
                            void *context);

// Lookups, hit rate, time saved, and up to `rows` entries (0: 10) by hits and as many by build time, as text that the
// caller owns. Borrows the cache, and does not block.
kiln_status kiln_cache_report(const struct kiln_cache *cache, uint32_t format, uint64_t rows, struct kiln_bytes **out);

// Makes a trie, which the caller owns, and whose values live in `cache` and its stores. If the cache is freed first, it
// keeps no more values. Does not block.
kiln_status kiln_trie_new(struct kiln_cache *cache, const struct kiln_trie_options *options, struct kiln_trie **out);

// Frees the handle. The fusions, and their values in memory, go when its last cursor has been freed too. Does not block.
void kiln_trie_free(struct kiln_trie *trie);

// `kiln_cache_get` for the fusion with this id, and `KILN_MISS` if there is none. The caller owns the ref in `*out`.
// The request cannot be a probe. Blocks on stores, but never for a build.
kiln_status kiln_trie_get(struct kiln_trie *trie,
                          uint64_t id,
                          const struct kiln_request *request,
                          struct kiln_ref *out);

// Changes the limit, which is at least 1, and evicts at once to meet it. A strict trie refuses a limit below its count
// with `KILN_LIMIT_EXCEEDED`. Borrows the trie, and does not block.
kiln_status kiln_trie_set_max_fusions(struct kiln_trie *trie, uint64_t max_fusions);

// Empties the trie and zeroes its counters. The limit stays, cursors stay valid, and stores keep their entries. Borrows
// the trie, and does not block.
void kiln_trie_reset(struct kiln_trie *trie);

// Fills `*out`, whose `struct_size` the caller has set. Borrows both, and does not block.
kiln_status kiln_trie_stats(const struct kiln_trie *trie, struct kiln_trie_counts *out);

// The counters, the hit rate and the hits of each id, in a `KILN_FORMAT_`, as text that the caller owns. Does not block.
kiln_status kiln_trie_report(const struct kiln_trie *trie,
                             uint32_t format,
                             struct kiln_bytes **out);

// Every record and fusion, for people, as text that the caller owns. Does not block.
kiln_status kiln_trie_dump(const struct kiln_trie *trie, struct kiln_bytes **out);

// Makes a cursor at the root, which the caller owns. Borrows the trie, and does not block.
kiln_status kiln_cursor_new(struct kiln_trie *trie, struct kiln_cursor **out);

// Frees a cursor, finished or not. Does not block.
void kiln_cursor_free(struct kiln_cursor *cursor);

// Takes the cursor back to the root, for another sequence. Does not block.
void kiln_cursor_reset(struct kiln_cursor *cursor);

// Returns what `kiln_cursor_step` would, without moving. Borrows the record, and does not block.
kiln_status kiln_cursor_peek(struct kiln_cursor *cursor, const void *record, size_t size, uint32_t kind);

// Finishes the sequence, and is `kiln_cache_acquire` for it: the caller owns the ref or the ticket. With either, `*id`,
// unless NULL, is the fusion's. It may be called again, but a step may not. Blocks as `kiln_cache_acquire` does.
kiln_status kiln_cursor_acquire(struct kiln_cursor *cursor,
                                const struct kiln_request *request,
                                struct kiln_ref *out,
                                struct kiln_ticket **ticket,
                                uint64_t *id);

// Sends the whole process's messages to `handler`, or with NULL to standard error. Takes `context`: `free_context`, unless
// NULL, is called once the handler has been replaced and its last call has returned. Does not block.
void kiln_set_log_handler(kiln_log_fn handler,
                          void *context,
                          void (*free_context)(void *context));

// Logs a warning of the host's beside the library's own, so that `KILN_LOG` and the handler apply to it. Borrows `message`.
// Blocks for as long as the handler does, or a write to standard error.
void kiln_warn(const char *message);

// Reads a number of bytes as locations and the command spell it, such as "10G" or "512 MiB". Borrows `text`, and does
// not block.
kiln_status kiln_parse_size(const char *text, uint64_t *out);

// Reads a duration, such as "500ms" or "7d", in nanoseconds. One of over 584 years is `UINT64_MAX`. Borrows `text`, and
// does not block.
kiln_status kiln_parse_duration(const char *text, uint64_t *out);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#undef KILN_HOT
