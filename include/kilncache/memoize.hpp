// A memoized function, in the manner of JAX's weakref_lru_cache. docs/cpp.md says what differs.
#pragma once

#include <kilncache.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>

#include "cache.hpp"
#include "host_key.hpp"
#include "key.hpp"
#include "owner.hpp"

#if !KILN_HAS_EXCEPTIONS
#error "kilncache/memoize.hpp reports failures as exceptions; with -fno-exceptions, use kiln::Cache and kiln::Owner"
#endif

namespace kiln {

/// The base class of objects that own memoized results, in any number of functions. When the object goes, so do they.
class Lifetime {
 public:
  Lifetime() = default;
  Lifetime(const Lifetime&) = delete;
  Lifetime& operator=(const Lifetime&) = delete;
  ~Lifetime() {
    while (Tie* const tie = ties_.load()) {
      ties_ = tie->next;
      delete tie;
    }
  }

 private:
  template <class, class, class>
  friend class Memoized;

  struct Tie {
    /// Held so that no later function can have the same address.
    std::shared_ptr<const void> function;
    Owner owner;
    Tie* next;
  };

  /// This object's owner in one function's cache. The list only grows at its head, so a search takes no lock.
  template <class V>
  Owner& owner_in(const std::shared_ptr<const void>& function, Cache<V>& cache) const {
    for (Tie* head = ties_.load();;) {
      for (Tie* tie = head; tie != nullptr; tie = tie->next) {
        if (tie->function == function) {
          return tie->owner;
        }
      }
      std::unique_ptr<Tie> fresh(new Tie{function, cache.new_owner(), head});
      if (ties_.compare_exchange_strong(head, fresh.get())) {
        return fresh.release()->owner;
      }
    }
  }

  mutable std::atomic<Tie*> ties_{nullptr};
};

/// Tells calls apart by a built key, so a miss is explained as `args[0]: 8 -> 16`. For whatever Key::add takes.
struct ByFields {
  template <class Use, class Context, class... Args>
  static auto with_key(Use&& use, const Context& context, const Args&... args) {
    // The thread's builder is taken while in use, since the function may call other memoized functions.
    std::unique_ptr<Key> key(spare() != nullptr ? std::exchange(spare(), nullptr) : new Key());
    key->reset();
    key->add("context", context);
    key->list("args", [&]([[maybe_unused]] Key& list) { (list.item(args), ...); });
    auto result = std::forward<Use>(use)(*key);
    delete std::exchange(spare(), key.release());
    return result;
  }

 private:
  /// A plain pointer, so that a call from a later destructor of this thread finds it null rather than destroyed.
  static Key*& spare() noexcept {
    thread_local Key* key = nullptr;
    struct Reaper {
      ~Reaper() { delete std::exchange(key, nullptr); }
    };
    thread_local const Reaper reaper;
    return key;
  }
};

/// Tells calls apart by std::hash and ==, for a context or arguments that cannot be fields. Each call copies them.
struct ByEquality {
  template <class Use, class Context, class... Args>
  static auto with_key(Use&& use, const Context& context, const Args&... args) {
    const std::tuple<Context, Args...> call(context, args...);
    return std::forward<Use>(use)(HostKey<std::tuple<Context, Args...>, Hash>(call));
  }

 private:
  struct Hash {
    template <class... Parts>
    std::size_t operator()(const std::tuple<Parts...>& call) const {
      constexpr std::uint64_t kOdd = 0x9e3779b97f4a7c15;
      std::uint64_t hash = 0;
      std::apply([&](const Parts&... parts) { ((hash = (hash ^ std::hash<Parts>()(parts)) * kOdd), ...); }, call);
      return hash;
    }
  };
};

struct CacheInfo {
  std::uint64_t hits;
  std::uint64_t misses;
  /// KILN_UNLIMITED if there is no limit.
  std::uint64_t maxsize;
  std::uint64_t currsize;
};

template <class Signature, class Context = int, class Keys = ByFields>
class Memoized;

/// Keeps a function's results by its first argument's identity, the current context, and the other arguments' values.
/// All owners share Options::max_entries. Any thread may call it, and callers of the same key share one run.
template <class R, class Object, class... Args, class Context, class Keys>
class Memoized<R(Object, Args...), Context, Keys> {
  static_assert(std::is_reference_v<Object> && std::is_convertible_v<Object, const Lifetime&>,
                "the first parameter owns the result: make it a reference to a class derived from kiln::Lifetime");

 public:
  /// `context` is called at each call, on the calling thread, for state that the result depends on. It may be empty.
  explicit Memoized(std::function<R(Object, Args...)> function, std::function<Context()> context = {},
                    const Options& options = {}, Hooks<const R> hooks = {})
      : function_(std::move(function)), context_(std::move(context)), cache_(options, std::move(hooks)) {}

  /// An exception is never cached or shared: a caller that waited for a run which threw calls the function itself. A
  /// call that would wait for itself throws Error with KILN_CYCLE.
  Ref<const R> operator()(Object object, Args... args) const {
    Request request;
    request.owners = {owner_of(object)};
    const auto look_up = [&](KeyView key) {
      Acquired<const R> found = cache_.acquire(key, request);
      if (!found.ticket) {
        return std::move(found.ref);
      }
      try {
        return found.ticket.publish(std::unique_ptr<const R>(new R(function_(object, std::forward<Args>(args)...))));
      } catch (...) {
        found.ticket.abandon();  // To fail it would hand this exception's message to waiters.
        throw;
      }
    };
    if constexpr (std::is_default_constructible_v<Context>) {
      if (!context_) {
        return Keys::with_key(look_up, Context(), args...);
      }
    }
    return Keys::with_key(look_up, context_(), args...);
  }

  [[nodiscard]] CacheInfo cache_info() const {
    const kiln_stats stats = cache_.stats();
    return {stats.hits, stats.misses, stats.max_entries, stats.entries};
  }

  /// Drops every result, and sets the counters to zero.
  void cache_clear() const { cache_.clear(KILN_CLEAR_MEMORY | KILN_CLEAR_STATS); }

  /// Drops the results of one owner.
  void evict(const Lifetime& object) const { owner_of(object).clear(); }

  /// For events, listing and reports.
  [[nodiscard]] Cache<const R>& cache() const noexcept { return cache_; }

 private:
  Owner& owner_of(const Lifetime& object) const { return object.owner_in(identity_, cache_); }

  std::function<R(Object, Args...)> function_;
  std::function<Context()> context_;
  std::shared_ptr<const void> identity_ = std::make_shared<char>();
  mutable Cache<const R> cache_;
};

}  // namespace kiln
