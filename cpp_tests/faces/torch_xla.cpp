#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <kilncache/torch_xla.hpp>
#include <ostream>

#include "../stores/host.hpp"
#include "thrown.hpp"

namespace {

namespace xla = kiln::torch_xla;
using Text = std::shared_ptr<std::string>;
using Abstract = xla::AbstractCache<int, std::string>;
using Memory = xla::Cache<int, std::string>;
using Persistent = xla::PersistentCache<int, std::string>;

Text text(const std::string& value) { return std::make_shared<std::string>(value); }
std::string bytes(const Text& value) { return *value; }

Persistent persistent(std::size_t size = 2, bool readonly = false) {
  return Persistent(size, "store", readonly, bytes, text);
}

/// Has no copy, no == and no std::hash. Its label is printed, but is no part of its identity.
struct Node {
  std::unique_ptr<int> id;
  const char* label;
};
struct NodeHash {
  std::size_t operator()(const Node& /*node*/) { return 7; }
};
struct NodeEqual {
  bool operator()(const Node& a, const Node& b) { return *a.id == *b.id; }
};
std::ostream& operator<<(std::ostream& out, const Node& node) { return out << node.label; }
Node node(int id, const char* label = "node") { return {std::make_unique<int>(id), label}; }

void check_creates_once(Abstract& cache, const std::function<kiln_stats()>& stats) {
  std::atomic<int> created{0};
  test::Threads(4, [&](int) {
    const Text value = cache.GetOrCreate(1, [&] {
      ++created;
      test::await([&] { return stats().waits == 3; });
      return text("one");
    });
    CHECK(value == cache.Get(1));
  }).join();
  CHECK_EQ(created.load(), 1);

  CHECK(cache.GetOrCreate(2, [] { return nullptr; }) == nullptr);
  CHECK_EQ(test::thrown_by<int>([&] { cache.GetOrCreate(2, []() -> Text { throw 5; }); }), 5);
  CHECK_EQ(*cache.GetOrCreate(2, [] { return text("two"); }), "two");
}

}  // namespace

TEST(add_keeps_the_first_object_and_counts_as_a_use) {
  const std::unique_ptr<Abstract> cache = std::make_unique<Memory>(2);
  const Text first = text("first");
  CHECK(cache->Get(1) == nullptr);
  CHECK(cache->Add(1, first) == first);
  cache->Add(2, text("two"));
  CHECK(cache->Add(1, text("second")) == first);
  cache->Add(3, text("three"));
  CHECK(cache->Get(2) == nullptr);
  CHECK(cache->Get(1) == first);
  CHECK_EQ(cache->GetNumInMemoryCachedGraph(), 2);

  CHECK(cache->Erase(1));
  CHECK(!cache->Erase(1));
  CHECK_EQ(first.use_count(), 1);
  cache->Clear();
  CHECK_EQ(cache->GetNumInMemoryCachedGraph(), 0);
}

TEST(a_capacity_of_zero_keeps_nothing_in_memory) {
  const test::Sandbox sandbox;
  Memory memory(0);
  CHECK_EQ(*memory.Add(1, text("one")), "one");
  CHECK(memory.Get(1) == nullptr);

  Persistent cache = persistent(0);
  cache.Add(1, text("one"));
  CHECK_EQ(*cache.Get(1), "one");
  CHECK_EQ(cache.GetNumInMemoryCachedGraph(), 0);
}

TEST(a_null_object_is_an_entry_in_memory_only) {
  const test::Sandbox sandbox;
  Persistent cache = persistent();
  CHECK(cache.Add(1, nullptr) == nullptr);
  CHECK(cache.Add(1, text("one")) == nullptr);
  CHECK(cache.Get(1) == nullptr);
  CHECK_EQ(cache.GetNumInMemoryCachedGraph(), 1);
  CHECK_EQ(test::entries_in("store"), 0);
}

TEST(keys_need_only_a_hash_an_equality_and_a_name) {
  const test::Sandbox sandbox;
  xla::PersistentCache<Node, std::string, NodeHash, NodeEqual> cache(4, "store", false, bytes, text);
  cache.Add(node(1, "../a/b"), text("one"));
  cache.Add(node(2, ""), text("two"));
  CHECK_EQ(*cache.Get(node(1)), "one");
  CHECK_EQ(*cache.Get(node(2)), "two");
  CHECK(cache.Get(node(3)) == nullptr);
  CHECK_EQ(test::entries_in("store"), 2);
  CHECK(!cache.GetMemoryCache().Erase(node(3)));
  CHECK(cache.GetMemoryCache().Erase(node(1)));
}

TEST(get_or_create_runs_once_and_keeps_no_failure) {
  const test::Sandbox sandbox;
  Memory memory(2);
  check_creates_once(memory, [&] { return memory.cache().stats(); });
  Persistent cache = persistent();
  check_creates_once(cache, [&] { return cache.GetMemoryCache().cache().stats(); });
  CHECK_EQ(*persistent().GetOrCreate(1, [] { return text("again"); }), "one");
}

TEST(evicted_objects_come_back_from_the_store_and_are_serialized_once) {
  const test::Sandbox sandbox;
  int serialized = 0;
  const auto serialize = [&](const Text& value) {
    ++serialized;
    return *value;
  };
  Persistent cache(2, "store", false, serialize, text);
  for (int i = 0; i < 8; ++i) {
    cache.Add(i % 4, text(std::to_string(i)));
  }
  CHECK_EQ(serialized, 4);
  for (int i = 0; i < 4; ++i) {
    CHECK(cache.GetMemoryCache().Get(i) == nullptr);
    const Text loaded = cache.Get(i);
    CHECK_EQ(*loaded, std::to_string(i));
    CHECK(cache.GetMemoryCache().Get(i) == loaded);
  }
}

TEST(erase_says_whether_a_stored_entry_went) {
  const test::Sandbox sandbox;
  Persistent cache = persistent();
  cache.Add(1, text("stored"));
  cache.GetMemoryCache().Add(2, text("in memory"));
  CHECK(cache.Erase(1));
  CHECK(!cache.Erase(1));
  CHECK(!cache.Erase(2));
  CHECK(cache.Get(1) == nullptr && cache.Get(2) == nullptr);
}

TEST(a_load_does_not_undo_an_erase) {
  const test::Sandbox sandbox;
  persistent().Add(1, text("one"));
  Persistent cache(2, "store", false, bytes, [&](const std::string& stored) {
    CHECK(cache.Erase(1));
    return text(stored);
  });
  cache.Get(1);
  CHECK(cache.Get(1) == nullptr);
}

TEST(a_read_only_cache_changes_memory_alone) {
  const test::Sandbox sandbox;
  persistent().Add(1, text("one"));
  const std::string before = test::snapshot("store");
  Persistent cache = persistent(2, true);
  cache.Add(2, text("two"));
  CHECK_EQ(*cache.Get(2), "two");
  CHECK_EQ(*cache.GetOrCreate(3, [] { return text("three"); }), "three");
  CHECK_EQ(*cache.Get(1), "one");
  CHECK(!cache.Erase(1));
  CHECK(cache.GetMemoryCache().Get(1) == nullptr);
  cache.Clear();
  CHECK(cache.Get(3) == nullptr);
  CHECK_EQ(*cache.Get(1), "one");
  CHECK_EQ(test::snapshot("store"), before);
}

TEST(clear_removes_its_own_stored_entries_and_nothing_else) {
  const test::Sandbox sandbox;
  Persistent cache = persistent();
  Persistent other(0, "store", false, bytes, text, "another compiler");
  cache.Add(1, text("ours"));
  CHECK(other.Get(1) == nullptr);
  CHECK_EQ(*Persistent(0, "store", true, bytes, text, kiln::compat_cpu()).Get(1), "ours");
  other.Add(1, text("theirs"));
  std::ofstream("store/notes.txt") << "kept";
  cache.Clear();
  CHECK(cache.Get(1) == nullptr);
  CHECK_EQ(*other.Get(1), "theirs");
  CHECK(std::ifstream("store/notes.txt").good());
}

TEST(a_null_from_deserialize_is_a_miss_and_the_next_add_replaces_the_entry) {
  const test::Sandbox sandbox;
  persistent().Add(1, text("old"));
  Persistent cache(2, "store", false, bytes, [](const std::string&) { return nullptr; });
  CHECK(cache.Get(1) == nullptr);
  CHECK_EQ(*persistent().Get(1), "old");
  cache.Add(1, text("new"));
  CHECK_EQ(*persistent().Get(1), "new");
}

TEST(verify_mode_catches_an_add_that_differs) {
  const test::Log log;
  setenv("KILN_MODE", "verify", 1);
  Memory cache(2, std::equal_to<>());
  cache.Add(1, text("one"));
  CHECK(cache.Get(1) == nullptr);
  cache.Add(1, text("one"));
  CHECK_EQ(cache.cache().stats().verify_mismatches, 0);
  cache.Add(1, text("uno"));
  CHECK_EQ(cache.cache().stats().verify_mismatches, 1);
}

TEST(processes_that_share_a_directory_create_once_between_them) {
  const test::Sandbox sandbox;
  const auto await_file = [](const char* name) { test::await([name] { return access(name, F_OK) == 0; }); };
  const pid_t peer = fork();
  CHECK(peer >= 0);
  if (peer == 0) {
    persistent().GetOrCreate(1, [&] {
      CHECK(std::ofstream("creating").good());
      await_file("waiting");
      return text("theirs");
    });
    _exit(0);
  }
  await_file("creating");
  Persistent cache = persistent();
  const test::Threads watcher([&] {
    test::await([&] { return cache.stored().stats().peer_waits == 1; });
    CHECK(std::ofstream("waiting").good());
  });
  CHECK_EQ(*cache.GetOrCreate(1, [] { return text("ours"); }), "theirs");
  int status = -1;
  CHECK(waitpid(peer, &status, 0) == peer && status == 0);
}

TEST(a_subclass_without_get_or_create_gains_it) {
  struct OneSlot : Abstract {
    Text Add(int /*key*/, Text object) override { return slot = std::move(object); }
    Text Get(const int& /*key*/) override { return slot; }
    [[nodiscard]] std::size_t GetNumInMemoryCachedGraph() const override { return slot ? 1 : 0; }
    bool Erase(const int& /*key*/) override { return std::exchange(slot, nullptr) != nullptr; }
    void Clear() override { slot.reset(); }
    Text slot;
  } cache;
  CHECK_EQ(*cache.GetOrCreate(1, [] { return text("one"); }), "one");
  CHECK_EQ(*cache.GetOrCreate(1, [] { return text("again"); }), "one");
}
