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
#include <string>

namespace {

const PJRT_Api* real = nullptr;

bool has(const char* habit) {
  const char* const habits = std::getenv("SPY_HABITS");
  return habits != nullptr && std::strstr(habits, habit) != nullptr;
}

// ---- With the habit "gpu", the CPU stands in for GPUs. In a job, each of the two ranks has two. ----

PJRT_Client_Create_Args created{};
int rank = -1;

// It prints the options, which the real plugin would refuse.
PJRT_Error* create_gpu_client(PJRT_Client_Create_Args* args) {
  for (std::size_t index = 0; index < args->num_options; ++index) {
    const PJRT_NamedValue& option = args->create_options[index];
    const std::string name(option.name, option.name_size);
    std::fprintf(stderr, "option %s\n", name.c_str());
    if (name == "node_id") rank = static_cast<int>(option.int64_value);
  }
  std::memcpy(&created, args, std::min(args->struct_size, sizeof created));
  created.num_options = 0;
  PJRT_Error* const error = real->PJRT_Client_Create(&created);
  args->client = created.client;
  return error;
}

void stand_in_for_gpus(PJRT_Api& api) {
  api.PJRT_Client_Create = create_gpu_client;
  api.PJRT_Client_PlatformName = [](PJRT_Client_PlatformName_Args* args) -> PJRT_Error* {
    args->platform_name = "rocm";
    args->platform_name_size = 4;
    return nullptr;
  };
  api.PJRT_Client_ProcessIndex = [](PJRT_Client_ProcessIndex_Args* args) -> PJRT_Error* {
    args->process_index = std::max(rank, 0);
    return nullptr;
  };
  api.PJRT_DeviceDescription_ProcessIndex = [](PJRT_DeviceDescription_ProcessIndex_Args* args) {
    PJRT_DeviceDescription_Id_Args id{PJRT_DeviceDescription_Id_Args_STRUCT_SIZE, nullptr, args->device_description, 0};
    PJRT_Error* const error = real->PJRT_DeviceDescription_Id(&id);
    args->process_index = rank < 0 ? 0 : id.id / 2;
    return error;
  };
  api.PJRT_Device_IsAddressable = [](PJRT_Device_IsAddressable_Args* args) {
    PJRT_Device_LocalHardwareId_Args id{PJRT_Device_LocalHardwareId_Args_STRUCT_SIZE, nullptr, args->device, 0};
    PJRT_Error* const error = real->PJRT_Device_LocalHardwareId(&id);
    args->is_addressable = rank < 0 || id.local_hardware_id / 2 == rank;
    return error;
  };
  api.PJRT_Client_AddressableMemories = [](PJRT_Client_AddressableMemories_Args* args) {
    PJRT_Error* const error = real->PJRT_Client_AddressableMemories(args);
    if (rank >= 0) args->addressable_memories += (args->num_addressable_memories /= 2) * rank;
    return error;
  };
  // The tests' programs run on one device of each rank.
  api.PJRT_LoadedExecutable_AddressableDevices = [](PJRT_LoadedExecutable_AddressableDevices_Args* args) {
    PJRT_Error* const error = real->PJRT_LoadedExecutable_AddressableDevices(args);
    if (rank >= 0) {
      args->addressable_devices += rank;
      args->num_addressable_devices = 1;
    }
    return error;
  };
  api.PJRT_Client_AddressableDevices = [](PJRT_Client_AddressableDevices_Args* args) {
    PJRT_Error* const error = real->PJRT_Client_AddressableDevices(args);
    if (rank >= 0) {
      args->addressable_devices += std::ptrdiff_t{2} * rank;
      args->num_addressable_devices = 2;
    }
    return error;
  };
}

// As in sharded autotuning, each rank says what it has found, and waits for the other.
void tune_together() {
  PJRT_CallbackError fail = [](PJRT_Error_Code, const char*, std::size_t) -> PJRT_Error* { std::abort(); };
  const char* const keys[] = {"0", "1"};
  PJRT_KeyValuePutCallback_Args put{sizeof put, nullptr, keys[rank], 1, "x", 1, &fail, created.kv_put_user_arg};
  created.kv_put_callback(&put);
  PJRT_KeyValueGetCallback_Args get{sizeof get, nullptr, keys[1 - rank], 1, 30'000, &fail, created.kv_get_user_arg,
                                    nullptr,    0,       nullptr};
  created.kv_get_callback(&get);
  get.value_deleter_callback(get.value);
}

// ---- Other habits ----

PJRT_Error* compile(PJRT_Client_Compile_Args* args) {
  std::puts("compiling");
  std::fflush(stdout);
  if (rank >= 0) tune_together();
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
  if (has("gpu")) stand_in_for_gpus(api);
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
