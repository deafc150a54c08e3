#include "inner.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <stdexcept>

extern "C" const PJRT_Api* GetPjrtApi();

namespace kiln::pjrt {
namespace {

constexpr int kOldestMinorVersion = 57;

const PJRT_Api* load() {
  std::string path = variable("KILN_PJRT_PLUGIN");
  if (path.empty()) throw std::runtime_error("KILN_PJRT_PLUGIN is not set: give it the path of the real PJRT plugin");
  const auto refuse = [&](const std::string& why) { return std::runtime_error("KILN_PJRT_PLUGIN: " + why); };
  if (path.rfind("~/", 0) == 0) path.replace(0, 1, variable("HOME"));
  // Without a slash, dlopen would search only the library path.
  if (std::filesystem::exists(path)) path = std::filesystem::absolute(path);

  void* const library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr) throw refuse(dlerror());
  const auto get_api = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"));
  if (get_api == nullptr) throw refuse(path + " is not a PJRT plugin: it does not export GetPjrtApi");
  if (get_api == GetPjrtApi) throw refuse(path + " is kilncache's own plugin: name the real one");
  const PJRT_Api* const table = get_api();
  if (table == nullptr) throw refuse("the GetPjrtApi of " + path + " returned nothing");
  const PJRT_Api_Version& version = table->pjrt_api_version;
  if (version.major_version != PJRT_API_MAJOR || version.minor_version < kOldestMinorVersion) {
    throw refuse(path + " has PJRT " + std::to_string(version.major_version) + '.' +
                 std::to_string(version.minor_version) + ", and 0.57 or a later 0.x is needed");
  }
  return table;
}

}  // namespace

Inner::Inner() : table_(load()) {}

Inner::Failure Inner::describe(const PJRT_Error* error) const {
  Padded<PJRT_Error_GetCode_Args> code;
  Padded<PJRT_Error_Message_Args> message;
  code.error = message.error = error;
  table_->PJRT_Error_GetCode(&code);
  table_->PJRT_Error_Message(&message);
  return {code.code, {message.message, message.message_size}};
}

std::optional<Inner::Failure> Inner::consume(PJRT_Error* error) const {
  if (error == nullptr) return std::nullopt;
  Failure failure = describe(error);
  Padded<PJRT_Error_Destroy_Args> destroy;
  destroy.error = error;
  table_->PJRT_Error_Destroy(&destroy);
  return failure;
}

std::string variable(const char* name) {
  constexpr const char* kAround = " \t\r\n\"'";
  const char* const value = std::getenv(name);
  std::string text = value != nullptr ? value : "";
  text.erase(text.find_last_not_of(kAround) + 1);
  return text.erase(0, text.find_first_not_of(kAround));
}

}  // namespace kiln::pjrt
