// The settings of a single call.
#pragma once

#include <kilncache.h>

#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <optional>
#include <utility>

#include "error.hpp"
#include "host_key.hpp"
#include "key_view.hpp"
#include "owner.hpp"

namespace kiln {

struct Request {
  /// KILN_REQUEST_* bits.
  std::uint32_t flags = 0;
  /// One deadline for all waiting on others; the caller's own build is not limited. Zero or less never waits.
  std::optional<std::chrono::milliseconds> timeout{};
  /// Polled at least every 100 ms while waiting; true ends the wait with KILN_CANCELLED. An exception also ends the
  /// wait, and reaches the caller unchanged.
  std::function<bool()> cancelled{};
  /// Part of the key, in order. The entry lives in memory only, and goes as soon as any of them does.
  Owners owners{};
};

namespace detail {
inline namespace KILN_ERROR_MODE {

/// A Request in its C form, for the length of one call.
class Call {
 public:
  Call(KeyView key, const Request& request) noexcept : request_(request) {
    raw_.struct_size = sizeof raw_;
    raw_.flags = request.flags;
    raw_.key_kind = key.key_kind;
    raw_.num_owners = request.owners.size();
    raw_.owners = raw_.num_owners != 0 ? request.owners.data() : nullptr;
    if (request.timeout && request.timeout->count() > 0) {
      raw_.timeout_ms = static_cast<std::uint64_t>(request.timeout->count());
    } else if (request.timeout) {
      raw_.flags |= KILN_REQUEST_NO_WAIT;
    }
    if (request.cancelled) {
      raw_.cancelled = &poll;
      raw_.context = this;
    }
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  /// Null when all is default, which spares a hit the library's checks of the struct.
  [[nodiscard]] const kiln_request* raw() const noexcept {
    const bool plain = raw_.flags == 0 && raw_.key_kind == 0 && raw_.timeout_ms == 0 && raw_.cancelled == nullptr &&
                       raw_.num_owners == 0;
    return plain ? nullptr : &raw_;
  }

  [[nodiscard]] kiln_request as_probe() const noexcept {
    kiln_request probe = raw_;
    probe.flags |= KILN_REQUEST_PROBE;
    return probe;
  }

  /// check(), except that an exception from the host's callback takes the place of the status it caused.
  [[nodiscard]] kiln_status finish(kiln_status status) const {
    if (thrown_) {
      std::rethrow_exception(thrown_);
    }
    if (status == KILN_BUILD_FAILED && raw_.key_kind == KILN_KEY_HOST && thrown_by_host_key()) {
      std::rethrow_exception(std::exchange(thrown_by_host_key(), nullptr));
    }
    return check(status);
  }

 private:
  static bool poll(void* context) noexcept {
    auto& call = *static_cast<Call*>(context);
    bool cancelled = true;
    call.thrown_ = contain([&] { cancelled = call.request_.cancelled(); });
    return cancelled;
  }

  const Request& request_;
  kiln_request raw_{};
  std::exception_ptr thrown_;
};

}  // namespace KILN_ERROR_MODE
}  // namespace detail
}  // namespace kiln
