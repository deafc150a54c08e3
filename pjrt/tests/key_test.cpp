// What the wrapper reads from compile options and programs, which may be any bytes.
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "../../cpp_tests/support/harness.hpp"
#include "../options.hpp"
#include "../program.hpp"

using namespace kiln::pjrt;

namespace {

std::string varint(std::size_t number) {
  return number < 0x80 ? std::string(1, static_cast<char>(number))
                       : static_cast<char>(number | 0x80U) + varint(number >> 7U);
}

std::string field(std::size_t number, const std::string& bytes) {
  return varint(number * 8 + 2) + varint(bytes.size()) + bytes;
}
std::string field(std::size_t number, std::size_t value) { return varint(number * 8) + varint(value); }
std::string entry(std::size_t map, const char* key, const char* value) {
  return field(map, field(1, key) + field(2, value));
}
std::string debug(const std::string& fields) { return field(3, field(3, fields)); }

std::string key_of(const std::string& options) {
  kiln::Key key;
  add_compile_options(key, "options", options);
  return kiln::to_string(key);
}

}  // namespace

TEST(the_order_of_a_map_and_a_caches_path_do_not_count) {
  for (const std::size_t map : {357, 474, 500}) {
    CHECK_EQ(key_of(debug(entry(map, "a", "1") + entry(map, "b", "2") + field(310, "/tmp/one"))),
             key_of(debug(field(310, "/tmp/other") + entry(map, "b", "2") + entry(map, "a", "1"))));
  }
  CHECK_EQ(key_of(entry(7, "a", "1") + entry(7, "b", "2")), key_of(entry(7, "b", "2") + entry(7, "a", "1")));
}

TEST(a_dump_the_devices_and_sharded_autotuning_are_read_also_from_overrides) {
  const auto overriding = [](const char* name, const std::string& value) {
    return field(7, field(1, name) + field(2, value));
  };
  CHECK(asks_for_dump(debug(field(109, "/dump"))) && asks_for_dump(overriding("xla_dump_to", field(1, "/dump"))));
  CHECK(!asks_for_dump("") && !asks_for_dump(debug(field(109, ""))));
  CHECK(shards_autotuning(debug(field(304, 0)) + overriding("xla_gpu_shard_autotuning", field(2, 1))));
  CHECK(!shards_autotuning(debug(field(304, 1)) + overriding("xla_gpu_shard_autotuning", field(2, 0))));
  const std::string computations = field(3, field(1, varint(0) + varint(300))) + field(3, field(1, varint(7)));
  CHECK((assigned_devices(field(3, field(9, computations))) == std::vector<std::int64_t>{0, 300, 7}));
}

TEST(all_else_counts_known_or_not) {
  const std::string options[] = {"",
                                 field(9999, 1),
                                 field(9999, 2),
                                 field(310, "/a"),
                                 debug(field(9999, "a") + field(9999, "b")),
                                 debug(field(9999, "b") + field(9999, "a")),
                                 entry(7, "a", "1") + entry(7, "a", "2"),
                                 entry(7, "a", "2") + entry(7, "a", "1"),
                                 field(3, field(9, "devices 0")),
                                 field(3, field(9, "devices 1")),
                                 field(3, 1),
                                 "\x0b malformed",
                                 "\x0b otherwise"};
  for (const std::string& one : options) {
    for (const std::string& other : options) CHECK_EQ(key_of(one) == key_of(other), &one == &other);
  }
  CHECK_CONTAINS(key_of(field(3, field(4, 2))), "build: {num_replicas: 2}");
}

TEST(autotuning_is_sharded_unless_the_options_say_otherwise) {
  CHECK(shards_autotuning("") && shards_autotuning(debug(field(304, 1))));
  CHECK(!shards_autotuning(debug(field(304, 0))) && !shards_autotuning(debug("")));
}

TEST(a_module_is_named_in_each_format) {
  CHECK_EQ(module_name("mlir", "#loc = loc(1)\nmodule @jit_step attributes {"), "jit_step");
  CHECK_EQ(module_name("mlir", "func.func @main()"), "");
  CHECK_EQ(module_name("hlo", field(1, "graph")), "graph");
  CHECK_EQ(module_name("hlo_with_config", field(1, field(1, "graph"))), "graph");
}

TEST(random_bytes_are_read_within_their_bounds) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat.
  for (int round = 0; round < 20'000; ++round) {
    std::string bytes;
    // Small odd numbers are the sizes and the ids of MLIR's bytecode.
    for (std::size_t left = random() % 48; left > 0; --left)
      bytes += static_cast<char>(random() % (left % 7 == 0 ? 256 : 12));
    const std::string code = "ML\xEFR" + bytes;
    const std::string_view name = module_name("mlir", code);
    CHECK(name.empty() || code.find(name) != std::string::npos);
    CHECK(!key_of(debug(bytes)).empty());
  }
}
