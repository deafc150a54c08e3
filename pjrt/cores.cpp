#include "cores.hpp"

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <sstream>
#include <thread>

namespace kiln::pjrt {
namespace {

long schedulable() {
#ifdef __linux__
  cpu_set_t mask[8];  // Linux has at most 8,192 CPUs.
  if (sched_getaffinity(0, sizeof mask, mask) == 0) return CPU_COUNT_S(sizeof mask, mask);
#endif
  return std::thread::hardware_concurrency();
}

// As DefaultThreadPoolSize in XLA.
long wanted_threads() {
  for (const char* const name : {"PJRT_NPROC", "NPROC"}) {
    const char* const value = std::getenv(name);
    std::istringstream text(value != nullptr ? value : "");
    std::int32_t count = 0;
    char more = 0;
    if (text >> count && !(text >> more)) return count;
  }
  return schedulable();
}

constexpr long kMostThreads = 256;

}  // namespace

Cores::Cores(std::size_t local_devices)
    : threads_(std::min(std::max(wanted_threads(), static_cast<long>(local_devices)), kMostThreads)),
      schedulable_{schedulable()} {}

void Cores::add_to(Key& key) const {
  const long now = schedulable();
  const std::lock_guard lock(mutex_);
  if (std::find(schedulable_.begin(), schedulable_.end(), now) == schedulable_.end()) schedulable_.push_back(now);
  std::vector<long> counts = schedulable_;
  if (counts.back() != now) counts.push_back(now);
  key.map("cores", [&] { key.add("threads", threads_).add("schedulable", counts); });
}

}  // namespace kiln::pjrt
