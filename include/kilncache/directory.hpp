// A folder of files as a value.
#pragma once

#include <kilncache.h>

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "cache.hpp"
#include "error.hpp"
#include "hooks.hpp"

namespace kiln {
inline namespace KILN_ERROR_MODE {

/// A temporary folder, which is removed with this object. A builder fills it, and a DirectoryCache keeps it.
class Directory {
 public:
  /// Makes an empty folder in `parent`. If that is empty, in $TMPDIR or else /tmp.
  explicit Directory(const std::string& parent = {}) {
    kiln_directory* raw = nullptr;
    detail::check(detail::has_nul(parent) ? detail::refuse("a Directory's parent contains a NUL byte")
                                          : kiln_directory_new(parent.c_str(), &raw));
    raw_.reset(raw);
  }
  /// Takes over a directory of the C API.
  static Directory adopt(kiln_directory* raw) noexcept { return Directory(Owned(raw)); }

  /// False after a move, or if construction failed with -fno-exceptions. It then has no path: check before you write.
  explicit operator bool() const noexcept { return raw_ != nullptr; }

  /// Where it is. The path is absolute.
  [[nodiscard]] std::string path() const { return raw_ ? kiln_directory_path(handle()) : ""; }
  /// The path of something in it.
  [[nodiscard]] std::string operator/(std::string_view name) const {
    return raw_ ? path().append("/").append(name) : "";
  }

  /// For calls of the C API; still owned by this object.
  [[nodiscard]] kiln_directory* handle() const noexcept { return raw_.get(); }

 private:
  struct Free {
    void operator()(kiln_directory* directory) const noexcept { kiln_directory_free(directory); }
  };
  using Owned = std::unique_ptr<kiln_directory, Free>;

  explicit Directory(Owned raw) noexcept : raw_(std::move(raw)) {}

  Owned raw_;
};

/// A cache of Directory values. A hit never returns a folder that has lost files since the cache took it.
class DirectoryCache : public Cache<Directory> {
 public:
  /// What it loads from a store is unpacked in `parent`, which is as for a Directory.
  explicit DirectoryCache(const Options& options = {}, const std::string& parent = {})
      : Cache(options, hooks(parent)) {}

  /// Its hooks, for those of a larger value to call.
  static Hooks<Directory> hooks(const std::string& parent = {}) {
    const kiln_value_type* const type = kiln_directory_type();
    Hooks<Directory> hooks;
    hooks.weigh = [type](const Directory& value) { return type->weigh(nullptr, value.handle()); };
    hooks.serialize = [type](const Directory& value, Sink& sink) {
      return type->serialize(nullptr, value.handle(), sink.handle()) == KILN_OK;
    };
    hooks.deserialize = [type, parent](std::string_view bytes) {
      void* raw = nullptr;
      type->deserialize(const_cast<char*>(parent.c_str()), bytes.data(), bytes.size(), &raw);
      Directory value = Directory::adopt(static_cast<kiln_directory*>(raw));
      return value ? std::make_unique<Directory>(std::move(value)) : nullptr;
    };
    hooks.equal = [type](const Directory& a, const Directory& b) {
      bool same = false;
      detail::check(type->equal(nullptr, a.handle(), b.handle(), &same));
      return same;
    };
    hooks.has_perished = [type](const Directory& value) { return type->has_perished(nullptr, value.handle()); };
    return hooks;
  }
};

}  // namespace KILN_ERROR_MODE
}  // namespace kiln
