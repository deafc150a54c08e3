// Writes a built key's bytes, as docs/format.md defines them, without a call into the library.
#pragma once

#include <kilncache.h>

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <string_view>

#include "standard.hpp"

namespace kiln::detail {

/// A growing array that starts inside its object, and reports a lack of memory without an exception.
template <class T, std::size_t kInline>
class Stack {
 public:
  Stack() noexcept {}  // NOLINT(modernize-use-equals-default): that would zero the array.
  Stack(const Stack&) = delete;
  Stack& operator=(const Stack&) = delete;
  ~Stack() { release(); }

  [[nodiscard]] bool make_room(std::size_t more) noexcept {
    return more <= static_cast<std::size_t>(limit_ - top) || grow(more);
  }
  [[nodiscard]] T* begin() const noexcept { return start_; }
  [[nodiscard]] std::size_t size() const noexcept { return static_cast<std::size_t>(top - start_); }

  T* top = inline_;

 private:
  /// Half of the library's limit. A larger key is left to the library, which knows the limit exactly.
  static constexpr std::size_t kMost = (std::size_t{32} << 20U) / sizeof(T);

  [[gnu::cold, gnu::noinline]] bool grow(std::size_t more) noexcept {
    if (more > kMost - size()) return false;
    const std::size_t used = size();
    const std::size_t capacity = std::min(kMost, 2 * (used + more));
    T* const larger = static_cast<T*>(std::malloc(capacity * sizeof(T)));
    if (larger == nullptr) return false;
    std::memcpy(larger, start_, used * sizeof(T));
    release();
    start_ = larger;
    top = larger + used;
    limit_ = larger + capacity;
    return true;
  }

  void release() noexcept {
    if (start_ != inline_) std::free(start_);
  }

  T* start_ = inline_;
  T* limit_ = inline_ + kInline;
  T inline_[kInline];
};

/// Takes only what is plainly valid. A call that returns false has changed nothing, and the caller then gives bytes()
/// and that call to the library, which makes the same key or says what is wrong.
class KeyEncoder {
 public:
  static constexpr char kEnd = 0, kNone = 1, kFalse = 2, kTrue = 3, kNatural = 4, kNegative = 5, kFloat = 6;
  static constexpr char kString = 7, kBytes = 8, kDigest = 9, kList = 10, kMap = 11, kState = '\xff';

  KeyEncoder() noexcept {
    for (Prefix& prefix : prefixes_) prefix.dtype = UINT64_MAX;
  }

  void reset() noexcept {
    bytes_.top = bytes_.begin();
    fields_.top = fields_.begin();
    depth_ = 0;
    first_field_ = 0;
    kind_ = KILN_KEY_BUILT;
  }

  [[nodiscard]] std::string_view bytes() const noexcept { return {bytes_.begin(), bytes_.size()}; }
  [[nodiscard]] std::uint32_t kind() const noexcept { return kind_; }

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

  [[gnu::always_inline]] bool add_signature(const char* name, const kiln_tensor& tensor) noexcept {
    // Copies, since a store of a char may alias anything.
    const std::int64_t* const shape = tensor.shape;
    const std::int64_t* const strides = tensor.strides;
    const std::ptrdiff_t rank = tensor.ndim;
    const std::uint64_t device = device_word(tensor);
    const std::uint32_t dtype = dtype_word(tensor);
    if (!is_valid(tensor) || depth_ + 2 > kMostDepth || !begin_value(name, most_for(tensor))) return false;

    char* out = prefix(bytes_.top, device, dtype);
    for (std::ptrdiff_t axis = 0; axis < rank; ++axis) out = integer(out, shape[axis]);
    out = copy(out, {"\0\x08strides\x0a", 10});
    if (strides != nullptr) {
      for (std::ptrdiff_t axis = 0; axis < rank; ++axis) out = integer(out, strides[axis]);
    } else {
      for (int axis = 0; axis < rank; ++axis) out = integer(out, stride(tensor, axis));
    }
    bytes_.top = byte(byte(out, kEnd), kEnd);
    return true;
  }

  bool add_state(const char* name, const kiln_tensor_state& state) noexcept {
    const kiln_tensor& tensor = state.tensor;
    if (!is_valid(tensor)) return false;
    return add(name, most_for(tensor), [&](char* out) {
      const bool is_cacheable = state.version != KILN_NO_VERSION && kind_ != KILN_KEY_UNCACHEABLE;
      kind_ = is_cacheable ? KILN_KEY_STATE : KILN_KEY_UNCACHEABLE;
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
    outer_[depth_++] = first_field_;
    first_field_ = tag == kList ? kInList : static_cast<std::uint32_t>(fields_.size());
    return true;
  }

  bool end() noexcept {
    if (depth_ == 0 || !bytes_.make_room(1)) return false;
    if (first_field_ != kInList) {
      if (!sort_fields()) return false;
      fields_.top = fields_.begin() + first_field_;
    }
    *bytes_.top++ = kEnd;
    first_field_ = outer_[--depth_];
    return true;
  }

  /// Makes bytes() the key. More fields may be added afterwards.
  bool finish() noexcept { return depth_ == 0 && sort_fields(); }

 private:
  static constexpr std::size_t kNumberSize = 11;
  static constexpr std::uint32_t kMostDepth = 64;
  static constexpr std::uint32_t kInList = UINT32_MAX;

  /// Where a field of an open map lies.
  struct Field {
    std::uint32_t start, name, name_size, size;
  };

  /// How a device and a dtype were spelled when they were last met.
  struct Prefix {
    std::uint64_t device;
    /// Wider than a dtype, so that UINT64_MAX is none.
    std::uint64_t dtype;
    char bytes[48];
    std::uint8_t size;
  };

  /// `write(out)` writes at most `most` bytes, and returns their end.
  template <class Write>
  bool add(const char* name, std::size_t most, const Write& write) noexcept {
    const bool has_begun = begin_value(name, most);
    if (has_begun) bytes_.top = write(bytes_.top);
    return has_begun;
  }

  [[gnu::always_inline]] bool begin_value(const char* name, std::size_t most) noexcept {
    return name == nullptr ? first_field_ == kInList && bytes_.make_room(most) : begin_field(name, most);
  }

  bool begin_field(std::string_view name, std::size_t most) noexcept {
    if (first_field_ == kInList || !bytes_.make_room(kNumberSize + name.size() + most) || !fields_.make_room(1))
      return false;
    const auto offset = [&] { return static_cast<std::uint32_t>(bytes_.size()); };
    const std::uint32_t start = offset();
    bytes_.top = number(bytes_.top, name.size() + 1);
    *fields_.top++ = {start, offset(), static_cast<std::uint32_t>(name.size()), 0};
    bytes_.top = copy(bytes_.top, name);
    return true;
  }

  [[nodiscard]] std::string_view name_of(const Field& field) const noexcept {
    return {bytes_.begin() + field.name, field.name_size};
  }

  /// Orders the fields of the innermost map, which reach to the end of the bytes. False if a name is there twice.
  bool sort_fields() noexcept {
    Field* const first = fields_.begin() + first_field_;
    const auto is_not_before = [&](const Field& a, const Field& b) { return name_of(a) >= name_of(b); };
    if (std::adjacent_find(first, fields_.top, is_not_before) == fields_.top) return true;

    const std::uint32_t start = first->start;
    if (!bytes_.make_room(bytes_.size() - start)) return false;
    for (Field* field = first; field != fields_.top; ++field) {
      field->size =
          (field + 1 != fields_.top ? field[1].start : static_cast<std::uint32_t>(bytes_.size())) - field->start;
    }
    std::sort(first, fields_.top, [&](const Field& a, const Field& b) { return name_of(a) < name_of(b); });
    char* sorted = bytes_.top;
    for (Field* field = first; field != fields_.top; ++field) {
      const std::uint32_t moved = start + static_cast<std::uint32_t>(sorted - bytes_.top);
      sorted = copy(sorted, {bytes_.begin() + field->start, field->size});
      *field = {moved, field->name - field->start + moved, field->name_size, 0};
    }
    copy(bytes_.begin() + start, {bytes_.top, bytes_.size() - start});
    return std::adjacent_find(first, fields_.top, is_not_before) == fields_.top;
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

  static char* decimal(char* out, std::int32_t value) noexcept {
    return std::to_chars(out, out + kNumberSize, value).ptr;
  }

  /// What `write` writes, which is short, after its size.
  template <class Write>
  static char* sized(char* out, const Write& write) noexcept {
    char* const end = write(out + 1);
    *out = static_cast<char>(end - out - 1);
    return end;
  }

  /// A signature up to the first size of its shape.
  [[gnu::always_inline]] char* prefix(char* out, std::uint64_t device, std::uint32_t dtype) noexcept {
    Prefix& known = prefixes_[((device >> 24U) + device + dtype) * 0x9E3779B97F4A7C15U >> 60U];
    if (known.dtype != dtype || known.device != device) return spell_prefix(out, device, dtype, known);
    const std::size_t size = known.size;
    std::memcpy(out, known.bytes, sizeof known.bytes);
    return out + size;
  }

  [[gnu::cold, gnu::noinline]] static char* spell_prefix(char* start, std::uint64_t device, std::uint32_t dtype,
                                                         Prefix& kept) noexcept {
    static constexpr std::string_view kTypes[] = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
    char* out = sized(
        copy(start,
             "\x0b\x07"
             "device\x07"),
        [&](char* text) {
          const auto type = static_cast<std::int32_t>(device);
          text = type == 1 ? copy(text, "cpu") : type == 2 ? copy(text, "cuda") : decimal(copy(text, "device"), type);
          return decimal(byte(text, ':'), static_cast<std::int32_t>(device >> 32U));
        });
    out = sized(copy(out,
                     "\x06"
                     "dtype\x07"),
                [&](char* text) {
                  const auto code = static_cast<std::uint8_t>(dtype);
                  const auto lanes = static_cast<std::uint16_t>(dtype >> 16U);
                  text = code < std::size(kTypes) ? copy(text, kTypes[code])
                                                  : byte(decimal(copy(text, "code"), code), '_');
                  text = decimal(text, static_cast<std::uint8_t>(dtype >> 8U));
                  return lanes == 1 ? text : decimal(byte(text, 'x'), lanes);
                });
    out = copy(out, "\x06shape\x0a");
    if (const auto size = static_cast<std::uint8_t>(out - start); size <= sizeof kept.bytes) {
      kept = {device, dtype, {}, size};
      std::memcpy(kept.bytes, start, size);
    }
    return out;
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

  /// Of the innermost open map, as a position in `fields_`; or kInList.
  std::uint32_t first_field_ = 0;
  std::uint32_t depth_ = 0;
  std::uint32_t kind_ = KILN_KEY_BUILT;
  /// What `first_field_` was outside each open list or map.
  std::uint32_t outer_[kMostDepth];
  Prefix prefixes_[16];
  Stack<Field, 16> fields_;
  Stack<char, 1024> bytes_;
};

}  // namespace kiln::detail
