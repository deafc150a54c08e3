// Keys made of named, typed fields.
#pragma once

#include <kilncache.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include "error.hpp"
#include "key_encoder.hpp"
#include "key_view.hpp"
#include "tensor.hpp"
#include "text.hpp"

namespace kiln {

/// A field without a value.
inline constexpr std::nullopt_t none = std::nullopt;

/// Borrowed bytes, which differ in a key from the same text.
struct Bytes {
  constexpr Bytes(const void* bytes, std::size_t length) noexcept : data(bytes), size(length) {}
  constexpr explicit Bytes(std::string_view bytes) noexcept : Bytes(bytes.data(), bytes.size()) {}

  const void* data;
  std::size_t size;
};

namespace detail {

template <template <class> class Trait, class T, class = void>
inline constexpr bool kDetected = false;
template <template <class> class Trait, class T>
inline constexpr bool kDetected<Trait, T, std::void_t<Trait<T>>> = true;

template <class T>
using IfOptional = std::enable_if_t<std::is_same_v<T, std::optional<typename T::value_type>>>;
template <class T>
using IfNamedMap = std::enable_if_t<std::is_same_v<typename T::key_type, std::string>, typename T::mapped_type>;
template <class T>
using IfUnordered = typename T::hasher;
template <class T>
using IfRange = decltype(std::begin(std::declval<const T&>()));
/// Known by its shape, since <filesystem> is slow to include. Boost's path has the same.
template <class T>
using IfPath = std::enable_if_t<std::is_same_v<decltype(std::declval<const T&>().native()), const std::string&> &&
                                std::is_same_v<decltype(std::declval<const T&>().filename()), T>>;
template <class T>
using IfTuple = decltype(std::tuple_size<T>::value);

}  // namespace detail

inline namespace KILN_ERROR_MODE {
// Key has had other layouts, whose inline functions the linker must not mix with these.
inline namespace packing {

/// Builds a key from fields in any order. Its bytes are the same on every machine and in every release.
///
///   key.reset().add("shape", {8, 128}).add("dtype", "f32").digest("ir", text);
///
/// A value is a bool, an integer, an enum, a float, text, a path, Bytes or `none`; an optional, range or tuple of
/// values; a map from std::string to values; or a T with a `void kiln_key_fields(kiln::Key&, const T&)` beside it.
/// A kiln_tensor adds its signature. A kiln_tensor_state adds its state and a checksum of its content, and a Stamp
/// adds itself. Both mean something in this process only.
///
/// A mistake, such as a name given twice, spoils the key until reset(), and is reported when the key is used. One
/// thread uses a Key at a time, even a const one; its view() may be shared.
class Key {
 public:
  /// The name of a field, borrowed for the call.
  class Name {
   public:
    // NOLINTBEGIN(google-explicit-constructor): text is a name as it stands.
    Name(const char* text) noexcept : text_(text) {}
    Name(const std::string& text) noexcept : text_(text.c_str()), is_cut_(detail::has_nul(text)) {}
    // NOLINTEND(google-explicit-constructor)

   private:
    friend Key;
    const char* text_;
    bool is_cut_ = false;
  };

  Key() : state_(new State) {}

  /// Starts another key. The memory is kept, so one that is no larger allocates nothing.
  Key& reset() noexcept {
    if (state_) {
      state_->encoder.reset();
      state_->has_cut_name = false;
      state_->is_in_library = state_->is_shared;
      if (state_->is_shared) kiln_key_reset(state_->builder.get());
    }
    return *this;
  }

  template <class T>
  [[gnu::always_inline]] Key& add(Name name, const T& value) {
    if constexpr (std::is_same_v<T, kiln_tensor> && !detail::kDetected<IfHooked, T>) {
      write_signature(checked(name), value);
    } else {
      write(checked(name), value);
    }
    return *this;
  }
  template <class T>
  Key& add(Name name, std::initializer_list<T> values) {
    write(checked(name), values);
    return *this;
  }

  /// Adds to the open list.
  template <class T>
  [[gnu::always_inline]] Key& item(const T& value) {
    return add(nullptr, value);
  }
  template <class T>
  Key& item(std::initializer_list<T> values) {
    return add(nullptr, values);
  }

  /// A list of what `fill(key)` or `fill()` adds with item(). Inside a list, `name` is nullptr.
  template <class Fill>
  Key& list(Name name, Fill&& fill) {
    begin(checked(name), Encoder::kList);
    return end_after(fill);
  }

  /// A map of the fields that `fill(key)` or `fill()` adds. Inside a list, `name` is nullptr.
  template <class Fill>
  Key& map(Name name, Fill&& fill) {
    begin(checked(name), Encoder::kMap);
    return end_after(fill);
  }

  /// Large content, of which the key holds only a BLAKE3 digest.
  Key& digest(Name name, std::string_view content) {
    const std::string_view digest = is_inline() ? digest_of(content) : std::string_view();
    if (!digest.empty() && state_->encoder.add_fixed(checked(name), Encoder::kDigest, digest)) return *this;
    return this->digest(name, [&](const auto& feed) { feed(content); });
  }

  /// The same, in pieces: `stream(feed)` calls `feed(std::string_view)` for each.
  template <class Stream, std::enable_if_t<!std::is_convertible_v<Stream, std::string_view>, int> = 0>
  Key& digest(Name name, Stream&& stream) {
    kiln_key_begin_digest(library(), checked(name));
    stream([this](std::string_view piece) { kiln_key_update_digest(library(), piece.data(), piece.size()); });
    kiln_key_end(library());
    return *this;
  }

  /// KILN_OK, or the mistake that spoils the key, whose message is then kiln_last_error(). Never throws.
  [[nodiscard]] kiln_status status() const noexcept {
    KeyView unused(nullptr, 0);
    return finish(unused);
  }

  /// The canonical bytes, valid until the key changes. A spoiled key throws; with -fno-exceptions it gives a view that
  /// every call refuses.
  [[nodiscard]] KeyView view() const {
    KeyView key(nullptr, 0);
    return detail::check(finish(key)) == KILN_OK ? key : KeyView(nullptr, 1);
  }

  /// As view(), but in the form that is quickest to look up, which depends on the order of the fields.
  operator KeyView() const {  // NOLINT(google-explicit-constructor): this is what makes it a key.
    return is_encoded() ? encoded() : view();
  }

  /// For calls of the C API; still owned by this object. From then on each field takes a call into the library.
  [[nodiscard]] kiln_key* handle() const noexcept {
    if (state_) state_->is_shared = true;
    return library();
  }

 private:
  using Encoder = detail::KeyEncoder;

  struct Free {
    void operator()(kiln_key* key) const noexcept { kiln_key_free(key); }
  };

  /// The key is in `encoder` until that declines something, and from then on in `builder`.
  struct State {
    bool is_in_library = false;
    /// The caller has `builder`, and may use it at any time.
    bool is_shared = false;
    bool has_cut_name = false;
    std::unique_ptr<kiln_key, Free> builder;
    Encoder encoder;
  };

  [[nodiscard]] bool is_inline() const noexcept { return state_ && !state_->is_in_library; }

  [[nodiscard]] bool is_encoded() const noexcept {
    return is_inline() && !state_->has_cut_name && state_->encoder.is_whole();
  }

  [[nodiscard]] KeyView encoded() const noexcept {
    const std::string_view bytes = state_->encoder.bytes();
    return {bytes.data(), bytes.size(), state_->encoder.kind()};
  }

  [[nodiscard]] kiln_key* empty_builder() const noexcept {
    if (kiln_key* made = nullptr; !state_->builder && kiln_key_new(&made) == KILN_OK) state_->builder.reset(made);
    kiln_key_reset(state_->builder.get());
    return state_->builder.get();
  }

  /// The library's builder, with the key so far. Null after a move, which every call refuses.
  [[nodiscard, gnu::cold, gnu::noinline]] kiln_key* library() const noexcept {
    if (is_inline()) {
      const std::string_view bytes = state_->encoder.bytes();
      kiln_key_add_encoded(empty_builder(), bytes.data(), bytes.size());
      state_->is_in_library = true;
    }
    return state_ ? state_->builder.get() : nullptr;
  }

  /// The end of a key that has no other field. Empty after a failure.
  [[nodiscard]] std::string_view digest_of(std::string_view content) const noexcept {
    constexpr std::size_t kSize = 32;
    kiln_key* const builder = empty_builder();
    kiln_key_begin_digest(builder, "");
    kiln_key_update_digest(builder, content.data(), content.size());
    kiln_key_end(builder);
    KeyView key(nullptr, 0);
    if (kiln_key_finish(builder, &key.data, &key.size, &key.key_kind) != KILN_OK) return {};
    return {static_cast<const char*>(key.data) + key.size - kSize, kSize};
  }

  template <class T>
  using IfHooked = decltype(kiln_key_fields(std::declval<Key&>(), std::declval<const T&>()));

  const char* checked(Name name) noexcept {
    if (name.is_cut_ && state_) state_->has_cut_name = true;
    return name.text_;
  }

  kiln_status finish(KeyView& key) const noexcept {
    if (state_ && state_->has_cut_name) {
      return detail::refuse("the name of a field contains a NUL byte");
    }
    if (is_encoded() && state_->encoder.kind() != KILN_KEY_PACKED) {
      key = encoded();
      return KILN_OK;
    }
    return kiln_key_finish(library(), &key.data, &key.size, &key.key_kind);
  }

  bool begin(const char* name, char tag) noexcept {
    return (is_inline() && state_->encoder.begin(name, tag)) ||
           (tag == Encoder::kList ? kiln_key_begin_list : kiln_key_begin_map)(library(), name) == KILN_OK;
  }

  /// If `fill` throws, the field stays open, so the incomplete key cannot be used.
  template <class Fill>
  Key& end_after(Fill& fill) {
    if constexpr (std::is_invocable_v<Fill&, Key&>) {
      fill(*this);
    } else {
      fill();
    }
    if (!(is_inline() && state_->encoder.end())) kiln_key_end(library());
    return *this;
  }

  /// Fills a list or a map only if it could be begun, so the limit on depth ends the walk of a value that holds itself.
  template <class Fill>
  void descend(const char* name, char tag, Fill&& fill) {
    if (begin(name, tag)) {
      end_after(fill);
    }
  }

  /// Inlined, so that the fields of a tensor that the caller has just described are still in registers.
  [[gnu::always_inline]] void write_signature(const char* name, const kiln_tensor& tensor) {
    if (!(is_inline() && state_->encoder.add_signature(name, tensor))) {
      const kiln_tensor copy = tensor;  // So that only this way needs it in memory.
      kiln_key_add_tensor_signature(library(), name, &copy);
    }
  }

  template <class T>
  void write(const char* name, const T& value) {
    if constexpr (detail::kDetected<IfHooked, T>) {
      descend(name, Encoder::kMap, [&] { kiln_key_fields(*this, value); });
    } else if constexpr (std::is_arithmetic_v<T>) {
      write_number(name, value);
    } else if constexpr (std::is_enum_v<T>) {
      write_number(name, static_cast<std::underlying_type_t<T>>(value));
    } else if constexpr (std::is_same_v<T, std::nullopt_t>) {
      if (!(is_inline() && state_->encoder.add_fixed(name, Encoder::kNone))) {
        kiln_key_add_none(library(), name);
      }
    } else if constexpr (std::is_same_v<T, Bytes>) {
      if (!(is_inline() && state_->encoder.add_sized(name, Encoder::kBytes, value.data, value.size))) {
        kiln_key_add_bytes(library(), name, value.data, value.size);
      }
    } else if constexpr (std::is_same_v<T, kiln_tensor>) {
      write_signature(name, value);
    } else if constexpr (std::is_same_v<T, kiln_tensor_state>) {
      write(name, by_content(value));
    } else if constexpr (std::is_same_v<T, Stamp>) {
      if (!(is_inline() && state_->encoder.add_state(name, value.state))) {
        kiln_key_add_tensor_state(library(), name, &value.state);
      }
    } else if constexpr (std::is_same_v<std::remove_extent_t<T>, char> && std::extent_v<T> != 0) {
      const std::string_view array(value, std::extent_v<T>);  // A full one has no NUL to stop at.
      write(name, array.substr(0, array.find('\0')));
    } else if constexpr (std::is_convertible_v<const T&, std::string_view>) {
      const KeyView text(value);
      if (!(is_inline() && state_->encoder.add_sized(name, Encoder::kString, text.data, text.size))) {
        kiln_key_add_string(library(), name, static_cast<const char*>(text.data), text.size);
      }
    } else if constexpr (detail::kDetected<detail::IfPath, T>) {
      // Stores hold keys in which the empty path is an empty list.
      value.empty() ? write(name, std::tuple<>()) : write(name, value.native());
    } else if constexpr (detail::kDetected<detail::IfOptional, T>) {
      value ? write(name, *value) : write(name, none);
    } else {
      write_collection(name, value);
    }
  }

  template <class T>
  void write_number(const char* name, T value) noexcept {
    static_assert(sizeof(T) <= sizeof(std::uint64_t), "a number in a key has at most 64 bits");
    if constexpr (std::is_same_v<T, bool>) {
      if (!(is_inline() && state_->encoder.add_fixed(name, value ? Encoder::kTrue : Encoder::kFalse))) {
        kiln_key_add_bool(library(), name, value);
      }
    } else if constexpr (std::is_floating_point_v<T>) {
      if (!(is_inline() && state_->encoder.add_float(name, static_cast<double>(value)))) {
        kiln_key_add_float(library(), name, static_cast<double>(value));
      }
    } else if constexpr (std::is_same_v<T, char> || std::is_same_v<T, wchar_t>) {
      // Their sign is the platform's choice. A key takes that of x86-64 everywhere.
      write_number(name, static_cast<std::conditional_t<std::is_same_v<T, char>, std::int8_t, std::int32_t>>(value));
    } else if constexpr (std::is_signed_v<T>) {
      if (!(is_inline() && state_->encoder.add_int(name, value))) {
        kiln_key_add_int(library(), name, value);
      }
    } else {
      if (!(is_inline() && state_->encoder.add_uint(name, value))) {
        kiln_key_add_uint(library(), name, value);
      }
    }
  }

  template <class T>
  void write_collection(const char* name, const T& values) {
    if constexpr (detail::kDetected<detail::IfNamedMap, T>) {
      descend(name, Encoder::kMap, [&] {
        for (const auto& field : values) {
          add(field.first, field.second);
        }
      });
    } else if constexpr (detail::kDetected<detail::IfRange, T>) {
      static_assert(!detail::kDetected<detail::IfUnordered, T>,
                    "equal unordered containers may differ in order: sort it");
      descend(name, Encoder::kList, [&] {
        for (const auto& value : values) {
          item(value);
        }
      });
    } else {
      static_assert(detail::kDetected<detail::IfTuple, T>, "define kiln_key_fields(kiln::Key&, const T&) beside T");
      descend(name, Encoder::kList, [&] { std::apply([&](const auto&... parts) { (item(parts), ...); }, values); });
    }
  }

  std::unique_ptr<State> state_;
};

}  // namespace packing

/// A key of any kind, for people to read. Control characters are escaped.
inline std::string to_string(KeyView key) {
  return detail::text_from([&](kiln_bytes** out) { return kiln_key_print(key.data, key.size, key.key_kind, out); });
}

}  // namespace KILN_ERROR_MODE
}  // namespace kiln
