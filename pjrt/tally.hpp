// Tells `kilncache run` what the wrapper does, through the file that KILN_TALLY names.
#pragma once

#include <kilncache.h>

#include <mutex>
#include <string>

namespace kiln::pjrt {

class Tally {
 public:
  Tally();

  /// Appends a line with what has been added to the cache's counters since the last one.
  void update(const kiln_cache* cache, bool has_passed_through);

 private:
  std::string path_;
  std::mutex mutex_;
  kiln_stats told_{};
};

}  // namespace kiln::pjrt
