// Opening and attaching.
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>

#include "host.hpp"

using namespace test;

namespace {

void check_leads_to(const kiln::Store& store, const std::string& directory) {
  const int before = entries_in(directory);
  Host(store).build(directory, "value");
  CHECK_EQ(entries_in(directory), before + 1);
  CHECK_EQ(Host(store).get(directory), "value");
}

/// Modes are octal, as find(1) takes them.
void check_modes(const std::string& root, const std::string& directories, const std::string& files) {
  CHECK_EQ(entries_in(root), 1);
  shell("! find " + root + " '(' -type d ! -perm " + directories + " -o -type f ! -perm " + files +
        " ')' -ls | grep .");
}

}  // namespace

TEST(any_path_is_a_location) {
  const Sandbox sandbox;
  for (const char* path : {"plain", "slash/", "deep/er/still", "./dot", "with space", "größe-缓存", "\xff\xfe", "a:b",
                           "100%20", "not/~/home"}) {
    check_leads_to(kiln::Store(path), path);
  }
  check_leads_to(kiln::Store(sandbox.path + "/absolute"), "absolute");
  check_leads_to(kiln::Store("~/cache"), "home/cache");
  check_leads_to(kiln::Store("file://" + sandbox.path + "/url"), "url");
  check_leads_to(kiln::Store("file://" + sandbox.path + "/url with space/"), "url with space");
  shell("mkdir target && ln -s target link");
  check_leads_to(kiln::Store("link"), "target");
  check_leads_to(kiln::Store("link/below"), "target/below");
}

TEST(a_relative_path_is_resolved_at_open) {
  const Sandbox sandbox;
  const kiln::Store store("store");
  CHECK_EQ(chdir("home"), 0);
  check_leads_to(store, "../store");
}

TEST(the_default_location_comes_from_the_environment) {
  const Sandbox sandbox;
  check_leads_to(kiln::Store::at_default_location(), "home/.cache/kilncache");
  setenv("XDG_CACHE_HOME", (sandbox.path + "/xdg").c_str(), 1);
  setenv("KILN_STORE", "", 1);
  check_leads_to(kiln::Store::at_default_location(), "xdg/kilncache");
  setenv("KILN_STORE", "~/chosen", 1);
  check_leads_to(kiln::Store::at_default_location(), "home/chosen");
}

TEST(a_copied_or_moved_store_hits) {
  const Sandbox sandbox;
  Host().build("k", "value");
  shell("cp -r store copied && mv store moved");
  for (const char* location : {"copied", "moved"}) {
    CHECK_EQ(Host(location).get("k"), "value");
    check_leads_to(kiln::Store(location), location);
  }
}

TEST(a_new_store_is_private_whatever_the_umask) {
  const Sandbox sandbox;
  umask(0);
  Host("new/store").build("k", "value");
  check_modes("new", "0700", "0600");
}

TEST(a_shared_store_is_open_to_the_group_whatever_the_umask) {
  const Sandbox sandbox;
  umask(077);
  Host(kiln::Store("store", {KILN_STORE_SHARED})).build("k", "value");
  check_modes("store", "2770", "0660");
}

TEST(an_existing_directory_keeps_its_mode) {
  const Sandbox sandbox;
  shell("mkdir -m 755 store");
  Host().build("k", "value");
  shell("test $(stat -c %a store) = 755");
}

TEST(a_malformed_location_is_refused_by_name) {
  const Sandbox sandbox;
  shell("echo precious > notes.txt && ln -s notes.txt link.txt");
  const auto refusal = [](const std::string& location) {
    return refusal_of([&] { const kiln::Store store(location); });
  };
  CHECK_CONTAINS(refusal("notes.txt"), "notes.txt");
  CHECK_CONTAINS(refusal("notes.txt"), "directory");
  CHECK_CONTAINS(refusal("link.txt"), "link.txt");
  CHECK_CONTAINS(refusal("gopher://cache"), "gopher");
  CHECK_CONTAINS(refusal(""), "empty");
  CHECK_CONTAINS(refusal(std::string("a\0b", 3)), "NUL");
  shell("test $(cat notes.txt) = precious && test $(ls | wc -l) = 3");
}

TEST(bad_options_and_null_handles_are_refused) {
  const Sandbox sandbox;
  CHECK_CONTAINS(refusal_of([] { const kiln::Store store("store", {1ULL << 40}); }), "flags");
  const kiln_store_options unsized{};
  kiln_store* store = nullptr;
  CHECK_EQ(kiln_store_open("store", &unsized, &store), KILN_INVALID_ARGUMENT);
  CHECK_CONTAINS(kiln_last_error(), "struct_size");
  CHECK_EQ(kiln_store_open("store", nullptr, nullptr), KILN_INVALID_ARGUMENT);
  CHECK_EQ(kiln_cache_attach(Host(identity()).cache.handle(), nullptr), KILN_INVALID_ARGUMENT);
  CHECK_EQ(kiln_cache_attach(nullptr, kiln::Store("store").handle()), KILN_INVALID_ARGUMENT);
  kiln_store_free(nullptr);
}

TEST(attaching_needs_compat_serialize_and_deserialize) {
  const Sandbox sandbox;
  const kiln::Store store("store");
  CHECK_CONTAINS(refusal_of([&] { const Host host(store, identity("test", "")); }), "compat");

  const auto refusal = [&](const kiln::Hooks<const std::string>& hooks) {
    return refusal_of([&] { Cache(identity(), hooks).attach(store); });
  };
  CHECK_CONTAINS(refusal({}), "serialize");
  CHECK_CONTAINS(refusal({{}, [](const std::string&, kiln::Sink&) { return true; }}), "deserialize");
  CHECK_CONTAINS(refusal({{}, {}, [](std::string_view) { return nullptr; }}), "serialize");
}
