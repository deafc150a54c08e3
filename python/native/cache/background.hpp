// A cache's work in the background. It runs on Python's own threads, so callbacks find the GIL as they do in any call.

#pragma once

#include <memory>
#include <string>

#include "held.hpp"

namespace kiln::python {

// What the library hands to an executor. It keeps its cache alive, so freeing a cache never has to wait for a thread.
class Task {
 public:
  Task(nb::object cache, void (*function)(void*), void* task) : cache_(std::move(cache)), run_(function), task_(task) {}
  Task(Task&& other) noexcept
      : cache_(std::move(other.cache_)), run_(other.run_), task_(std::exchange(other.task_, nullptr)) {}
  // An executor that shuts down drops what it has queued. At exit, the cache is left as it is.
  ~Task() { Py_IsInitialized() != 0 ? run() : void(cache_.release()); }

  void run() {
    if (task_ == nullptr) return;
    void* const task = std::exchange(task_, nullptr);
    const nb::object cache = std::move(cache_);
    Call call;
    call.without_gil([&] { run_(task); });
  }

  // Gives the task to `spawn`, a Python callable. If that raises, the task is refused.
  static kiln_status hand_to(nb::handle spawn, Task task) {
    const nb::object object = nb::cast(std::move(task));
    const kiln_status status = Call::back(Call::Errors::kToLibrary, [&] { invoke(spawn, object); });
    const nb::ft_object_guard guard(object);
    return status == KILN_OK || std::exchange(nb::cast<Task&>(object).task_, nullptr) == nullptr ? KILN_OK : status;
  }

 private:
  nb::object cache_;
  void (*run_)(void*);
  void* task_;
};

// The callbacks of a kilncache._cache.future.Job, which a node of `held` keeps.
inline kiln_job job_of(nb::handle job, Held& held) {
  struct Context {
    Held& held;
    Held* job;
  };
  kiln_job raw{};
  raw.struct_size = sizeof raw;
  raw.context = new Context{held, held.hold(job)};
  if (!job.attr("fn").is_none()) {
    raw.create = [](void* context, void** value) {
      auto& own = *static_cast<Context*>(context);
      return Call::back(Call::Errors::kToLibrary,
                        [&] { *value = own.held.hold(invoke(Held::object(own.job).attr("create"))); });
    };
  }
  raw.done = [](void* context, kiln_status status, const kiln_ref* value) {
    const std::string message = kiln_last_error();
    Call::back(Call::Errors::kUnraisable, [&] {
      const nb::handle own = Held::object(static_cast<Context*>(context)->job);
      if (status == KILN_OK || status == KILN_MISS) {
        invoke(own.attr("succeed"), status == KILN_OK ? Held::object(value->value) : nb::handle(Py_None));
      } else {
        invoke(own.attr("fail"), invoke(exception_for(status), decode(message.c_str())));
      }
    });
  };
  raw.free_context = [](void* context) {
    const std::unique_ptr<Context> own(static_cast<Context*>(context));
    Held::destroy(own->job);
  };
  return raw;
}

}  // namespace kiln::python
