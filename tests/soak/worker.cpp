// One process of the soak. It works in rounds, on one cache, until its standard input ends. After each round it checks
// its accounts, and prints a line of JSON for soak.py.
#include <malloc.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cinttypes>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "actor.hpp"
#include "ledger.hpp"

namespace soak {
namespace {

constexpr int kThreads = 4;
constexpr int kSteps = 400;

void attach(kiln_cache* cache, const char* location, std::uint64_t max_bytes) {
  kiln_store_options options{};
  options.struct_size = sizeof options;
  options.max_bytes = max_bytes;
  kiln_store* store = nullptr;
  expect(kiln_store_open(location, &options, &store));
  expect(kiln_cache_attach(cache, store));
  kiln_store_free(store);
}

kiln_cache* new_cache(std::uint32_t policy) {
  kiln_options options{};
  options.struct_size = sizeof options;
  options.name = "soak";
  options.compat = "1";
  options.value_type = &value_type();
  options.max_entries = kMaxEntries;
  options.policy = policy;
  options.write_behind_bytes = policy == KILN_POLICY_COST ? 32 << 10 : 0;
  options.max_threads = 2;
  kiln_cache* cache = nullptr;
  expect(kiln_cache_new(&options, &cache));
  return cache;
}

void play_round(Stage& stage, std::mt19937_64& seeds) {
  const Owner owner(stage.cache);
  stage.owner = &owner;
  stage.workshop->edit_source(seeds() % 3);
  std::vector<std::thread> threads;
  threads.reserve(kThreads);
  for (int index = 0; index < kThreads; ++index) {
    threads.emplace_back([&stage, seed = seeds()] { Actor(stage, seed).act(kSteps); });
  }
  for (std::thread& thread : threads) {
    thread.join();
  }
  expect(kiln_cache_flush(stage.cache, nullptr));
  expect(kiln_cache_flush(stage.workshop->cache, nullptr));
  if (const std::unique_ptr<Held> last{stage.passed.exchange(nullptr)}) {
    last->release();
  }
}

/// Does what a faulty library would, to prove that the soak notices.
void commit_fault(const std::string& fault, kiln_cache* cache) {
  const std::uint64_t key = 0;
  kiln_request refresh{};
  refresh.struct_size = sizeof refresh;
  refresh.flags = KILN_REQUEST_REFRESH | KILN_REQUEST_MEMORY_ONLY;
  kiln_ref ref;
  if (fault == "wrong-value") {
    expect(kiln_cache_put(cache, &key, sizeof key, &refresh, create(key + 1), nullptr));
  } else if (fault == "lost-destroy") {
    create(key);
  } else if (fault == "early-destroy") {
    expect(kiln_cache_put(cache, &key, sizeof key, &refresh, create(key), &ref));
    value_type().destroy(nullptr, ref.value);
    kiln_cache_erase(cache, &key, sizeof key, nullptr);
    kiln_ref_release(&ref);
  } else if (fault == "lost-ticket") {
    kiln_ticket* ticket = nullptr;
    refresh.flags |= KILN_REQUEST_DETACHED;
    expect(kiln_cache_acquire(cache, &key, sizeof key, &refresh, &ref, &ticket), KILN_MISS);
    expect(kiln_cache_acquire(cache, &key, sizeof key, nullptr, &ref, &ticket), KILN_MISS);
  } else if (fault == "leaks") {
    kiln_bytes_new(std::string(1 << 20, 'x').data(), 1 << 20);
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
    require(mmap(nullptr, 2 << 20, PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED, "mmap failed");
    for (int count = 0; count < 8; ++count) {
      require(dup(STDIN_FILENO) >= 0, "dup failed");
    }
  } else {
    require(fault == "none", "there is no such fault");
  }
}

/// No thread is at work and no ref is held, so the cache has every value that is alive.
void audit(const Stage& stage) {
  kiln_stats stats{};
  stats.struct_size = sizeof stats;
  expect(kiln_cache_stats(stage.cache, &stats));
  require(alive() <= stats.entries, "a value left the cache and was not destroyed");
  require(alive() >= stats.entries, "a value in the cache was destroyed");
  require(stats.entries <= stats.max_entries && stats.bytes <= stats.max_bytes, "the cache is over its budget");

  kiln_stats folders{};
  folders.struct_size = sizeof folders;
  expect(kiln_cache_stats(stage.workshop->cache, &folders));

  std::uint64_t mapped_pages = 0;
  std::uint64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  const struct mallinfo2 heap = mallinfo2();
  const std::uint64_t descriptors = std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  const std::pair<const char*, std::uint64_t> figures[] = {
      {"heap", heap.uordblks + heap.hblkhd},
      {"resident", resident_pages * getpagesize()},
      {"descriptors", descriptors},
      {"forks", stage.forks},
      {"hits", stats.hits},
      {"builds", stats.builds},
      {"evictions", stats.evictions},
      {"waits", stats.waits},
      {"peer_waits", stats.peer_waits},
      {"store_hits", stats.store_hits},
      {"store_errors", stats.store_errors},
      {"folder_builds", folders.builds},
      {"folder_loads", folders.store_hits},
      {"large_builds", stage.workshop->large_builds},
      {"large_loads", stage.workshop->large_loads},
  };
  char separator = '{';
  for (const auto& [name, figure] : figures) {
    std::printf("%c\"%s\":%" PRIu64, std::exchange(separator, ','), name, figure);
  }
  std::puts("}");
  std::fflush(stdout);
}

bool input_has_ended() {
  pollfd input{STDIN_FILENO, POLLIN, 0};
  return poll(&input, 1, 0) > 0;
}

}  // namespace
}  // namespace soak

int main(int argc, char** argv) {
  using namespace soak;
  require(argc == 7, "usage: soak_worker SEED DIRECTORY MAX_BYTES SERVER BUCKET FAULT");
  // Or the allocator would keep large blocks that were freed, and they would pass for a leak.
  mallopt(M_MMAP_THRESHOLD, 1 << 20);
  const std::uint64_t seed = std::stoull(argv[1]);
  std::mt19937_64 seeds(seed);
  // The warnings about the server are expected.
  kiln_set_log_handler([](void*, std::uint32_t, const char*) {}, nullptr, nullptr);
  Stage stage;
  stage.cache = new_cache(seed % 2 == 0 ? KILN_POLICY_LRU : KILN_POLICY_COST);
  attach(stage.cache, argv[2], std::stoull(argv[3]));
  attach(stage.cache, argv[4], 0);
  Workshop workshop(std::filesystem::temp_directory_path() / argv[1], seed % 2 == 0);
  stage.workshop = &workshop;
  attach(workshop.cache, argv[2], std::stoull(argv[3]));
  attach(workshop.cache, argv[5], 0);
  expect(kiln_cache_prefetch_last_run(stage.cache, nullptr));
  expect(kiln_trie_new(stage.cache, nullptr, &stage.trie));

  while (!input_has_ended()) {
    expect(kiln_cache_set_max_entries(stage.cache, kMaxEntries));
    expect(kiln_cache_set_max_bytes(stage.cache, KILN_UNLIMITED));
    commit_fault(argv[6], stage.cache);
    play_round(stage, seeds);
    audit(stage);
  }
  kiln_cache_free(stage.cache);
  kiln_trie_free(stage.trie);
  require(alive() == 0, "a value outlived its cache");
}
