// The host's own threads, for a cache's work in the background.
#pragma once

#include <kilncache.h>

#include <functional>
#include <memory>
#include <utility>

#include "error.hpp"

namespace kiln {

/// Arranges for the task to be called on another thread, or throws. The task loads, builds and waits for others, so it
/// may take long. One that is destroyed without a call runs then.
using Executor = std::function<void(std::function<void()> task)>;

namespace detail {

/// Runs the library's task exactly once, unless it is withdrawn.
class Task {
 public:
  Task(void (*function)(void*), void* task) noexcept : run_(function), task_(task) {}
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  ~Task() { run(); }

  void run() noexcept {
    if (task_ != nullptr) {
      run_(std::exchange(task_, nullptr));
    }
  }
  /// False if it has run.
  bool withdraw() noexcept { return std::exchange(task_, nullptr) != nullptr; }

 private:
  void (*run_)(void*);
  void* task_;
};

inline namespace KILN_ERROR_MODE {

/// The result owns a copy of the executor; kiln_cache_new takes that over even if it fails.
inline kiln_executor raw_executor(const Executor& executor) {
  kiln_executor raw{};
  raw.struct_size = sizeof raw;
  raw.spawn = [](void* context, void (*run)(void*), void* raw_task) noexcept -> kiln_status {
    std::shared_ptr<Task> task;
    const bool threw = contain([&] {
                         task = std::make_shared<Task>(run, raw_task);
                         (*static_cast<Executor*>(context))([task] { task->run(); });
                       }) != nullptr;
    return threw && (!task || task->withdraw()) ? KILN_LIMIT_EXCEEDED : KILN_OK;
  };
  raw.free_context = [](void* context) noexcept { delete static_cast<Executor*>(context); };
  raw.context = new Executor(executor);
  return raw;
}

}  // namespace KILN_ERROR_MODE
}  // namespace detail
}  // namespace kiln
