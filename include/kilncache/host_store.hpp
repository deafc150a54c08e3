// A store that the host keeps. It sees names and bytes; the library checks, signs, compresses and counts.
#pragma once

#include <kilncache.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "error.hpp"
#include "hooks.hpp"

namespace kiln {

/// One call to a host's store, and valid during that.
class StoreCall {
 public:
  explicit StoreCall(const kiln_store_call* raw) noexcept : raw_(raw) {}

  /// The entry's name: 49 characters, hexadecimal digits and a hyphen.
  [[nodiscard]] const char* name() const noexcept { return raw_->name; }
  /// A callback that waits should poll this on its own thread, and fail once it is true.
  [[nodiscard]] bool cancelled() const noexcept { return raw_->cancelled(raw_->context); }

 private:
  const kiln_store_call* raw_;
};

/// Each callback returns KILN_OK, KILN_MISS as described, or a failure; or it throws. A failure is counted and warned
/// of, and fails no lookup. They may run on several threads at once, and live until no cache uses the store.
struct HostStore {
  /// Tells the store from others in messages and reports.
  std::string name{};
  /// Writes the entry to the sink, or returns KILN_MISS.
  std::function<kiln_status(StoreCall, Sink&)> get{};
  /// Adds the whole entry or nothing. Without `replace`, a store that can tell keeps what it has, and returns
  /// KILN_MISS.
  std::function<kiln_status(StoreCall, std::string_view entry, bool replace)> put{};
  /// KILN_MISS if there was no such entry.
  std::function<kiln_status(StoreCall)> remove{};
  /// Optional: without it, nobody waits for another process. In one step: unless another holder has the name and its
  /// term has not passed, gives it to `holder` for `term` from now. Then sets `holder` to whoever has it.
  std::function<kiln_status(StoreCall, std::chrono::milliseconds term, std::uint64_t& holder)> claim{};
  /// How long the claim of a dead process lasts.
  std::chrono::milliseconds lease{15'000};
};

namespace detail {
inline namespace KILN_ERROR_MODE {

template <class Callback, class... Arguments>
kiln_status call_store(void* context, Callback HostStore::* callback, const kiln_store_call* call,
                       Arguments&&... arguments) noexcept {
  kiln_status status = KILN_IO_ERROR;
  attempt([&] {
    status = (static_cast<HostStore*>(context)->*callback)(StoreCall(call), std::forward<Arguments>(arguments)...);
    return true;
  });
  return status;
}

/// The result owns the store; kiln_store_new takes it over even if it fails.
inline kiln_store_type store_type_of(HostStore store) {
  kiln_store_type type{};
  type.struct_size = sizeof type;
  if (store.get && store.put && store.remove) {
    type.get = [](void* context, const kiln_store_call* call, kiln_sink* raw) noexcept {
      Sink sink(raw);
      return call_store(context, &HostStore::get, call, sink);
    };
    type.put = [](void* context, const kiln_store_call* call, const void* data, std::size_t size,
                  bool replace) noexcept {
      return call_store(context, &HostStore::put, call, std::string_view(static_cast<const char*>(data), size),
                        replace);
    };
    type.remove = [](void* context, const kiln_store_call* call) noexcept {
      return call_store(context, &HostStore::remove, call);
    };
  }
  if (store.claim) {
    type.claim = [](void* context, const kiln_store_call* call, std::uint64_t term_ms, std::uint64_t* holder) noexcept {
      return call_store(context, &HostStore::claim, call, std::chrono::milliseconds(term_ms), *holder);
    };
  }
  type.lease_ms = store.lease.count() > 0 ? static_cast<std::uint64_t>(store.lease.count()) : 1;
  type.free_context = [](void* context) noexcept { delete static_cast<HostStore*>(context); };
  auto* const own = new HostStore(std::move(store));
  type.context = own;
  type.name = own->name.c_str();
  return type;
}

}  // namespace KILN_ERROR_MODE
}  // namespace detail
}  // namespace kiln
