#include "refusal.hpp"

#include <cstddef>
#include <cstring>

namespace kiln::pjrt {
namespace {

// The one error, which is never freed.
std::string* the_message = nullptr;

PJRT_Error* fail(void* /*args*/) { return reinterpret_cast<PJRT_Error*>(the_message); }

}  // namespace

const PJRT_Api* refusal(const std::string& message) {
  the_message = new std::string("kilncache: " + message);
  static PJRT_Api table{};
  for (std::size_t at = offsetof(PJRT_Api, PJRT_Error_Destroy); at < sizeof table; at += sizeof(&fail)) {
    const auto function = &fail;
    std::memcpy(reinterpret_cast<std::byte*>(&table) + at, static_cast<const void*>(&function), sizeof function);
  }
  table.struct_size = PJRT_Api_STRUCT_SIZE;
  table.pjrt_api_version = {PJRT_Api_Version_STRUCT_SIZE, nullptr, PJRT_API_MAJOR, PJRT_API_MINOR};
  table.PJRT_Error_Destroy = [](PJRT_Error_Destroy_Args*) {};
  table.PJRT_Error_Message = [](PJRT_Error_Message_Args* args) {
    args->message = the_message->data();
    args->message_size = the_message->size();
  };
  table.PJRT_Error_GetCode = [](PJRT_Error_GetCode_Args* args) -> PJRT_Error* {
    args->code = PJRT_Error_Code_FAILED_PRECONDITION;
    return nullptr;
  };
  // Clients take a failure of this call for a bug, and abort.
  table.PJRT_Plugin_Attributes = [](PJRT_Plugin_Attributes_Args* args) -> PJRT_Error* {
    args->num_attributes = 0;
    return nullptr;
  };
  return &table;
}

}  // namespace kiln::pjrt
