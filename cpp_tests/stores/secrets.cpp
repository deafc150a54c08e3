// Signed stores.
#include <cstdlib>

#include "host.hpp"

using namespace test;

namespace {

kiln::Store with(const std::string& secret, const char* location = "store") {
  kiln::StoreOptions options;
  options.secret = secret;
  return kiln::Store(location, options);
}

}  // namespace

TEST(a_store_with_a_secret_accepts_only_entries_signed_with_it) {
  const Sandbox sandbox;
  Host(with("right")).build("signed", "value");
  Host().build("unsigned", "value");
  CHECK_EQ(Host(with("right")).get("signed"), "value");
  CHECK_EQ(Host(with("right")).get("unsigned"), kAbsent);
  CHECK_EQ(Host(with("wrong")).get("signed"), kAbsent);
  CHECK_CONTAINS(refusal_of([&] { with(""); }), "empty");
  CHECK_CONTAINS(refusal_of([&] { with(std::string("a\0b", 3)); }), "NUL");
}

TEST(each_store_gets_what_is_written_or_copied_under_its_own_secret) {
  const Sandbox sandbox;
  const kiln::Store stores[] = {with("one", "a"), with("two", "b"), kiln::Store("c"), with("one", "d")};
  Host(stores[3]).build("copied", "value");
  Host host(identity());
  for (const kiln::Store& store : stores) {
    host.cache.attach(store);
  }
  host.build("written", "value");
  CHECK_EQ(host.get("copied"), "value");
  for (const kiln::Store& store : stores) {
    CHECK_EQ(Host(store).get("written"), "value");
    CHECK_EQ(Host(store).get("copied"), "value");
  }
}

TEST(an_entry_from_a_store_without_a_secret_is_not_copied_into_one_with_a_secret) {
  const Sandbox sandbox;
  Host("open").build("k", "anyone wrote this");
  Host host(with("right"));
  host.cache.attach(kiln::Store("also open"));
  host.cache.attach(kiln::Store("open"));
  CHECK_EQ(host.build("k", "built"), "anyone wrote this");
  CHECK_EQ(entries_in("store"), 0);
  CHECK_EQ(entries_in("also open"), 1);
}

TEST(a_reader_with_the_wrong_secret_removes_nothing) {
  const Sandbox sandbox;
  Host(with("right")).build("k", "value");
  Log log;
  Host host(with("wrong"));
  CHECK_EQ(host.get("k"), kAbsent);
  host.start("k").fail("no compiler here");
  CHECK_CONTAINS(log.warnings.at(0), "not signed");
  CHECK_EQ(Host(with("right")).get("k"), "value");
}

TEST(a_build_a_put_or_a_signed_copy_replaces_an_unsigned_entry) {
  const Sandbox sandbox;
  for (const char* key : {"built", "put", "copied"}) {
    Host().build(key, "forged");
  }
  Host(with("right", "behind")).build("copied", "value");
  Host host(with("right"));
  host.cache.attach(with("right", "behind"));
  host.build("built", "value");
  host.cache.put("put", "value");
  host.get("copied");
  for (const char* key : {"built", "put", "copied"}) {
    CHECK_EQ(Host(with("right")).get(key), "value");
  }
}

TEST(an_empty_variable_does_not_switch_the_checks_off) {
  const Sandbox sandbox;
  for (const char* typed : {"", " ", "\n", "\"\""}) {
    setenv("KILN_SECRET", typed, 1);
    CHECK_CONTAINS(refusal_of([] { const kiln::Store store("store"); }), "KILN_SECRET is empty");
  }
  shell("test ! -e store");
}

TEST(blanks_quotes_and_line_ends_are_no_part_of_a_secret) {
  const Sandbox sandbox;
  const char* const spellings[] = {"right", "right\n", "right\r\n", " right ", "\"right\""};
  for (const char* typed : spellings) {
    Host(with(typed)).build(typed, "value");
  }
  for (const char* typed : spellings) {
    setenv("KILN_SECRET", typed, 1);
    for (const char* key : spellings) {
      CHECK_EQ(Host().get(key), "value");
    }
  }
  CHECK_EQ(Host(with("ri ght")).get("right"), kAbsent);
}
