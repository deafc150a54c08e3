// A key in the packed form, which finds its entry through an alias.

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <kilncache.hpp>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "../support/harness.hpp"
#include "../support/heap.hpp"
#include "../support/threads.hpp"

namespace {

constexpr std::int64_t kShape[] = {8, 128};
constexpr kiln_tensor kMatrix{nullptr, 2, 0, 2, 2, 32, 1, kShape, nullptr, 0};

kiln::Key key_of(int program) {
  kiln::Key key;
  key.add("program", program).add("args", {kMatrix});
  return key;
}

/// Often enough for the last to go through the alias.
template <class V>
kiln::Ref<V> hit(kiln::Cache<V>& cache, kiln::KeyView key, const kiln::Request& request = {}) {
  CHECK(cache.get(key, request) && cache.get(key, request));
  return cache.get(key, request);
}

kiln_status acquire(kiln::Cache<int>& cache, kiln::Key& key, const char* name, const kiln_tensor& tensor, int& value) {
  kiln_ticket* ticket = nullptr;
  const kiln::Ref<int> ref = kiln::Ref<int>::from_call([&](kiln_ref* out) {
    return kiln_cache_acquire_with_tensors(cache.handle(), key.handle(), name, &tensor, 1, nullptr, out, &ticket);
  });
  if (ticket != nullptr) kiln::Ticket<int>(ticket).publish(value);
  if (ref) value = *ref;
  return ref.status();
}

}  // namespace

TEST(a_packed_key_has_the_documented_bytes) {
  using namespace std::string_view_literals;
  const kiln::Key key = key_of(1);
  const kiln::KeyView packed = key;
  CHECK_EQ(packed.key_kind, KILN_KEY_PACKED);
  CHECK(std::string_view(static_cast<const char*>(packed.data), packed.size) ==
        "\x08program\x04\x01\x05"
        "args\x0a\xfe\2\0\0\2\x20\1\0\2\0\0\0\0\0\0\0\x08\0\0\0\x80\0\0\0\x80\0\0\0\1\0\0\0\0"sv);
  CHECK_EQ(kiln::to_string(packed), kiln::to_string(key.view()));
}

TEST(an_alias_leaves_with_its_entry_however_that_leaves) {
  kiln::Cache<std::shared_ptr<int>> cache({"", "", 2});
  const kiln::Key key = key_of(1);
  const std::function<void()> removals[] = {
      [&] { cache.erase(key_of(1).view()); },
      [&] { cache.clear(); },
      [&] { cache.reject(cache.get(key)); },
      [&] { cache.put(key_of(2), std::make_shared<int>()), cache.put(key_of(3), std::make_shared<int>()); },
  };
  for (const auto& remove : removals) {
    const std::weak_ptr<int> value = *cache.put(key, std::make_shared<int>(1));
    kiln::Ref<std::shared_ptr<int>> held = hit(cache, key);
    remove();
    CHECK(!cache.get(key) && **held == 1);
    held.reset();
    CHECK(value.expired());
  }
}

TEST(a_refresh_and_an_owner_count_for_an_alias_too) {
  kiln::Cache<int> cache;
  const kiln::Key key = key_of(1);
  const kiln::Owner first = cache.new_owner();
  const kiln::Owner second = cache.new_owner();
  std::vector<kiln::Request> requests(3);
  requests[1].owners = {first};
  requests[2].owners = {first, second};
  for (int at = 0; at < 3; ++at) cache.put(key, at, requests[at]);
  for (int at = 0; at < 3; ++at) CHECK_EQ(*hit(cache, key, requests[at]), at);

  cache.put(key, 3, {KILN_REQUEST_REFRESH});
  CHECK_EQ(*hit(cache, key), 3);
  kiln_owner_clear(second.handle());
  CHECK(cache.get(key, requests[1]) && !cache.get(key, requests[2]));
}

TEST(hits_through_an_alias_are_counted_and_keep_the_entry_recent) {
  kiln::Cache<int> cache({"", "", 2});
  cache.put(key_of(1), 1);
  hit(cache, key_of(1));
  cache.put(key_of(2), 2);
  CHECK(cache.get(key_of(1)));
  cache.put(key_of(3), 3);
  CHECK(cache.get(key_of(1)) && !cache.get(key_of(2)));
  CHECK(cache.stats().hits == 5 && cache.stats().entries == 2);
}

TEST(a_hit_in_another_order_than_that_of_the_alias_allocates_nothing) {
  kiln::Cache<int> cache;
  kiln::Key other;
  other.add("args", {kMatrix}).add("program", 1);
  cache.put(key_of(1), 1);
  hit(cache, key_of(1));
  const std::size_t before = test::allocations();
  CHECK_EQ(*hit(cache, other), 1);
  CHECK_EQ(test::allocations(), before);
}

TEST(an_entry_with_dependencies_is_checked_however_often_a_packed_key_has_hit_it) {
  kiln::Cache<int> cache;
  cache.get_or_create(key_of(1), [](kiln::Build& build) { return build.depends_on_variable("TILE"), 1; });
  hit(cache, key_of(1));
  setenv("TILE", "8", 1);
  CHECK(!cache.get(key_of(1)));
}

TEST(a_name_that_is_given_twice_is_refused_by_the_lookup) {
  kiln::Cache<int> cache;
  kiln::Key key = key_of(1);
  const kiln::KeyView packed = key.add("program", 2);
  kiln_request request{};
  request.struct_size = sizeof request;
  request.key_kind = packed.key_kind;
  CHECK_EQ(kiln_cache_erase(cache.handle(), packed.data, packed.size, &request), KILN_INVALID_ARGUMENT);
  CHECK_CONTAINS(kiln_last_error(), "\"program\" is given twice");
  CHECK_EQ(kiln_cache_erase(cache.handle(), packed.data, 24, &request), KILN_INVALID_ARGUMENT);
}

TEST(one_call_with_tensors_finds_the_entry_of_the_whole_key_and_leaves_the_builder_as_it_was) {
  kiln::Cache<int> cache;
  kiln::Key key;
  key.add("program", 1);
  int value = 7;
  CHECK_EQ(acquire(cache, key, "args", kMatrix, value), KILN_MISS);
  CHECK_EQ(*cache.get(key_of(1).view()), 7);

  kiln_tensor broken = kMatrix;
  broken.ndim = -1;
  CHECK_EQ(acquire(cache, key, "args", broken, value), KILN_INVALID_ARGUMENT);
  CHECK_EQ(acquire(cache, key, nullptr, kMatrix, value), KILN_INVALID_ARGUMENT);
  CHECK_EQ(acquire(cache, key, "program", kMatrix, value), KILN_INVALID_ARGUMENT);
  for (int call = 0; call < 3; ++call) {
    value = 0;
    CHECK(acquire(cache, key, "args", kMatrix, value) == KILN_OK && value == 7);
  }
  CHECK_EQ(kiln::to_string(key), "{program: 1}");
  kiln_key_begin_list(key.handle(), "open");
  CHECK_EQ(acquire(cache, key, "args", kMatrix, value), KILN_INVALID_ARGUMENT);
}

TEST(threads_that_hit_through_aliases_while_entries_come_and_go_get_their_own_values) {
  std::atomic<int> alive = 0;
  {
    kiln::Cache<std::shared_ptr<int>> cache({"", "", 4});
    test::Threads(4, [&](int thread) {
      for (int call = 0; call < 20'000; ++call) {
        const int program = (call / 5 + thread) % 6;
        const auto build = [&] {
          ++alive;
          return std::shared_ptr<int>(new int(program), [&](const int* value) { --alive, delete value; });
        };
        CHECK_EQ(**cache.get_or_create(key_of(program), build), program);
      }
    }).join();
  }
  CHECK_EQ(alive.load(), 0);
}
