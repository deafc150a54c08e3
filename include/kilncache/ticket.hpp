// The duty to build one key.
#pragma once

#include <kilncache.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>

#include "build.hpp"
#include "error.hpp"
#include "hooks.hpp"
#include "ref.hpp"

namespace kiln {

/// How a builder that returns std::unique_ptr<V> fails without throwing: `return kiln::build_failed("why");`.
inline std::nullptr_t build_failed(std::string message) noexcept {
  std::replace(message.begin(), message.end(), '\0', ' ');  // The C API would drop all that follows one.
  kiln_set_last_error(message.c_str());
  return nullptr;
}

namespace detail {

/// A duration as the C API takes it, where a negative one is zero.
inline std::uint64_t nanoseconds_of(std::chrono::nanoseconds duration) noexcept {
  return duration.count() > 0 ? static_cast<std::uint64_t>(duration.count()) : 0;
}

inline namespace KILN_ERROR_MODE {

template <class Builder>
decltype(auto) run_builder(Builder&& builder, [[maybe_unused]] Build& build) {
  if constexpr (std::is_invocable_v<Builder>) {
    return std::forward<Builder>(builder)();
  } else {
    return std::forward<Builder>(builder)(build);
  }
}

/// The outcome of a builder that returns a V or a std::unique_ptr<V>.
template <class V, class Builder>
std::unique_ptr<V> box(Builder&& builder, Build& build) {
  using Result = std::remove_cv_t<decltype(run_builder(std::forward<Builder>(builder), build))>;
  if constexpr (!std::is_same_v<Result, std::remove_cv_t<V>> && std::is_convertible_v<Result, std::unique_ptr<V>>) {
    return run_builder(std::forward<Builder>(builder), build);
  } else {
    // Not make_unique: the result is constructed in place, so V need not be movable.
    return std::unique_ptr<V>(new V(run_builder(std::forward<Builder>(builder), build)));
  }
}

}  // namespace KILN_ERROR_MODE
}  // namespace detail

inline namespace KILN_ERROR_MODE {

/// Other callers of the key wait until this ends, which it may do on any thread. A ticket that is dropped is abandoned,
/// or failed if an exception drops it, so nobody is left waiting.
template <class V>
class Ticket : public Build {
 public:
  Ticket() noexcept : Ticket(nullptr) {}
  /// Takes over a ticket of a cache whose values are V.
  explicit Ticket(kiln_ticket* raw) noexcept : Build(raw) {}
  Ticket(const Ticket&) = delete;
  Ticket(Ticket&& other) noexcept : Ticket(other.take()) {}
  Ticket& operator=(Ticket other) noexcept {
    std::swap(ticket(), other.ticket());
    return *this;
  }
  ~Ticket() {
    if (is_open() && std::uncaught_exceptions() > 0) {
      fail("the builder threw an exception while it held the ticket");
    }
    abandon();
  }

  explicit operator bool() const noexcept { return is_open(); }

  /// Ends the ticket and wakes the waiters. Returns the value that is now cached: another one if a put came first.
  Ref<V> publish(std::unique_ptr<V> value) {
    if (!value) {
      fail(detail::kNullValue);
      return Ref<V>::failure(KILN_INVALID_ARGUMENT, detail::kNullValue);
    }
    kiln_ticket* const raw = take();
    return Ref<V>::from_call(
        [&](kiln_ref* out) { return detail::check(kiln_ticket_publish(raw, detail::hand_over(value, raw), out)); });
  }
  Ref<V> publish(std::remove_cv_t<V> value) { return publish(std::make_unique<V>(std::move(value))); }

  /// Ends the ticket with the outcome of `builder()`, which returns a V or a std::unique_ptr<V>, and may take a
  /// `kiln::Build&`. A null pointer is KILN_BUILD_FAILED. An exception fails the ticket and passes through unchanged;
  /// an Error with KILN_CANCELLED abandons it instead.
  template <class Builder>
  Ref<V> build(Builder&& builder) {
    adopt();
    kiln_set_last_error("");
    std::unique_ptr<V> value = run(std::forward<Builder>(builder));
    if (value) {
      return publish(std::move(value));
    }
    const char* const reason = kiln_last_error();
    const std::string message = *reason != '\0' ? reason : "the builder returned a null pointer";
    fail(message.c_str());
    return Ref<V>::failure(KILN_BUILD_FAILED, message.c_str());
  }

  /// Ends the ticket: one waiter builds instead, and if that fails too the others get KILN_BUILD_FAILED.
  void fail(const char* message) noexcept {
    if (is_open()) {
      kiln_ticket_fail(take(), message);
    }
  }

  /// Ends the ticket with no verdict: one waiter builds instead, and the others go on waiting.
  void abandon() noexcept {
    if (is_open()) {
      kiln_ticket_abandon(take());
    }
  }

  /// Makes the calling thread the builder, for cycle detection and dependencies. Call it after moving a ticket to
  /// another thread, unless build() ends it there.
  void adopt() noexcept {
    if (is_open()) {
      kiln_ticket_adopt(ticket());
    }
  }

  /// Overrides the build time, which is otherwise measured from acquire to publish.
  void set_cost(std::chrono::nanoseconds cost) noexcept {
    if (is_open()) {
      kiln_ticket_set_cost(ticket(), detail::nanoseconds_of(cost));
    }
  }

 private:
  kiln_ticket* take() noexcept { return std::exchange(ticket(), nullptr); }

  template <class Builder>
  std::unique_ptr<V> run(Builder&& builder) {
#if KILN_HAS_EXCEPTIONS
    try {
      return detail::box<V>(std::forward<Builder>(builder), *this);
    } catch (const Error& error) {
      error.status() == KILN_CANCELLED ? abandon() : fail(error.what());
      throw;
    } catch (const std::exception& error) {
      fail(error.what());
      throw;
    } catch (...) {
      fail("the builder threw something other than a std::exception");
      throw;
    }
#else
    return detail::box<V>(std::forward<Builder>(builder), *this);
#endif
  }
};

}  // namespace KILN_ERROR_MODE
}  // namespace kiln
