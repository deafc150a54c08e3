// What the cache itself takes. These figures do not depend on the machine's load, so a missed target is a failure.
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <kilncache.hpp>
#include <optional>
#include <stdexcept>
#include <vector>

#include "crew.hpp"
#include "kiln_peer.hpp"

namespace {

using bench::KilnPeer;
using Key = std::array<std::uint64_t, 2>;

constexpr std::size_t kEntries = 1'000'000;
constexpr std::size_t kCaches = 1000;
constexpr unsigned kThreads = 16;

// Two views, since each has a blind spot: malloc's misses direct mappings, and the kernel's misses untouched pages.
struct Bytes {
  double allocated;
  double resident;
};

Bytes in_use() {
  malloc_trim(0);
  const struct mallinfo2 heap = mallinfo2();
  double mapped_pages = 0;
  double resident_pages = 0;
  if (!(std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages)) {
    throw std::runtime_error("cannot read /proc/self/statm; this benchmark needs Linux's /proc");
  }
  return {static_cast<double>(heap.uordblks + heap.hblkhd),
          resident_pages * static_cast<double>(sysconf(_SC_PAGESIZE))};
}

Bytes growth_for_each(const Bytes& before, std::size_t count) {
  const Bytes after = in_use();
  const auto share = static_cast<double>(count);
  return {(after.allocated - before.allocated) / share, (after.resident - before.resident) / share};
}

Bytes empty_cache() {
  std::vector<std::optional<KilnPeer>> caches(kCaches);
  const Bytes before = in_use();
  // A large budget, so that anything reserved up front would show.
  for (std::optional<KilnPeer>& cache : caches) cache.emplace(kEntries);
  return growth_for_each(before, kCaches);
}

Bytes entry_overhead() {
  bench::Crew crew(kThreads);
  std::uint64_t value = 0;
  const Bytes before = in_use();
  KilnPeer cache(kEntries);
  for (std::uint64_t i = 0; i < kEntries; ++i) cache.insert(Key{i, ~i}, &value);
  crew.run(kThreads, [&](unsigned) {
    for (std::uint64_t i = 0; i < kEntries; ++i) {
      if (!cache.hit(Key{i, ~i})) throw std::runtime_error("kilncache lost a key");
    }
  });
  const Bytes entry = growth_for_each(before, kEntries);
  return {entry.allocated - sizeof(Key), entry.resident - sizeof(Key)};
}

/// With a key of so many tensors of rank 4, after hits. Only a packed key gives the entry an alias.
Bytes whole_entry(int tensors, bool is_packed) {
  constexpr std::int64_t kPrograms = 20'000;
  kiln::Key key;
  const Bytes before = in_use();
  kiln::Cache<int> cache({"", "", KILN_UNLIMITED});
  for (std::int64_t batch = 0; batch < kPrograms; ++batch) {
    const std::int64_t shape[] = {batch, 128, 768, 64};
    const kiln_tensor tensor{nullptr, 2, 0, 4, 2, 32, 1, shape, nullptr, 0};
    key.reset().add("args", std::vector(tensors, tensor));
    const kiln::KeyView view = is_packed ? kiln::KeyView(key) : key.view();
    for (int call = 0; call < 3; ++call) cache.get_or_create(view, [] { return 0; });
  }
  return growth_for_each(before, kPrograms);
}

bool report(const char* label, const Bytes& bytes, double limit) {
  const bool met = std::max(bytes.allocated, bytes.resident) <= limit;
  std::printf("%-48s %10.1f %10.1f   <= %-6g %s\n", label, bytes.allocated, bytes.resident, limit,
              met ? "met" : "MISSED");
  return met;
}

}  // namespace

int main() {
  try {
    std::printf("%-48s %10s %10s   %s\n", "bytes", "allocated", "resident", "target");
    const bool small = report("an empty cache", empty_cache(), 16 * 1024 - 1);
    const bool lean = report("an entry beyond its key (1M entries, 16 threads)", entry_overhead(), 256);
    bool is_within_twice = true;
    for (const int tensors : {1, 8, 100}) {
      const double alone = whole_entry(tensors, false).allocated;
      const double with_alias = whole_entry(tensors, true).allocated;
      is_within_twice &= with_alias <= 2 * alone;
      std::printf("an entry with a key of %d tensors allocates %.0f, and with its alias %.0f: %.2f times, <= 2\n",
                  tensors, alone, with_alias, with_alias / alone);
    }
    return small && lean && is_within_twice ? EXIT_SUCCESS : EXIT_FAILURE;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "bench_memory: %s\n", error.what());
    return EXIT_FAILURE;
  }
}
