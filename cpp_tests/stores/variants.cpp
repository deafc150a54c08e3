// Choosing among the entries of a key, with a Load or with guards.
#include <kilncache.hpp>
#include <kilncache/async.hpp>
#include <stdexcept>
#include <string>

#include "host.hpp"

namespace {

using namespace std::string_literals;
using kiln::Verdict;
using test::Host;
using test::kAbsent;
using Load = kiln::Load<const std::string>;

Load only(const std::string& wanted) {
  return [wanted](const std::string& value) { return value == wanted ? Verdict::kUse : Verdict::kNotMine; };
}

kiln::Request on(const std::string& device) {
  kiln::Request request;
  request.guard = [device](std::string_view guard) { return guard == device; };
  return request;
}

void build_for(Host& host, const std::string& device) {
  const auto builder = [&](kiln::Build& build) {
    build.depends_on_guard(device);
    return device;
  };
  CHECK_EQ(*host.cache.get_or_create("key", builder, on(device)), device);
}

}  // namespace

TEST(a_value_that_is_not_mine_stays_beside_mine) {
  const test::Sandbox sandbox;
  Host host;
  for (const std::string& device : {"cpu"s, "gpu"s}) {
    CHECK_EQ(*host.cache.get_or_create("key", [&] { return device; }, {}, only(device)), device);
  }
  Host other;
  for (const std::string& device : {"cpu"s, "gpu"s}) {
    CHECK_EQ(*other.cache.acquire("key", {}, only(device)).ref, device);
  }
  CHECK(!other.cache.get("key", {}, only("tpu")));
  CHECK_EQ(other.stats().store_rejections, 0);
}

TEST(a_load_is_shown_each_hit_but_not_what_the_call_built) {
  kiln::Cache<int> cache;
  int shown = 0;
  const auto load = [&](int value) {
    shown += value;
    return Verdict::kUse;
  };
  for (const int expected : {0, 7, 14}) {
    cache.get_or_create("key", [] { return 7; }, {}, load);
    CHECK_EQ(shown, expected);
  }
}

TEST(a_value_that_is_broken_or_whose_load_throws_is_replaced) {
  const Load loads[] = {
      [](const std::string& /*value*/) { return Verdict::kBroken; },
      [](const std::string& /*value*/) -> Verdict { throw std::runtime_error("no such device"); },
  };
  for (const Load& load : loads) {
    const test::Sandbox sandbox;
    const test::Log log;
    Host().build("key", "old");
    Host host;
    CHECK(!host.cache.get("key", {}, load));
    CHECK_EQ(host.get("key"), kAbsent);
    CHECK_EQ(host.stats().store_rejections, 1);
    CHECK_CONTAINS(log.warnings.at(0), &load == loads ? "did not load" : "no such device");
    host.build("key", "new");
    CHECK_EQ(Host().get("key"), "new");
  }
}

TEST(a_load_that_is_cancelled_ends_the_lookup_and_condemns_nothing) {
  const test::Sandbox sandbox;
  Host().build("key", "value");
  Host host;
  kiln_status status = KILN_OK;
  try {
    const Load load = [](const std::string& /*value*/) -> Verdict { throw kiln::Error(KILN_CANCELLED, "stop"); };
    host.cache.get_or_create("key", [] { return "again"s; }, {}, load);
  } catch (const kiln::Error& error) {
    status = error.status();
  }
  CHECK_EQ(status, KILN_CANCELLED);
  CHECK_EQ(host.get("key"), "value");
}

TEST(a_trie_takes_a_load) {
  const test::Sandbox sandbox;
  Host host;
  kiln::Trie<const std::string> trie(host.cache);
  auto cursor = trie.cursor();
  cursor.step("add");
  for (const std::string& device : {"cpu"s, "gpu"s}) {
    CHECK_EQ(*cursor.get_or_create([&] { return device; }, {}, only(device)), device);
  }
  CHECK_EQ(*trie.get(0, {}, only("cpu")), "cpu");
}

TEST(only_the_entry_whose_guard_holds_is_fetched) {
  const test::Sandbox sandbox;
  const std::string devices[] = {"cpu", "", "g\0pu"s};
  Host host;
  for (const std::string& device : devices) {
    build_for(host, device);
  }
  for (const std::string& device : devices) {
    Host reader;
    CHECK_EQ(*reader.cache.get("key", on(device)), device);
    CHECK_EQ(reader.deserialized.load(), 1);
  }
}

TEST(no_guard_holds_for_a_request_that_has_no_judge_or_whose_judge_throws) {
  const test::Sandbox sandbox;
  Host host;
  build_for(host, "cpu");
  kiln::Request throwing;
  throwing.guard = [](std::string_view /*guard*/) -> bool { throw std::runtime_error("no such device"); };
  CHECK(!host.cache.get("key", throwing));
  CHECK_EQ(host.get("key", KILN_REQUEST_CHECK_ON_LOAD), kAbsent);
  CHECK(host.cache.get("key", on("cpu")));
}

TEST(a_background_lookup_refuses_a_guard_also_when_it_would_hit) {
  const test::Sandbox sandbox;
  Host host;
  build_for(host, "cpu");
  const auto look_up = [&] { (void)kiln::try_get_or_create(host.cache, "key", [] { return ""s; }, on("cpu")); };
  CHECK_CONTAINS(test::refusal_of(look_up), "guard");
}

TEST(threads_that_want_different_variants_each_get_their_own) {
  const test::Sandbox sandbox;
  Host host;
  test::Latch start(6);
  test::Threads(6, [&](int index) {
    start.arrive_and_wait();
    build_for(host, "gpu" + std::to_string(index % 3));
  }).join();
  for (const char* device : {"gpu0", "gpu1", "gpu2"}) {
    CHECK(Host().cache.get("key", on(device)));
  }
}
