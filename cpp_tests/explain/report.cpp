// The report. Builds are given their cost, so that no figure depends on a clock.
#include <chrono>
#include <fstream>

#include "listener.hpp"

using namespace test;

namespace {

void build_and_hit(Host& host, kiln::KeyView key, int seconds, int hits) {
  Ticket ticket = host.start(key);
  ticket.set_cost(std::chrono::seconds(seconds));
  ticket.publish("value");
  for (int hit = 0; hit < hits; ++hit) {
    CHECK_EQ(host.get(key), "value");
  }
}

/// Twelve lookups, of which nine hit and save 6 * 1 + 2 * 2 + 1 * 30 seconds.
void use(Host& host) {
  build_and_hit(host, "middling", 2, 2);
  build_and_hit(host, kiln::Key().add("hot", true), 1, 6);
  build_and_hit(host, "dear", 30, 1);
}

/// Has a parser that shares nothing with the library read the text as `report`, and assert each Python expression.
void check_json(const std::string& text, std::initializer_list<const char*> claims) {
  const Sandbox sandbox;
  std::ofstream("report.json") << text;
  std::string script = "import json\nreport = json.load(open('report.json', encoding='utf-8'))\n";
  for (const char* claim : claims) {
    script.append("assert ").append(claim).append(", report\n");
  }
  std::ofstream("check.py") << script;
  shell("python3 check.py");
}

}  // namespace

TEST(the_text_has_the_totals_and_both_rankings) {
  Host host(identity());
  use(host);
  const std::string text = host.cache.report(KILN_FORMAT_TEXT);
  CHECK_CONTAINS(text, "cache \"test\": 12 lookups, hit rate 75.0%, time saved 40.0s");
  std::size_t at = 0;
  for (const char* part : {"by hits", "{hot: true}", "middling", "dear", "by build time", "dear", "middling", "hot"}) {
    CHECK_CONTAINS(text.substr(at), part);
    at = text.find(part, at);
  }
}

TEST(the_json_has_the_totals_and_both_rankings) {
  Host host(identity());
  use(host);
  check_json(host.cache.report(KILN_FORMAT_JSON),
             {"(report['name'], report['lookups'], report['hit_rate']) == ('test', 12, 0.75)",
              "(report['hits'], report['misses'], report['saved_ns']) == (9, 3, 40 * 10**9)",
              "report['by_hits'][0] == {'key': '{hot: true}', 'hits': 6, 'build_ns': 10**9, 'bytes': 0}",
              "[row['hits'] for row in report['by_hits']] == [6, 2, 1]",
              "[row['build_ns'] / 10**9 for row in report['by_build_time']] == [30, 2, 1]"});
}

TEST(the_json_is_valid_for_an_unused_cache_and_for_any_key) {
  Host host(identity("\"quoted\\\" \n 窯"));
  check_json(host.cache.report(KILN_FORMAT_JSON),
             {"report['hit_rate'] == 0 and report['by_hits'] == []", R"(report['name'] == '"quoted\\" \n 窯')"});
  host.build(std::string("\0\xff\"", 3), "value");
  host.build(kiln::Key().add("\"\\", "\xff\n"), "value");
  check_json(host.cache.report(KILN_FORMAT_JSON), {"len(report['by_hits']) == 2"});
}

TEST(a_table_has_ten_rows_unless_told_otherwise) {
  Host host(identity());
  for (int hits = 0; hits < 12; ++hits) {
    build_and_hit(host, std::to_string(hits), 1, hits);
  }
  check_json(host.cache.report(KILN_FORMAT_JSON), {"len(report['by_hits']) == len(report['by_build_time']) == 10"});
  check_json(host.cache.report(KILN_FORMAT_JSON, 2), {"[row['hits'] for row in report['by_hits']] == [11, 10]"});
}

TEST(a_load_saves_the_time_of_an_earlier_runs_build) {
  const Sandbox sandbox;
  {
    Host earlier;
    build_and_hit(earlier, "k", 30, 0);
  }
  Host host;
  host.get("k");
  CHECK_CONTAINS(host.cache.report(KILN_FORMAT_TEXT), "1 lookups, hit rate 100.0%, time saved 30.0s");
}

TEST(clearing_the_counters_clears_the_entries_hits) {
  Host host(identity());
  use(host);
  host.cache.clear(KILN_CLEAR_STATS);
  check_json(host.cache.report(KILN_FORMAT_JSON), {"report['lookups'] == report['saved_ns'] == 0",
                                                   "[row['hits'] for row in report['by_hits']] == [0, 0, 0]"});
}

TEST(an_unknown_format_is_refused) {
  const Host host(identity());
  CHECK_CONTAINS(refusal_of([&] { static_cast<void>(host.cache.report(99)); }), "format");
}
