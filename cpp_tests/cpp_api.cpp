// What the C++ header adds to the C API.
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "support/fixture.hpp"

using namespace test;

static_assert(std::is_nothrow_move_constructible_v<Ref> && std::is_nothrow_move_constructible_v<Ticket>);
static_assert(!std::is_copy_constructible_v<Cache> && !std::is_copy_constructible_v<Ticket>);
static_assert(!std::is_convertible_v<kiln::Ref<const int>, std::shared_ptr<int>>);

namespace {

struct Interrupt {
  int code;
};

/// The code of the Interrupt that `body` throws, or 0.
int interrupt_of(const std::function<void()>& body) {
  try {
    body();
  } catch (const Interrupt& interrupt) {
    return interrupt.code;
  }
  return 0;
}

}  // namespace

TEST(a_builder_returns_a_value_or_a_unique_ptr) {
  Fixture f;
  CHECK_EQ(f.cache.get_or_create("immovable", [&] { return Value(f.ledger, 1, 0); })->id, 1);
  CHECK_EQ(f.cache.get_or_create("boxed", [boxed = f.make(2)]() mutable { return std::move(boxed); })->id, 2);

  kiln::Cache<const std::string> strings;
  CHECK_EQ(*strings.get_or_create("converted", [] { return "text"; }), "text");

  kiln::Cache<std::unique_ptr<int>> pointers;
  CHECK_EQ(**pointers.get_or_create("move only", [] { return std::make_unique<int>(3); }), 3);

  kiln::Cache<std::exception> bases;
  CHECK_CONTAINS(bases.get_or_create("derived", [] { return std::make_unique<std::range_error>("4"); })->what(), "4");
}

TEST(a_builders_exception_passes_through_unchanged) {
  Fixture f;
  CHECK_EQ(interrupt_of([&] { f.cache.get_or_create("k", []() -> Value { throw Interrupt{7}; }); }), 7);
  CHECK_EQ(f.cache.stats().build_failures, 1);
  CHECK_EQ(f.build("k", 1)->id, 1);
}

TEST(a_cancelled_builder_abandons_its_ticket) {
  Fixture f;
  const auto builder = []() -> Value { throw kiln::Error(KILN_CANCELLED, "stopped"); };
  CHECK_EQ(error_of([&] { f.cache.get_or_create("k", builder); }).status(), KILN_CANCELLED);
  CHECK_EQ(f.cache.stats().build_failures, 0);
  CHECK_EQ(f.build("k", 1)->id, 1);
}

TEST(a_null_result_is_a_failed_build_that_quotes_no_older_error) {
  Fixture f;
  kiln_set_last_error("stale");
  const kiln::Error error = error_of([&] { f.cache.get_or_create("k", [] { return std::unique_ptr<Value>(); }); });
  CHECK_EQ(error.status(), KILN_BUILD_FAILED);
  CHECK_CONTAINS(error.what(), "null pointer");
}

TEST(a_null_value_is_refused_and_ends_the_ticket) {
  Fixture f;
  kiln::Cache<int> cache;
  CHECK_EQ(error_of([&] { cache.put("k", std::unique_ptr<int>()); }).status(), KILN_INVALID_ARGUMENT);
  CHECK_EQ(error_of([&] { f.start("k").publish(std::unique_ptr<Value>()); }).status(), KILN_INVALID_ARGUMENT);
  CHECK_EQ(f.build("k", 1)->id, 1);
}

TEST(a_dropped_ticket_is_abandoned_or_failed_if_an_exception_drops_it) {
  Fixture f;
  f.start("k");
  CHECK_EQ(f.cache.stats().build_failures, 0);
  interrupt_of([&] {
    const Ticket ticket = f.start("k");
    throw Interrupt{1};
  });
  CHECK_EQ(f.cache.stats().build_failures, 1);
  CHECK_EQ(f.build("k", 1)->id, 1);
}

TEST(an_exception_from_the_cancellation_callback_reaches_the_caller) {
  Fixture f;
  const Ticket ticket = f.start("k", with_flags(KILN_REQUEST_DETACHED));
  CHECK_EQ(interrupt_of([&] { f.build("k", 1, {0, {}, []() -> bool { throw Interrupt{2}; }}); }), 2);
}

TEST(a_value_whose_weigh_throws_weighs_nothing) {
  kiln::Cache<int> cache({}, {[](int /*value*/) -> std::uint64_t { throw Interrupt{1}; }});
  cache.put("k", 1);
  CHECK_EQ(cache.stats().entries, 1);
  CHECK_EQ(cache.stats().bytes, 0);
}

TEST(hooks_keep_their_state_until_the_last_value_is_gone) {
  const auto scale = std::make_shared<std::uint64_t>(10);
  kiln::Ref<std::string> ref;
  {
    kiln::Cache<std::string> cache({}, {[scale](const std::string& text) { return *scale * text.size(); }});
    ref = cache.put("k", "abc");
    CHECK_EQ(cache.stats().bytes, 30);
  }
  CHECK_EQ(scale.use_count(), 2);
  ref.reset();
  CHECK_EQ(scale.use_count(), 1);
}

TEST(a_shared_ptr_keeps_the_value_alive) {
  Fixture f;
  std::shared_ptr<const Value> shared = f.build("k", 1);
  CHECK(f.cache.get("k").share() == shared);
  CHECK(f.cache.get("absent").share().use_count() == 0);
  f.free_cache();
  CHECK_EQ(shared->id, 1);
  CHECK_EQ(f.ledger.alive(), 1);
  on_another_thread([&] { shared.reset(); });
  CHECK_EQ(f.ledger.alive(), 0);
}

TEST(an_empty_cache_or_ticket_refuses_a_value_without_leaking_it) {
  Fixture f;
  f.free_cache();
  CHECK(!f.cache);
  CHECK_EQ(error_of([&] { f.put("k", 1); }).status(), KILN_INVALID_ARGUMENT);
  CHECK_EQ(error_of([&] { Ticket().publish(f.make(1)); }).status(), KILN_INVALID_ARGUMENT);
  CHECK_EQ(f.ledger.destroyed.load(), 2);
}

TEST(every_form_of_text_is_the_same_key_and_a_null_pointer_is_none) {
  Fixture f;
  f.put("key", 1);
  CHECK_EQ(f.id_of(std::string("key")), 1);
  CHECK_EQ(f.id_of(std::string_view("keys", 3)), 1);
  CHECK_EQ(error_of([&] { f.id_of(static_cast<const char*>(nullptr)); }).status(), KILN_INVALID_ARGUMENT);
}

TEST(a_setting_that_c_would_cut_at_a_nul_is_refused_by_name) {
  const auto check_refused = [](const char* setting, const std::function<void()>& use) {
    const kiln::Error error = error_of(use);
    CHECK_EQ(error.status(), KILN_INVALID_ARGUMENT);
    CHECK_CONTAINS(error.what(), std::string(setting) + " contains a NUL");
  };
  for (const std::string& text : {std::string("a\0b", 3), std::string("\0b", 2), std::string("a\0", 2)}) {
    kiln::StoreOptions signing;
    signing.secret = text;
    check_refused("name", [&] { const kiln::Cache<int> cache(kiln::Options{text, "compat"}); });
    check_refused("compat", [&] { const kiln::Cache<int> cache(kiln::Options{"name", text}); });
    check_refused("location", [&] { const kiln::Store store(text); });
    check_refused("secret", [&] { const kiln::Store store("store", signing); });
    check_refused("field", [&] { kiln::to_string(kiln::Key().add(text, 1)); });
  }
}

TEST(the_reason_for_a_failed_build_goes_on_after_a_nul) {
  kiln::Cache<int> cache;
  const auto build = []() -> std::unique_ptr<int> { return kiln::build_failed(std::string("log\0cause", 9)); };
  CHECK_CONTAINS(error_of([&] { cache.get_or_create("k", build); }).what(), "log cause");
}
