// One process builds a key and the others wait for it, for no longer than it makes sense.
#include <cerrno>

#include "host.hpp"

using namespace test;

namespace {

constexpr int kWaiters = 6;

/// Another process, which is in the middle of building "k" from now until it is told to finish.
struct Builder {
  explicit Builder(const Scratch& dir)
      : process([&] {
          const auto build = [&] {
            started.count_down();
            may_finish.wait();
          };
          CHECK(Host(dir.store).build("k", build));
        }) {
    started.wait();
  }

  void finish() {
    may_finish.count_down();
    process.join();
  }

  Latch& started = shared<Latch>();
  Latch& may_finish = shared<Latch>();
  Processes process;
};

/// Runs `first` in one process and `others` in kWaiters more. `first` is to call its second argument while it builds
/// "k", which returns once all the others wait for that build.
void with_waiters(const Scratch& dir, const std::function<void(Host&, const std::function<void()>&)>& first,
                  const std::function<void(Host&)>& others) {
  auto& claimed = shared<Latch>();
  auto& waiting = shared<Latch>(kWaiters);
  const Processes waiters(kWaiters, [&](int /*index*/) {
    Host host(dir.store);
    announce_wait(host, waiting);
    claimed.wait();
    others(host);
    CHECK_EQ(host.stats().peer_waits, 1);
  });
  Host host(dir.store);
  first(host, [&] {
    claimed.count_down();
    waiting.wait();
  });
}

void fail_to_build(Host& host, const std::function<void()>& during) {
  const auto builder = [&]() -> kiln_status {
    during();
    return KILN_BUILD_FAILED;
  };
  CHECK_EQ(host.try_build("k", builder), KILN_BUILD_FAILED);
}

Fault disk_is_full(const Call& call) { return {call.op == Op::kWrite ? ENOSPC : 0}; }

}  // namespace

TEST(sixteen_processes_on_one_cold_key_build_once) {
  const Scratch dir;
  auto& start = shared<Latch>(16);
  auto& waiting = shared<Latch>(15);
  auto& builds = shared<Counter>();
  Processes(16, [&](int /*index*/) {
    start.arrive_and_wait();
    Host host(dir.store);
    announce_wait(host, waiting);
    const bool built = host.build("k", [&] {
      CHECK_EQ(++builds, 1);
      waiting.wait();
    });
    const kiln_stats stats = host.stats();
    CHECK_EQ(stats.misses, built ? 1 : 0);
    CHECK_EQ(stats.store_writes, built ? 1 : 0);
    CHECK_EQ(stats.peer_waits, built ? 0 : 1);
    CHECK_EQ(stats.hits + stats.store_hits, built ? 0 : 1);
    CHECK_EQ(stats.store_errors, 0);
  }).join();
  CHECK_EQ(builds.load(), 1);
}

TEST(processes_that_race_through_many_keys_build_each_once) {
  const Scratch dir;
  auto& start = shared<Latch>(8);
  auto& builds = shared<Counter>();
  Processes(8, [&](int /*index*/) {
    start.arrive_and_wait();
    Host host(dir.store);
    for (int key = 0; key < 200; ++key) {
      host.build(numbered(key), [&] { ++builds; });
    }
  }).join();
  CHECK_EQ(builds.load(), 200);
}

TEST(a_claim_holds_up_neither_another_key_nor_a_get) {
  const Scratch dir;
  Builder builder(dir);
  Host host(dir.store);
  CHECK(host.build("another"));
  CHECK(!host.has("k"));
  CHECK_EQ(host.stats().peer_waits, 0);
  builder.finish();
}

TEST(one_waiter_takes_over_from_a_builder_that_is_killed) {
  const Scratch dir;
  Builder builder(dir);
  auto& waiting = shared<Latch>(kWaiters);
  auto& builds = shared<Counter>();
  Processes waiters(kWaiters, [&](int /*index*/) {
    Host host(dir.store);
    announce_wait(host, waiting);
    host.build("k", [&] { ++builds; });
  });
  waiting.wait();
  CHECK_EQ(builds.load(), 0);
  builder.process.kill();
  waiters.join();
  CHECK_EQ(builds.load(), 1);
}

TEST(waiters_give_up_on_a_stopped_builder_after_peer_wait_ms) {
  const Scratch dir;
  Builder builder(dir);
  builder.process.stop();
  auto& all_building = shared<Latch>(kWaiters);
  Processes(kWaiters, [&](int /*index*/) {
    const int& warnings = count_warnings();
    Settings impatient;
    impatient.peer_wait_ms = 30;
    Host host(dir.store, impatient);
    CHECK(host.build("k", [&] { all_building.arrive_and_wait(); }));
    CHECK_EQ(host.stats().peer_waits, 1);
    CHECK_EQ(warnings, 1);
  }).join();
  CHECK(Host(dir.store).has("k"));
  builder.process.resume();
  builder.finish();
  CHECK(Host(dir.store).has("k"));
}

// In the next three, waiters that built one after another would never pass the barrier.
TEST(waiters_build_all_at_once_when_the_builder_cannot_serialize) {
  const Scratch dir;
  auto& all_building = shared<Latch>(kWaiters);
  const auto build = [](Host& host, const std::function<void()>& during) {
    count_warnings();
    host.can_serialize = false;
    CHECK(host.build("k", during));
    CHECK_EQ(host.stats().store_errors, 1);
  };
  with_waiters(dir, build, [&](Host& host) { build(host, [&] { all_building.arrive_and_wait(); }); });
  CHECK(dir.entries().empty());
}

TEST(waiters_build_all_at_once_when_the_disk_is_full) {
  const Scratch dir;
  auto& all_building = shared<Latch>(kWaiters);
  const auto build = [](Host& host, const std::function<void()>& during) {
    count_warnings();
    const Intercept intercept(disk_is_full);
    CHECK(host.build("k", during));
    CHECK(host.stats().store_errors >= 1);
  };
  with_waiters(dir, build, [&](Host& host) { build(host, [&] { all_building.arrive_and_wait(); }); });
  CHECK(dir.entries().empty());
  CHECK(dir.files(".tmp").empty());
}

TEST(waiters_build_all_at_once_when_the_one_that_took_over_fails_too) {
  const Scratch dir;
  auto& attempts = shared<Counter>();
  auto& rest_building = shared<Latch>(kWaiters - 1);
  with_waiters(dir, fail_to_build, [&](Host& host) {
    fail_to_build(host, [&] {
      if (++attempts > 1) {
        rest_building.arrive_and_wait();
      }
    });
  });
  CHECK(Host(dir.store).build("k"));
  CHECK(Host(dir.store).has("k"));
}

TEST(one_waiter_takes_over_from_a_build_that_fails) {
  const Scratch dir;
  auto& builds = shared<Counter>();
  with_waiters(dir, fail_to_build, [&](Host& host) { host.build("k", [&] { ++builds; }); });
  CHECK_EQ(builds.load(), 1);
}

TEST(without_locks_a_process_builds_at_once_and_counts_it) {
  const int& warnings = count_warnings();
  for (const int error : {ENOLCK, ENOSYS, EOPNOTSUPP}) {
    const Scratch dir;
    Builder builder(dir);
    const int warnings_before = warnings;
    int refused = 0;
    {
      const Intercept no_locks([&](const Call& call) {
        refused += call.op == Op::kLock ? 1 : 0;
        return Fault{call.op == Op::kLock ? error : 0};
      });
      Host host(dir.store);
      CHECK(host.build("k"));
      CHECK(host.build("another"));
      CHECK_EQ(host.stats().peer_waits, 0);
      CHECK_EQ(host.stats().store_writes, 2);
      CHECK(host.stats().store_errors >= 2);
    }
    CHECK(refused >= 2);
    CHECK_EQ(warnings - warnings_before, 1);
    CHECK(Host(dir.store).has("k"));
    builder.finish();
  }
}

TEST(with_no_peer_wait_every_rank_reaches_a_barrier_inside_the_build) {
  const Scratch dir;
  auto& barrier = shared<Latch>(8);
  Processes(8, [&](int /*index*/) {
    Host host(dir.store);
    host.request.flags = KILN_REQUEST_NO_PEER_WAIT;
    CHECK(host.build("k", [&] { barrier.arrive_and_wait(); }));
    CHECK_EQ(host.stats().peer_waits, 0);
    CHECK_EQ(host.stats().store_errors, 0);
  }).join();
  CHECK(Host(dir.store).has("k"));
  CHECK(dir.files(".tmp").empty());
}

TEST(a_timeout_no_wait_and_cancellation_each_end_the_wait_for_a_peer) {
  const Scratch dir;
  Builder builder(dir);
  Host host(dir.store);
  const auto must_not_build = []() -> kiln_status { fail(__FILE__, __LINE__, "built a key that a peer has claimed"); };

  host.request.timeout_ms = 20;
  CHECK_EQ(host.try_build("k", must_not_build), KILN_TIMEOUT);
  host.request.timeout_ms = 0;

  host.request.flags = KILN_REQUEST_NO_WAIT;
  CHECK_EQ(host.try_build("k", must_not_build), KILN_TIMEOUT);
  host.request.flags = 0;

  host.while_waiting = [polls = 0]() mutable { return ++polls == 3; };
  CHECK_EQ(host.try_build("k", must_not_build), KILN_CANCELLED);
  CHECK_EQ(host.stats().misses, 3);

  builder.finish();
  CHECK(!host.build("k"));
}

TEST(a_process_never_waits_for_its_own_claim) {
  const Scratch dir;
  Host outer(dir.store);
  Host inner(dir.store);
  CHECK(outer.build("k", [&] { CHECK(inner.build("k")); }));
  CHECK_EQ(inner.stats().peer_waits, 0);
}

TEST(a_child_forked_in_a_build_neither_waits_for_the_claim_nor_releases_it) {
  const Scratch dir;
  auto& builds = shared<Counter>();
  const auto fork_while_building = [&](Host& host, const std::function<void()>& let_others_wait) {
    CHECK(host.build("k", [&] {
      Processes([&] {
        host.can_serialize = false;  // So that the others find no entry, and depend on the claim.
        count_warnings();
        CHECK(host.build("k"));
        CHECK_EQ(host.stats().peer_waits, 0);
      }).join();
      let_others_wait();
    }));
  };
  with_waiters(dir, fork_while_building, [&](Host& host) { host.build("k", [&] { CHECK_EQ(++builds, 0); }); });
}

TEST(a_child_forked_in_a_build_does_not_keep_the_claim_of_its_dead_parent) {
  const Scratch dir;
  auto& forked = shared<Latch>();
  auto& taken_over = shared<Latch>();
  Processes parent([&] {
    Host(dir.store).build("k", [&] {
      // Unlike one of Processes, this child outlives its parent.
      in_child_process([&] {
        forked.count_down();
        taken_over.wait();
      });
    });
  });
  forked.wait();
  parent.kill();
  Host host(dir.store);
  host.request.flags = KILN_REQUEST_NO_WAIT;
  CHECK(host.build("k"));
  taken_over.count_down();
}

TEST(a_long_wait_for_a_peer_says_once_what_is_awaited) {
  const Scratch dir;
  auto& building = shared<Latch>();
  auto& told = shared<Latch>();
  const Processes builder([&] {
    Host(dir.store).build("matmul", [&] {
      building.count_down();
      told.wait();
    });
  });
  building.wait();
  std::vector<std::string> messages;
  const auto handler = [](void* context, std::uint32_t /*level*/, const char* message) {
    static_cast<decltype(messages)*>(context)->emplace_back(message);
  };
  kiln_set_log_handler(handler, &messages, nullptr);
  Settings settings;
  settings.peer_wait_ms = 60000;
  Host host(dir.store, settings);
  host.while_waiting = [&, polls = 0]() mutable {
    if (!messages.empty() && ++polls == 5) {
      told.count_down();
    }
    return false;
  };
  CHECK(!host.build("matmul"));
  kiln_set_log_handler(nullptr, nullptr, nullptr);
  CHECK_EQ(messages.size(), 1);
  CHECK_CONTAINS(messages[0], "another process to build \"matmul\"");
}
