// Rejects an entry whose executable loads and then fails at its first run, so that the next start compiles it.
#pragma once

#include <pjrt_c_api.h>

#include <atomic>
#include <functional>
#include <map>
#include <mutex>

#include "inner.hpp"

namespace kiln::pjrt {

class Trials {
 public:
  using Reject = std::function<void()>;

  explicit Trials(const Inner& inner) : inner_(inner) {}

  /// For an executable that came from the cache.
  void add(const void* executable, Reject reject);
  /// Returns what `add` was given, or nothing if the executable is not on trial.
  Reject remove(const void* executable);

  PJRT_Error* execute(PJRT_LoadedExecutable_Execute_Args& args);

 private:
  void judge_when_ready(PJRT_Event* event, const Reject& reject) const;

  const Inner& inner_;
  std::mutex mutex_;
  std::map<const void*, Reject> untried_;
  /// Spares a run the lock once every executable has been tried.
  std::atomic<bool> has_any_{false};
};

}  // namespace kiln::pjrt
