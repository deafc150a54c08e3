// A plugin between the wrapper and the real one, SPY_PLUGIN. It says "compiling" on standard output before each
// compile, and has the habits that SPY_HABITS lists.
#include <dlfcn.h>
#include <pjrt_c_api.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iterator>

namespace {

const PJRT_Api* real = nullptr;

bool has(const char* habit) {
  const char* const habits = std::getenv("SPY_HABITS");
  return habits != nullptr && std::strstr(habits, habit) != nullptr;
}

PJRT_Error* compile(PJRT_Client_Compile_Args* args) {
  std::puts("compiling");
  std::fflush(stdout);
  // Until its standard input ends.
  for (char byte = 0; has("gated") && read(STDIN_FILENO, &byte, 1) > 0;) {
  }
  return real->PJRT_Client_Compile(args);
}

PJRT_Error* serialize_garbage(PJRT_Executable_Serialize_Args* args) {
  PJRT_Error* const error = real->PJRT_Executable_Serialize(args);
  args->serialized_bytes = "garbage";
  args->serialized_bytes_size = 7;
  return error;
}

// Only the real plugin can make an error.
PJRT_Error* fail_to_serialize(PJRT_Executable_Serialize_Args* args) {
  PJRT_Executable_Serialize_Args too_short = *args;
  too_short.struct_size = 1;
  return real->PJRT_Executable_Serialize(&too_short);
}

PJRT_Error* fail_to_execute(PJRT_LoadedExecutable_Execute_Args* args) {
  PJRT_LoadedExecutable_Execute_Args without_arguments = *args;
  without_arguments.num_args = 0;
  return real->PJRT_LoadedExecutable_Execute(&without_arguments);
}

// As a plugin does whose header has added fields.
PJRT_Error* load_strictly(PJRT_Executable_DeserializeAndLoad_Args* args) {
  if (args->struct_size < sizeof *args + 32) std::abort();
  return real->PJRT_Executable_DeserializeAndLoad(args);
}

PJRT_Error* list_a_remote_device_too(PJRT_Client_Devices_Args* args) {
  PJRT_Error* const error = real->PJRT_Client_Devices(args);
  static PJRT_Device* devices[64];
  std::fill(std::begin(devices), std::end(devices), args->devices[0]);
  args->devices = devices;
  args->num_devices = std::size(devices);
  return error;
}

// torch_xla 2.9 has an older header than the real plugin, which refuses its shorter options.
PJRT_Error* execute_with_padded_options(PJRT_LoadedExecutable_Execute_Args* args) {
  PJRT_ExecuteOptions options{};
  std::memcpy(&options, args->options, std::min(args->options->struct_size, sizeof options));
  options.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE;
  PJRT_LoadedExecutable_Execute_Args padded = *args;
  padded.options = &options;
  return real->PJRT_LoadedExecutable_Execute(&padded);
}

}  // namespace

extern "C" const PJRT_Api* GetPjrtApi() {
  static struct {
    PJRT_Api api;
    const char* later_calls[20];
  } table{};
  real = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(dlopen(std::getenv("SPY_PLUGIN"), RTLD_NOW), "GetPjrtApi"))();
  PJRT_Api& api = table.api = *real;
  api.PJRT_Client_Compile = compile;
  if (has("pads")) api.PJRT_LoadedExecutable_Execute = execute_with_padded_options;
  if (has("no_serialize")) api.PJRT_Executable_Serialize = nullptr;
  if (has("failing_serialize")) api.PJRT_Executable_Serialize = fail_to_serialize;
  if (has("failing_execute")) api.PJRT_LoadedExecutable_Execute = fail_to_execute;
  if (has("garbage")) api.PJRT_Executable_Serialize = serialize_garbage;
  if (has("spanning")) api.PJRT_Client_Devices = list_a_remote_device_too;
  if (has("ancient")) api.pjrt_api_version.minor_version = 56;
  if (has("older")) {
    api.struct_size = offsetof(PJRT_Api, PJRT_Client_TopologyDescription);
    api.pjrt_api_version.minor_version = 57;
    api.PJRT_Client_TopologyDescription = [](PJRT_Client_TopologyDescription_Args*) -> PJRT_Error* { std::abort(); };
  }
  if (has("newer")) {
    api.struct_size = sizeof table;
    api.pjrt_api_version.minor_version = 200;
    api.PJRT_Executable_DeserializeAndLoad = load_strictly;
    std::fill(std::begin(table.later_calls), std::end(table.later_calls), "a later call");
  }
  return &api;
}
