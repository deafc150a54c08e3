// The one form in which every kind of key reaches a cache.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "standard.hpp"

namespace kiln {

/// A key, borrowed for one call. A class becomes a key by converting to this.
struct KeyView {
  constexpr KeyView(const void* bytes, std::size_t length, std::uint32_t kind = 0) noexcept
      : data(bytes), size(length), key_kind(kind) {}

  // NOLINTBEGIN(google-explicit-constructor): text is a key as it stands.
  constexpr KeyView(std::string_view text) noexcept : KeyView(text.data(), text.size()) {}
  KeyView(const std::string& text) noexcept : KeyView(text.data(), text.size()) {}
  /// A null pointer gets a size, so that the cache refuses it rather than take it for the empty key.
  KeyView(const char* text) noexcept : KeyView(text, text != nullptr ? std::strlen(text) : 1) {}
  // NOLINTEND(google-explicit-constructor)
  KeyView(std::nullptr_t) = delete;

  const void* data;
  std::size_t size;
  /// Part of the key: equal bytes of different kinds are different keys. 0 is raw bytes.
  std::uint32_t key_kind;
};

}  // namespace kiln
