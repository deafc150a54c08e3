// Settings as people type them: each has its clean meaning, or is refused by name.
#include <cstdlib>

#include "host.hpp"

using namespace test;

namespace {

kiln::Store from_variable(const std::string& typed) {
  setenv("KILN_STORE", typed.c_str(), 1);
  return kiln::Store::at_default_location();
}

std::uint64_t parsed(kiln_status (*parse)(const char*, std::uint64_t*), const char* text) {
  std::uint64_t number = 0;
  CHECK_EQ(parse(text, &number), KILN_OK);
  return number;
}

}  // namespace

TEST(quotes_blanks_and_line_ends_around_a_location_are_dropped) {
  const Sandbox sandbox;
  Host().build("k", "value");
  const std::string url = "file://" + sandbox.path + "/store";
  for (const std::string& typed :
       std::vector<std::string>{"\"store\"", "'store'", " store", "store\t ", "store\r\n", " \"./store/\"\r",
                                "\xef\xbb\xbfstore", '"' + url + "\"\n"}) {
    CHECK_EQ(Host(typed).get("k"), "value");
    CHECK_EQ(Host(from_variable(typed)).get("k"), "value");
  }
  shell("test \"$(ls | xargs)\" = 'home store'");
}

TEST(a_blank_variable_counts_as_unset) {
  const Sandbox sandbox;
  for (const char* typed : {" ", "\"\"", "\r"}) {
    Host(from_variable(typed)).build(typed, "value");
  }
  CHECK_EQ(entries_in("home/.cache/kilncache"), 3);
}

TEST(a_location_that_nobody_meant_is_refused_with_its_cause) {
  const Sandbox sandbox;
  const std::pair<std::string, const char*> slips[] = {
      {"$HOME/jit", "variable"},
      {"home/${USER}/jit", "variable"},
      {"~/jit-$(whoami)", "variable"},
      {"~alice/jit", "~/"},
      {"127.0.0.1:6379", "scheme"},
      {"127.0.0.1", "scheme"},
      {"cache.invalid:6379/0", "scheme"},
      {"[::1]:6379", "scheme"},
      {"a,b", "list"},
      {"home/a:/b", "list"},
      {"a;b", "list"},
      {"dir?max_bytes=1G", "settings"},
      {"file://" + sandbox.path + "/dir?read_only=true", "settings"},
      {"\"store", "quote"},
      {"store # the shared one", "comment"},
      {"KILN_STORE=store", "name"},
      {"a\nb", "line break"},
  };
  for (const auto& slip : slips) {
    CHECK_CONTAINS(refusal_of([&] { const kiln::Store store(slip.first); }), slip.second);
    CHECK_CONTAINS(refusal_of([&] { from_variable(slip.first); }), "KILN_STORE");
  }
  shell("test \"$(find . | xargs)\" = '. ./home'");
}

TEST(a_directory_that_exists_is_used_however_odd_its_name) {
  const Sandbox sandbox;
  shell("mkdir 'lr=1,bs=8' ' padded' '$HOME' 'host:80'");
  for (const char* path : {"lr=1,bs=8", "lr=1,bs=8/new", " padded", "$HOME", "host:80"}) {
    Host(path).build("k", "value");
    CHECK_EQ(entries_in(path), 1);
  }
  Host("file://" + sandbox.path + "/a%2Cb%3F").build("k", "value");
  CHECK_EQ(entries_in("a,b?"), 1);
}

TEST(keywords_may_be_quoted_and_in_either_case) {
  const Sandbox sandbox;
  setenv("KILN_MODE", " \"Off\"\r", 1);
  Host host;
  host.build("k", "first");
  CHECK_EQ(host.build("k", "second"), "second");
}

TEST(sizes_and_durations_have_one_spelling) {
  CHECK_EQ(parsed(kiln_parse_size, "10g"), 10'000'000'000);
  CHECK_EQ(parsed(kiln_parse_size, " '1.5 GiB'\n"), 3 << 29);
  CHECK_EQ(parsed(kiln_parse_size, "4096"), 4096);
  CHECK_EQ(parsed(kiln_parse_duration, "30M"), 1'800'000'000'000);
  CHECK_EQ(parsed(kiln_parse_duration, "\"1s 500MS\""), 1'500'000'000);
  CHECK_EQ(parsed(kiln_parse_duration, "1000 years"), UINT64_MAX);
  std::uint64_t number = 1;
  for (const char* text : {"10", "", "-1G", "ten", static_cast<const char*>(nullptr)}) {
    CHECK_EQ(kiln_parse_size(text, &number), KILN_INVALID_ARGUMENT);
    CHECK_CONTAINS(kiln_last_error(), "a size");
    CHECK_EQ(kiln_parse_duration(text, &number), KILN_INVALID_ARGUMENT);
    CHECK_CONTAINS(kiln_last_error(), "a time");
  }
  CHECK_EQ(number, 0);
  CHECK_EQ(kiln_parse_size("1G", nullptr), KILN_INVALID_ARGUMENT);
}

TEST(control_characters_reach_neither_the_log_nor_an_error) {
  const Sandbox sandbox;
  shell("mkdir 'd\033[2J' && touch 'f\033[2J'");
  CHECK_CONTAINS(refusal_of([] { const kiln::Store store("f\033[2J"); }), "f\\u{1b}[2J");
  Log log;
  Host("d\033[2J").build("k", "value");
  Host host("d\033[2J");
  host.on_deserialize = [](std::string_view) -> bool { throw std::runtime_error("one\nkilncache: two"); };
  host.get("k");
  CHECK_EQ(log.warnings.size(), 1);
  CHECK_CONTAINS(log.warnings[0], "d\\u{1b}[2J");
  CHECK_CONTAINS(log.warnings[0], "one\\nkilncache");
}
