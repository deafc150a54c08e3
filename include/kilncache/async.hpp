// Lookups that never block. kilncache.hpp leaves this out, because <future> is slow to compile.
//
//   if (kiln::Ref<Executable> compiled = kiln::try_get_or_create(cache, key, [=] { return compile(program); })) {
//     return compiled->run(inputs);
//   }
//   return interpret(program, inputs);
#pragma once

#include <kilncache.h>

#include <exception>
#include <future>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "cache.hpp"

namespace kiln {
inline namespace KILN_ERROR_MODE {

/// The outcome of get_or_start: a value, or a future. With -fno-exceptions a failure has neither; see ref.status().
template <class V>
struct Started {
  Ref<V> ref;
  /// Gives what Cache::get_or_create would have given, or throws what it would have thrown.
  std::future<Ref<V>> future;
};

}  // namespace KILN_ERROR_MODE

namespace detail {
inline namespace KILN_ERROR_MODE {

template <class V, class Builder>
struct Job {
  static kiln_status create(void* context, void** value) noexcept {
    auto& job = *static_cast<Job*>(context);
    const auto build = [&] {
      Build current = Build::current();
      *value = const_cast<std::remove_cv_t<V>*>(box<V>(std::move(job.builder), current).release());
      if (*value == nullptr && *kiln_last_error() == '\0') {
        kiln_set_last_error("the builder returned a null pointer");
      }
      return *value != nullptr;
    };
    return attempt_cancellable([&] {
      bool is_built = false;
      job.thrown = contain([&] { is_built = build(); });
      if (job.thrown) {
        std::rethrow_exception(job.thrown);
      }
      return is_built;
    });
  }

  static void done(void* context, kiln_status status, const kiln_ref* value) noexcept {
    auto& job = *static_cast<Job*>(context);
    const auto share = [&](kiln_ref* out) { return check(status == KILN_OK ? kiln_ref_clone(value, out) : status); };
    if (!job.thrown) {
      job.thrown = contain([&] { job.promise->set_value(Ref<V>::from_call(share)); });
    }
    if (job.thrown) {
      contain([&] { job.promise->set_exception(std::exchange(job.thrown, nullptr)); });
    }
  }

  Builder builder;
  std::optional<std::promise<Ref<V>>> promise{};
  std::exception_ptr thrown{};
};

/// `future` is null for a caller that does not want one.
template <class V, class Builder>
Ref<V> start(Cache<V>& cache, KeyView key, Builder&& builder, const Request& request, std::future<Ref<V>>* future) {
  return Ref<V>::from_call([&](kiln_ref* out) {
    Call call(key, request);
    if (request.guard) {
      return check(refuse("a lookup in the background cannot have a Request::guard: use Cache::get_or_create"));
    }
    // So that a hit neither copies the builder nor allocates.
    const kiln_request probe = call.as_probe();
    if (const kiln_status status = kiln_cache_get(cache.handle(), key.data, key.size, &probe, out);
        status != KILN_MISS) {
      return call.finish(status);
    }
    using Own = Job<V, std::decay_t<Builder>>;
    std::unique_ptr<Own> own(new Own{std::forward<Builder>(builder)});
    std::future<Ref<V>> promised = future != nullptr ? own->promise.emplace().get_future() : std::future<Ref<V>>();
    const kiln_job job{sizeof job, own.release(), Own::create, future != nullptr ? Own::done : nullptr,
                       [](void* context) noexcept { delete static_cast<Own*>(context); }};
    const kiln_status status = kiln_cache_get_or_start(cache.handle(), key.data, key.size, call.raw(), &job, out);
    if (status == KILN_MISS && future != nullptr) {
      *future = std::move(promised);
    }
    return call.finish(status);
  });
}

}  // namespace KILN_ERROR_MODE
}  // namespace detail

inline namespace KILN_ERROR_MODE {

/// The value if it is in memory, or else a future. The load, or `builder()`, runs in the background and is shared with
/// all other callers. The builder is moved or copied, so it must own what it uses, or that must outlive the cache.
template <class V, class Builder>
[[nodiscard]] Started<V> get_or_start(Cache<V>& cache, KeyView key, Builder&& builder, const Request& request = {}) {
  Started<V> started;
  started.ref = detail::start(cache, key, std::forward<Builder>(builder), request, &started.future);
  return started;
}

/// The same without a future, for a caller that asks again at each step: an empty Ref while the value is on its way.
/// After a build has failed, which is counted and warned of, the next call starts another.
template <class V, class Builder>
[[nodiscard]] Ref<V> try_get_or_create(Cache<V>& cache, KeyView key, Builder&& builder, const Request& request = {}) {
  return detail::start<V>(cache, key, std::forward<Builder>(builder), request, nullptr);
}

}  // namespace KILN_ERROR_MODE
}  // namespace kiln
