// Where entries outlive a process, and where processes share them.
#pragma once

#include <kilncache.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "error.hpp"
#include "host_store.hpp"

namespace kiln {

/// An empty field selects the library's default. Zero is literal, unlike in kiln_store_options.
struct StoreOptions {
  /// KILN_STORE_* bits.
  std::uint64_t flags = 0;
  /// The sum of the entries' file sizes; by default 10 GiB, or more if the directory was last given more.
  std::optional<std::uint64_t> max_bytes{};
  /// By default 200,000, or more in the same way.
  std::optional<std::uint64_t> max_entries{};
  /// How long to wait for a live builder in another process before building here; by default 10 minutes.
  std::optional<std::chrono::milliseconds> peer_wait{};
  /// Entries are signed with it, and those that are not are rejected; by default $KILN_SECRET, if that is set.
  std::optional<std::string> secret{};
};

namespace detail {

/// In C zero selects the default, so the least other value stands in for it. No entry fits in one byte.
inline kiln_store_options raw_options(const StoreOptions& options) noexcept {
  kiln_store_options raw{};
  raw.struct_size = sizeof raw;
  raw.flags = options.flags;
  raw.max_entries = options.max_entries.value_or(0);
  raw.max_bytes = options.max_bytes == 0U || options.max_entries == 0U ? 1 : options.max_bytes.value_or(0);
  if (options.peer_wait) {
    raw.peer_wait_ms = static_cast<std::uint64_t>(std::max(*options.peer_wait, std::chrono::milliseconds(1)).count());
  }
  raw.secret = options.secret ? options.secret->c_str() : nullptr;
  return raw;
}

}  // namespace detail

inline namespace KILN_ERROR_MODE {

/// A store to attach to any number of caches, which keep it open for themselves. Whoever can write to a store can run
/// code in its readers.
class Store {
 public:
  /// Fails only for a malformed location. One that is unreachable or unwritable opens, warns once and is skipped.
  explicit Store(const std::string& location, const StoreOptions& options = {}) {
    if (!detail::has_nul(location)) {
      open(location.c_str(), options);
    } else {
      detail::check(detail::refuse("the location contains a NUL byte"));
    }
  }

  /// $KILN_STORE, or else the user's cache directory.
  static Store at_default_location(const StoreOptions& options = {}) {
    Store store;
    store.open(nullptr, options);
    return store;
  }

  /// A store of the host's callbacks. The options' budgets do not apply.
  static Store from_host(HostStore host, const StoreOptions& options = {}) {
    Store store;
    store.make(options, [&](const kiln_store_options* raw, kiln_store** out) {
      const kiln_store_type type = detail::store_type_of(std::move(host));
      return kiln_store_new(&type, raw, out);
    });
    return store;
  }

  /// False after a move, or if opening failed with -fno-exceptions. Attaching it then gives KILN_INVALID_ARGUMENT.
  explicit operator bool() const noexcept { return raw_ != nullptr; }

  /// For calls of the C API; still owned by this object.
  [[nodiscard]] kiln_store* handle() const noexcept { return raw_.get(); }

 private:
  struct Free {
    void operator()(kiln_store* store) const noexcept { kiln_store_free(store); }
  };

  Store() = default;

  void open(const char* location, const StoreOptions& options) {
    make(options, [&](const kiln_store_options* raw, kiln_store** out) { return kiln_store_open(location, raw, out); });
  }

  template <class Call>
  void make(const StoreOptions& options, Call&& call) {
    if (options.secret && detail::has_nul(*options.secret)) {
      detail::check(detail::refuse("the secret contains a NUL byte: pass it in hexadecimal or base64"));
      return;
    }
    const kiln_store_options raw = detail::raw_options(options);
    kiln_store* store = nullptr;
    detail::check(call(&raw, &store));
    raw_.reset(store);
  }

  std::unique_ptr<kiln_store, Free> raw_;
};

}  // namespace KILN_ERROR_MODE
}  // namespace kiln
