// Entries that are intact and do not work.
#include <stdexcept>

#include "host.hpp"

using namespace test;

TEST(a_rejected_value_leaves_memory_and_the_store_and_is_rebuilt_once) {
  const Sandbox sandbox;
  Host().build("k", "bad");
  Host host;
  const Ref bad = host.cache.get("k");
  CHECK_EQ(host.cache.reject(bad), KILN_OK);
  CHECK_EQ(*bad, "bad");
  CHECK_EQ(entries_in("store"), 0);
  CHECK_EQ(host.stats().store_rejections, 1);

  CHECK_EQ(host.build("k", "good"), "good");
  host.cache.reject(bad);  // as a slower thread would
  CHECK_EQ(host.get("k", KILN_REQUEST_PROBE), "good");
  host.cache.clear();
  CHECK_EQ(host.get("k"), "good");
}

TEST(a_value_that_was_built_here_can_be_rejected) {
  const Sandbox sandbox;
  Host host;
  host.cache.reject(host.cache.put("k", "bad"));
  CHECK_EQ(host.get("k"), kAbsent);
  CHECK_EQ(entries_in("store"), 0);

  Host storeless(identity());
  storeless.cache.reject(storeless.cache.put("k", "bad"));
  CHECK_EQ(storeless.get("k"), kAbsent);
  CHECK_EQ(storeless.stats().store_rejections, 0);
}

TEST(only_the_rejected_version_is_removed) {
  const Sandbox sandbox;
  Host().build("k", "bad");
  Host host;
  const Ref bad = host.cache.get("k");
  Host().build("k", "good", KILN_REQUEST_REFRESH);
  host.cache.reject(bad);
  CHECK_EQ(host.get("k"), "good");
}

TEST(a_read_only_copy_does_not_bring_a_rejected_value_back) {
  const Sandbox sandbox;
  Host("prebuilt").build("k", "bad");
  Host host;
  host.cache.attach(read_only("prebuilt"));
  host.cache.reject(host.cache.get("k"));
  CHECK_EQ(entries_in("store"), 0);
  host.cache.clear();
  CHECK_EQ(host.get("k"), kAbsent);
  CHECK_EQ(host.deserialized.load(), 1);
  CHECK_EQ(Host(read_only("prebuilt")).get("k"), "bad");
}

TEST(an_entry_that_does_not_deserialize_is_replaced) {
  const Sandbox sandbox;
  Host().build("throws", "throws");
  Host().build("fails", "fails");
  Log log;
  Host host;
  host.on_deserialize = [](std::string_view bytes) {
    return bytes == "throws" ? throw std::runtime_error("unknown opcode") : false;
  };
  for (const char* key : {"throws", "fails"}) {
    CHECK_EQ(host.build(key, "good"), "good");
    CHECK_EQ(Host().get(key), "good");
  }
  CHECK_EQ(host.stats().store_rejections, 2);
  CHECK_EQ(log.warnings.size(), 1);
  CHECK_CONTAINS(log.warnings[0], "unknown opcode");
}

TEST(a_reader_that_cannot_load_an_entry_leaves_it_for_the_others) {
  const Sandbox sandbox;
  Host().build("k", "an hour of compiling");
  const Log log;
  Host host;
  host.on_deserialize = [](std::string_view) -> bool { throw std::bad_alloc(); };
  CHECK_EQ(host.get("k"), kAbsent);
  host.start("k").fail("out of memory again");
  host.start("k");
  CHECK_EQ(Host().get("k"), "an hour of compiling");
  CHECK_EQ(host.deserialized.load(), 1);
}

TEST(a_newer_entry_from_a_later_store_replaces_one_that_does_not_deserialize) {
  const Sandbox sandbox;
  Host().build("k", "bad");
  Host("behind").build("k", "good");
  Host host;
  host.cache.attach(kiln::Store("behind"));
  host.on_deserialize = [](std::string_view bytes) { return bytes == "good"; };
  CHECK_EQ(host.get("k"), "good");
  CHECK_EQ(Host().get("k"), "good");
}

TEST(a_later_store_serves_where_an_earlier_entry_does_not_deserialize) {
  const Sandbox sandbox;
  Host("prebuilt").build("k", "bad");
  Host().build("k", "good");
  Host host(read_only("prebuilt"));
  host.cache.attach(kiln::Store("store"));
  host.on_deserialize = [](std::string_view bytes) { return bytes == "good"; };
  CHECK_EQ(host.get("k"), "good");
  host.cache.clear();
  CHECK_EQ(host.get("k"), "good");
  CHECK_EQ(host.deserialized.load(), 3);
}

TEST(a_ref_that_is_empty_or_of_another_cache_is_refused) {
  const Sandbox sandbox;
  Host host;
  host.build("k", "mine");
  Host other(identity());
  CHECK_CONTAINS(refusal_of([&] { host.cache.reject(Ref()); }), "ref");
  CHECK_CONTAINS(refusal_of([&] { host.cache.reject(other.cache.put("k", "theirs")); }), "cache");
  CHECK_EQ(kiln_cache_reject(host.cache.handle(), nullptr), KILN_INVALID_ARGUMENT);
  CHECK_EQ(host.get("k"), "mine");
}
