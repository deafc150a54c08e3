#include "options.hpp"

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "wire.hpp"

namespace kiln::pjrt {
namespace {

enum Schema : std::uint8_t { kNone, kCompileOptions, kBuildOptions, kDebugOptions };

// Protobuf writes the entries of a map in a different order in each process.
enum Treatment : std::uint8_t { kKeep, kMap, kDrop };

struct Field {
  Schema schema;
  std::uint64_t number;
  const char* name;
  Treatment treatment = kKeep;
  Schema inner = kNone;
};

constexpr std::uint64_t kBuildOptionsField = 3;
constexpr std::uint64_t kOverridesField = 7;
constexpr std::uint64_t kDebugOptionsField = 3;
constexpr std::uint64_t kAssignmentField = 9;
constexpr std::uint64_t kDumpToField = 109;
constexpr std::uint64_t kShardAutotuningField = 304;

// From XLA's compile_options.proto and xla.proto. Stored keys hold these names.
constexpr Field kFields[] = {
    {kCompileOptions, 1, "argument_layouts"},
    {kCompileOptions, 2, "parameter_is_tupled_arguments"},
    {kCompileOptions, kBuildOptionsField, "build", kKeep, kBuildOptions},
    {kCompileOptions, 4, "compile_portable_executable"},
    {kCompileOptions, kOverridesField, "env_option_overrides", kMap},
    {kCompileOptions, 8, "target_config"},
    {kBuildOptions, 1, "device_ordinal"},
    {kBuildOptions, 2, "result_layout"},
    {kBuildOptions, kDebugOptionsField, "debug", kKeep, kDebugOptions},
    {kBuildOptions, 4, "num_replicas"},
    {kBuildOptions, 5, "num_partitions"},
    {kBuildOptions, 6, "use_spmd_partitioning"},
    {kBuildOptions, 7, "use_auto_spmd_partitioning"},
    {kBuildOptions, kAssignmentField, "device_assignment"},
    {kBuildOptions, 14, "fdo_profile"},
    {kBuildOptions, 15, "device_memory_size"},
    {kBuildOptions, 19, "use_shardy_partitioner"},
    {kBuildOptions, 20, "exec_time_optimization_effort"},
    {kBuildOptions, 21, "memory_fitting_effort"},
    {kBuildOptions, 24, "optimization_level"},
    {kBuildOptions, 25, "memory_fitting_level"},
    {kDebugOptions, 61, "xla_gpu_cuda_data_dir", kDrop},
    {kDebugOptions, kDumpToField, "xla_dump_to"},
    {kDebugOptions, 306, "xla_gpu_kernel_cache_file", kDrop},
    {kDebugOptions, 310, "xla_gpu_per_fusion_autotune_cache_dir", kDrop},
    {kDebugOptions, 357, "xla_gpu_analytical_latency_estimator_options", kMap},
    {kDebugOptions, 407, "xla_gpu_experimental_autotuner_cache_dir", kDrop},
    {kDebugOptions, 474, "xla_gpu_experimental_cost_model_gemm_tiling_options", kMap},
    {kDebugOptions, 500, "xla_backend_extra_options", kMap},
};

void add_value(Key& key, Key::Name name, const WireValue& value) {
  constexpr std::size_t kLongestShown = 256;
  const auto is_printable = [](unsigned char byte) { return byte >= ' ' && byte <= '~'; };
  if (value.type == WireValue::kVarint) {
    key.add(name, static_cast<std::int64_t>(value.number));
  } else if (value.type != WireValue::kDelimited) {
    key.map(name, [&] { key.add("fixed", Bytes{value.bytes}); });
  } else if (value.bytes.size() > kLongestShown) {
    key.digest(name, value.bytes);
  } else if (std::all_of(value.bytes.begin(), value.bytes.end(), is_printable)) {
    key.add(name, value.bytes);
  } else {
    key.add(name, Bytes{value.bytes});
  }
}

// As in protobuf, the last entry of a name counts.
void add_map(Key& key, const char* name, const std::vector<WireValue>& entries) {
  std::map<std::string, WireValue> sorted;
  for (const WireValue& entry : entries) {
    const auto part = [&](std::uint64_t number) { return field_of(entry.bytes, number).value_or(WireValue{}); };
    sorted[std::string(part(1).bytes)] = part(2);
  }
  key.map(name, [&] {
    for (const auto& [entry_name, value] : sorted) add_value(key, entry_name, value);
  });
}

void add_message(Key& key, const char* name, std::string_view bytes, Schema schema) {
  const std::optional<Message> message = parse_message(bytes);
  if (!message) {
    key.digest(name, bytes);
    return;
  }
  key.map(name, [&] {
    for (const auto& [number, values] : *message) {
      const std::string numeral = std::to_string(number);
      Field field{schema, number, numeral.c_str()};
      for (const Field& known : kFields) {
        if (known.schema == schema && known.number == number) field = known;
      }
      if (field.treatment == kDrop) continue;
      if (field.treatment == kMap) {
        add_map(key, field.name, values);
      } else if (values.size() > 1) {
        key.list(field.name, [&key, &all = values] {
          for (const WireValue& value : all) add_value(key, nullptr, value);
        });
      } else if (field.inner != kNone && values[0].type == WireValue::kDelimited) {
        add_message(key, field.name, values[0].bytes, field.inner);
      } else {
        add_value(key, field.name, values[0]);
      }
    }
  });
}

std::optional<WireValue> build_option(std::string_view options, std::uint64_t field) {
  return field_of(field_of(options, kBuildOptionsField).value_or(WireValue{}).bytes, field);
}

// An OptionOverrideProto, which has a string in field 1 or a bool in field 2.
std::optional<std::string_view> override_of(std::string_view options, std::string_view name) {
  std::optional<std::string_view> found;
  for (const WireValue& entry : values_of(options, kOverridesField)) {
    const auto part = [&](std::uint64_t number) { return field_of(entry.bytes, number).value_or(WireValue{}).bytes; };
    if (part(1) == name) found = part(2);
  }
  return found;
}

}  // namespace

void add_compile_options(Key& key, const char* name, std::string_view options) {
  add_message(key, name, options, kCompileOptions);
}

bool shards_autotuning(std::string_view options) {
  if (const auto given = override_of(options, "xla_gpu_shard_autotuning")) {
    return field_of(*given, 2).value_or(WireValue{WireValue::kVarint, 1, {}}).number != 0;
  }
  const std::optional<WireValue> debug = build_option(options, kDebugOptionsField);
  // Without debug options the plugin takes its defaults, in which it is on.
  return !debug || field_of(debug->bytes, kShardAutotuningField).value_or(WireValue{}).number != 0;
}

bool asks_for_dump(std::string_view options) {
  const std::optional<std::string_view> given = override_of(options, "xla_dump_to");
  const std::string_view debug = build_option(options, kDebugOptionsField).value_or(WireValue{}).bytes;
  return !(given ? field_of(*given, 1) : field_of(debug, kDumpToField)).value_or(WireValue{}).bytes.empty();
}

// A DeviceAssignmentProto has a message for each computation, with a packed list of its replicas' devices.
std::vector<std::int64_t> assigned_devices(std::string_view options) {
  std::vector<std::int64_t> devices;
  const std::string_view assignment = build_option(options, kAssignmentField).value_or(WireValue{}).bytes;
  for (const WireValue& computation : values_of(assignment, 3)) {
    for (const WireValue& replicas : values_of(computation.bytes, 1)) {
      for (Cursor ids{replicas.bytes}; !ids.rest.empty();) devices.push_back(static_cast<std::int64_t>(ids.varint()));
    }
  }
  return devices;
}

}  // namespace kiln::pjrt
