// Writes a built key's packed form, as docs/format.md defines it, without a call into the library.
#pragma once

#include <kilncache.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "standard.hpp"

namespace kiln::detail {
// KeyEncoder has had another layout, whose inline functions the linker must not mix with these.
inline namespace packing {

/// Bytes that start inside their object, and report a lack of memory without an exception.
class Buffer {
 public:
  Buffer() noexcept {}  // NOLINT(modernize-use-equals-default): that would zero the array.
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { release(); }

  [[nodiscard]] bool make_room(std::size_t more) noexcept {
    return more <= static_cast<std::size_t>(limit_ - top) || grow(more);
  }
  [[nodiscard]] char* begin() const noexcept { return start_; }
  [[nodiscard]] std::size_t size() const noexcept { return static_cast<std::size_t>(top - start_); }

  char* top = inline_;

 private:
  static constexpr std::size_t kInline = 1024;
  /// Half of the library's limit. A larger key is left to the library, which knows the limit exactly.
  static constexpr std::size_t kMost = std::size_t{32} << 20U;

  [[gnu::cold, gnu::noinline]] bool grow(std::size_t more) noexcept {
    if (more > kMost - size()) return false;
    const std::size_t used = size();
    const std::size_t capacity = std::min(kMost, 2 * (used + more));
    char* const larger = static_cast<char*>(std::malloc(capacity));
    if (larger == nullptr) return false;
    std::memcpy(larger, start_, used);
    release();
    start_ = larger;
    top = larger + used;
    limit_ = larger + capacity;
    return true;
  }

  void release() noexcept {
    if (start_ != inline_) std::free(start_);
  }

  char* start_ = inline_;
  char* limit_ = inline_ + kInline;
  char inline_[kInline];
};

/// Takes only what is plainly valid. A call that returns false has changed nothing, and the caller then gives bytes()
/// and that call to the library, which makes the same key or says what is wrong.
///
/// It sorts nothing, and so misses a name that is given twice. The library finds that when it unpacks the key, which it
/// has done once for any key that hits.
class KeyEncoder {
 public:
  static constexpr char kEnd = 0, kNone = 1, kFalse = 2, kTrue = 3, kNatural = 4, kNegative = 5, kFloat = 6;
  static constexpr char kString = 7, kBytes = 8, kDigest = 9, kList = 10, kMap = 11, kState = '\xff';

  void reset() noexcept {
    bytes_.top = bytes_.begin();
    depth_ = 0;
    last_name_ = kNoName;
    kind_ = KILN_KEY_BUILT;
  }

  [[nodiscard]] std::string_view bytes() const noexcept { return {bytes_.begin(), bytes_.size()}; }
  /// KILN_KEY_PACKED, unless the bytes happen to be canonical.
  [[nodiscard]] std::uint32_t kind() const noexcept { return kind_; }
  /// Whether bytes() is a key, with no list or map left open.
  [[nodiscard]] bool is_whole() const noexcept { return depth_ == 0; }

  /// A tag, and then `content` as it is.
  bool add_fixed(const char* name, char tag, std::string_view content = {}) noexcept {
    return add(name, 1 + content.size(), [&](char* out) { return copy(byte(out, tag), content); });
  }

  bool add_sized(const char* name, char tag, const void* data, std::size_t size) noexcept {
    const std::string_view content(static_cast<const char*>(data), data != nullptr ? size : 0);
    return content.size() == size && size < SIZE_MAX / 2 &&
           add(name, kNumberSize + size, [&](char* out) { return copy(number(byte(out, tag), size), content); });
  }

  bool add_int(const char* name, std::int64_t value) noexcept {
    return add(name, kNumberSize, [&](char* out) { return integer(out, value); });
  }

  bool add_uint(const char* name, std::uint64_t value) noexcept {
    return add(name, kNumberSize, [&](char* out) { return number(byte(out, kNatural), value); });
  }

  bool add_float(const char* name, double value) noexcept {
    std::uint64_t bits = 0;
    std::memcpy(&bits, &value, sizeof bits);
    return add(name, kNumberSize, [&](char* out) { return little_endian(byte(out, kFloat), bits, 8); });
  }

  /// Declines a size or a stride that is negative, or has more than 32 bits.
  [[gnu::always_inline]] bool add_signature(const char* name, const kiln_tensor& tensor) noexcept {
    // A copy, since a store of a char may alias anything.
    const kiln_tensor own = tensor;
    const auto rank = static_cast<std::uint32_t>(own.ndim);
    char* out = is_valid(own) ? begin_value(name, 8 * (2 + std::size_t{rank})) : nullptr;
    if (out == nullptr) return false;

    out = little_endian(out, kSignature | rank << 8U | std::uint64_t{dtype_word(own)} << 32U, 8);
    out = little_endian(out, device_word(own), 8);
    for (int axis = 0; axis < own.ndim; ++axis) {
      const auto size = static_cast<std::uint64_t>(own.shape[axis]);
      const auto step = static_cast<std::uint64_t>(stride(own, axis));
      if ((size | step) >> 32U != 0) return false;
      out = little_endian(out, size | step << 32U, 8);
    }
    bytes_.top = out;
    kind_ = KILN_KEY_PACKED;
    return true;
  }

  bool add_state(const char* name, const kiln_tensor_state& state) noexcept {
    const kiln_tensor& tensor = state.tensor;
    if (!is_valid(tensor)) return false;
    return add(name, most_for(tensor), [&](char* out) {
      // Each of these kinds overrules the lower ones.
      kind_ = std::max(kind_, state.version != KILN_NO_VERSION ? KILN_KEY_STATE : KILN_KEY_UNCACHEABLE);
      out = words<std::uint64_t>(byte(out, kState),
                                 {reinterpret_cast<std::uintptr_t>(tensor.data), device_word(tensor),
                                  static_cast<std::uint32_t>(tensor.ndim) | std::uint64_t{dtype_word(tensor)} << 32U,
                                  tensor.byte_offset, state.version, state.storage, state.flags});
      for (int axis = 0; axis < tensor.ndim; ++axis)
        out = words<std::int64_t>(out, {tensor.shape[axis], stride(tensor, axis)});
      return out;
    });
  }

  /// `tag` is kList or kMap.
  bool begin(const char* name, char tag) noexcept {
    if (depth_ == kMostDepth || !add_fixed(name, tag)) return false;
    outer_[depth_++] = last_name_;
    last_name_ = tag == kList ? kInList : kNoName;
    return true;
  }

  bool end() noexcept {
    if (depth_ == 0 || !bytes_.make_room(1)) return false;
    *bytes_.top++ = kEnd;
    last_name_ = outer_[--depth_];
    return true;
  }

 private:
  static constexpr std::size_t kNumberSize = 11;
  static constexpr std::uint32_t kSignature = 0xfe;
  static constexpr std::uint32_t kMostDepth = 64;

  /// Where a name lies in the bytes. None starts at 0.
  struct Name {
    std::uint32_t start, size;
  };
  static constexpr Name kNoName{0, 0}, kInList{UINT32_MAX, 0};

  /// `write(out)` writes at most `most` bytes, and returns their end.
  template <class Write>
  bool add(const char* name, std::size_t most, const Write& write) noexcept {
    char* const out = begin_value(name, most);
    if (out != nullptr) bytes_.top = write(out);
    return out != nullptr;
  }

  /// Writes the name, if there is one, and returns where a value of at most `most` bytes goes. Null if it is declined.
  [[gnu::always_inline]] char* begin_value(const char* name, std::size_t most) noexcept {
    if ((name == nullptr) != (last_name_.start == kInList.start)) return nullptr;
    if (name == nullptr) return bytes_.make_room(most) ? bytes_.top : nullptr;

    const std::string_view text(name);
    if (!bytes_.make_room(kNumberSize + text.size() + most)) return nullptr;
    if (kind_ != KILN_KEY_PACKED && last_name_.start != 0 &&
        std::string_view(bytes_.begin() + last_name_.start, last_name_.size) >= text) {
      kind_ = KILN_KEY_PACKED;
    }
    char* const start = number(bytes_.top, text.size() + 1);
    last_name_ = {static_cast<std::uint32_t>(start - bytes_.begin()), static_cast<std::uint32_t>(text.size())};
    return copy(start, text);
  }

  // Each of the rest writes at `out`, and returns the end of what it wrote.

  static char* byte(char* out, char value) noexcept {
    *out = value;
    return out + 1;
  }

  static char* copy(char* out, std::string_view text) noexcept {
    if (!text.empty()) std::memcpy(out, text.data(), text.size());
    return out + text.size();
  }

  template <class Word, std::size_t kCount>
  static char* words(char* out, const Word (&values)[kCount]) noexcept {
    std::memcpy(out, values, sizeof values);
    return out + sizeof values;
  }

  static char* number(char* out, std::uint64_t value) noexcept {
    for (; value >= 0x80; value >>= 7U) *out++ = static_cast<char>(value | 0x80U);
    return byte(out, static_cast<char>(value));
  }

  /// Stores all eight bytes, of which `size` count.
  static char* little_endian(char* out, std::uint64_t word, std::size_t size) noexcept {
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
    word = __builtin_bswap64(word);
#endif
    std::memcpy(out, &word, sizeof word);
    return out + size;
  }

  [[gnu::cold, gnu::noinline]] static char* any_integer(char* out, std::int64_t value) noexcept {
    const auto bits = static_cast<std::uint64_t>(value);
    return value < 0 ? number(byte(out, kNegative), ~bits) : number(byte(out, kNatural), bits);
  }

  /// Most sizes and strides take one store. Each addition opens a gap for one more of a number's continuation bits.
  [[gnu::always_inline]] static char* integer(char* out, std::int64_t value) noexcept {
    auto bits = static_cast<std::uint64_t>(value);
    if (bits < 1U << 7U) return little_endian(out, bits << 8U | 0x04U, 2);
    if (bits >= 1U << 28U) return any_integer(out, value);
    bits += bits & ~0x7fULL;
    if (bits < 1U << 15U) return little_endian(out, bits << 8U | 0x8004U, 3);
    bits += bits & ~0x7fffULL;
    if (bits < 1U << 23U) return little_endian(out, bits << 8U | 0x808004U, 4);
    bits += bits & ~0x7fffffULL;
    return little_endian(out, bits << 8U | 0x80808004U, 5);
  }

  static std::uint64_t device_word(const kiln_tensor& tensor) noexcept {
    return static_cast<std::uint32_t>(tensor.device_type) | std::uint64_t{static_cast<std::uint32_t>(tensor.device_id)}
                                                                << 32U;
  }

  static std::uint32_t dtype_word(const kiln_tensor& tensor) noexcept {
    return std::uint32_t{tensor.dtype_code} | std::uint32_t{tensor.dtype_bits} << 8U |
           std::uint32_t{tensor.dtype_lanes} << 16U;
  }

  static bool is_valid(const kiln_tensor& tensor) noexcept {
    return tensor.ndim == 0 || (tensor.ndim > 0 && tensor.ndim <= 1024 && tensor.shape != nullptr);
  }

  static std::size_t most_for(const kiln_tensor& tensor) noexcept {
    return 128 + 2 * kNumberSize * static_cast<std::size_t>(tensor.ndim);
  }

  static std::int64_t stride(const kiln_tensor& tensor, int axis) noexcept {
    if (tensor.strides != nullptr) return tensor.strides[axis];
    std::uint64_t compact = 1;
    while (++axis < tensor.ndim) compact *= static_cast<std::uint64_t>(tensor.shape[axis]);
    return static_cast<std::int64_t>(compact);
  }

  /// Of the innermost open map; or kInList.
  Name last_name_ = kNoName;
  std::uint32_t depth_ = 0;
  std::uint32_t kind_ = KILN_KEY_BUILT;
  /// What `last_name_` was outside each open list or map.
  Name outer_[kMostDepth];
  Buffer bytes_;
};

}  // namespace packing
}  // namespace kiln::detail
