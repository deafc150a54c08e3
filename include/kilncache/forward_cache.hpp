// A module's last output, in the manner of TorchRef's CachedForwardMixin. docs/tensors.md is the manual.
#pragma once

#include <kilncache.h>

#include <memory>
#include <utility>

#include "cache.hpp"
#include "key.hpp"
#include "owner.hpp"
#include "tensor.hpp"

namespace kiln {

/// Drops a forward cache's result when called: from any thread, any number of times, also after the cache has gone. It
/// keeps nothing of the cache alive, so the result itself may hold one, as an autograd graph holds its hooks.
class Invalidator {
 public:
  Invalidator() noexcept = default;
  explicit Invalidator(std::weak_ptr<Owner> owner) noexcept : owner_(std::move(owner)) {}

  void operator()() const noexcept {
    if (const std::shared_ptr<Owner> owner = owner_.lock()) {
      owner->clear();
    }
  }

 private:
  std::weak_ptr<Owner> owner_;
};

inline namespace KILN_ERROR_MODE {

/// Keeps one result, for as long as its key stays the same. Make it a member of the module. Any thread may use it, and
/// callers with the same key share one computation. A tensor's state in the key covers its content, so any write to it
/// is a miss.
///
///   key.reset().add("parameters", states).add("x", state_of(x)).add("grad", is_grad_enabled());
///   Ref<Tensor> y = last.get_or_compute(key, [&] { return forward(x); });
template <class V>
class ForwardCache {
 public:
  ForwardCache() : ForwardCache(Options{}) {}

  /// Hooks::has_perished can check a Fingerprint of the result's own tensors. Verify mode needs Hooks::equal.
  explicit ForwardCache(const Options& options, Hooks<V> hooks = {})
      : cache_(options, std::move(hooks)), owner_(std::make_shared<Owner>(cache_.new_owner(1))) {}

  /// The last result if it had this key, unless `recalc`; otherwise the outcome of `forward()` (see Ticket::build). The
  /// key describes the tensors before the call, so a `forward` that writes to one of them runs again the next time.
  template <class Forward>
  Ref<V> get_or_compute(KeyView key, Forward&& forward, bool recalc = false) {
    Request request;
    request.flags = recalc ? KILN_REQUEST_REFRESH : 0;
    if (owner_) {
      request.owners = *owner_;
    }
    return cache_.get_or_create(key, std::forward<Forward>(forward), request);
  }

  /// Drops the result. A computation in flight serves its callers, but is not kept.
  void reset() noexcept { invalidator()(); }

  /// reset(), for the host's backward hook.
  [[nodiscard]] Invalidator invalidator() const noexcept { return Invalidator(owner_); }

  /// For counters, events and reports.
  [[nodiscard]] Cache<V>& cache() noexcept { return cache_; }
  [[nodiscard]] const Cache<V>& cache() const noexcept { return cache_; }

 private:
  Cache<V> cache_;
  /// Null after a move.
  std::shared_ptr<Owner> owner_;
};

}  // namespace KILN_ERROR_MODE
}  // namespace kiln
