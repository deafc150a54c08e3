// The header's encoder against the library's builder, which the C calls, Rust and Python use.

#include <algorithm>
#include <cstdint>
#include <kilncache.hpp>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "../support/harness.hpp"

namespace {

/// Makes the same random calls for the same seed. Some are mistakes.
class Script {
 public:
  /// From call number `shared_from` on, the key is in the library.
  Script(kiln::Key& key, unsigned seed, int shared_from) : key_(key), random_(seed), shared_from_(shared_from) {
    fill(false, 0);
  }

  /// Adds one field.
  Script(kiln::Key& key, const char* name, unsigned seed) : key_(key), random_(seed), shared_from_(-1) { add(name, 1); }

 private:
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  std::int64_t integer() {
    const std::int64_t edge = pick<std::int64_t>(
        {0, 1 << 7, 1 << 14, 1 << 21, 1 << 28, 1LL << 32, 1LL << 35, INT64_MAX, -128, INT64_MIN + 1});
    return edge - pick({0, 1});
  }

  kiln_tensor tensor() {
    const bool is_small = random_() % 2 == 0;
    for (std::int64_t& size : axes_) size = is_small ? pick<std::int64_t>({0, 1, 128, UINT32_MAX}) : integer();
    return {nullptr,
            pick({0, 1, 2, 13, INT32_MIN}),
            pick({0, 1, 10, INT32_MIN}),
            pick({0, 1, 2, 4}),
            pick<std::uint8_t>({0, 1, 2, 3, 4, 5, 6, 7, 255}),
            pick<std::uint8_t>({1, 16, 128}),
            pick<std::uint16_t>({1, 1, 0, 65535}),
            axes_,
            pick<const std::int64_t*>({nullptr, axes_ + 4}),
            0};
  }

  void fill(bool is_list, int depth) {
    for (auto count = random_() % 4; count > 0; --count) {
      if (calls_++ == shared_from_) CHECK(key_.handle() != nullptr);
      const bool has_name = is_list == (random_() % 100 == 0);
      const char* const name = has_name ? pick({"", "a", "ab", "b", "c", "d", "e", "shape", "\xff"}) : nullptr;
      add(name, depth);
      if (depth == 0 && random_() % 4 == 0) static_cast<void>(key_.status());
    }
  }

  void add(const char* name, int depth) {
    switch (random_() % (depth < 3 ? 12 : 10)) {
      case 0:
        key_.add(name, kiln::none);
        break;
      case 1:
        key_.add(name, pick({false, true}));
        break;
      case 2:
        key_.add(name, integer());
        break;
      case 3:
        key_.add(name, static_cast<std::uint64_t>(integer()));
        break;
      case 4:
        key_.add(name, pick({0.0, -0.0, 1.0}));
        break;
      case 5:
        key_.add(name, std::string(pick<std::size_t>({0, 1, 128, 3000}), 'a'));
        break;
      case 6:
        key_.add(name, kiln::Bytes(pick({"", "a"})));
        break;
      case 7:
        key_.digest(name, pick({"", "a"}));
        break;
      case 8:
        key_.add(name, tensor());
        break;
      case 9:
        key_.add(name, kiln::by_version({tensor(), pick<std::uint64_t>({0, 1, KILN_NO_VERSION}), 7, 1}));
        break;
      case 10:
        key_.list(name, [&] { fill(true, depth + 1); });
        break;
      default:
        key_.map(name, [&] { fill(false, depth + 1); });
    }
  }

  kiln::Key& key_;
  std::mt19937 random_;
  int shared_from_;
  int calls_ = 0;
  std::int64_t axes_[8] = {};
};

/// The kind and the bytes, or else the error.
std::string outcome(const kiln::Key& key) {
  if (key.status() != KILN_OK) return std::string("error: ") + kiln_last_error();
  return std::to_string(key.view().key_kind) + std::string(static_cast<const char*>(key.view().data), key.view().size);
}

}  // namespace

TEST(keys_share_an_entry_exactly_when_their_canonical_bytes_are_equal_whoever_built_them) {
  kiln::Cache<std::string> cache({"", "", KILN_UNLIMITED});
  std::map<std::string, int> seen;
  kiln::Key in_header;
  int mistakes = 0;
  for (unsigned seed = 0; seed < 20'000; ++seed) {
    kiln::Key in_library;
    kiln::Key in_both;
    [[maybe_unused]] const Script scripts[] = {
        {in_header.reset(), seed, -1}, {in_library, seed, 0}, {in_both, seed, 1 + static_cast<int>(seed % 5)}};
    const std::string canonical = outcome(in_library);
    CHECK(outcome(in_header) == canonical && outcome(in_both) == canonical);
    if (in_library.status() != KILN_OK) {
      ++mistakes;
    } else if (in_library.view().key_kind != KILN_KEY_UNCACHEABLE) {
      CHECK_EQ(static_cast<bool>(cache.get(in_header)), seen[canonical]++ > 0);
      CHECK(*cache.put(in_library, canonical) == canonical && *cache.get(in_both) == canonical);
    }
  }
  CHECK(mistakes > 1000 && seen.size() > 5000 && cache.stats().entries == seen.size());
}

TEST(that_holds_for_packed_keys_too_in_any_order_of_their_fields) {
  kiln::Cache<std::string> cache({"", "", KILN_UNLIMITED});
  std::map<std::string, int> seen;
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat.
  std::vector<const char*> names = {"a", "b", "c"};
  int packed = 0;
  for (int round = 0; round < 20'000; ++round) {
    // Few seeds, so that keys recur.
    const std::mt19937::result_type seeds[] = {random() % 24, random() % 12, random() % 6};
    kiln::Key key;
    if (random() % 4 == 0) CHECK(key.handle() != nullptr);
    std::shuffle(names.begin(), names.end(), random);
    for (const char* name : names) Script(key, name, static_cast<unsigned>(seeds[*name - 'a'] * 3 + *name));
    kiln::Key twin;
    for (const char* name : {"a", "b", "c"}) Script(twin, name, static_cast<unsigned>(seeds[*name - 'a'] * 3 + *name));
    if (twin.status() != KILN_OK || twin.view().key_kind == KILN_KEY_UNCACHEABLE) continue;

    const std::string canonical = outcome(twin);
    const kiln::KeyView given = key;
    packed += static_cast<int>(given.key_kind == KILN_KEY_PACKED);
    CHECK_EQ(static_cast<bool>(cache.get(given)), seen[canonical]++ > 0);
    CHECK(*cache.get_or_create(given, [&] { return std::string(canonical); }) == canonical);
    CHECK(*cache.get(twin.view()) == canonical && *cache.get(given) == canonical);
  }
  CHECK(packed > 2000);
  CHECK(seen.size() > 300);
  CHECK_EQ(cache.stats().entries, seen.size());
}

TEST(an_array_of_tensors_is_the_list_of_their_signatures) {
  const std::int64_t shape[] = {8, 128};
  std::vector<kiln_tensor> tensors = {{nullptr, 2, 0, 2, 2, 32, 1, shape, nullptr, 0},
                                      {nullptr, 1, 0, 0, 0, 8, 1, nullptr, nullptr, 0}};
  kiln::Key key;
  CHECK_EQ(kiln_key_add_tensor_signatures(key.handle(), "args", tensors.data(), 2), KILN_OK);
  CHECK_EQ(kiln_key_add_tensor_signatures(key.handle(), "none", nullptr, 0), KILN_OK);
  CHECK(outcome(key) == outcome(kiln::Key().add("args", tensors).add("none", std::tuple())));

  tensors[1].ndim = -1;
  CHECK_EQ(kiln_key_add_tensor_signatures(key.reset().handle(), "args", tensors.data(), 2), KILN_INVALID_ARGUMENT);
  CHECK_CONTAINS(outcome(key), "ndim is -1");
}

TEST(encoded_fields_that_are_cut_short_or_malformed_spoil_the_key) {
  using namespace std::string_view_literals;
  for (const std::string_view bytes : {"\2a"sv, "\2a\7\5abc"sv, "\2a\4\x80\0"sv, "\2a\x20"sv, "\2a\xff\1"sv, "\0"sv}) {
    kiln::Key key;
    CHECK_EQ(kiln_key_add_encoded(key.handle(), bytes.data(), bytes.size()), KILN_INVALID_ARGUMENT);
    CHECK_EQ(key.status(), KILN_INVALID_ARGUMENT);
  }
}

TEST(a_brief_handler_hears_the_reason_and_the_key_but_no_detail) {
  kiln::Cache<int> cache({"brief", "", 1});
  std::string heard;
  cache.on_event(
      [&](const kiln::Event& event) {
        heard += std::string(event.message) + std::string(event.detail) + kiln::to_string(event.key);
      },
      kiln::Explain::kBrief);
  cache.put(kiln::Key().add("n", 1), 1);
  cache.get_or_create(kiln::Key().add("n", 2), [] { return 2; });
  CHECK(!cache.get(kiln::Key().add("n", 1)));
  CHECK_EQ(heard, R"(cache "brief": miss (new){n: 2}cache "brief": miss (evicted){n: 1})");
}
