// Calls that land during a load, a build or a pending store write.
#include "host.hpp"

using namespace test;

namespace {

/// Holds the first call of a hook until it is resumed.
struct Pause {
  explicit Pause(std::function<bool(std::string_view)>& hook) {
    hook = [this](std::string_view) {
      if (!reached.is_open()) {
        reached.count_down();
        resume.wait();
      }
      return true;
    };
  }

  Latch reached;
  Latch resume;
};

/// A call that makes the value "old" of the key "k" out of date, and what every caller must get from then on.
struct Change {
  void (*apply)(Host&);
  const char* outcome;
};

constexpr Change kErase{[](Host& host) { host.cache.erase("k"); }, kAbsent};
constexpr Change kClear{[](Host& host) { host.cache.clear(KILN_CLEAR_MEMORY | KILN_CLEAR_STORES); }, kAbsent};
constexpr Change kRefresh{[](Host& host) { host.build("k", "new", KILN_REQUEST_REFRESH); }, "new"};
constexpr Change kReplace{[](Host& host) { host.cache.put("k", "new", {KILN_REQUEST_REFRESH}); }, "new"};
constexpr Change kPut{[](Host& host) { host.cache.put("k", "new"); }, "new"};

void check_outcome(Host& host, const Change& change) {
  CHECK_EQ(host.get("k"), change.outcome);
  CHECK_EQ(Host().get("k"), change.outcome);
}

void during_a_build(const Change& change) {
  const Sandbox sandbox;
  Host host;
  Ticket ticket = host.start("k");
  change.apply(host);
  ticket.publish("old");
  check_outcome(host, change);
}

void during_a_write(const Change& change) {
  const Sandbox sandbox;
  Host host;
  Pause pause(host.on_serialize);
  Threads builder([&] { CHECK_EQ(host.build("k", "old"), "old"); });
  pause.reached.wait();
  change.apply(host);
  pause.resume.count_down();
  builder.join();
  check_outcome(host, change);
}

void during_a_load(const Change& change) {
  const Sandbox sandbox;
  Host("behind").build("k", "old");
  Host host;
  host.cache.attach(kiln::Store("behind"));  // The load would also fill the first store.
  Pause pause(host.on_deserialize);
  Threads loader([&] { host.get("k"); });
  pause.reached.wait();
  change.apply(host);
  pause.resume.count_down();
  loader.join();
  check_outcome(host, change);
}

}  // namespace

TEST(an_erase_during_a_build_wins) { during_a_build(kErase); }
TEST(a_clear_during_a_build_wins) { during_a_build(kClear); }
TEST(a_refresh_during_a_build_wins) { during_a_build(kRefresh); }
TEST(a_put_during_a_build_wins) { during_a_build(kPut); }

TEST(an_erase_during_a_write_wins) { during_a_write(kErase); }
TEST(a_clear_during_a_write_wins) { during_a_write(kClear); }
TEST(a_refresh_during_a_write_wins) { during_a_write(kRefresh); }
TEST(a_refreshing_put_during_a_write_wins) { during_a_write(kReplace); }
TEST(a_plain_put_during_a_write_changes_nothing) { during_a_write({kPut.apply, "old"}); }
TEST(a_rejection_during_a_write_wins) {
  during_a_write({[](Host& host) { host.cache.reject(host.cache.get("k")); }, kAbsent});
}

TEST(an_erase_during_a_load_wins) { during_a_load(kErase); }
TEST(a_clear_during_a_load_wins) { during_a_load(kClear); }
TEST(a_refresh_during_a_load_wins) { during_a_load(kRefresh); }
TEST(a_refreshing_put_during_a_load_wins) { during_a_load(kReplace); }

TEST(a_build_under_which_only_memory_is_cleared_is_stored_but_not_kept) {
  const Sandbox sandbox;
  Host host;
  Ticket ticket = host.start("k");
  host.cache.clear();
  CHECK_EQ(host.get("k"), kAbsent);
  ticket.publish("value");
  CHECK_EQ(host.stats().entries, 0);
  CHECK_EQ(Host().get("k"), "value");
}

TEST(a_clear_of_memory_during_a_write_leaves_the_stores_alone) {
  during_a_write({[](Host& host) { host.cache.clear(); }, "old"});
}

TEST(a_change_after_a_clear_of_memory_still_wins_over_the_build) {
  constexpr Change kBuild{[](Host& host) { host.build("k", "new"); }, "new"};
  for (const Change& change : {kErase, kClear, kRefresh, kPut, kBuild}) {
    const Sandbox sandbox;
    Host host;
    Ticket ticket = host.cache.acquire("k", {KILN_REQUEST_REFRESH | KILN_REQUEST_DETACHED}).ticket;
    host.cache.clear();
    change.apply(host);
    ticket.publish("old");
    check_outcome(host, change);
  }
}

TEST(threads_share_one_load_and_other_keys_do_not_wait_for_it) {
  const Sandbox sandbox;
  Host().build("k", "stored");
  Host().build("other", "stored");
  Host host;
  Pause pause(host.on_deserialize);
  Threads loader([&] { CHECK_EQ(host.get("k"), "stored"); });
  pause.reached.wait();
  Threads others(9, [&](int index) {
    const std::uint32_t flags = index % 3 == 1 ? KILN_REQUEST_NO_WAIT : 0;
    CHECK_EQ(index % 3 == 0 ? host.get("k") : host.build("k", "built", flags), "stored");
  });
  await([&] { return host.stats().waits == 9; });
  CHECK_EQ(host.get("other"), "stored");
  pause.resume.count_down();
  loader.join();
  others.join();
  CHECK_EQ(host.deserialized.load(), 2);
  CHECK_EQ(host.stats().store_hits, 2);
  CHECK_EQ(host.stats().hits, 9);
}

TEST(a_caller_that_joined_a_failing_load_builds) {
  const Sandbox sandbox;
  Host().build("k", "stored");
  Host host;
  Latch loading;
  host.on_deserialize = [&](std::string_view) {
    loading.count_down();
    await([&] { return host.stats().waits > 0; });
    return false;
  };
  const Threads loader([&] { CHECK(host.get("k") != "stored"); });
  loading.wait();
  CHECK_EQ(host.build("k", "built"), "built");
  CHECK_EQ(host.deserialized.load(), 1);
}

TEST(get_does_not_wait_for_a_build) {
  const Sandbox sandbox;
  Host host;
  const Ticket ticket = host.start("k");
  CHECK_EQ(host.get("k"), kAbsent);
}

TEST(waiters_are_served_before_the_store_is_written) {
  const Sandbox sandbox;
  Host host;
  Latch served;
  host.on_serialize = [&](std::string_view) {
    served.wait();
    return true;
  };
  Ticket ticket = host.start("k");
  const Threads waiter([&] {
    CHECK_EQ(host.build("k", "other"), "value");
    served.count_down();
  });
  await([&] { return host.stats().waits == 1; });
  ticket.publish("value");
  CHECK_EQ(entries_in("store"), 1);
}

TEST(hooks_may_use_their_cache) {
  const Sandbox sandbox;
  Host host;
  host.on_serialize = [&](std::string_view value) { return value == "part" || host.build("part", "part") == "part"; };
  host.on_deserialize = [&](std::string_view value) { return value == "part" || host.get("part") == "part"; };
  host.build("whole", "whole");
  host.cache.clear();
  CHECK_EQ(host.get("whole"), "whole");
  CHECK_EQ(host.stats().store_hits, 2);
}
