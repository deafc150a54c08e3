// Keys from sequences of records, given one at a time.
#pragma once

#include <kilncache.h>

#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "cache.hpp"
#include "error.hpp"
#include "host_key.hpp"
#include "key_view.hpp"
#include "ref.hpp"
#include "request.hpp"
#include "text.hpp"
#include "ticket.hpp"

namespace kiln {

struct TrieOptions {
  /// The most finished sequences; at least 1. Their values count in the cache's budget too.
  std::uint64_t max_fusions = 16384;
  /// A full trie refuses a new sequence with KILN_LIMIT_EXCEEDED, rather than evict the least recently used one.
  bool strict = false;
};

inline namespace KILN_ERROR_MODE {

/// From Trie::cursor. Takes one sequence at a time, on one thread at a time, and may outlive its trie. The trie changes
/// only when a sequence is finished, so a cursor that is dropped before that leaves nothing behind.
template <class V>
class Cursor {
 public:
  Cursor() noexcept = default;
  /// Takes over a cursor of a trie whose values are V.
  explicit Cursor(kiln_cursor* raw) noexcept : raw_(raw) {}

  /// False if it was never made, was moved from, or failed with -fno-exceptions. Calls refuse such a cursor.
  explicit operator bool() const noexcept { return raw_ != nullptr; }

  /// Takes a copy of the next record (text, bytes, a Key or a HostKey), and says whether the prefix so far is known.
  /// If it throws, the cursor has not moved. With -fno-exceptions a failure returns false, and the sequence, which now
  /// lacks a record, cannot be finished until reset().
  bool step(KeyView record) {
    const kiln_status status = kiln_cursor_step(handle(), record.data, record.size, record.key_kind);
    if (status != KILN_OK && status != KILN_MISS) {
      failure_ = check(status, record);
    }
    return status == KILN_OK;
  }

  /// What step() would say. The cursor does not move.
  [[nodiscard]] bool peek(KeyView record) {
    return check(kiln_cursor_peek(handle(), record.data, record.size, record.key_kind), record) == KILN_OK;
  }

  /// Finishes the sequence, and is Cache::acquire for it. It may be called again, but step() may not until reset().
  [[nodiscard]] Acquired<V> acquire(const Request& request = {}, const Load<V>& load = {}) {
    if (failure_ != KILN_OK) {
      return {Ref<V>::failure(failure_, "a step of this sequence failed: reset the cursor"), {}};
    }
    kiln_ticket* ticket = nullptr;
    Ref<V> ref = Ref<V>::from_call([&](kiln_ref* out) {
      detail::Call call("", request);
      call.set_load(load);
      std::uint64_t id = 0;
      const kiln_status status = kiln_cursor_acquire(handle(), call.raw(), out, &ticket, &id);
      if (status == KILN_OK || status == KILN_MISS) {
        id_ = id;
      }
      // finish() may throw, and a ticket must not be lost to that.
      return status == KILN_MISS ? status : call.finish(status);
    });
    return {std::move(ref), Ticket<V>(ticket)};
  }

  /// Finishes the sequence, and is Cache::get_or_create for it. The builder may read id().
  template <class Builder>
  Ref<V> get_or_create(Builder&& builder, const Request& request = {}, const Load<V>& load = {}) {
    Acquired<V> acquired = acquire(request, load);
    return acquired.ticket ? acquired.ticket.build(std::forward<Builder>(builder)) : std::move(acquired.ref);
  }

  /// The id of the fusion, once finishing it has given a value or a ticket.
  [[nodiscard]] std::optional<std::uint64_t> id() const noexcept { return id_; }

  /// Goes back to the root, for another sequence.
  void reset() noexcept {
    kiln_cursor_reset(handle());
    id_.reset();
    failure_ = KILN_OK;
  }

  /// For calls of the C API; still owned by this object.
  [[nodiscard]] kiln_cursor* handle() const noexcept { return raw_.get(); }

 private:
  struct Free {
    void operator()(kiln_cursor* cursor) const noexcept { kiln_cursor_free(cursor); }
  };

  /// What a host record threw takes the place of the status it caused.
  static kiln_status check(kiln_status status, KeyView record) {
    if (status == KILN_BUILD_FAILED && record.key_kind == KILN_KEY_HOST && detail::thrown_by_host_key()) {
      std::rethrow_exception(std::exchange(detail::thrown_by_host_key(), nullptr));
    }
    return detail::check(status);
  }

  std::unique_ptr<kiln_cursor, Free> raw_;
  std::optional<std::uint64_t> id_;
  kiln_status failure_ = KILN_OK;
};

/// Makes keys for a cache from sequences of records, and keeps shared prefixes once. A finished sequence is a fusion.
/// Its id counts from 0, means nothing in another process, and is never reused. All calls are thread-safe.
template <class V>
class Trie {
 public:
  /// The values live in `cache` and its stores. Keep the cache: once it has ended, no value stays in memory.
  explicit Trie(const Cache<V>& cache, const TrieOptions& options = {}) {
    const kiln_trie_options raw{sizeof raw, options.strict ? KILN_TRIE_STRICT : 0U, options.max_fusions};
    kiln_trie* trie = nullptr;
    detail::check(options.max_fusions == 0 ? detail::refuse("max_fusions is 0: it must be at least 1")
                                           : kiln_trie_new(cache.handle(), &raw, &trie));
    raw_.reset(trie);
  }

  /// False after a move, or if construction failed with -fno-exceptions. Calls then give KILN_INVALID_ARGUMENT.
  explicit operator bool() const noexcept { return raw_ != nullptr; }

  /// A cursor at the root. Reusing one, with Cursor::reset, saves an allocation.
  [[nodiscard]] Cursor<V> cursor() {
    kiln_cursor* cursor = nullptr;
    detail::check(kiln_cursor_new(handle(), &cursor));
    return Cursor<V>(cursor);
  }

  /// Cache::get for the fusion with this id. The Ref is empty also if there is no such fusion any more.
  [[nodiscard]] Ref<V> get(std::uint64_t id, const Request& request = {}, const Load<V>& load = {}) {
    return Ref<V>::from_call([&](kiln_ref* out) {
      detail::Call call("", request);
      call.set_load(load);
      return call.finish(kiln_trie_get(handle(), id, call.raw(), out));
    });
  }

  /// A lower limit evicts at once. A strict trie refuses one below its count with KILN_LIMIT_EXCEEDED.
  kiln_status set_max_fusions(std::uint64_t limit) { return detail::check(kiln_trie_set_max_fusions(handle(), limit)); }

  /// Empties the trie and zeroes its counters. The limit stays, cursors stay valid, and stores keep their entries.
  void reset() noexcept { kiln_trie_reset(handle()); }

  [[nodiscard]] kiln_trie_counts stats() const {
    kiln_trie_counts out{};
    out.struct_size = sizeof out;
    detail::check(kiln_trie_stats(handle(), &out));
    return out;
  }

  /// The counters, the hit rate and the hits of each id. `format` is a KILN_FORMAT_* value.
  [[nodiscard]] std::string report(std::uint32_t format = KILN_FORMAT_TEXT) const {
    return detail::text_from([&](kiln_bytes** out) { return kiln_trie_report(handle(), format, out); });
  }

  /// Every record and fusion, for people.
  [[nodiscard]] std::string dump() const {
    return detail::text_from([&](kiln_bytes** out) { return kiln_trie_dump(handle(), out); });
  }

  /// For calls of the C API; still owned by this object.
  [[nodiscard]] kiln_trie* handle() const noexcept { return raw_.get(); }

 private:
  struct Free {
    void operator()(kiln_trie* trie) const noexcept { kiln_trie_free(trie); }
  };

  std::unique_ptr<kiln_trie, Free> raw_;
};

}  // namespace KILN_ERROR_MODE
}  // namespace kiln
