// The cores that XLA's CPU compiler sees. It splits loops and sums among them, so they change an executable's results.
#pragma once

#include <cstddef>
#include <kilncache.hpp>
#include <mutex>
#include <vector>

namespace kiln::pjrt {

/// XLA counts twice. A new client sizes its thread pool, and each compile asks for the affinity of its thread.
class Cores {
 public:
  /// On the thread that has just made the client.
  explicit Cores(std::size_t local_devices);

  /// Adds the field `cores`, on the thread that asks for a compile.
  void add_to(Key& key) const;

 private:
  long threads_;
  mutable std::mutex mutex_;
  /// Each count so far, in order: XLA may compile on a thread that it started under an earlier affinity.
  mutable std::vector<long> schedulable_;
};

}  // namespace kiln::pjrt
