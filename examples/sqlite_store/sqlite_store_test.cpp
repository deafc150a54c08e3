#include "sqlite_store.hpp"

#include <chrono>

#include "../../cpp_tests/store_faults/processes.hpp"
#include "../xla_executor/scratch.hpp"

using namespace test;

namespace {

kiln::Cache<std::string> cache_in(const demo::ScratchDirectory& folder) {
  kiln::Hooks<std::string> hooks;
  hooks.serialize = [](const std::string& value, kiln::Sink& sink) { return sink.write(value); };
  hooks.deserialize = [](std::string_view bytes) { return std::make_unique<std::string>(bytes); };
  kiln::HostStore store = demo::sqlite_store(folder.path() + "/entries.db");
  store.lease = std::chrono::seconds(2);
  kiln::Cache<std::string> cache({"test", "1"}, hooks);
  cache.attach(kiln::Store::from_host(store));
  return cache;
}

}  // namespace

TEST(one_of_four_processes_takes_over_from_a_killed_builder) {
  const demo::ScratchDirectory folder;
  auto& has_claim = shared<Latch>();
  auto& builds = shared<Counter>();
  Processes builder([&] {
    auto cache = cache_in(folder);
    const auto acquired = cache.acquire("key");
    has_claim.count_down();
    hang();
  });
  has_claim.wait();
  Processes waiters(4, [&](int) {
    auto cache = cache_in(folder);
    CHECK_EQ(*cache.get_or_create("key", [&] { return std::to_string(++builds); }), "1");
    CHECK_EQ(cache.stats().store_errors, 0);
  });
  builder.kill();
  waiters.join();
  CHECK_EQ(builds.load(), 1);
}

TEST(only_a_refresh_replaces_an_entry_and_an_erase_removes_it) {
  const demo::ScratchDirectory folder;
  cache_in(folder).put("key", "first");
  cache_in(folder).put("key", "second");
  CHECK_EQ(*cache_in(folder).get("key"), "first");
  cache_in(folder).put("key", "third", {KILN_REQUEST_REFRESH});
  CHECK_EQ(*cache_in(folder).get("key"), "third");
  CHECK_EQ(cache_in(folder).erase("key"), KILN_OK);
  CHECK_EQ(cache_in(folder).erase("key"), KILN_MISS);
}
