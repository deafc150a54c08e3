// How long values live, and what a hit costs the heap.
#include <mutex>
#include <random>
#include <utility>

#include "support/fixture.hpp"
#include "support/heap.hpp"

using namespace test;

TEST(a_value_dies_with_its_last_ref_however_it_left_the_cache) {
  Fixture f(1);
  Ref evicted = f.put("evicted", 1);
  Ref erased = f.build("erased", 2);
  f.cache.erase("erased");
  f.put("cleared", 3);
  Ref cleared = f.cache.get("cleared");
  f.cache.clear();
  f.put("freed", 4);
  Ref freed = f.cache.get("freed");
  f.free_cache();
  int gone = 0;
  for (Ref* ref : {&evicted, &erased, &cleared, &freed}) {
    CHECK_EQ(f.ledger.destroyed.load(), gone);
    CHECK_EQ((*ref)->id, ++gone);
    ref->reset();
    CHECK_EQ(f.ledger.destroyed.load(), gone);
  }
}

TEST(a_clone_outlives_its_original) {
  Fixture f;
  f.put("k", 1);
  Ref original = f.cache.get("k");
  f.cache.clear();
  Ref clone = original;
  original.reset();
  CHECK_EQ(f.ledger.alive(), 1);
  CHECK_EQ(clone->id, 1);
  clone.reset();
  CHECK_EQ(f.ledger.alive(), 0);
}

TEST(refs_outlive_the_threads_that_took_them) {
  Fixture f;
  std::vector<Ref> refs;
  for (int id = 0; id < 100; ++id) {
    f.put(key_of(id), id);
    on_another_thread([&] { refs.push_back(f.cache.get(key_of(id))); });
  }
  f.free_cache();
  for (int id = 99; id >= 0; --id) {
    CHECK_EQ(f.ledger.alive(), id + 1);
    CHECK_EQ(refs.back()->id, id);
    refs.pop_back();
  }
}

TEST(one_thread_may_hold_thousands_of_refs) {
  Fixture f(8);
  std::vector<Ref> refs;
  for (int id = 0; id < 2000; ++id) {
    f.put(key_of(id), id);
    refs.push_back(f.cache.get(key_of(id)));
    refs.push_back(f.cache.get(key_of(id)));
  }
  CHECK_EQ(f.ledger.alive(), 2000);
  on_another_thread([&] { refs.clear(); });
  CHECK_EQ(f.ledger.alive(), 8);
}

// Among so many, a few lookups meet another key's entry under their own tag, and pin it to compare.
TEST(lookups_over_100000_entries_leave_no_other_keys_entry_pinned) {
  constexpr int kEntries = 100'000;
  Fixture f(kEntries);
  for (int id = 0; id < kEntries; ++id) {
    f.put(key_of(id), id);
    CHECK_EQ(f.cache.get(key_of(id))->id, id);
  }
  for (int id = kEntries; id < 5 * kEntries; ++id) CHECK(!f.cache.get(key_of(id)));
  f.cache.clear();
  CHECK_EQ(f.ledger.alive(), 0);
}

TEST(a_thread_local_destructor_may_use_the_cache) {
  struct AtThreadExit {
    ~AtThreadExit() { CHECK_EQ(fixture->build("late", fixture->id_of("k") + 1)->id, 2); }
    Fixture* fixture;
    Ref held;
  };
  Fixture f;
  f.put("k", 1);
  on_another_thread([&] {
    // Made before the thread's first call, so destroyed after the library's own per-thread state.
    thread_local AtThreadExit last{&f, {}};
    last.held = f.cache.get("k");
  });
  f.cache.clear();
  CHECK_EQ(f.ledger.destroyed.load(), 2);
}

TEST(a_ticket_outlives_its_cache) {
  Fixture f;
  Ticket published = f.start("a");
  Ticket failed = f.start("b");
  const Ticket dropped = f.start("c");
  f.free_cache();
  failed.fail("too late");
  CHECK_EQ(published.publish(f.make(1))->id, 1);
  CHECK_EQ(f.ledger.alive(), 0);
}

TEST(readers_writers_and_stats_race_without_a_wrong_or_lost_value) {
  constexpr int kThreads = 6;
  constexpr int kRounds = 20000;
  Fixture f(16);
  std::mutex mutex;
  Ref passed_on;
  std::atomic<std::uint64_t> lookups{0};
  Threads(kThreads, [&](int index) {
    std::minstd_rand random(static_cast<unsigned>(index) + 1);
    for (int round = 0; round < kRounds; ++round) {
      const int id = static_cast<int>(random() % 32);
      const auto choice = random() % 100;
      if (choice < 80) {
        Ref ref = f.build(key_of(id), id, with_flags(choice < 3 ? KILN_REQUEST_REFRESH : 0));
        ++lookups;
        CHECK_EQ(ref->id, id);
        if (choice % 8 == 0) {
          const std::lock_guard<std::mutex> lock(mutex);
          std::swap(ref, passed_on);
        }
      } else if (choice < 88) {
        CHECK_EQ(f.put(key_of(id), id)->id, id);
      } else if (choice < 94) {
        f.cache.erase(key_of(id));
      } else if (choice < 97) {
        CHECK(f.cache.stats().entries <= 16);
      } else if (choice < 99) {
        f.cache.set_max_entries(random() % 17);
      } else {
        f.cache.clear();
      }
    }
  }).join();
  passed_on.reset();
  const kiln_stats stats = f.cache.stats();
  CHECK_EQ(stats.hits + stats.misses, lookups.load());
  CHECK_EQ(stats.entries, f.ledger.alive());
}

TEST(a_cached_key_never_misses_while_the_table_grows) {
  Fixture f;
  f.put("steady", 7);
  Latch grown;
  const Threads readers(2, [&](int /*index*/) {
    while (!grown.is_open()) {
      CHECK_EQ(f.id_of("steady"), 7);
    }
  });
  for (int id = 0; id < 50000; ++id) {
    f.put(key_of(id), id);
  }
  grown.count_down();
}

TEST(the_allocation_counter_sees_the_rust_side) {
  const std::size_t before = allocations();
  kiln_bytes* const bytes = kiln_bytes_new("abc", 3);
  CHECK(allocations() > before);
  kiln_bytes_free(bytes);
}

TEST(a_hit_allocates_nothing) {
  Fixture f;
  const std::vector<std::string> keys = {"", "short", std::string(256, 'x'), std::string(100000, 'y')};
  for (const std::string& key : keys) {
    f.put(key, 1);
    f.id_of(key);
  }
  const kiln::Request request{0, std::chrono::seconds(1), [] { return false; }};
  const std::size_t before = allocations();
  for (int round = 0; round < 1000; ++round) {
    for (const std::string& key : keys) {
      const Ref held = f.cache.get(key);
      CHECK(f.cache.acquire(key).ref.get() == held.get());
      CHECK_EQ(f.build(key, 2)->id, 1);
      CHECK_EQ(f.build(key, 2, request)->id, 1);
    }
  }
  CHECK_EQ(allocations(), before);
}
