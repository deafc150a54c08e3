// A store of the host's callbacks is checked, signed and counted like any other.
#include <cstdlib>
#include <stdexcept>

#include "shelf.hpp"

using namespace test;

TEST(a_damaged_or_unsigned_entry_never_reaches_deserialize) {
  const Log log;
  Shelf shelf;
  Host(shelf.store()).build("k", "unsigned");
  const kiln::StoreOptions with_secret{0, {}, {}, {}, "sesame"};
  CHECK_EQ(Host(shelf.store(with_secret)).build("k", "signed"), "signed");
  CHECK_EQ(Host(shelf.store(with_secret)).get("k"), "signed");
  shelf.only_entry().back() ^= 1;
  Host host(shelf.store());
  CHECK_EQ(host.build("k", "rebuilt"), "rebuilt");
  CHECK_EQ(host.deserialized.load(), 0);
  CHECK_EQ(host.cache.store_stats().at(0).rejections, 1);
}

TEST(a_callback_that_throws_is_counted_and_warned_of_and_fails_no_lookup) {
  const Log log;
  Shelf shelf;
  shelf.before_get = [](kiln::StoreCall) { throw std::runtime_error("the tape is torn"); };
  Host host(shelf.store());
  CHECK_EQ(host.build("k", "value"), "value");
  CHECK(host.cache.store_stats().at(0).errors > 0);
  CHECK_EQ(log.warnings.size(), 1);
  CHECK_CONTAINS(log.warnings[0], "host:shelf: cannot read, and carries on without: the tape is torn");
}

TEST(a_callback_that_waits_learns_of_a_cancellation) {
  Shelf shelf;
  shelf.before_get = [](kiln::StoreCall call) { await([&] { return call.cancelled(); }); };
  Host host(shelf.store());
  CHECK_EQ(status_of([&] { std::ignore = host.cache.get("k", {0, {}, [] { return true; }}); }), KILN_CANCELLED);
}

TEST(a_store_without_its_callbacks_is_refused) {
  CHECK_CONTAINS(refusal_of([] { kiln::Store::from_host({"empty"}); }), "get, put and remove");
}

TEST(each_store_has_counters_of_its_own) {
  const Sandbox sandbox;
  Shelf shelf;
  Host(shelf.store()).build("there", "value");
  const std::size_t size = shelf.only_entry().size();
  Host host;
  host.cache.attach(shelf.store());
  host.build("there", "unused");
  host.get("absent");
  const std::vector<kiln_store_stats> stores = host.cache.store_stats();
  CHECK_EQ(stores.size(), 2);
  CHECK(stores[0].hits == 0 && stores[0].misses == 2 && stores[0].writes == 1 && stores[0].bytes_written == size);
  CHECK(stores[1].hits == 1 && stores[1].misses == 1 && stores[1].writes == 0 && stores[1].bytes_read == size);
  CHECK(host.stats().load_ns > 0);
  CHECK_CONTAINS(host.cache.report(KILN_FORMAT_PROMETHEUS),
                 "\nkilncache_store_hits_total{cache=\"test\",tier=\"1\",store=\"host:shelf\"} 1\n");
  host.cache.clear(KILN_CLEAR_STATS);
  CHECK_EQ(host.cache.store_stats()[1].bytes_read, 0);
}
