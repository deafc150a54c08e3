#include <initializer_list>

#include "shelf.hpp"

using namespace test;

namespace {

/// A run that prefetches, and then uses these keys. Returns how many entries were prefetched.
int run(const char* name, std::initializer_list<const char*> keys, const kiln::Options& options = identity()) {
  Host host("store", options);
  host.cache.prefetch_last_run(name);
  host.cache.flush();
  const int prefetched = host.deserialized;
  for (const char* key : keys) {
    CHECK_EQ(host.build(kiln::Key().add("name", key), key), key);
  }
  return prefetched;
}

}  // namespace

TEST(keys_load_side_by_side_and_count_as_no_lookups) {
  Shelf shelf;
  for (int key = 0; key < 8; ++key) Host(shelf.store()).build(std::to_string(key), "stored");
  Latch all(8);
  shelf.before_get = [&](kiln::StoreCall) { all.arrive_and_wait(); };
  Host host(shelf.store());
  Threads(2, [&](int) {
    for (int key = 0; key < 9; ++key) host.cache.prefetch(std::to_string(key));
  }).join();
  host.cache.flush();
  CHECK_EQ(host.stats().hits + host.stats().store_hits + host.stats().misses, 0);
  CHECK_EQ(host.cache.store_stats().at(0).hits, 8);
  CHECK_EQ(host.get("7", KILN_REQUEST_PROBE), "stored");
}

TEST(a_run_prefetches_what_the_last_one_of_its_name_used_and_no_more) {
  const Sandbox sandbox;
  CHECK_EQ(run("train", {"a", "b", "c"}), 0);
  CHECK_EQ(run("serve", {"d"}), 0);
  CHECK_EQ(run("train", {"a", "d"}), 3);
  CHECK_EQ(run("train", {}), 2);
  CHECK_EQ(run("train", {"a", "d"}), 2);
  CHECK_EQ(run("train", {}, identity("test", "another compat")), 0);
  kiln::Options small = identity();
  small.max_entries = 1;
  CHECK_EQ(run("train", {}, small), 1);
}

TEST(the_last_run_needs_a_store_and_is_prefetched_once) {
  const Sandbox sandbox;
  CHECK_CONTAINS(refusal_of([] { Host(identity()).cache.prefetch_last_run(); }), "attach its stores first");
  Host host;
  host.cache.prefetch_last_run();
  CHECK_CONTAINS(refusal_of([&] { host.cache.prefetch_last_run(); }), "once");
}
