// How failures reach the caller.
//
// With exceptions, a call that fails throws kiln::Error. With -fno-exceptions the same call returns: an empty Ref whose
// status() is the failure, or the kiln_status itself, and kiln_last_error() has the message. Nothing aborts.
#pragma once

#include <kilncache.h>

#include <exception>
#include <stdexcept>
#include <string>

#include "standard.hpp"

// The two modes give one inline function two bodies. A namespace for each stops the linker from picking one body for
// a program that has translation units of both kinds.
#if defined(__cpp_exceptions) || defined(_CPPUNWIND)
#define KILN_HAS_EXCEPTIONS 1
#define KILN_ERROR_MODE throwing
#else
#define KILN_HAS_EXCEPTIONS 0
#define KILN_ERROR_MODE returning
#endif

namespace kiln {

/// A failed call. what() names the argument, limit or path at fault.
class Error : public std::runtime_error {
 public:
  Error(kiln_status status, const std::string& message) : std::runtime_error(message), status_(status) {}

  [[nodiscard]] kiln_status status() const noexcept { return status_; }

 private:
  kiln_status status_;
};

namespace detail {

/// A bad argument that is found on this side of the C API.
inline kiln_status refuse(const char* message) noexcept {
  kiln_set_last_error(message);
  return KILN_INVALID_ARGUMENT;
}

/// Whether the C API would see only the start of `text`, and so take two texts for one.
inline bool has_nul(const std::string& text) noexcept { return text.find('\0') != std::string::npos; }

inline namespace KILN_ERROR_MODE {

/// Throws for a failure where there are exceptions; otherwise hands the status back.
inline kiln_status check(kiln_status status) {
#if KILN_HAS_EXCEPTIONS
  if (status != KILN_OK && status != KILN_MISS) {
    throw Error(status, kiln_last_error());
  }
#endif
  return status;
}

/// Runs host code that the library has called, and returns what it threw: no exception may unwind into Rust.
template <class Body>
std::exception_ptr contain(Body&& body) noexcept {
#if KILN_HAS_EXCEPTIONS
  try {
    body();
  } catch (...) {
    return std::current_exception();
  }
#else
  body();
#endif
  return nullptr;
}

/// Runs a hook that returns whether it worked. If it did not, its reason or its exception's becomes the last error.
template <class Body>
kiln_status attempt(Body&& body) noexcept {
  kiln_set_last_error("");
#if KILN_HAS_EXCEPTIONS
  try {
    return body() ? KILN_OK : KILN_BUILD_FAILED;
  } catch (const std::exception& error) {
    kiln_set_last_error(error.what());
  } catch (...) {
    kiln_set_last_error("the hook threw something other than a std::exception");
  }
  return KILN_BUILD_FAILED;
#else
  return body() ? KILN_OK : KILN_BUILD_FAILED;
#endif
}

/// attempt(), except that an Error with KILN_CANCELLED keeps that status: it is no verdict on the value.
template <class Body>
kiln_status attempt_cancellable(Body&& body) noexcept {
#if KILN_HAS_EXCEPTIONS
  bool is_cancelled = false;
  const kiln_status status = attempt([&] {
    try {
      return body();
    } catch (const Error& error) {
      is_cancelled = error.status() == KILN_CANCELLED;
      throw;
    }
  });
  return is_cancelled ? KILN_CANCELLED : status;
#else
  return attempt(body);
#endif
}

}  // namespace KILN_ERROR_MODE
}  // namespace detail
}  // namespace kiln
