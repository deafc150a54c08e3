// The settings of a single call.
#pragma once

#include <kilncache.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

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
  /// Folders that may lie elsewhere for another caller, such as a checkout. A dependency below one is kept relative to
  /// it.
  std::vector<std::string> roots{};
  /// Says whether a guard from Build::depends_on_guard holds. If this is empty or throws, it does not.
  std::function<bool(std::string_view guard)> guard{};
};

/// What a Load says of a value.
enum class Verdict : std::uint8_t {
  kUse,
  /// It is for other callers. It stays, and the lookup tries the key's next entry, or builds one to stand beside it.
  kNotMine,
  /// The cache never loads it again, and the next build replaces it. An exception says the same, except that an Error
  /// with KILN_CANCELLED only ends the lookup.
  kBroken,
};

/// Is shown each value that a lookup is about to return, unless the lookup has built it. It runs on the calling thread.
template <class V>
using Load = std::function<Verdict(const V&)>;

namespace detail {
inline namespace KILN_ERROR_MODE {

/// A Request in its C form, for the length of one call.
class Call {
 public:
  [[gnu::always_inline]] Call(KeyView key, const Request& request) : request_(request) {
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
    if (request.cancelled || request.guard || !request.roots.empty()) {
      add_the_rest();
    }
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  /// `load` must outlive the call.
  template <class V>
  void set_load(const Load<V>& load) noexcept {
    if (!load) {
      return;
    }
    load_ = &load;
    raw_.context = this;
    raw_.load = [](void* context, const void* value) noexcept {
      const auto& judge = *static_cast<const Load<V>*>(static_cast<Call*>(context)->load_);
      Verdict verdict = Verdict::kBroken;
      const kiln_status status = attempt_cancellable([&] {
        verdict = judge(*static_cast<const V*>(value));
        return verdict != Verdict::kBroken;
      });
      return verdict == Verdict::kNotMine ? KILN_MISS : status;
    };
  }

  /// Null when all is default, which spares a hit the library's checks of the struct.
  [[nodiscard]] const kiln_request* raw() const noexcept {
    const bool plain = raw_.flags == 0 && raw_.key_kind == 0 && raw_.timeout_ms == 0 && raw_.context == nullptr &&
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
    return status == KILN_OK && !thrown_ ? status : finish_the_rest(status);
  }

 private:
  // These two stay out of line, so that what a hit runs is small enough to be inlined.
  [[nodiscard, gnu::noinline]] kiln_status finish_the_rest(kiln_status status) const {
    if (thrown_) {
      std::rethrow_exception(thrown_);
    }
    if (status == KILN_BUILD_FAILED && raw_.key_kind == KILN_KEY_HOST && thrown_by_host_key()) {
      std::rethrow_exception(std::exchange(thrown_by_host_key(), nullptr));
    }
    if (status == KILN_INVALID_ARGUMENT && std::any_of(request_.roots.begin(), request_.roots.end(), has_nul)) {
      refuse("one of Request::roots contains a NUL byte");
    }
    return check(status);
  }

  [[gnu::noinline]] void add_the_rest() {
    raw_.context = this;
    raw_.cancelled = request_.cancelled ? &poll : nullptr;
    raw_.guard = request_.guard ? &judge_guard : nullptr;
    for (const std::string& root : request_.roots) {
      roots_.push_back(has_nul(root) ? nullptr : root.c_str());  // Which the library refuses.
    }
    raw_.roots = roots_.data();
    raw_.num_roots = roots_.size();
  }

  static bool judge_guard(void* context, const void* data, std::size_t size) noexcept {
    const std::string_view guard(static_cast<const char*>(data), size);
    return attempt([&] { return static_cast<Call*>(context)->request_.guard(guard); }) == KILN_OK;
  }

  static bool poll(void* context) noexcept {
    auto& call = *static_cast<Call*>(context);
    bool cancelled = true;
    call.thrown_ = contain([&] { cancelled = call.request_.cancelled(); });
    return cancelled;
  }

  const Request& request_;
  kiln_request raw_{};
  std::exception_ptr thrown_;
  const void* load_ = nullptr;
  std::vector<const char*> roots_;
};

}  // namespace KILN_ERROR_MODE
}  // namespace detail
}  // namespace kiln
