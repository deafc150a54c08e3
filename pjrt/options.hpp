// A serialized xla.CompileOptionsProto, as part of a key.
#pragma once

#include <cstdint>
#include <kilncache.hpp>
#include <string_view>
#include <vector>

namespace kiln::pjrt {

/// Adds one field for each of the options' own. Maps are sorted, and paths that do not change the executable are left
/// out. A field without a known name goes by its number, and what cannot be parsed by its digest.
void add_compile_options(Key& key, const char* name, std::string_view options);

/// Whether, on GPUs, the processes of a job would divide the autotuning among them.
bool shards_autotuning(std::string_view options);

bool asks_for_dump(std::string_view options);

/// The ids of the devices that the program runs on. Empty if the plugin is left to choose them.
std::vector<std::int64_t> assigned_devices(std::string_view options);

}  // namespace kiln::pjrt
