#include "client.hpp"

#include <algorithm>
#include <fstream>
#include <iterator>
#include <set>
#include <stdexcept>

namespace kiln::pjrt {
namespace {

template <class Args>
Padded<Args> ask(const Inner& inner, PJRT_Error* (*PJRT_Api::*function)(Args*), PJRT_Client* client) {
  Padded<Args> args;
  args.client = client;
  if (const auto failure = inner.call(function, args)) throw std::runtime_error(failure->message);
  return args;
}

template <class Args>
Padded<Args> ask(const Inner& inner, PJRT_Error* (*PJRT_Api::*function)(Args*), PJRT_Device* device) {
  Padded<PJRT_Device_GetDescription_Args> describe;
  describe.device = device;
  auto failure = inner.call(&PJRT_Api::PJRT_Device_GetDescription, describe);
  Padded<Args> args;
  args.device_description = describe.device_description;
  if (!failure) failure = inner.call(function, args);
  if (failure) throw std::runtime_error(failure->message);
  return args;
}

// These say where a rank sits, which changes no executable.
bool is_ranks_own(std::string_view option) {
  return option == "node_id" || option == "visible_devices" || option == "partition_index" || option == "slice_index";
}

// Empty for a plugin that has none to give.
std::string serialized_topology(const Inner& inner, PJRT_Client* client) {
  Padded<PJRT_Client_TopologyDescription_Args> get;
  get.client = client;
  if (inner.call(&PJRT_Api::PJRT_Client_TopologyDescription, get)) return "";
  Padded<PJRT_TopologyDescription_Serialize_Args> save;
  save.topology = get.topology;
  if (inner.call(&PJRT_Api::PJRT_TopologyDescription_Serialize, save)) return "";
  std::string bytes(save.serialized_bytes, save.serialized_bytes_size);
  save.serialized_topology_deleter(save.serialized_topology);
  return bytes;
}

// The plugin reads these itself. XLA takes a value that starts with no dash for the name of a file of flags.
std::string flags_in(const char* name) {
  const std::string value = variable(name);
  std::ifstream file(value.rfind('-', 0) == 0 ? "" : value);
  return file ? std::string(std::istreambuf_iterator<char>(file), {}) : value;
}

}  // namespace

Client::Client(const Inner& inner, const PJRT_Client_Create_Args& created)
    : xla_flags_(flags_in("XLA_FLAGS")),
      libtpu_flags_(flags_in("LIBTPU_INIT_ARGS")),
      topology_(serialized_topology(inner, created.client)),
      key_values_(created) {
  for (std::size_t index = 0; index < created.num_options; ++index) {
    const PJRT_NamedValue& option = created.create_options[index];
    const auto add = [&](Option value) {
      options_.emplace(std::string(option.name, option.name_size), std::move(value));
    };
    switch (option.type) {
      case PJRT_NamedValue_kString:
        add(std::string(option.string_value, option.value_size));
        break;
      case PJRT_NamedValue_kInt64:
        add(option.int64_value);
        break;
      case PJRT_NamedValue_kInt64List:
        add(std::vector(option.int64_array_value, option.int64_array_value + option.value_size));
        break;
      case PJRT_NamedValue_kFloat:
        add(option.float_value);
        break;
      case PJRT_NamedValue_kBool:
        add(option.bool_value);
        break;
      default:
        throw std::runtime_error("the client has an option of an unknown type");
    }
  }
  const auto platform = ask(inner, &PJRT_Api::PJRT_Client_PlatformName, created.client);
  const auto version = ask(inner, &PJRT_Api::PJRT_Client_PlatformVersion, created.client);
  const auto all = ask(inner, &PJRT_Api::PJRT_Client_Devices, created.client);
  const auto own = ask(inner, &PJRT_Api::PJRT_Client_AddressableDevices, created.client);
  platform_.assign(platform.platform_name, platform.platform_name_size);
  version_.assign(version.platform_version, version.platform_version_size);
  process_ = ask(inner, &PJRT_Api::PJRT_Client_ProcessIndex, created.client).process_index;
  for (std::size_t index = 0; index < all.num_devices; ++index) {
    PJRT_Device* const device = all.devices[index];
    const auto kind = ask(inner, &PJRT_Api::PJRT_DeviceDescription_Kind, device);
    ++devices_[{kind.device_kind, kind.device_kind_size}];
    if (all.num_devices == own.num_addressable_devices) continue;
    const int id = ask(inner, &PJRT_Api::PJRT_DeviceDescription_Id, device).id;
    owners_[id] = ask(inner, &PJRT_Api::PJRT_DeviceDescription_ProcessIndex, device).process_index;
  }
  if (is_cpu()) cores_.emplace(own.num_addressable_devices);
}

void Client::add_to(Key& key, Form form) const {
  key.map("runtime", [&] {
    key.add("XLA_FLAGS", xla_flags_).add("LIBTPU_INIT_ARGS", libtpu_flags_);
    key.map("client_options", [&] {
      for (const auto& option : options_) {
        if (form != kReleased && is_ranks_own(option.first)) continue;
        std::visit([&](const auto& value) { key.add(option.first, value); }, option.second);
      }
    });
  });
  key.map("topology", [&] {
    key.add("platform", platform_).add("version", version_).add("devices", devices_).digest("description", topology_);
    if (form == kWithHost) key.digest("host", compat_cpu());
    if (cores_) cores_->add_to(key);
  });
}

std::vector<int> Client::processes_of(const std::vector<std::int64_t>& devices) const {
  if (owners_.empty()) return {process_};
  std::set<int> processes;
  for (const std::int64_t device : devices) {
    const auto owner = owners_.find(device);
    if (owner == owners_.end()) return {};
    processes.insert(owner->second);
  }
  return {processes.begin(), processes.end()};
}

std::optional<Meeting> Client::meet(std::string_view subject, const std::vector<int>& processes) const {
  if (!key_values_.exist() || !std::binary_search(processes.begin(), processes.end(), process_)) return std::nullopt;
  return Meeting(key_values_, subject, processes, process_);
}

}  // namespace kiln::pjrt
