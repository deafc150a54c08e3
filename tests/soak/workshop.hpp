// The soak's second cache. Its values are folders, built from a file, with a variant for each device, behind a bucket.
#pragma once

#include <kilncache.h>

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <random>

namespace soak {

class Workshop {
 public:
  /// `checkout` is this process's own folder.
  Workshop(std::filesystem::path checkout, bool writes_behind);
  Workshop(const Workshop&) = delete;
  Workshop& operator=(const Workshop&) = delete;
  ~Workshop() { kiln_cache_free(cache); }

  /// Only while no thread is at work, so that there is one right value for each lookup.
  void edit_source(std::uint64_t revision);

  /// One random call.
  void visit(std::mt19937_64& random);

  kiln_cache* cache = nullptr;
  /// Of the value that is large enough to travel in parts.
  std::atomic<std::uint64_t> large_builds{0};
  std::atomic<std::uint64_t> large_loads{0};

 private:
  struct Order;

  void build(const Order& order, kiln_ticket* ticket, kiln_ref* ref);

  std::filesystem::path checkout_;
  std::uint64_t revision_ = 0;
};

}  // namespace soak
