// What a cache tells of itself: its misses and its entries.
#pragma once

#include <kilncache.h>

#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <string_view>
#include <type_traits>
#include <utility>

#include "error.hpp"
#include "key_view.hpp"

namespace kiln {

/// A miss, or a mismatch in verify mode. All of it is borrowed for the handler's call.
struct Event {
  /// A KILN_REASON_* value.
  std::uint32_t reason;
  KeyView key;
  /// How the key or the compat differs from the nearest one known, such as `args[1].shape: [8,128] -> [8,256]`; or "".
  std::string_view detail;
  /// All of that, in one line.
  std::string_view message;
};

/// Runs on the thread of the lookup, so on several at once, and may use the cache. What it throws is dropped.
using EventHandler = std::function<void(const Event&)>;

/// With kBrief, an Event has a reason and a key but no detail, and a miss costs little more than it would unheard.
enum class Explain : std::uint8_t { kFully, kBrief };

/// An entry in memory. All of it is borrowed for the visitor's call.
template <class V>
struct Entry {
  KeyView key;
  V& value;
  std::uint32_t num_owners;
  std::uint64_t hits;
  std::chrono::nanoseconds build_time;
  /// Its share of Options::max_bytes.
  std::uint64_t bytes;
};

namespace detail {
inline namespace KILN_ERROR_MODE {

inline kiln_status set_event_handler(kiln_cache* cache, EventHandler handler, Explain explain) {
  if (!handler) {
    return check(kiln_cache_set_event_handler(cache, nullptr, nullptr, nullptr));
  }
  const auto notify = [](void* context, const kiln_event* raw) noexcept {
    const Event event{raw->reason, {raw->key, raw->key_size, raw->key_kind}, raw->detail, raw->message};
    contain([&] { (*static_cast<EventHandler*>(context))(event); });
  };
  const auto release = [](void* context) noexcept { delete static_cast<EventHandler*>(context); };
  const auto set = explain == Explain::kBrief ? kiln_cache_set_brief_event_handler : kiln_cache_set_event_handler;
  return check(set(cache, notify, new EventHandler(std::move(handler)), release));
}

template <class V, class Visitor>
kiln_status list(const kiln_cache* cache, const kiln_owner* owner, Visitor& visitor) {
  std::exception_ptr thrown;
  auto visit = [&](const kiln_entry& raw) {
    const Entry<V> entry{{raw.key, raw.key_size, raw.key_kind},
                         *static_cast<V*>(raw.value),
                         raw.num_owners,
                         raw.hits,
                         std::chrono::nanoseconds(raw.build_ns),
                         raw.bytes};
    bool goes_on = true;
    thrown = contain([&] {
      if constexpr (std::is_void_v<decltype(visitor(entry))>) {
        visitor(entry);
      } else {
        goes_on = visitor(entry);
      }
    });
    return goes_on && !thrown;
  };
  using Visit = decltype(visit);
  const auto call = [](void* context, const kiln_entry* raw) noexcept { return (*static_cast<Visit*>(context))(*raw); };
  const kiln_status status = kiln_cache_list(cache, owner, call, &visit);
  if (thrown) {
    std::rethrow_exception(thrown);
  }
  return check(status);
}

}  // namespace KILN_ERROR_MODE
}  // namespace detail
}  // namespace kiln
