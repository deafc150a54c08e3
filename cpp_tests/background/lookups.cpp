// Lookups that never block. Each held-up store or build opens only after the call has returned.
#include <filesystem>
#include <future>
#include <stdexcept>

#include "shelf.hpp"

using namespace test;

namespace {

auto making(const char* value) {
  return [value] { return std::string(value); };
}

auto after(const Latch& latch, const char* value) {
  return [&latch, value] { return latch.wait(), std::string(value); };
}

kiln::Options with_threads(std::uint64_t count) {
  kiln::Options options = identity();
  options.max_threads = count;
  return options;
}

}  // namespace

TEST(a_lookup_returns_while_its_store_is_silent_and_a_later_one_hits) {
  Shelf shelf;
  Host(shelf.store()).build("k", "stored");
  Latch answers;
  shelf.before_get = [&](kiln::StoreCall) { answers.wait(); };
  Host host(shelf.store());
  kiln::Started<const std::string> started = kiln::get_or_start(host.cache, "k", making("built"));
  CHECK(!started.ref);
  answers.count_down();
  CHECK_EQ(*started.future.get(), "stored");
  started = kiln::get_or_start(host.cache, "k", making("built"));
  CHECK(started.ref && !started.future.valid());
}

TEST(callers_that_wait_and_callers_that_do_not_share_one_build_and_one_thread) {
  Latch began;
  Latch ends;
  std::atomic<int> tasks{0};
  std::vector<std::future<void>> threads;
  kiln::Options options = identity();
  options.executor = [&](const std::function<void()>& task) {
    ++tasks;
    threads.push_back(std::async(std::launch::async, task));
  };
  Host host(options);
  auto first = kiln::get_or_start(host.cache, "k", [&] { return began.count_down(), after(ends, "first")(); });
  began.wait();
  for (int step = 0; step < 1000; ++step) {
    CHECK(!kiln::try_get_or_create(host.cache, "k", making("polled")));
  }
  auto last = kiln::get_or_start(host.cache, "k", making("last"));
  const Threads waiter([&] { CHECK_EQ(host.build("k", "waited"), "first"); });
  await([&] { return host.stats().waits == 1; });
  ends.count_down();
  CHECK_EQ(*first.future.get() + *last.future.get(), "firstfirst");
  CHECK_EQ(host.stats().builds, 1);
  CHECK_EQ(tasks.load(), 1);
}

TEST(a_lookup_in_the_background_joins_a_build_in_the_foreground) {
  Host host(identity());
  Ticket ticket = host.start("k");
  auto started = kiln::get_or_start(host.cache, "k", making("second"));
  await([&] { return host.stats().waits == 1; });
  ticket.publish("first");
  CHECK_EQ(*started.future.get(), "first");
  CHECK(host.stats().wait_ns > 0);
}

TEST(no_more_than_max_threads_build_at_once_and_none_is_left_afterwards) {
  const auto threads = [] { return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}); };
  on_another_thread([] {});  // A sanitizer starts a thread of its own with the first.
  Host host(with_threads(3));
  const auto before = threads();
  std::atomic<int> building{0};
  Latch ends;
  for (int key = 0; key < 50; ++key) {
    CHECK(!kiln::try_get_or_create(host.cache, std::to_string(key), [&] { return ++building, after(ends, "v")(); }));
  }
  await([&] { return building == 3; });
  CHECK_EQ(status_of([&] { host.cache.flush({0, std::chrono::milliseconds(20)}); }), KILN_TIMEOUT);
  CHECK_EQ(building.load(), 3);
  ends.count_down();
  host.cache.flush();
  CHECK_EQ(host.stats().builds, 50);
  await([&] { return threads() <= before; });
}

TEST(a_builders_exception_reaches_its_future_and_its_message_the_others) {
  Host host(identity());
  Latch ends;
  auto own = kiln::get_or_start(host.cache, "k",
                                [&]() -> std::string { return ends.wait(), throw std::range_error("no"), ""; });
  auto other = kiln::get_or_start(host.cache, "k", making("unused"));
  ends.count_down();
  host.cache.flush();  // So that this thread frees the exceptions: ThreadSanitizer misses libstdc++'s count of them.
  try {
    own.future.get();
    CHECK(false);
  } catch (const std::range_error&) {
    CHECK_EQ(status_of([&] { other.future.get(); }), KILN_BUILD_FAILED);
  }
  CHECK_EQ(*kiln::get_or_start(host.cache, "k", making("later")).future.get(), "later");
}

TEST(after_an_erase_or_a_clear_no_later_caller_gets_the_older_build) {
  for (const bool erases : {true, false}) {
    Host host(identity());
    Latch began;
    Latch ends;
    auto older = kiln::get_or_start(host.cache, "k", [&] { return began.count_down(), after(ends, "older")(); });
    began.wait();
    erases ? host.cache.erase("k") : host.cache.clear();
    CHECK_EQ(*kiln::get_or_start(host.cache, "k", making("newer")).future.get(), "newer");
    ends.count_down();
    CHECK_EQ(*older.future.get(), "older");
    CHECK_EQ(host.get("k"), "newer");
  }
}

TEST(freeing_a_cache_cancels_what_is_queued_and_waits_for_what_is_building) {
  Host host(with_threads(1));
  Latch began;
  Latch ends;
  auto building = kiln::get_or_start(host.cache, "a", [&] { return began.count_down(), after(ends, "built")(); });
  const std::shared_future queued = kiln::get_or_start(host.cache, "b", making("never")).future.share();
  began.wait();
  const Threads opener([&, queued] {
    queued.wait();
    ends.count_down();
  });
  host.cache = Cache();
  CHECK_EQ(status_of([&] { queued.get(); }), KILN_CANCELLED);
  CHECK(building.future.wait_for(std::chrono::seconds(0)) == std::future_status::ready);
  CHECK_EQ(*building.future.get(), "built");
}

TEST(freeing_a_cache_ends_a_wait_in_the_background) {
  Host host(identity());
  const Ticket ticket = host.start("k");
  auto started = kiln::get_or_start(host.cache, "k", making("never"));
  await([&] { return host.stats().waits == 1; });
  host.cache = Cache();
  CHECK_EQ(status_of([&] { started.future.get(); }), KILN_CANCELLED);
}

TEST(an_executor_that_refuses_fails_the_lookup_and_nothing_else) {
  kiln::Options options = identity();
  options.executor = [](const std::function<void()>&) { throw std::runtime_error("shut down"); };
  Host host(options);
  CHECK_EQ(status_of([&] { kiln::get_or_start(host.cache, "k", making("v")).future.get(); }), KILN_LIMIT_EXCEEDED);
  CHECK_EQ(host.cache.flush(), KILN_OK);
  CHECK_EQ(host.build("k", "v"), "v");
}

TEST(a_builder_that_flushes_its_own_cache_gets_a_cycle) {
  Host host(identity());
  auto started = kiln::get_or_start(host.cache, "k", [&] { return host.cache.flush(), std::string("v"); });
  host.cache.flush();
  CHECK_EQ(status_of([&] { started.future.get(); }), KILN_CYCLE);
}

#ifndef __SANITIZE_THREAD__  // It allows no new thread after such a fork.
TEST(the_child_of_a_fork_starts_threads_of_its_own_and_leaves_the_parents_work) {
  Host host(with_threads(1));
  Latch began;
  Latch ends;
  auto running = kiln::get_or_start(host.cache, "a", [&] { return began.count_down(), after(ends, "parent")(); });
  auto queued = kiln::get_or_start(host.cache, "b", making("parent"));
  began.wait();
  const auto child = [&] {
    host.cache.flush();
    CHECK_EQ(*kiln::get_or_start(host.cache, "a", making("child")).future.get(), "child");
    CHECK_EQ(*kiln::get_or_start(host.cache, "b", making("child")).future.get(), "child");
  };
  CHECK_EQ(in_child_process(child), 0);
  ends.count_down();
  CHECK_EQ(*running.future.get() + *queued.future.get(), "parentparent");
}
#endif

TEST(a_jobs_context_is_freed_once_whatever_the_outcome) {
  Host host(identity());
  host.build("there", "v");
  struct Calls {
    std::atomic<int> missed{0};
    std::atomic<int> freed{0};
  } calls;
  const kiln_job job{sizeof job, &calls, nullptr,
                     [](void* context, kiln_status status, const kiln_ref*) {
                       static_cast<Calls*>(context)->missed += status == KILN_MISS ? 1 : 100;
                     },
                     [](void* context) { ++static_cast<Calls*>(context)->freed; }};
  kiln_ref ref;
  CHECK_EQ(kiln_cache_get_or_start(nullptr, "k", 1, nullptr, &job, &ref), KILN_INVALID_ARGUMENT);
  CHECK_EQ(kiln_cache_get_or_start(host.cache.handle(), "k", 1, nullptr, &job, nullptr), KILN_INVALID_ARGUMENT);
  CHECK_EQ(kiln_cache_get_or_start(host.cache.handle(), "k", 1, nullptr, &job, &ref), KILN_MISS);
  CHECK_EQ(kiln_cache_get_or_start(host.cache.handle(), "there", 5, nullptr, &job, &ref), KILN_OK);
  kiln_ref_release(&ref);
  host.cache.flush();
  CHECK_EQ(calls.missed.load(), 1);
  CHECK_EQ(calls.freed.load(), 4);
}
