// Telling a build what it reads, in C++ and in C. tests/remote/test_story.py does so with a compiler and servers.
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <kilncache.hpp>
#include <kilncache/async.hpp>
#include <string>

#include "../explain/listener.hpp"
#include "host.hpp"

namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using test::Host;
using test::kAbsent;

void write(const fs::path& path, const std::string& content) {
  fs::create_directories(fs::absolute(path).parent_path());
  CHECK(std::ofstream(path) << content << std::flush);
}

using Tell = std::function<void(kiln::Build&)>;

auto builder(const Tell& tell) {
  return [tell](kiln::Build& build) {
    tell(build);
    return "built"s;
  };
}

/// The entry of "key" is found in memory and in the store before the change, and in neither after it.
void check_outdated_by(Host& host, const std::function<void()>& change, const std::string& explanation) {
  CHECK_EQ(host.get("key"), "built");
  CHECK_EQ(Host().get("key"), "built");
  change();
  CHECK_EQ(test::Listener(host).miss("key").detail, explanation);
  host.cache.on_event({});
  CHECK_EQ(Host().get("key"), kAbsent);
}

void check_outdated_by(const Tell& tell, const std::function<void()>& change, const std::string& explanation) {
  Host host;
  host.cache.get_or_create("key", builder(tell));
  check_outdated_by(host, change, explanation);
}

void check_not_kept(const Tell& tell) {
  const test::Log log;
  Host host;
  CHECK_EQ(*host.cache.get_or_create("key", builder(tell)), "built");
  CHECK_EQ(host.get("key"), kAbsent);
  CHECK_EQ(test::entries_in("store"), 0);
}

/// A sandbox with the header include/tile.h.
struct Checkout : test::Sandbox {
  Checkout() { write("include/tile.h", "8"); }
};

void read_header(kiln::Build& build) { build.depends_on_file("include/tile.h"); }
void edit_header() { write("include/tile.h", "4"); }
constexpr const char* kEdited = "include/tile.h changed";

using CCall = kiln_status (*)(kiln_ticket*, const char*);
constexpr CCall kCCalls[] = {
    kiln_ticket_depends_on_file,
    kiln_ticket_depends_on_absence,
    kiln_ticket_depends_on_listing,
    kiln_ticket_depends_on_variable,
    kiln_ticket_depends_on_program,
    kiln_ticket_ignore,
    [](kiln_ticket* ticket, const char* path) { return kiln_ticket_depends_on_depfile(ticket, path, nullptr); },
    [](kiln_ticket* ticket, const char* guard) { return kiln_ticket_depends_on_guard(ticket, guard, 1); },
};

}  // namespace

TEST(an_edited_file_misses_and_undoing_the_edit_hits) {
  const Checkout checkout;
  check_outdated_by(read_header, edit_header, kEdited);
  write("include/tile.h", "8");
  CHECK_EQ(Host().get("key"), "built");
}

TEST(a_path_that_was_absent_misses_once_it_exists) {
  const Checkout checkout;
  check_outdated_by([](kiln::Build& build) { build.depends_on_absence("tuned/tile.h"); },
                    [] { write("tuned/tile.h", ""); }, "tuned/tile.h appeared");
}

TEST(a_miss_is_explained_by_the_nearest_entry_and_not_the_newest) {
  const Checkout checkout;
  for (const char* tile : {"8", "4"}) {
    write("include/tile.h", tile);
    Host().cache.get_or_create("key", builder([](kiln::Build& build) {
                                 read_header(build);
                                 build.depends_on_absence("tuned/tile.h");
                               }));
  }
  write("include/tile.h", "8");
  write("tuned/tile.h", "");
  Host host;
  CHECK_EQ(test::Listener(host).miss("key").detail, "tuned/tile.h appeared");
}

TEST(a_listing_misses_once_a_name_is_added) {
  const Checkout checkout;
  check_outdated_by([](kiln::Build& build) { build.depends_on_listing("include"); }, [] { write("include/new.h", ""); },
                    "the listing of include changed");
}

TEST(an_unset_variable_differs_from_an_empty_one) {
  const Checkout checkout;
  unsetenv("TILE");
  check_outdated_by([](kiln::Build& build) { build.depends_on_variable("TILE"); }, [] { setenv("TILE", "", 1); },
                    "TILE changed");
}

TEST(a_program_misses_once_another_comes_first_on_the_path) {
  const Checkout checkout;
  const auto install = [](const std::string& path) {
    write(path, path);
    fs::permissions(path, fs::perms::owner_all);
  };
  install("late/tool");
  setenv("PATH", (checkout.path + "/early:" + checkout.path + "/late").c_str(), 1);
  check_outdated_by([](kiln::Build& build) { build.depends_on_program("tool"); }, [&] { install("early/tool"); },
                    "tool changed");
}

TEST(a_depfile_names_files_from_its_directory_and_those_of_the_build_itself_are_ignored) {
  const Checkout checkout;
  const auto tell = [](kiln::Build& build) {
    const kiln::Directory scratch("home");
    build.ignore(scratch.path());
    write(scratch / "kernel.c", "");
    write(scratch / "kernel.d", "kernel.o: " + scratch / "kernel.c" + " \\\n tile.h\n");
    build.depends_on_depfile(scratch / "kernel.d", "include");
  };
  check_outdated_by(tell, edit_header, kEdited);
}

TEST(a_value_is_not_kept_if_a_file_cannot_be_read_or_changes_during_the_build) {
  const Checkout checkout;
  check_not_kept([](kiln::Build& build) { build.depends_on_file("absent.h"); });
  check_not_kept([](kiln::Build& build) { build.depends_on_file(""); });
  check_not_kept([](kiln::Build& build) { build.depends_on_depfile("include/tile.h"); });
  check_not_kept([](kiln::Build& build) {
    edit_header();
    read_header(build);
  });
}

TEST(a_name_with_a_nul_is_refused_and_its_value_is_not_kept) {
  const Checkout checkout;
  write("kernel.d", "kernel.o:");
  const std::string name = "include/tile.h\0.bak"s;
  const Tell calls[] = {
      [&](kiln::Build& build) { build.depends_on_file(name); },
      [&](kiln::Build& build) { build.depends_on_depfile("kernel.d", name); },
  };
  for (const Tell& call : calls) {
    check_not_kept([&](kiln::Build& build) { CHECK_CONTAINS(test::refusal_of([&] { call(build); }), "NUL byte"); });
  }
}

TEST(a_null_argument_is_refused_and_its_value_is_not_kept) {
  const Checkout checkout;
  for (const CCall call : kCCalls) {
    check_not_kept([&](kiln::Build& /*build*/) { CHECK_EQ(call(nullptr, nullptr), KILN_INVALID_ARGUMENT); });
  }
}

TEST(a_null_ticket_outside_a_build_is_refused) {
  for (const CCall call : kCCalls) {
    CHECK_EQ(call(nullptr, "name"), KILN_INVALID_ARGUMENT);
    CHECK_CONTAINS(kiln_last_error(), "no build");
  }
}

TEST(a_null_ticket_is_the_build_of_get_or_create) {
  const Checkout checkout;
  Host host;
  const kiln_create_fn create = [](void* /*context*/, void** value) {
    *value = new std::string("built");
    return kiln_ticket_depends_on_file(nullptr, "include/tile.h");
  };
  kiln_ref ref;
  CHECK_EQ(kiln_cache_get_or_create(host.cache.handle(), "key", 3, nullptr, create, nullptr, &ref), KILN_OK);
  kiln_ref_release(&ref);
  check_outdated_by(host, edit_header, kEdited);
}

TEST(a_ticket_that_has_ended_does_not_stand_for_the_build_around_it) {
  const Checkout checkout;
  Host host;
  const auto outer = host.cache.acquire("outer");
  test::Ticket inner = host.start("inner");
  inner.publish("built"s);
  CHECK_CONTAINS(test::refusal_of([&] { read_header(inner); }), "has ended");
  CHECK_CONTAINS(test::refusal_of([&] { inner.depends_on_guard("guard"); }), "has ended");
}

TEST(several_threads_tell_one_ticket) {
  const Checkout checkout;
  const auto tell = [](kiln::Build& build) {
    test::Threads(4, [&](int index) { build.depends_on_absence("include/" + std::to_string(index)); }).join();
  };
  check_outdated_by(tell, [] { write("include/2", ""); }, "include/2 appeared");
}

TEST(a_ticket_that_builds_on_another_thread_inherits_from_what_it_looks_up_there) {
  const Checkout checkout;
  Host host;
  host.cache.get_or_create("inner", builder(read_header));
  test::Ticket ticket = host.start("key");
  test::on_another_thread([&] { ticket.build([&] { return host.get("inner"); }); });
  check_outdated_by(host, edit_header, kEdited);
}

TEST(a_background_builder_takes_a_build) {
  const Checkout checkout;
  Host host;
  CHECK_EQ(*kiln::get_or_start(host.cache, "key", builder(read_header)).future.get(), "built");
  host.cache.flush();
  check_outdated_by(host, edit_header, kEdited);
}

TEST(the_current_build_is_refused_on_another_thread_and_its_value_is_not_kept) {
  const Checkout checkout;
  check_not_kept([](kiln::Build& /*build*/) {
    kiln::Build current = kiln::Build::current();
    test::on_another_thread([&] {
      kiln::Cache<int> cache;
      const auto unrelated = cache.acquire("unrelated");
      CHECK_CONTAINS(test::refusal_of([&] { read_header(current); }), "another thread");
    });
  });
}

TEST(a_reader_checks_the_files_below_its_own_root) {
  const Checkout checkout;
  write("equal/tile.h", "8");
  write("edited/tile.h", "4");
  const auto below = [](const std::string& root) {
    kiln::Request request;
    request.roots = {root};
    return request;
  };
  Host host;
  host.cache.get_or_create("key", builder(read_header), below("include"));
  Host other;
  for (Host* reader : {&host, &other}) {
    CHECK(reader->cache.get("key", below("equal")));
    CHECK(!reader->cache.get("key", below("edited")));
    CHECK(!reader->cache.get("key"));
  }
  CHECK_CONTAINS(test::refusal_of([&] { (void)host.cache.get("key", below("equal\0"s)); }), "NUL byte");
}

TEST(null_roots_are_refused) {
  kiln::Cache<int> cache;
  const char* const null = nullptr;
  for (const char* const* roots : {&null, static_cast<const char* const*>(nullptr)}) {
    kiln_request request{};
    request.struct_size = sizeof request;
    request.roots = roots;
    request.num_roots = 1;
    kiln_ref ref;
    CHECK_EQ(kiln_cache_get(cache.handle(), "key", 3, &request, &ref), KILN_INVALID_ARGUMENT);
    CHECK_CONTAINS(kiln_last_error(), "roots");
  }
}

TEST(check_on_load_spares_only_a_hit_in_memory) {
  const Checkout checkout;
  Host host;
  host.cache.get_or_create("key", builder(read_header));
  edit_header();
  CHECK_EQ(host.get("key", KILN_REQUEST_CHECK_ON_LOAD), "built");
  CHECK_EQ(Host().get("key", KILN_REQUEST_CHECK_ON_LOAD), kAbsent);
  CHECK_EQ(host.get("key"), kAbsent);
}
