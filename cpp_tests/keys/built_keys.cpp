// The key builder, through its C++ face.

#include <cstdint>
#include <filesystem>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "../support/fixture.hpp"
#include "../support/heap.hpp"

using namespace test;
using kiln::Key;

namespace {

enum class Type : std::uint8_t { kF32 = 11 };

struct Tensor {
  std::vector<int> shape;
  Type type;
};

void kiln_key_fields(Key& key, const Tensor& tensor) { key.add("shape", tensor.shape).add("type", tensor.type); }

struct Tree : std::vector<Tree> {};

/// Its items are itself, as those of a JSON library's scalars are.
struct Mirror {
  [[nodiscard]] const Mirror* begin() const { return this; }
  [[nodiscard]] const Mirror* end() const { return this + 1; }
};

struct Fork {
  const Fork* left;
  const Fork* right;
};

void kiln_key_fields(Key& key, const Fork& fork) { key.add("left", *fork.left).add("right", *fork.right); }

std::string bytes_of(kiln::KeyView key) { return {static_cast<const char*>(key.data), key.size}; }

template <class T>
std::string field(const T& value) {
  return bytes_of(Key().add("x", value));
}

void nest(Key& key, int depth) {
  for (int level = 0; level < depth; ++level) {
    kiln_key_begin_map(key.handle(), "inner");
  }
  for (int level = 0; level < depth; ++level) {
    kiln_key_end(key.handle());
  }
}

void check_spoiled(const Key& key, kiln_status status, const char* reason) {
  Fixture f;
  CHECK_EQ(key.status(), status);
  const kiln::Error error = error_of([&] { f.build(key, 1); });
  CHECK_EQ(error.status(), status);
  CHECK_CONTAINS(error.what(), reason);
  CHECK_EQ(f.ledger.made.load(), 0);
}

}  // namespace

TEST(the_order_of_fields_does_not_matter_but_that_of_items_does) {
  Fixture f;
  f.put(Key().add("a", {1, 2}).map("m", [](Key& key) { key.add("x", 1).add("y", 2); }), 1);
  CHECK_EQ(f.id_of(Key().map("m", [](Key& key) { key.add("y", 2).add("x", 1); }).add("a", {1, 2})), 1);
  CHECK_EQ(f.id_of(Key().add("a", {2, 1}).add("m", std::map<std::string, int>{{"x", 1}, {"y", 2}})), Fixture::kAbsent);
  CHECK_EQ(f.id_of(Key().add("a", {1, 2}).add("m", std::unordered_map<std::string, int>{{"y", 2}, {"x", 1}})), 1);
}

TEST(values_that_only_look_alike_differ) {
  using Strings = std::vector<std::string>;
  const std::vector<std::string> keys{bytes_of(Key()),
                                      field(kiln::none),
                                      field(false),
                                      field(0),
                                      field(0.0),
                                      field(-0.0),
                                      field(""),
                                      field(kiln::Bytes("")),
                                      field(Strings{}),
                                      field(std::map<std::string, int>{}),
                                      field(true),
                                      field(1),
                                      field("1"),
                                      field(-1),
                                      field(std::numeric_limits<std::uint64_t>::max()),
                                      field(Strings{"ab", "c"}),
                                      field(Strings{"a", "bc"}),
                                      field(std::string(1, '\0')),
                                      bytes_of(Key().digest("x", "")),
                                      bytes_of(Key().add("y", 1))};
  CHECK_EQ(std::set<std::string>(keys.begin(), keys.end()).size(), keys.size());
}

TEST(equal_values_of_different_cpp_types_are_the_same) {
  CHECK_EQ(field(std::int8_t{5}), field(std::uint64_t{5}));
  CHECK_EQ(field(0.5F), field(0.5));
  CHECK_EQ(field(std::numeric_limits<double>::quiet_NaN()), field(std::numeric_limits<double>::quiet_NaN()));
  CHECK_EQ(field("text"), field(std::string_view("text")));
  CHECK_EQ(field(std::optional<int>(5)), field(5));
  CHECK_EQ(field(std::optional<int>()), field(kiln::none));
  CHECK_EQ(field(std::tuple(true, false)), field(std::vector<bool>{true, false}));
  CHECK_EQ(field(std::pair(1, "a")), bytes_of(Key().list("x", [](Key& key) { key.item(1).item("a"); })));
}

TEST(a_digest_is_blake3_however_its_content_is_split) {
  const std::string text(100'000, 'x');
  Key pieces;
  pieces.digest("ir", [&](const auto& feed) {
    feed(text.substr(0, 1025));
    feed(text.substr(1025));
  });
  CHECK_EQ(bytes_of(pieces), bytes_of(Key().digest("ir", text)));
  CHECK(bytes_of(pieces) != bytes_of(Key().digest("ir", text + "x")));
  CHECK(pieces.view().size < 40);
  CHECK_EQ(to_string(Key().digest("ir", "")), "{ir: blake3:af1349b9f5f9a1a6}");
}

TEST(every_kind_of_key_prints) {
  Key key;
  key.add("args", {Tensor{{8, 128}, Type::kF32}}).add("s", "f32").add("n", kiln::none).add("f", -0.0);
  key.add("b", kiln::Bytes("\x01\xff")).add("i", -3).add("t", true);
  CHECK_EQ(to_string(key),
           R"({args: [{shape: [8,128], type: 11}], b: 0x01ff, f: -0.0, i: -3, n: none, s: "f32", t: true})");
  CHECK_EQ(kiln::to_string("text"), "\"text\"");
  CHECK_EQ(kiln::to_string("\x01\xff"), "0x01ff");
  CHECK_CONTAINS(to_string(kiln::HostKey(5)), "host key");
  CHECK_EQ(kiln::to_string({"\x02x\xff", 3, KILN_KEY_BUILT}), "0x0278ff");
}

TEST(control_characters_are_printed_as_escapes) {
  CHECK_EQ(to_string(Key().add("a\n", "\x1b[2J\xff")), R"({a\n: "\u{1b}[2J\xff"})");
}

TEST(a_name_given_twice_is_an_error) {
  check_spoiled(Key().add("a", 1).add("b", 2).add("a", 1), KILN_INVALID_ARGUMENT, "\"a\" is given twice");
  check_spoiled(Key().map("m", [](Key& key) { key.add("b", 1).add("b", 2); }), KILN_INVALID_ARGUMENT, "\"b\"");
  CHECK_EQ(Key().add("a", 1).map("m", [](Key& key) { key.add("a", 1); }).status(), KILN_OK);
}

TEST(nesting_deeper_than_64_is_an_error) {
  Key key;
  nest(key, 64);
  CHECK_CONTAINS(to_string(key), "{inner: {}}");
  nest(key.reset(), 65);
  check_spoiled(key, KILN_LIMIT_EXCEEDED, "64");
}

TEST(a_path_is_its_text) {
  using std::filesystem::path;
  for (const char* text : {"add.cu", "/", "kernels/add.cu", "kernels//add.cu/", "\xff"}) {
    CHECK_EQ(field(path(text)), field(text));
  }
  CHECK_EQ(field(path()), field(std::vector<int>()));
  CHECK_EQ(to_string(Key().add("x", std::map<path, std::optional<path>>{{"a/b", "c"}})), R"({x: [["a/b","c"]]})");
}

TEST(a_range_of_its_own_type_is_nested_lists) {
  Tree tree;
  tree.resize(2);
  tree[1].resize(1);
  CHECK_EQ(field(tree), field(std::tuple(std::tuple(), std::vector<std::tuple<>>(1))));
}

TEST(a_value_that_holds_itself_is_an_error) {
  check_spoiled(Key().add("x", Mirror()), KILN_LIMIT_EXCEEDED, "64");
  const Fork fork{&fork, &fork};
  check_spoiled(Key().add("x", fork), KILN_LIMIT_EXCEEDED, "64");
}

TEST(an_array_of_char_ends_at_its_first_nul_or_with_the_array) {
  const struct {
    char full[2];
    char padded[4];
  } text{{'a', 'b'}, {'c', '\0', 'd', '\0'}};
  CHECK_EQ(field(text.full), field(std::string("ab")));
  CHECK_EQ(field(text.padded), field(std::string("c")));
}

TEST(a_mistake_spoils_the_key_until_it_is_reset) {
  Key key;
  check_spoiled(key.item(1).add("fine", 1), KILN_INVALID_ARGUMENT, "needs a name");
  check_spoiled(key.reset().list("l", [&] { key.add("named", 1); }), KILN_INVALID_ARGUMENT, "named");
  check_spoiled(key.reset().add(std::string("a\0b", 3), 1), KILN_INVALID_ARGUMENT, "NUL");
  check_spoiled(key.reset().add("text", static_cast<const char*>(nullptr)), KILN_INVALID_ARGUMENT, "NULL");
  CHECK_EQ(bytes_of(key.reset().add("x", 1)), field(1));
}

TEST(a_key_whose_filling_threw_cannot_be_used) {
  Key key;
  CHECK_EQ(error_of([&] { key.map("m", [] { throw kiln::Error(KILN_IO_ERROR, ""); }); }).status(), KILN_IO_ERROR);
  check_spoiled(key, KILN_INVALID_ARGUMENT, "still open");
}

TEST(fields_may_be_added_after_a_key_was_used) {
  Key key;
  CHECK_EQ(to_string(key.add("c", 3).add("b", 2)), "{b: 2, c: 3}");
  CHECK_EQ(to_string(key.add("a", 1)), "{a: 1, b: 2, c: 3}");
}

TEST(rebuilding_a_key_and_hitting_it_allocates_nothing) {
  Fixture f;
  Key key;
  const std::vector<Tensor> args(3, {{8, 128}, Type::kF32});
  const auto look_up = [&] { f.build(key.reset().digest("ir", "module").add("args", args).add("opt", 2), 1); };
  look_up();
  look_up();
  const std::size_t before = allocations();
  look_up();
  CHECK_EQ(allocations(), before);
  CHECK_EQ(f.cache.stats().hits, 2);
}
