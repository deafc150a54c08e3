// What the wrapper reads from a program, without parsing it in full.
#pragma once

#include <string_view>

namespace kiln::pjrt {

/// The name of its module, or nothing. `format` is PJRT's: "mlir", for text or bytecode, "hlo" or "hlo_with_config".
std::string_view module_name(std::string_view format, std::string_view code);

/// Why its executable would mean nothing in another process, or null. A chance match only costs a compile.
const char* tie_to_process(std::string_view code);

/// Whether a GPU's or a TPU's executable may hold code for the host: by request, or since an array lies there.
bool may_compute_on_host(std::string_view code);

}  // namespace kiln::pjrt
