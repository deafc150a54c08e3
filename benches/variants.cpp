// Loading the oldest of a key's 64 variants, against a key with one entry. dependencies.py runs it on a Valkey.
#include <cstddef>
#include <fstream>
#include <kilncache.hpp>
#include <memory>
#include <random>
#include <stdexcept>
#include <string>

#include "harness.hpp"

namespace {

constexpr std::size_t kSize = 1 << 20;

using Cache = kiln::Cache<const std::string>;

/// It keeps nothing in memory, so each lookup goes to $KILN_STORE.
std::shared_ptr<Cache> open_cache() {
  kiln::Hooks<const std::string> hooks;
  hooks.serialize = [](const std::string& value, kiln::Sink& sink) { return sink.write(value); };
  hooks.deserialize = [](std::string_view bytes) { return std::make_unique<std::string>(bytes); };
  auto cache = std::make_shared<Cache>(kiln::Options{"bench", "1", 0}, hooks);
  cache->attach(kiln::Store::at_default_location());
  return cache;
}

/// Does not compress.
std::string value_of(int variant) {
  std::mt19937 random(variant);
  std::string value(kSize, '\0');
  for (char& byte : value) byte = static_cast<char>(random());
  return value;
}

/// The variants of a key differ in the content of the last of their headers, which is left as the oldest one saw it.
void add_case(bench::Suite& suite, const bench::Cell& cell, int headers, int variants) {
  const auto cache = open_cache();
  const auto folder = std::make_shared<const kiln::Directory>();
  const auto header = [&](int number) { return *folder / (std::to_string(1000 + number) + ".h"); };
  const std::string key = folder->path();
  for (int number = 0; number < headers; ++number) std::ofstream(header(number)) << number;
  const auto select = [&](int variant) { std::ofstream(header(headers - 1)) << "#define TILE " << 100 + variant; };
  for (int variant = 0; variant < variants; ++variant) {
    select(variant);
    cache->get_or_create(key, [&](kiln::Build& build) {
      for (int number = 0; number < headers; ++number) build.depends_on_file(header(number));
      return value_of(variant);
    });
  }
  select(0);
  if (const auto oldest = cache->get(key); !oldest || *oldest != value_of(0)) {
    throw std::runtime_error("the oldest variant was not found");
  }
  suite.cases.push_back({cell, [cache, folder, key](unsigned /*thread*/, std::size_t calls) {
                           for (; calls > 0; --calls) {
                             if (!cache->get(key)) throw std::runtime_error("a lookup missed");
                           }
                         }});
}

}  // namespace

int main(int argc, char** argv) {
  return bench::run(argc, argv, [](bench::Suite& suite) {
    const bench::Cell plain{"no headers", "1 entry"};
    add_case(suite, plain, 0, 1);
    for (const int headers : {1, 700}) {
      const std::string workload = headers == 1 ? "1 header" : "700 headers";
      const bench::Cell one{workload, "1 entry"};
      const bench::Cell many{workload, "64 entries"};
      add_case(suite, one, headers, 1);
      add_case(suite, many, headers, 64);
      suite.targets.push_back({workload + ": 64 entries / 1", many, one, bench::Bound::kAtMost, 3});
      suite.targets.push_back({workload + ": 64 entries / 1 without headers", many, plain, bench::Bound::kNone});
    }
  });
}
