// TorchXLA's caches, with their names and signatures. docs/xla.md says what differs.
#pragma once

#include <kilncache.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <locale>
#include <memory>
#include <sstream>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "cache.hpp"
#include "compat.hpp"
#include "host_key.hpp"

#if !KILN_HAS_EXCEPTIONS
#error "kilncache/torch_xla.hpp reports failures as exceptions; with -fno-exceptions, use kiln::Cache"
#endif

namespace kiln::torch_xla {
namespace detail {

/// Checked when it runs, since a virtual function is compiled even for the key types that never call it.
template <class K>
K copy_of([[maybe_unused]] const K& key) {
  if constexpr (std::is_copy_constructible_v<K>) {
    return key;
  } else {
    throw Error(KILN_INVALID_ARGUMENT, "the key cannot be copied, which GetOrCreate and a load from a store need");
  }
}

/// Lets a key that cannot be copied be a host key: one that was moved in is shared, and only a borrowed one is copied.
template <class K, class H, class E>
class HeldKey {
 public:
  explicit HeldKey(const K& key) noexcept : key_(std::addressof(key)) {}
  explicit HeldKey(K&& key) : owned_(std::make_shared<K>(std::move(key))), key_(owned_.get()) {}
  HeldKey(const HeldKey& other)
      : owned_(other.owned_ ? other.owned_ : std::make_shared<const K>(copy_of(*other.key_))), key_(owned_.get()) {}
  HeldKey& operator=(const HeldKey&) = delete;

  struct Hash {
    std::size_t operator()(const HeldKey& held) const { return H()(*held.key_); }
  };
  struct Equal {
    bool operator()(const HeldKey& a, const HeldKey& b) const { return E()(*a.key_, *b.key_); }
  };
  using AsHostKey = HostKey<HeldKey, Hash, Equal>;

 private:
  std::shared_ptr<const K> owned_;
  const K* key_;
};

template <class T>
std::shared_ptr<T> pointer_in(const Ref<const std::shared_ptr<T>>& ref) {
  return ref ? *ref : nullptr;
}

/// get_or_create, except that a null pointer from `create` is an answer, which is not kept.
template <class T, class Create>
std::shared_ptr<T> get_or_create(kiln::Cache<const std::shared_ptr<T>>& cache, KeyView key, Create&& create) {
  Acquired<const std::shared_ptr<T>> found = cache.acquire(key);
  if (!found.ticket) {
    return *found.ref;
  }
  std::shared_ptr<T> made = std::forward<Create>(create)();
  return made ? *found.ticket.publish(std::move(made)) : nullptr;
}

}  // namespace detail

template <class K, class T, class H = std::hash<K>, class E = std::equal_to<K>>
class AbstractCache {
 public:
  using TypePtr = std::shared_ptr<T>;
  /// Says whether two values are the same, for KILN_MODE=verify. Without one, nothing is verified.
  using Compare = std::function<bool(const T&, const T&)>;

  virtual ~AbstractCache() = default;

  /// Adds the object unless the key is in memory, and returns the one that is there now.
  virtual TypePtr Add(K key, TypePtr object) = 0;
  /// Null on a miss. Never waits for a build.
  virtual TypePtr Get(const K& key) = 0;
  [[nodiscard]] virtual std::size_t GetNumInMemoryCachedGraph() const = 0;
  virtual bool Erase(const K& key) = 0;
  virtual void Clear() = 0;

  /// The cached object, or else that of `create`, which runs once however many callers ask. A null result is not kept.
  /// This default is for subclasses that were written without it, and lets callers that race each create.
  virtual TypePtr GetOrCreate(const K& key, const std::function<TypePtr()>& create) {
    if (TypePtr object = Get(key)) {
      return object;
    }
    TypePtr made = create();
    return made ? Add(detail::copy_of(key), std::move(made)) : nullptr;
  }

 protected:
  static Hooks<const TypePtr> comparing(Compare same) {
    Hooks<const TypePtr> hooks;
    if (same) {
      hooks.equal = [same = std::move(same)](const TypePtr& a, const TypePtr& b) {
        return a && b ? same(*a, *b) : a == b;
      };
    }
    return hooks;
  }
};

/// A thread-safe LRU cache of at most `max_size` objects; 0 keeps nothing.
template <class K, class T, class H = std::hash<K>, class E = std::equal_to<K>>
class Cache : public AbstractCache<K, T, H, E> {
  using Base = AbstractCache<K, T, H, E>;

 public:
  using TypePtr = std::shared_ptr<T>;
  using Element = std::pair<K, TypePtr>;

  explicit Cache(std::size_t max_size, typename Base::Compare same = {})
      : cache_(Options{"torch_xla", "", max_size}, Base::comparing(std::move(same))) {}

  TypePtr Add(K key, TypePtr object) override {
    const Held held(std::move(key));
    return *cache_.put(Lookup(held), std::make_unique<const TypePtr>(std::move(object)));
  }

  TypePtr Get(const K& key) override {
    const Held held(key);
    return detail::pointer_in(cache_.get(Lookup(held)));
  }

  TypePtr GetOrCreate(const K& key, const std::function<TypePtr()>& create) override {
    const Held held(key);
    return detail::get_or_create(cache_, Lookup(held), create);
  }

  [[nodiscard]] std::size_t GetNumInMemoryCachedGraph() const override { return cache_.stats().entries; }

  bool Erase(const K& key) override {
    const Held held(key);
    return cache_.erase(Lookup(held)) == KILN_OK;
  }

  void Clear() override { cache_.clear(); }

  /// For counters, events and reports.
  [[nodiscard]] kiln::Cache<const TypePtr>& cache() noexcept { return cache_; }

 private:
  using Held = detail::HeldKey<K, H, E>;
  using Lookup = typename Held::AsHostKey;

  kiln::Cache<const TypePtr> cache_;
};

/// A Cache in front of a store. Memory tells keys apart by H and E, and the store by what operator<< prints.
///
/// So it is two kiln::Caches, one behind the other, and has no table of its own. They cannot be one: an entry has one
/// key, and TorchXLA lets the two notions of a key differ, as it does for pointers. Printing also costs a hit too much.
template <class K, class T, class H = std::hash<K>, class E = std::equal_to<K>>
class PersistentCache : public AbstractCache<K, T, H, E> {
  using Base = AbstractCache<K, T, H, E>;

 public:
  using TypePtr = std::shared_ptr<T>;
  using Serialize = std::function<std::string(const TypePtr&)>;
  /// A null result, or an exception, is a miss. The stored entry stays until a new object replaces it.
  using Deserialize = std::function<TypePtr(const std::string&)>;

  /// `dir` is a Store's location. `compat` is what the objects depend on beside their keys; see Options::compat.
  explicit PersistentCache(std::size_t max_size, const std::string& dir, bool readonly, Serialize serialize,
                           Deserialize deserialize, const std::string& compat = compat_cpu(),
                           const typename Base::Compare& same = {})
      : memory_(max_size, same),
        stored_(Options{"torch_xla.stored", compat, 0}, hooks_of(std::move(serialize), std::move(deserialize), same)),
        readonly_(readonly) {
    stored_.attach(Store(dir, StoreOptions{readonly ? KILN_STORE_READ_ONLY : 0U}));
  }

  /// Also stores the object, unless it is null or the store has the key.
  TypePtr Add(K key, TypePtr object) override {
    const std::string name = name_of(key);
    TypePtr kept = memory_.Add(std::move(key), std::move(object));
    if (kept && !readonly_) {
      stored_.put(name, std::make_unique<const TypePtr>(kept));
    }
    return kept;
  }

  TypePtr Get(const K& key) override {
    if (TypePtr object = memory_.Get(key)) {
      return object;
    }
    const std::uint64_t removals = removals_;
    TypePtr object = detail::pointer_in(stored_.get(name_of(key)));
    if (object) {
      object = memory_.Add(detail::copy_of(key), std::move(object));
      if (removals != removals_) {  // The load may have overlapped an Erase or a Clear, and must not undo it.
        memory_.Erase(key);
      }
    }
    return object;
  }

  /// Creates once among all the processes that write to the store.
  TypePtr GetOrCreate(const K& key, const std::function<TypePtr()>& create) override {
    return memory_.GetOrCreate(key, [&] { return detail::get_or_create(stored_, name_of(key), create); });
  }

  [[nodiscard]] std::size_t GetNumInMemoryCachedGraph() const override { return memory_.GetNumInMemoryCachedGraph(); }

  /// Removes the key from memory and from the store, and says whether the store had it; false when read-only.
  bool Erase(const K& key) override {
    const bool removed = !readonly_ && stored_.erase(name_of(key)) == KILN_OK;
    ++removals_;
    memory_.Erase(key);
    return removed;
  }

  /// Empties memory and, unless read-only, removes the stored entries of this compat.
  void Clear() override {
    stored_.clear(KILN_CLEAR_MEMORY | KILN_CLEAR_STORES);
    ++removals_;
    memory_.Clear();
  }

  Cache<K, T, H, E>& GetMemoryCache() noexcept { return memory_; }

  /// For the store's counters and events. It sees the lookups that missed in memory.
  [[nodiscard]] kiln::Cache<const TypePtr>& stored() noexcept { return stored_; }

 private:
  static Hooks<const TypePtr> hooks_of(Serialize serialize, Deserialize deserialize, typename Base::Compare same) {
    Hooks<const TypePtr> hooks = Base::comparing(std::move(same));
    hooks.serialize = [serialize = std::move(serialize)](const TypePtr& object, Sink& sink) {
      return sink.write(serialize(object));
    };
    hooks.deserialize = [deserialize = std::move(deserialize)](std::string_view bytes) {
      TypePtr object = deserialize(std::string(bytes));
      return object ? std::make_unique<const TypePtr>(std::move(object)) : nullptr;
    };
    return hooks;
  }

  /// The same in every locale, and with enough digits that no two doubles share a name.
  static std::string name_of(const K& key) {
    std::ostringstream name;
    name.exceptions(std::ios::failbit | std::ios::badbit);
    name.imbue(std::locale::classic());
    name.precision(std::numeric_limits<double>::max_digits10);
    name << key;
    return name.str();
  }

  Cache<K, T, H, E> memory_;
  kiln::Cache<const TypePtr> stored_;  // Keeps nothing in memory.
  std::atomic<std::uint64_t> removals_{0};
  bool readonly_;
};

}  // namespace kiln::torch_xla
