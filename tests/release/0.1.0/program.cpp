// Written against 0.1.0, and never to be edited. usage: program STORE [SECRET]. Prints how many values it built.

#include <array>
#include <cstdio>
#include <filesystem>
#include <kilncache.hpp>
#include <kilncache/step.hpp>
#include <kilncache/torch_xla.hpp>
#include <limits>
#include <map>
#include <set>
#include <unordered_map>
#include <vector>

namespace {

enum class Mark : char { kHigh = '\xe9' };
enum Plain { kSeven = 7 };

struct Tile {
  int rows;
  std::optional<int> columns;
};

void kiln_key_fields(kiln::Key& key, const Tile& tile) { key.add("rows", tile.rows).add("columns", tile.columns); }

struct Tree : std::vector<Tree> {};

int built = 0;

/// Each value is its key's label, so that one key cannot pass with another's entry.
std::string build(const std::string& label) {
  ++built;
  return label;
}

void require(const std::string& value, const std::string& label) {
  if (value != label) {
    throw std::runtime_error("the key of " + label + " found " + value);
  }
}

template <class Text>
kiln::Hooks<Text> hooks() {
  kiln::Hooks<Text> text;
  text.serialize = [](const std::string& value, kiln::Sink& sink) { return sink.write(value); };
  text.deserialize = [](std::string_view bytes) { return std::make_unique<Text>(bytes); };
  return text;
}

void use_keys(kiln::Cache<std::string>& cache) {
  const auto look_up = [&](const char* label, kiln::KeyView key) {
    require(*cache.get_or_create(key, [&] { return build(label); }), label);
  };
  const auto field = [&](const char* label, const auto& value) { look_up(label, kiln::Key().add(label, value)); };

  look_up("text", "f32[8,128]");
  look_up("raw bytes", std::string("a\0b", 3));
  look_up("no fields", kiln::Key());
  look_up("digest", kiln::Key().digest("ir", std::string(5000, 'x')));
  look_up("nested", kiln::Key().map("m", [](kiln::Key& key) { key.add("z", {1, 2}).list("a", [] {}); }));

  const char padded[8] = "f32";
  const std::int64_t shape[] = {8, 128};
  const std::int64_t strides[] = {1, 8};
  Tree tree;
  tree.resize(2);
  tree[1].resize(1);
  field("none", std::tuple(kiln::none, std::optional<int>()));
  field("bool", std::vector<bool>{true, false});
  field("integer", std::tuple(0, -1, std::int8_t{-128}, std::uint8_t{255}, std::numeric_limits<std::uint64_t>::max()));
  field("float", std::tuple(0.1F, -0.0, std::numeric_limits<double>::infinity()));
  field("character", std::tuple('a', '\xe9', static_cast<wchar_t>(-2), u'\xffff', U'\x10ffff'));
  field("characters", std::pair(std::vector<char>{'a', '\xe9'}, std::wstring(L"wide")));
  field("enum", std::tuple(Mark::kHigh, kSeven, std::byte{200}));
  field("literal", "text");
  field("padded", padded);
  field("string", std::pair(std::string("a\0\xff", 3), std::string_view("view")));
  field("bytes", kiln::Bytes("\x01\xff"));
  field("array", shape);
  field("range", std::pair(std::array<int, 2>{3, 4}, std::set<int>{2, 1}));
  field("map", std::unordered_map<std::string, int>{{"b", 2}, {"a", 1}});
  field("pairs", std::map<int, std::string>{{1, "one"}});
  field("fields", std::vector<Tile>{{8, 16}, {8, {}}});
  field("tree", tree);
  field("empty path", std::filesystem::path());
  field("compact tensor", kiln_tensor{nullptr, 1, 0, 2, 2, 32, 1, shape, nullptr, 0});
  field("strided tensor", kiln_tensor{nullptr, 10, 3, 2, 9, 8, 4, shape, strides, 0});
}

void use_trie(const kiln::Cache<std::string>& cache) {
  kiln::Trie<std::string> trie(cache);
  for (const int length : {1, 2, 40}) {
    kiln::Cursor<std::string> cursor = trie.cursor();
    cursor.step("input");
    for (int index = 1; index < length; ++index) {
      cursor.step(kiln::Key().add("op", "add").add("operand", index));
    }
    const std::string label = std::to_string(length) + " records";
    require(*cursor.get_or_create([&] { return build(label); }), label);
  }
}

void use_step(const kiln::Store& store) {
  kiln::CachedStep<int, std::string> step([](int /*rows*/) { return build("step"); },
                                          [](int rows) { return Tile{rows, {}}; }, {"cpp.step", "compiler 1"},
                                          hooks<const std::string>());
  require(*step.attach(store)(8), "step");
}

/// It takes its secret from the environment alone.
void use_torch_xla(const std::string& location) {
  using Text = std::shared_ptr<std::string>;
  kiln::torch_xla::PersistentCache<int, std::string> cache(
      8, location, false, [](const Text& text) { return *text; },
      [](const std::string& bytes) { return std::make_shared<std::string>(bytes); }, "compiler 1");
  const Text found = cache.Get(42);
  require(*(found ? found : cache.Add(42, std::make_shared<std::string>(build("graph")))), "graph");
}

}  // namespace

int main(int argc, char** argv) {
  kiln::StoreOptions options;
  if (argc > 2) {
    options.secret = argv[2];
  }
  const kiln::Store store(argv[1], options);
  kiln::Cache<std::string> cache({"cpp", "compiler 1"}, hooks<std::string>());
  cache.attach(store);
  use_keys(cache);
  use_trie(cache);
  use_step(store);
  if (!options.secret) {
    use_torch_xla(argv[1]);
  }
  std::printf("%d\n", built);
}
