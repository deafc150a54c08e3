// What a cache needs to know about its value type.
#pragma once

#include <kilncache.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>

#include "error.hpp"

namespace kiln {

/// Where Hooks::serialize writes, in as many pieces as it likes. Valid only during that call.
class Sink {
 public:
  explicit Sink(kiln_sink* raw) noexcept : raw_(raw) {}
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;

  /// Appends the bytes, and returns ok(). After a failure the value is not stored, whatever the hook returns.
  bool write(const void* data, std::size_t size) noexcept {
    ok_ = ok_ && kiln_sink_write(raw_, data, size) == KILN_OK;
    return ok_;
  }
  bool write(std::string_view bytes) noexcept { return write(bytes.data(), bytes.size()); }

  /// Whether every write so far has worked.
  [[nodiscard]] bool ok() const noexcept { return ok_; }

  /// For calls of the C API.
  [[nodiscard]] kiln_sink* handle() const noexcept { return raw_; }

 private:
  kiln_sink* raw_;
  bool ok_ = true;
};

/// Each hook is optional, may hold state, may call back into the cache, and may run on several threads at once.
/// The hooks live until the cache and the last of its values are gone.
template <class V>
struct Hooks {
  /// The bytes a value counts against Options::max_bytes. If this is empty, returns 0 or throws, the value weighs its
  /// serialized size where that is known, and else nothing.
  std::function<std::uint64_t(const V&)> weigh{};
  /// Needed to attach a store. If it returns false or throws, the value is cached but not stored.
  std::function<bool(const V&, Sink&)> serialize{};
  /// Needed to attach a store. The bytes have passed their checksum, and are borrowed for the call. If it returns null
  /// or throws, the key is built again, and that build replaces the stored entry.
  std::function<std::unique_ptr<V>(std::string_view bytes)> deserialize{};
  /// Compares a cached value with a fresh one in verify mode. If this is empty or throws, nothing is verified.
  std::function<bool(const V&, const V&)> equal{};
  /// For values that can stop working while they are in memory. It is asked on each hit there, which makes hits slower.
  /// If it returns true or throws, the value leaves memory and the lookup goes on to the stores.
  std::function<bool(const V&)> has_perished{};
};

namespace detail {

/// The C API takes any pointer as a value. Here a null one would be dereferenced, so it is refused.
inline constexpr const char* kNullValue = "the value is a null pointer; to cache an absence, use a std::optional";

inline namespace KILN_ERROR_MODE {

/// Describes V to the library. The result owns the hooks; kiln_cache_new takes them over even if it fails.
template <class V>
kiln_value_type value_type_of(Hooks<V> hooks) {
  kiln_value_type type{};
  type.struct_size = sizeof type;
  type.destroy = [](void* /*context*/, void* value) noexcept { contain([&] { delete static_cast<V*>(value); }); };
  if (hooks.weigh) {
    type.weigh = [](void* context, const void* value) noexcept {
      std::uint64_t weight = 0;
      contain([&] { weight = static_cast<Hooks<V>*>(context)->weigh(*static_cast<const V*>(value)); });
      return weight;
    };
  }
  if (hooks.serialize) {
    type.serialize = [](void* context, const void* value, kiln_sink* raw) noexcept {
      Sink sink(raw);
      return attempt(
          [&] { return static_cast<Hooks<V>*>(context)->serialize(*static_cast<const V*>(value), sink) && sink.ok(); });
    };
  }
  if (hooks.deserialize) {
    type.deserialize = [](void* context, const void* data, std::size_t size, void** value) noexcept {
      return attempt([&] {
        const std::string_view bytes(static_cast<const char*>(data), size);
        *value = const_cast<std::remove_cv_t<V>*>(static_cast<Hooks<V>*>(context)->deserialize(bytes).release());
        return *value != nullptr;
      });
    };
  }
  if (hooks.equal) {
    type.equal = [](void* context, const void* a, const void* b, bool* same) noexcept {
      return attempt([&] {
        *same = static_cast<Hooks<V>*>(context)->equal(*static_cast<const V*>(a), *static_cast<const V*>(b));
        return true;
      });
    };
  }
  if (hooks.has_perished) {
    type.has_perished = [](void* context, const void* value) noexcept {
      bool has_perished = true;
      contain([&] { has_perished = static_cast<Hooks<V>*>(context)->has_perished(*static_cast<const V*>(value)); });
      return has_perished;
    };
  }
  type.free_context = [](void* context) noexcept { delete static_cast<Hooks<V>*>(context); };
  type.context = new Hooks<V>(std::move(hooks));
  return type;
}

/// Gives a value up to the library, which takes it whatever the outcome, unless the handle it is given to is null.
template <class V>
void* hand_over(std::unique_ptr<V>& value, const void* handle) noexcept {
  return handle != nullptr ? const_cast<std::remove_cv_t<V>*>(value.release()) : nullptr;
}

}  // namespace KILN_ERROR_MODE
}  // namespace detail
}  // namespace kiln
