// The calls for keys, owners, modes and listings refuse what they cannot use, and name it.

#include "../support/fixture.hpp"

using namespace test;

namespace {

/// Also forgets the message, so that the next refusal must set its own.
bool refused(kiln_status status, const char* culprit, kiln_status expected = KILN_INVALID_ARGUMENT) {
  CHECK_CONTAINS(kiln_last_error(), culprit);
  kiln_set_last_error("");
  return status == expected;
}

/// A key that is its own address.
kiln_host_key identity_key(void* object) {
  auto key = sized<kiln_host_key>();
  key.object = object;
  key.equal = [](void* /*context*/, const void* a, const void* b, bool* same) {
    *same = a == b;
    return KILN_OK;
  };
  return key;
}

kiln::KeyView view_of(const kiln_host_key& key) { return {&key, sizeof key, KILN_KEY_HOST}; }

kiln_status put(Fixture& f, kiln::KeyView key, kiln_request request = sized<kiln_request>()) {
  request.key_kind = key.key_kind;
  return kiln_cache_put(f.cache.handle(), key.data, key.size, &request, f.make(1).release(), nullptr);
}

bool visit_all(void* /*context*/, const kiln_entry* /*entry*/) { return true; }

}  // namespace

TEST(a_null_builder_is_refused) {
  CHECK(refused(kiln_key_new(nullptr), "out"));
  CHECK(refused(kiln_key_add_none(nullptr, "a"), "key"));
  CHECK(refused(kiln_key_add_bool(nullptr, "a", true), "key"));
  CHECK(refused(kiln_key_add_int(nullptr, "a", 1), "key"));
  CHECK(refused(kiln_key_add_uint(nullptr, "a", 1), "key"));
  CHECK(refused(kiln_key_add_float(nullptr, "a", 1), "key"));
  CHECK(refused(kiln_key_add_string(nullptr, "a", "", 0), "key"));
  CHECK(refused(kiln_key_add_bytes(nullptr, "a", "", 0), "key"));
  CHECK(refused(kiln_key_begin_list(nullptr, "a"), "key"));
  CHECK(refused(kiln_key_begin_map(nullptr, "a"), "key"));
  CHECK(refused(kiln_key_begin_digest(nullptr, "a"), "key"));
  CHECK(refused(kiln_key_update_digest(nullptr, "", 0), "key"));
  CHECK(refused(kiln_key_end(nullptr), "key"));
  kiln_key_reset(nullptr);
  kiln_key_free(nullptr);
}

TEST(a_bad_step_is_refused_and_so_is_every_later_one) {
  kiln::Key key;
  kiln_key* const raw = key.handle();
  const auto spoils = [&](kiln_status status, const char* culprit, kiln_status expected = KILN_INVALID_ARGUMENT) {
    const bool holds = refused(status, culprit, expected) &&
                       refused(kiln_key_add_int(raw, "z", 1), culprit, expected) &&
                       refused(key.status(), culprit, expected);
    key.reset();
    return holds;
  };
  CHECK(spoils(kiln_key_add_string(raw, "a", nullptr, 1), "text"));
  CHECK(spoils(kiln_key_add_bytes(raw, "a", nullptr, 1), "data"));
  CHECK(spoils(kiln_key_end(raw), "no open"));
  CHECK(spoils(kiln_key_update_digest(raw, "x", 1), "no digest"));
  kiln_key_begin_digest(raw, "d");
  CHECK(spoils(kiln_key_update_digest(raw, nullptr, 1), "data"));
  kiln_key_begin_digest(raw, "d");
  CHECK(spoils(kiln_key_add_int(raw, "a", 1), "digest is open"));
  const std::string large(std::size_t{64} << 20U, 'x');
  CHECK(spoils(kiln_key_add_bytes(raw, "a", large.data(), large.size()), "64 MiB", KILN_LIMIT_EXCEEDED));
  CHECK_EQ(kiln_key_add_bytes(raw, "a", nullptr, 0), KILN_OK);
}

TEST(finishing_needs_every_output_and_zeroes_them_on_failure) {
  const kiln::Key key;
  kiln::KeyView out("x", 1, 1);
  CHECK(refused(kiln_key_finish(nullptr, &out.data, &out.size, &out.key_kind), "key"));
  CHECK(out.data == nullptr && out.size == 0 && out.key_kind == 0);
  CHECK(refused(kiln_key_finish(key.handle(), nullptr, &out.size, &out.key_kind), "data"));
  CHECK(refused(kiln_key_finish(key.handle(), &out.data, nullptr, &out.key_kind), "size"));
  CHECK(refused(kiln_key_finish(key.handle(), &out.data, &out.size, nullptr), "kind"));
}

TEST(printing_refuses_what_is_no_key) {
  kiln_bytes* text = nullptr;
  CHECK(refused(kiln_key_print(nullptr, 1, KILN_KEY_RAW, &text), "key"));
  CHECK(refused(kiln_key_print("k", 1, 99, &text), "key_kind 99"));
  CHECK(refused(kiln_key_print("k", 1, KILN_KEY_HOST, &text), "kiln_host_key"));
  CHECK(refused(kiln_key_print("k", 1, KILN_KEY_RAW, nullptr), "out"));
  CHECK(text == nullptr);
}

TEST(a_malformed_host_key_is_refused) {
  Fixture f;
  kiln_host_key key = identity_key(&f);
  CHECK(refused(put(f, {nullptr, sizeof key, KILN_KEY_HOST}), "kiln_host_key"));
  CHECK(refused(put(f, {&key, sizeof key - 8, KILN_KEY_HOST}), "key_size"));
  key.struct_size = 16;
  CHECK(refused(put(f, {&key, 16, KILN_KEY_HOST}), "struct_size"));
  key.struct_size = sizeof key;
  key.destroy = [](void* /*context*/, void* /*copy*/) { CHECK(false); };
  CHECK(refused(put(f, view_of(key)), "clone"));
  key.equal = nullptr;
  CHECK(refused(put(f, view_of(key)), "equal"));
  CHECK_EQ(f.ledger.alive(), 0);
}

TEST(a_host_key_needs_no_clone_and_a_failing_callback_gives_its_own_status) {
  Fixture f;
  kiln_host_key key = identity_key(&f);
  CHECK_EQ(put(f, view_of(key)), KILN_OK);
  CHECK_EQ(f.id_of(view_of(key)), 1);
  key.object = nullptr;
  key.clone = [](void* /*context*/, const void* /*object*/, void** /*copy*/) {
    kiln_set_last_error("interrupted");
    return KILN_CANCELLED;
  };
  CHECK(refused(put(f, view_of(key)), "interrupted", KILN_CANCELLED));
}

TEST(a_missing_or_foreign_owner_is_refused) {
  Fixture f;
  Fixture other;
  const kiln::Owner ours = f.cache.new_owner();
  const kiln::Owner foreign = other.cache.new_owner();
  const kiln::Owner empty;
  const auto error_under = [&](const kiln::Owners& owners) {
    return error_of([&] { f.build("k", 1, {0, {}, {}, owners}); });
  };
  CHECK_CONTAINS(error_under(foreign).what(), "another cache");
  CHECK_CONTAINS(error_under({ours, foreign}).what(), "another cache");
  CHECK_CONTAINS(error_under(empty).what(), "owners");
  CHECK_CONTAINS(error_under({ours, empty}).what(), "owners");
  auto request = sized<kiln_request>();
  request.num_owners = 1;
  CHECK(refused(put(f, "k", request), "owners"));
  CHECK(refused(kiln_cache_list(f.cache.handle(), foreign.handle(), visit_all, nullptr), "another cache"));
  CHECK_CONTAINS(error_of([&] { f.cache.for_each(empty, [](const auto&) {}); }).what(), "owner");
}

TEST(making_an_owner_needs_a_cache_an_output_and_room) {
  Fixture f;
  auto* owner = reinterpret_cast<kiln_owner*>(&f);
  CHECK(refused(kiln_owner_new(nullptr, 0, &owner), "cache"));
  CHECK(owner == nullptr);
  CHECK(refused(kiln_owner_new(f.cache.handle(), 0, nullptr), "out"));
  CHECK_CONTAINS(error_of([&] { CHECK(!f.cache.new_owner(0)); }).what(), "max_entries");
  kiln_owner_clear(nullptr);
  kiln_owner_free(nullptr);
}

TEST(listings_reports_handlers_and_modes_check_their_arguments) {
  const Fixture f;
  CHECK(refused(kiln_cache_list(nullptr, nullptr, visit_all, nullptr), "cache"));
  CHECK(refused(kiln_cache_list(f.cache.handle(), nullptr, nullptr, nullptr), "visit"));
  kiln_bytes* text = nullptr;
  CHECK(refused(kiln_cache_report(nullptr, KILN_FORMAT_TEXT, 0, &text), "cache"));
  CHECK(refused(kiln_cache_report(f.cache.handle(), 99, 0, &text), "format 99"));
  CHECK(refused(kiln_cache_report(f.cache.handle(), KILN_FORMAT_TEXT, 0, nullptr), "out"));
  int frees = 0;
  const auto count = [](void* context) { ++*static_cast<int*>(context); };
  CHECK(refused(kiln_cache_set_event_handler(nullptr, [](void*, const kiln_event*) {}, &frees, count), "cache"));
  CHECK_EQ(frees, 1);
  kiln::Options options;
  options.mode = 99;
  CHECK_CONTAINS(error_of([&] { const Cache cache(options); }).what(), "mode");
}
