// The stores that the environment names, and KILN_MODE=refresh.
#include <cstdlib>

#include "host.hpp"

using namespace test;

TEST(the_variables_name_a_first_tier_its_budget_and_the_tiers_behind_it) {
  const Sandbox sandbox;
  Host("far").build("k", "stored");
  setenv("KILN_STORE", " near\n", 1);
  setenv("KILN_REMOTE", ("\"" + sandbox.path + "/middle, file://" + sandbox.path + "/far\"").c_str(), 1);
  setenv("KILN_MAX_SIZE", "'2 kb'", 1);
  Host host(identity());
  host.cache.attach_from_environment();
  CHECK_EQ(host.get("k"), "stored");
  CHECK_EQ(entries_in("near") + entries_in("middle"), 2);
  for (int key = 0; key < 20; ++key) host.build(std::to_string(key), std::string(500, 'x'));
  CHECK(entries_in("near") < 3);
  CHECK_EQ(entries_in("middle"), 21);
}

TEST(without_variables_the_users_cache_directory_is_attached) {
  const Sandbox sandbox;
  setenv("KILN_REMOTE", " ", 1);
  Host host(identity());
  host.cache.attach_from_environment();
  host.build("k", "value");
  CHECK_EQ(host.cache.store_stats().size(), 1);
  CHECK_EQ(entries_in("home/.cache/kilncache"), 1);
}

TEST(a_malformed_variable_is_named_and_nothing_is_attached) {
  const Sandbox sandbox;
  const std::pair<const char*, const char*> slips[] = {{"KILN_MAX_SIZE", "20"},      {"KILN_MAX_SIZE", "0"},
                                                       {"KILN_MAX_SIZE", "lots"},    {"KILN_REMOTE", "cache:6379"},
                                                       {"KILN_REMOTE", "$HOME/jit"}, {"KILN_STORE", "ftp://host"}};
  for (const auto& [name, value] : slips) {
    setenv(name, value, 1);
    Host host(identity());
    CHECK_CONTAINS(refusal_of([&] { host.cache.attach_from_environment(); }), name);
    CHECK(host.cache.store_stats().empty());
    unsetenv(name);
  }
}

TEST(refresh_mode_builds_each_key_once_more_and_replaces_it_in_every_store) {
  const Sandbox sandbox;
  Host("near").build("k", "broken");
  Host("far").build("k", "broken");
  setenv("KILN_MODE", "refresh", 1);
  Host host("near");
  host.cache.attach(kiln::Store("far"));
  CHECK_EQ(host.build("k", "mended"), "mended");
  CHECK_EQ(host.build("k", "again"), "mended");
  host.cache.clear();
  CHECK_EQ(host.build("k", "again"), "mended");
  unsetenv("KILN_MODE");
  CHECK_EQ(Host("near").get("k") + Host("far").get("k"), "mendedmended");
}
