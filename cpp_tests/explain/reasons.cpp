// Each miss has one reason.
#include <cstdlib>

#include "listener.hpp"

using namespace test;

namespace {

void check_reason(const Heard& heard, std::uint32_t reason, const std::string& words) {
  CHECK_CONTAINS(heard.message, "cache \"test\": miss (" + words + ") of " + heard.key);
  CHECK_EQ(heard.reason, reason);
}

}  // namespace

TEST(a_key_never_seen_is_new_and_a_hit_is_no_event) {
  Host host(identity());
  Listener listener(host);
  host.build("k", "value");
  host.build("k", "value");
  CHECK_EQ(listener.events.size(), 1);
  check_reason(listener.events[0], KILN_REASON_NEW, "new");
  CHECK_EQ(listener.events[0].key, "\"k\"");
  CHECK_EQ(listener.events[0].detail, "");
}

TEST(an_entry_that_made_way_or_never_fitted_was_evicted) {
  Host host(identity());
  Listener listener(host);
  host.cache.set_max_entries(1);
  host.build("first", "value");
  host.build("second", "value");
  check_reason(listener.miss("first"), KILN_REASON_EVICTED, "evicted");
  host.cache.set_max_entries(0);
  host.build("third", "value");
  CHECK_EQ(listener.miss("second").reason, KILN_REASON_EVICTED);
  CHECK_EQ(listener.miss("third").reason, KILN_REASON_EVICTED);
}

TEST(an_erase_and_a_clear_both_count_as_cleared) {
  Host host(identity());
  Listener listener(host);
  host.build("erased", "value");
  host.build("cleared", "value");
  host.cache.erase("erased");
  check_reason(listener.miss("erased"), KILN_REASON_CLEARED, "cleared");
  host.cache.clear();
  CHECK_EQ(listener.miss("cleared").reason, KILN_REASON_CLEARED);
  CHECK_EQ(listener.miss("other").reason, KILN_REASON_NEW);
}

TEST(the_latest_departure_is_the_reason) {
  Host host(identity());
  Listener listener(host);
  host.build("k", "value");
  host.cache.clear();
  host.build("k", "value");
  host.cache.set_max_entries(0);
  CHECK_EQ(listener.miss("k").reason, KILN_REASON_EVICTED);
}

TEST(departures_are_not_remembered_while_nobody_listens) {
  const Sandbox sandbox;
  Host host(identity());
  host.build("k", "value");
  host.cache.erase("k");
  CHECK_EQ(Listener(host).miss("k").reason, KILN_REASON_NEW);
}

TEST(a_compile_that_is_forbidden_has_a_status_and_a_reason) {
  const Sandbox sandbox;
  Host().build("stored", "value");
  setenv("KILN_NO_COMPILE", "1", 1);
  Host guarded;
  guarded.build("stored", "other");
  kiln_ref ref{};
  kiln_ticket* ticket = nullptr;
  CHECK_EQ(kiln_cache_acquire(guarded.cache.handle(), "new", 3, nullptr, &ref, &ticket), KILN_WOULD_COMPILE);
  CHECK_CONTAINS(kiln_last_error(), R"(miss (new) of "new")");
  CHECK(ticket == nullptr);
}

TEST(another_compat_is_named_beside_ours) {
  const Sandbox sandbox;
  Host().build("k", "value");
  Host upgraded("store", identity("test", "v2"));
  Listener listener(upgraded);
  const Heard heard = listener.miss("k");
  check_reason(heard, KILN_REASON_COMPAT_DIFFERS, "compat differs");
  CHECK_EQ(heard.detail, R"(compat: "v1" -> "v2")");
  CHECK_EQ(listener.miss("other").reason, KILN_REASON_NEW);

  Host unrelated("store", identity("another name", "v2"));
  CHECK_EQ(Listener(unrelated).miss("k").reason, KILN_REASON_NEW);
}

TEST(a_truncated_file_is_a_damaged_entry) {
  const Sandbox sandbox;
  Host().build("k", "value");
  shell("truncate -s -1 store/*/*.kiln");
  Host host;
  check_reason(Listener(host).miss("k"), KILN_REASON_ENTRY_DAMAGED, "entry damaged");
}

TEST(an_entry_that_does_not_load_was_rejected) {
  const Sandbox sandbox;
  Host().build("k", "value");
  Host host;
  host.on_deserialize = [](std::string_view) { return false; };
  check_reason(Listener(host).miss("k"), KILN_REASON_ENTRY_REJECTED, "entry rejected");
}

TEST(a_value_that_the_host_rejects_was_rejected) {
  const Sandbox sandbox;
  Host host;
  Listener listener(host);
  host.cache.reject(host.cache.put("k", "bad"));
  CHECK_EQ(listener.miss("k").reason, KILN_REASON_ENTRY_REJECTED);
}

TEST(a_store_that_cannot_be_read_is_unavailable) {
  const Sandbox sandbox;
  Host host;
  // Unlike a mode, a loop of links stops root too.
  shell("rm -rf store && ln -s store store");
  check_reason(Listener(host).miss("k"), KILN_REASON_STORE_UNAVAILABLE, "store unavailable");
}

TEST(a_key_that_someone_is_building_is_in_flight) {
  Host host(identity());
  const Ticket ticket = host.start("k");
  check_reason(Listener(host).miss("k"), KILN_REASON_IN_FLIGHT, "in flight");
}

TEST(a_refresh_and_the_modes_bypass_the_cache) {
  for (const std::uint32_t mode : {KILN_MODE_ON, KILN_MODE_OFF, KILN_MODE_VERIFY}) {
    kiln::Options options = identity();
    options.mode = mode;
    Host host(options);
    host.cache.put("k", "value");
    const std::uint32_t flags = mode == KILN_MODE_ON ? KILN_REQUEST_REFRESH : 0;
    check_reason(Listener(host).miss("k", flags), KILN_REASON_BYPASSED, "bypassed");
  }
}

TEST(a_mismatch_is_an_event_and_a_warning_with_the_key) {
  const Sandbox sandbox;
  Log log;
  kiln::Options options = identity();
  options.mode = KILN_MODE_VERIFY;
  kiln::Hooks<const std::string> hooks;
  hooks.equal = [](const std::string& a, const std::string& b) { return a == b; };
  Cache cache(options, hooks);
  std::vector<std::string> mismatches;
  cache.on_event([&](const kiln::Event& event) {
    if (event.reason == KILN_REASON_MISMATCH) {
      mismatches.push_back(kiln::to_string(event.key));
    }
  });
  for (const char* value : {"same", "same", "different"}) {
    cache.get_or_create(kiln::Key().add("n", 1), [&] { return std::string(value); });
  }
  CHECK(mismatches == std::vector<std::string>{"{n: 1}"});
  CHECK_EQ(log.warnings.size(), 1);
  CHECK_CONTAINS(log.warnings[0], "{n: 1}");
  CHECK_CONTAINS(cache.report(KILN_FORMAT_TEXT), "2 verified, 1 mismatches");
}

TEST(kiln_log_explains_without_a_handler) {
  const Sandbox sandbox;
  setenv("KILN_LOG", "explain", 1);
  Log log;
  Host host;
  host.build(call(8, 128), "value");
  host.build(call(8, 128), "value");
  host.build(call(8, 256), "value");
  host.cache.erase(call(8, 256));
  host.get(call(8, 256));
  CHECK(log.warnings.empty());
  CHECK_EQ(log.others.size(), 3);
  CHECK_CONTAINS(log.others[0], "miss (new)");
  CHECK_CONTAINS(log.others[1], "args[1].shape: [8,128] -> [8,256]");
  CHECK_CONTAINS(log.others[2], "miss (cleared)");
}
