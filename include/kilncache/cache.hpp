// The cache.
#pragma once

#include <kilncache.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "error.hpp"
#include "executor.hpp"
#include "hooks.hpp"
#include "key_view.hpp"
#include "observe.hpp"
#include "owner.hpp"
#include "ref.hpp"
#include "request.hpp"
#include "store.hpp"
#include "text.hpp"
#include "ticket.hpp"

namespace kiln {

/// Budgets are literal, unlike those of kiln_options: 0 leaves no room, and KILN_UNLIMITED lifts the limit.
struct Options {
  /// Shown in reports, and part of a stored entry's identity.
  std::string name{};
  /// What the values depend on beside their keys: the compiler's build, its flags, the target. Needed to attach.
  std::string compat{};
  std::uint64_t max_entries = 2048;
  /// The sum of Hooks::weigh over the entries.
  std::uint64_t max_bytes = KILN_UNLIMITED;
  /// A build that is quicker than this is not stored. A put always is.
  std::chrono::nanoseconds min_store_time{0};
  /// A KILN_MODE_* value. The environment's KILN_MODE overrides only KILN_MODE_ON.
  std::uint32_t mode = KILN_MODE_ON;
  /// A KILN_POLICY_* value: which entry makes way for a new one.
  std::uint32_t policy = KILN_POLICY_LRU;
  /// If not 0, a build or a put leaves its upload to the background, while at most so many bytes wait there.
  std::uint64_t write_behind_bytes = 0;
  /// The most lookups that run in the background at once, and the most uploads; at least 1.
  std::uint64_t max_threads = 8;
  /// If this is empty, the cache starts threads of its own, once it has work for them.
  Executor executor{};
};

inline namespace KILN_ERROR_MODE {

/// The outcome of Cache::acquire: a value or a ticket. With -fno-exceptions a failure has neither; see ref.status().
template <class V>
struct Acquired {
  Ref<V> ref;
  Ticket<V> ticket;
};

/// A thread-safe cache that builds each key once, however many threads ask for it. A hit takes no lock and
/// allocates nothing. V may be const, move-only or immovable. Refs and tickets may outlive the cache.
template <class V>
class Cache {
 public:
  Cache() : Cache(Options{}) {}

  explicit Cache(const Options& options, Hooks<V> hooks = {}) {
    if (detail::has_nul(options.name)) {
      detail::check(detail::refuse("Options::name contains a NUL byte: leave it out"));
      return;
    }
    if (detail::has_nul(options.compat)) {
      detail::check(detail::refuse("Options::compat contains a NUL byte: write binary parts in hexadecimal"));
      return;
    }
    const kiln_value_type type = detail::value_type_of(std::move(hooks));
    kiln_options raw{};
    raw.struct_size = sizeof raw;
    raw.name = options.name.empty() ? nullptr : options.name.c_str();
    raw.compat = options.compat.empty() ? nullptr : options.compat.c_str();
    raw.value_type = &type;
    raw.policy = options.policy;
    raw.mode = options.mode;
    raw.min_store_ns = detail::nanoseconds_of(options.min_store_time);
    raw.write_behind_bytes = options.write_behind_bytes;
    raw.max_threads = std::max<std::uint64_t>(options.max_threads, 1);
    const kiln_executor executor = options.executor ? detail::raw_executor(options.executor) : kiln_executor{};
    raw.executor = options.executor ? &executor : nullptr;
    kiln_cache* cache = nullptr;
    if (detail::check(kiln_cache_new(&raw, &cache)) == KILN_OK) {
      raw_.reset(cache);
      set_max_entries(options.max_entries);
      set_max_bytes(options.max_bytes);
    }
  }

  /// False after a move, or if construction failed with -fno-exceptions. Calls then give KILN_INVALID_ARGUMENT.
  explicit operator bool() const noexcept { return raw_ != nullptr; }

  /// From now on a miss in memory reads `store`, after those attached before it, and new values are written to it.
  /// Needs Options::compat, Hooks::serialize and Hooks::deserialize. The Store object need not be kept.
  kiln_status attach(const Store& store) { return detail::check(kiln_cache_attach(handle(), store.handle())); }

  /// Attaches $KILN_STORE, or else the user's cache directory, with the budget $KILN_MAX_SIZE, and then $KILN_REMOTE.
  kiln_status attach_from_environment() { return detail::check(kiln_cache_attach_from_environment(handle())); }

  /// An owner for Request::owners. `max_entries`, at least 1, caps its own entries within the cache's one budget.
  [[nodiscard]] Owner new_owner(std::optional<std::uint64_t> max_entries = std::nullopt) {
    kiln_owner* owner = nullptr;
    detail::check(max_entries == 0U ? detail::refuse("an owner's max_entries is 0: leave it out for no cap")
                                    : kiln_owner_new(handle(), max_entries.value_or(0), &owner));
    return Owner(owner);
  }

  /// The cached value, or that of the build in flight, or else the outcome of `builder()` (see Ticket::build), which
  /// runs on this thread under no lock. Here and below, a `load` chooses among the values of a key.
  template <class Builder>
  Ref<V> get_or_create(KeyView key, Builder&& builder, const Request& request, const Load<V>& load = {}) {
    kiln_ticket* ticket = nullptr;
    Ref<V> ref = lookup(key, request, load, &ticket);
    if (ticket != nullptr) {
      ref = Ticket<V>(ticket).build(std::forward<Builder>(builder));
    }
    return ref;
  }

  /// The same with a default Request, which a hit is spared the making of.
  template <class Builder>
  Ref<V> get_or_create(KeyView key, Builder&& builder) {
    kiln_ticket* ticket = nullptr;
    Ref<V> ref = Ref<V>::from_call([&](kiln_ref* out) {
      kiln_request raw{};
      raw.struct_size = sizeof raw;
      raw.key_kind = key.key_kind;
      const kiln_request* const request = key.key_kind != KILN_KEY_RAW ? &raw : nullptr;
      const kiln_status status = kiln_cache_acquire(handle(), key.data, key.size, request, out, &ticket);
      return status == KILN_OK || status == KILN_MISS ? status : detail::Call(key, {}).finish(status);
    });
    if (ticket != nullptr) {
      ref = Ticket<V>(ticket).build(std::forward<Builder>(builder));
    }
    return ref;
  }

  /// The cached value, after waiting for a build in flight if there is one; or the ticket to build it.
  [[nodiscard]] Acquired<V> acquire(KeyView key, const Request& request = {}, const Load<V>& load = {}) {
    kiln_ticket* ticket = nullptr;
    Ref<V> ref = lookup(key, request, load, &ticket);
    return {std::move(ref), Ticket<V>(ticket)};
  }

  /// The value from memory or a store, or an empty Ref. Never waits for a build.
  [[nodiscard]] Ref<V> get(KeyView key, const Request& request = {}, const Load<V>& load = {}) {
    return Ref<V>::from_call([&](kiln_ref* out) {
      detail::Call call(key, request);
      call.set_load(load);
      return call.finish(kiln_cache_get(handle(), key.data, key.size, call.raw(), out));
    });
  }

  /// Starts to load the key from the stores into memory. Never blocks. async.hpp has the lookups that never block.
  kiln_status prefetch(KeyView key) {
    const Request request;
    detail::Call call(key, request);
    return call.finish(kiln_cache_get_or_start(handle(), key.data, key.size, call.raw(), nullptr, nullptr));
  }

  /// Prefetches the keys that were used by the last run that gave this name. flush() and the destructor store those of
  /// this run. Call it once, after the stores are attached.
  kiln_status prefetch_last_run(const std::string& name = {}) {
    return detail::check(detail::has_nul(name) ? detail::refuse("the name contains a NUL byte")
                                               : kiln_cache_prefetch_last_run(handle(), name.c_str()));
  }

  /// Waits until no lookup and no upload is left in the background. The destructor waits too, without a limit, but
  /// first cancels the lookups that have not begun to build.
  kiln_status flush(const Request& request = {}) {
    detail::Call call("", request);
    return call.finish(kiln_cache_flush(handle(), call.raw()));
  }

  /// Adds the value unless the key is cached, and returns whichever is cached now. Completes a build in flight.
  Ref<V> put(KeyView key, std::unique_ptr<V> value, const Request& request = {}) {
    if (!value) {
      return Ref<V>::failure(KILN_INVALID_ARGUMENT, detail::kNullValue);
    }
    return Ref<V>::from_call([&](kiln_ref* out) {
      detail::Call call(key, request);
      void* const given = detail::hand_over(value, handle());
      return call.finish(kiln_cache_put(handle(), key.data, key.size, call.raw(), given, out));
    });
  }
  Ref<V> put(KeyView key, std::remove_cv_t<V> value, const Request& request = {}) {
    return put(key, std::make_unique<V>(std::move(value)), request);
  }

  /// KILN_OK, or KILN_MISS where there was nothing to remove. A build in flight serves its waiters but is not kept.
  kiln_status erase(KeyView key, const Request& request = {}) {
    detail::Call call(key, request);
    return call.finish(kiln_cache_erase(handle(), key.data, key.size, call.raw()));
  }

  /// Says that a value of this cache does not work. It leaves memory, that version of it leaves the writable stores,
  /// and this cache never loads that version again. `ref` stays valid.
  kiln_status reject(const Ref<V>& ref) { return detail::check(kiln_cache_reject(handle(), ref.handle())); }

  /// `what` is a set of KILN_CLEAR_* bits.
  kiln_status clear(std::uint32_t what = KILN_CLEAR_MEMORY) { return detail::check(kiln_cache_clear(handle(), what)); }

  /// A smaller budget evicts at once.
  kiln_status set_max_entries(std::uint64_t limit) {
    return detail::check(kiln_cache_set_max_entries(handle(), limit));
  }
  kiln_status set_max_bytes(std::uint64_t limit) { return detail::check(kiln_cache_set_max_bytes(handle(), limit)); }

  [[nodiscard]] kiln_stats stats() const {
    kiln_stats out{};
    out.struct_size = sizeof out;
    detail::check(kiln_cache_stats(handle(), &out));
    return out;
  }

  /// In the order attached.
  [[nodiscard]] std::vector<kiln_store_stats> store_stats() const {
    std::vector<kiln_store_stats> all;
    kiln_store_stats one{};
    one.struct_size = sizeof one;
    while (detail::check(kiln_cache_store_stats(handle(), all.size(), &one)) == KILN_OK) {
      all.push_back(one);
    }
    return all;
  }

  /// Has `handler` told of each miss, with its reason, and of each mismatch. An empty one ends that.
  kiln_status on_event(EventHandler handler, Explain explain = Explain::kFully) {
    return detail::set_event_handler(handle(), std::move(handler), explain);
  }

  /// Calls `visitor(const Entry<V>&)` for the entries that were in memory at one moment, in no order. It may use the
  /// cache, and may return false to stop. What it throws reaches the caller unchanged.
  template <class Visitor>
  kiln_status for_each(Visitor&& visitor) const {
    return detail::list<V>(handle(), nullptr, visitor);
  }
  /// The same, for the entries of one owner.
  template <class Visitor>
  kiln_status for_each(const Owner& owner, Visitor&& visitor) const {
    return owner ? detail::list<V>(handle(), owner.handle(), visitor)
                 : detail::check(detail::refuse("the owner is empty"));
  }

  /// Lookups, hit rate, time saved, and up to `rows` entries (0: 10) by hits and as many by build time. `format` is a
  /// KILN_FORMAT_* value.
  [[nodiscard]] std::string report(std::uint32_t format = KILN_FORMAT_TEXT, std::uint64_t rows = 0) const {
    return detail::text_from([&](kiln_bytes** out) { return kiln_cache_report(handle(), format, rows, out); });
  }

  /// For calls of the C API; still owned by this object. Its values are V* from `new`.
  [[nodiscard]] kiln_cache* handle() const noexcept { return raw_.get(); }

 private:
  struct Free {
    void operator()(kiln_cache* cache) const noexcept { kiln_cache_free(cache); }
  };

  Ref<V> lookup(KeyView key, const Request& request, const Load<V>& load, kiln_ticket** ticket) {
    return Ref<V>::from_call([&](kiln_ref* out) {
      detail::Call call(key, request);
      call.set_load(load);
      const kiln_status status = kiln_cache_acquire(handle(), key.data, key.size, call.raw(), out, ticket);
      // finish() may throw, and a ticket must not be lost to that.
      return status == KILN_MISS ? status : call.finish(status);
    });
  }

  std::unique_ptr<kiln_cache, Free> raw_;
};

}  // namespace KILN_ERROR_MODE
}  // namespace kiln
