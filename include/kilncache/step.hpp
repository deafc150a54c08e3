// Pipeline steps that chain and cache, in the manner of GT4Py's workflows. docs/cpp.md says what differs.
#pragma once

#include <functional>
#include <memory>
#include <type_traits>
#include <utility>

#include "cache.hpp"
#include "key.hpp"

#if !KILN_HAS_EXCEPTIONS
#error "kilncache/step.hpp reports failures as exceptions; with -fno-exceptions, use kiln::Cache"
#endif

namespace kiln {
namespace detail {

/// What the next step is given: the value behind a cached step's Ref, and any other result as it is.
template <class T>
T&& passed_on(T&& result) noexcept {
  return std::forward<T>(result);
}
template <class T>
T& passed_on(Ref<T>&& result) noexcept {
  return *result;
}

}  // namespace detail

/// Any callable of one argument, as a link of a pipeline. Copies share the callable, which need not be copyable.
template <class In, class Out>
class Step {
 public:
  template <class F,
            std::enable_if_t<!std::is_base_of_v<Step, F> && std::is_invocable_r_v<Out, F&, const In&>, int> = 0>
  explicit Step(F callable)
      : run_([shared = std::make_shared<F>(std::move(callable))](const In& input) -> Out {
          return std::invoke(*shared, input);
        }) {}

  Out operator()(const In& input) const { return run_(input); }

  /// A step that gives this one's result to `next`. After a cached step, `next` borrows the value for the call.
  template <class Next>
  [[nodiscard]] auto chain(Next next) const {
    auto both = [first = *this, second = std::move(next)](const In& input) mutable {
      return std::invoke(second, detail::passed_on(first(input)));
    };
    return Step<In, decltype(both(std::declval<const In&>()))>(std::move(both));
  }

 private:
  std::function<Out(const In&)> run_;
};

/// Starts a pipeline: `make_step<Stencil>(generate).chain(compile)`.
template <class In, class F>
[[nodiscard]] auto make_step(F callable) {
  return Step<In, std::decay_t<std::invoke_result_t<F&, const In&>>>(std::move(callable));
}

/// A step that runs once for each key, however many threads ask. Copies, and chains made from it, share its cache.
template <class In, class Out>
class CachedStep : public Step<In, Ref<const Out>> {
 public:
  /// `step` returns an Out, a std::unique_ptr to one, or a Ref to one, which is then copied. `key_function` returns a
  /// key (text, a Key or a HostKey) or anything that Key::add takes. Options::mode switches the cache off.
  template <class F, class KeyFunction>
  CachedStep(F step, KeyFunction key_function, const Options& options = {}, Hooks<const Out> hooks = {})
      : CachedStep(std::make_shared<Cache<const Out>>(options, std::move(hooks)), std::move(step),
                   std::move(key_function), Shared{}) {}

  /// Makes the step persistent; see Cache::attach. Options::name and Options::compat then stand for the callable.
  CachedStep& attach(const Store& store) {
    cache_->attach(store);
    return *this;
  }

  /// For counters, events, clearing and reports.
  [[nodiscard]] Cache<const Out>& cache() const noexcept { return *cache_; }

 private:
  struct Shared {};

  template <class F, class KeyFunction>
  CachedStep(std::shared_ptr<Cache<const Out>> cache, F step, KeyFunction key_function, Shared /*tag*/)
      : Step<In, Ref<const Out>>(
            [cache, step = std::move(step), key_function = std::move(key_function)](const In& input) mutable {
              return look_up(*cache, std::invoke(key_function, input), [&] { return run(step, input); });
            }),
        cache_(std::move(cache)) {}

  template <class F>
  static auto run(F& step, const In& input) {
    if constexpr (std::is_same_v<std::invoke_result_t<F&, const In&>, Ref<const Out>>) {
      return Out(*std::invoke(step, input));
    } else {
      return std::invoke(step, input);
    }
  }

  template <class K, class Builder>
  static Ref<const Out> look_up(Cache<const Out>& cache, K&& key, const Builder& builder) {
    if constexpr (std::is_convertible_v<K&, KeyView>) {
      return cache.get_or_create(key, builder);
    } else {
      return cache.get_or_create(Key().add("input", key), builder);
    }
  }

  std::shared_ptr<Cache<const Out>> cache_;
};

}  // namespace kiln
