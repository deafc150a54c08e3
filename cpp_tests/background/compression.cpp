#include <random>

#include "shelf.hpp"

using namespace test;

namespace {

constexpr std::size_t kFormatAt = 8;

std::string repetitive() { return std::string(100'000, 'x') + "end"; }

int format_written(const std::string& value, std::uint64_t flags = 0) {
  Shelf shelf;
  Host(shelf.store({flags})).build("k", value);
  CHECK_EQ(Host(shelf.store()).get("k"), value);
  return shelf.only_entry()[kFormatAt];
}

}  // namespace

TEST(format_2_is_written_only_where_compression_is_on_and_pays) {
  std::string noise(100'000, ' ');
  std::mt19937 random(noise.size());
  for (char& byte : noise) byte = static_cast<char>(random());
  CHECK_EQ(format_written(repetitive()), 2);
  CHECK_EQ(format_written(repetitive(), KILN_STORE_NO_COMPRESS), 1);
  CHECK_EQ(format_written(noise), 1);
  CHECK_EQ(format_written(std::string(100, 'x')), 1);
  CHECK_EQ(format_written(""), 1);
}

TEST(each_tier_gets_the_form_that_it_wants_and_its_own_signature) {
  const Sandbox sandbox;
  Shelf shelf;
  const auto options = [](std::uint64_t flags, const char* secret) {
    return kiln::StoreOptions{flags, {}, {}, {}, secret};
  };
  Host(shelf.store(options(0, "far"))).build("k", repetitive());
  Host host(kiln::Store("plain", options(0, "far")));
  host.cache.attach(kiln::Store("small", options(KILN_STORE_COMPRESS, "near")));
  host.cache.attach(shelf.store(options(0, "far")));
  CHECK_EQ(host.get("k"), repetitive());
  CHECK(host.cache.store_stats()[0].bytes_written > 100'000);
  CHECK(host.cache.store_stats()[1].bytes_written < 1000);
  CHECK_EQ(Host(kiln::Store("plain", options(0, "far"))).get("k"), repetitive());
  CHECK_EQ(Host(kiln::Store("small", options(0, "near"))).get("k"), repetitive());
}
