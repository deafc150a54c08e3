// A process-wide trie, in the manner of nvFuser's FusionCache.
#pragma once

#include <kilncache.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "cache.hpp"
#include "trie.hpp"

namespace kiln {
inline namespace KILN_ERROR_MODE {

/// FusionCache's default: no store, and no budget beside max_fusions.
template <class V>
Cache<V> make_unlimited_cache() {
  Options options;
  options.name = "fusions";
  options.max_entries = KILN_UNLIMITED;
  return Cache<V>(options);
}

/// The one strict trie of its type in the process. It is never destroyed, so it may be used during exit, and no value's
/// destructor runs after the driver that it needs has gone.
///
/// `MakeCache` gives the cache its hooks and stores. Threads that race for the first get() may each call it; one wins.
template <class V, Cache<V> (*MakeCache)() = make_unlimited_cache<V>>
class FusionCache : public Trie<V> {
 public:
  FusionCache(const FusionCache&) = delete;
  FusionCache& operator=(const FusionCache&) = delete;

  /// Sets the limit if one is given; it starts at 16,384. A limit below the present count is KILN_LIMIT_EXCEEDED. With
  /// -fno-exceptions a failure returns null.
  static FusionCache* get(std::optional<std::uint64_t> max_fusions = std::nullopt) {
    FusionCache* const found = instance();
    return found != nullptr && (!max_fusions || found->set_max_fusions(*max_fusions) == KILN_OK) ? found : nullptr;
  }

  /// Trie::get, under a name that the static get() does not hide.
  [[nodiscard]] Ref<V> query(std::uint64_t id, const Request& request = {}, const Load<V>& load = {}) {
    return Trie<V>::get(id, request, load);
  }

  /// Where the values live: for its events, counters and budgets.
  [[nodiscard]] Cache<V>& cache() noexcept { return cache_; }

 private:
  explicit FusionCache(Cache<V> cache) : Trie<V>(cache, {TrieOptions{}.max_fusions, true}), cache_(std::move(cache)) {}

  // Not a guarded static: a fork while another thread held the guard would leave the child waiting for good.
  static FusionCache* instance() {
    static std::atomic<FusionCache*> shared{nullptr};
    FusionCache* found = shared.load(std::memory_order_acquire);
    if (found == nullptr) {
      std::unique_ptr<FusionCache> made(new FusionCache(MakeCache()));
      if (*made && shared.compare_exchange_strong(found, made.get())) {
        found = made.release();
      }
    }
    return found;
  }

  Cache<V> cache_;
};

}  // namespace KILN_ERROR_MODE
}  // namespace kiln
