// The parts of the C API that the C++ header does not go through.
#include <cstring>
#include <set>

#include "support/fixture.hpp"

using namespace test;

namespace {

/// A cache whose callbacks write down that they ran: "d" for destroy, "f" for free_context.
kiln_cache* new_recording_cache(std::string& log) {
  auto type = sized<kiln_value_type>();
  type.context = &log;
  type.destroy = [](void* context, void* /*value*/) { *static_cast<std::string*>(context) += 'd'; };
  type.free_context = [](void* context) { *static_cast<std::string*>(context) += 'f'; };
  auto options = sized<kiln_options>();
  options.value_type = &type;
  kiln_cache* cache = nullptr;
  CHECK_EQ(kiln_cache_new(&options, &cache), KILN_OK);
  return cache;
}

kiln_status create_with(Fixture& f, kiln_create_fn create) {
  const auto call = [&](kiln_ref* out) {
    return kiln_cache_get_or_create(f.cache.handle(), "k", 1, nullptr, create, &f, out);
  };
  return Ref::from_call(call).status();
}

kiln_status create_one(void* fixture, void** value) {
  *value = static_cast<Fixture*>(fixture)->make(1).release();
  return KILN_OK;
}

}  // namespace

TEST(null_and_zeroed_options_mean_the_defaults) {
  const auto zeroed = sized<kiln_options>();
  for (const kiln_options* options : {&zeroed, static_cast<const kiln_options*>(nullptr)}) {
    kiln_cache* cache = nullptr;
    CHECK_EQ(kiln_cache_new(options, &cache), KILN_OK);
    auto stats = sized<kiln_stats>();
    CHECK_EQ(kiln_cache_stats(cache, &stats), KILN_OK);
    CHECK_EQ(stats.max_entries, 2048);
    CHECK_EQ(stats.max_bytes, KILN_UNLIMITED);
    kiln_cache_free(cache);
  }
}

TEST(the_built_in_bytes_weigh_their_size_against_the_options_budgets) {
  auto options = sized<kiln_options>();
  options.max_entries = 7;
  options.max_bytes = 8;
  kiln_cache* cache = nullptr;
  CHECK_EQ(kiln_cache_new(&options, &cache), KILN_OK);
  CHECK_EQ(kiln_cache_put(cache, "a", 1, nullptr, kiln_bytes_new("12345", 5), nullptr), KILN_OK);
  CHECK_EQ(kiln_cache_put(cache, "b", 1, nullptr, kiln_bytes_new("1234", 4), nullptr), KILN_OK);
  CHECK_EQ(kiln_cache_put(cache, "c", 1, nullptr, kiln_bytes_new(nullptr, 0), nullptr), KILN_OK);
  auto stats = sized<kiln_stats>();
  CHECK_EQ(kiln_cache_stats(cache, &stats), KILN_OK);
  CHECK_EQ(stats.max_entries, 7);
  CHECK_EQ(stats.entries, 2);
  CHECK_EQ(stats.bytes, 4);
  kiln_cache_free(cache);
}

TEST(each_hand_over_of_one_pointer_earns_one_destroy) {
  std::string log;
  kiln_cache* const cache = new_recording_cache(log);
  for (const char* key : {"a", "a", "b"}) {
    CHECK_EQ(kiln_cache_put(cache, key, 1, nullptr, &log, nullptr), KILN_OK);
  }
  CHECK_EQ(log, "d");
  kiln_cache_free(cache);
  CHECK_EQ(log, "dddf");
}

TEST(a_null_pointer_is_a_value_like_any_other) {
  std::string log;
  kiln_cache* const cache = new_recording_cache(log);
  kiln_ref ref{};
  CHECK_EQ(kiln_cache_put(cache, "k", 1, nullptr, nullptr, &ref), KILN_OK);
  kiln_cache_free(cache);
  CHECK_EQ(log, "");
  kiln_ref_release(&ref);
  CHECK_EQ(log, "df");
}

TEST(the_context_is_freed_after_the_last_destroy) {
  std::string log;
  kiln_cache* const cache = new_recording_cache(log);
  kiln_ref ref{};
  kiln_ticket* ticket = nullptr;
  CHECK_EQ(kiln_cache_acquire(cache, "b", 1, nullptr, &ref, &ticket), KILN_MISS);
  CHECK_EQ(kiln_cache_put(cache, "a", 1, nullptr, &log, nullptr), KILN_OK);
  CHECK_EQ(kiln_cache_get(cache, "a", 1, nullptr, &ref), KILN_OK);
  kiln_cache_free(cache);
  CHECK_EQ(log, "");
  CHECK_EQ(kiln_ticket_publish(ticket, &log, nullptr), KILN_OK);
  CHECK_EQ(log, "d");
  kiln_ref_release(&ref);
  CHECK_EQ(log, "ddf");
}

TEST(a_ref_moves_by_memcpy_and_a_second_release_does_nothing) {
  Fixture f;
  f.put("k", 1);
  kiln_ref first{};
  kiln_ref moved{};
  CHECK_EQ(kiln_cache_get(f.cache.handle(), "k", 1, nullptr, &first), KILN_OK);
  std::memcpy(&moved, &first, sizeof moved);
  CHECK_EQ(kiln_cache_get(f.cache.handle(), "absent", 6, nullptr, &first), KILN_MISS);
  CHECK(first.value == nullptr && first.opaque[0] == 0 && first.opaque[1] == 0);
  f.cache.clear();
  CHECK_EQ(f.ledger.alive(), 1);
  kiln_ref_release(&moved);
  CHECK(moved.value == nullptr && moved.opaque[0] == 0 && moved.opaque[1] == 0);
  kiln_ref_release(&moved);
  CHECK_EQ(f.ledger.destroyed.load(), 1);
}

TEST(create_runs_once_and_its_value_is_cached) {
  Fixture f;
  CHECK_EQ(create_with(f, create_one), KILN_OK);
  CHECK_EQ(create_with(f, create_one), KILN_OK);
  CHECK_EQ(f.ledger.made.load(), 1);
}

TEST(a_failed_create_is_a_failed_build_with_its_message) {
  Fixture f;
  const auto create = [](void* /*context*/, void** /*value*/) -> kiln_status {
    kiln_set_last_error("no such op");
    return KILN_IO_ERROR;
  };
  CHECK_EQ(create_with(f, create), KILN_BUILD_FAILED);
  CHECK_CONTAINS(kiln_last_error(), "no such op");
  CHECK_EQ(f.cache.stats().build_failures, 1);
  CHECK_EQ(create_with(f, create_one), KILN_OK);
}

TEST(a_cancelled_create_is_no_failure) {
  Fixture f;
  CHECK_EQ(create_with(f, [](void* /*context*/, void** /*value*/) -> kiln_status { return KILN_CANCELLED; }),
           KILN_CANCELLED);
  CHECK_EQ(f.cache.stats().build_failures, 0);
  CHECK_EQ(create_with(f, create_one), KILN_OK);
}

TEST(a_ticket_fails_with_any_message_or_none) {
  Fixture f;
  f.start("k").fail(nullptr);
  f.start("k").fail("not UTF-8: \xff\xfe");
  CHECK_EQ(f.cache.stats().build_failures, 2);
}

TEST(every_status_has_its_own_name) {
  std::set<std::string> names;
  for (kiln_status status = -1; status <= KILN_WOULD_COMPILE; ++status) {
    CHECK(names.insert(kiln_status_name(status)).second);
  }
  CHECK_CONTAINS(kiln_status_name(KILN_CYCLE), "CYCLE");
}
