// Uploads in the background.
#include <future>

#include "../store_faults/processes.hpp"
#include "shelf.hpp"

using namespace test;

namespace {

kiln::Options behind(std::uint64_t bytes = 1 << 20) {
  kiln::Options options = identity();
  options.write_behind_bytes = bytes;
  options.max_threads = 1;
  return options;
}

/// Leaves each task to the case.
struct ManualExecutor {
  kiln::Options options() {
    kiln::Options options = behind();
    options.executor = [this](const std::function<void()>& task) { tasks.push_back(task); };
    return options;
  }

  std::vector<std::function<void()>> tasks;
};

}  // namespace

TEST(the_builder_has_its_value_before_the_upload_and_flush_waits_for_that) {
  Shelf shelf;
  Latch uploads;
  shelf.before_put = [&] { uploads.wait(); };
  Host host(shelf.store(), behind());
  CHECK_EQ(host.build("k", "value"), "value");
  CHECK_EQ(status_of([&] { host.cache.flush({0, std::chrono::milliseconds(20)}); }), KILN_TIMEOUT);
  CHECK_EQ(status_of([&] { host.cache.flush({0, {}, [] { return true; }}); }), KILN_CANCELLED);
  uploads.count_down();
  host.cache.flush();
  CHECK_EQ(Host(shelf.store()).get("k"), "value");
  CHECK_EQ(host.serialized.load(), 1);
}

TEST(past_the_cap_the_builder_uploads_itself) {
  Shelf shelf;
  Latch uploads;
  const std::thread::id builder = std::this_thread::get_id();
  shelf.before_put = [&] { std::this_thread::get_id() == builder ? void() : uploads.wait(); };
  Host host(shelf.store(), behind(3000));
  host.build("queued", std::string(2000, 'a'));
  host.build("over", std::string(2000, 'b'));
  CHECK_EQ(host.stats().store_writes, 1);
  uploads.count_down();
  host.cache.flush();
  CHECK_EQ(host.stats().store_writes, 2);
}

TEST(the_claim_is_held_until_the_entry_is_there) {
  const Sandbox sandbox;
  auto& is_queued = shared<Latch>();
  auto& peer_waits = shared<Latch>();
  Processes builder([&] {
    ManualExecutor executor;
    Host host("store", executor.options());
    host.build("k", "first");
    is_queued.count_down();
    peer_waits.wait();
    executor.tasks.at(0)();
  });
  is_queued.wait();
  Host host;
  const Threads watcher([&] {
    await([&] { return host.stats().peer_waits == 1; });
    peer_waits.count_down();
  });
  CHECK_EQ(host.build("k", "second"), "first");
}

TEST(a_process_that_is_killed_with_a_queued_write_costs_its_peer_one_build) {
  const Sandbox sandbox;
  auto& is_queued = shared<Latch>();
  Processes builder([&] {
    ManualExecutor executor;
    Host host("store", executor.options());
    host.build("k", "first");
    is_queued.count_down();
    hang();
  });
  is_queued.wait();
  builder.kill();
  CHECK_EQ(Host().build("k", "second"), "second");
  CHECK_EQ(Host().get("k"), "second");
}

TEST(an_erase_a_clear_a_rejection_and_a_refresh_each_win_over_a_queued_write) {
  const Sandbox sandbox;
  const std::pair<std::function<void(Host&)>, const char*> changes[] = {
      {[](Host& host) { host.cache.erase("k"); }, kAbsent},
      {[](Host& host) { host.cache.clear(KILN_CLEAR_MEMORY | KILN_CLEAR_STORES); }, kAbsent},
      {[](Host& host) { host.cache.reject(host.cache.get("k")); }, kAbsent},
      {[](Host& host) { host.build("k", "newer", KILN_REQUEST_REFRESH); }, "newer"}};
  for (const auto& [change, expected] : changes) {
    ManualExecutor executor;
    Host host("store", executor.options());
    host.build("k", "older");
    change(host);
    CHECK_EQ(host.get("k"), expected);
    executor.tasks.at(0)();
    CHECK_EQ(Host().get("k"), expected);
  }
}

TEST(freeing_the_cache_writes_what_is_queued_even_if_the_executor_has_stopped) {
  const Sandbox sandbox;
  ManualExecutor executor;
  Host("store", executor.options()).build("k", "value");
  CHECK_EQ(Host().get("k"), "value");
  executor.tasks.at(0)();
}

TEST(the_child_of_a_fork_leaves_a_queued_write_to_its_parent) {
  const Sandbox sandbox;
  ManualExecutor executor;
  Host host("store", executor.options());
  host.build("k", "value");
  CHECK_EQ(in_child_process([&] { executor.tasks.at(0)(), host.cache.flush(), host.cache = Cache(); }), 0);
  CHECK_EQ(entries_in("store"), 0);
  executor.tasks.at(0)();
  CHECK_EQ(Host().get("k"), "value");
}
