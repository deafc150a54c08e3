// The plugin that a client gets when there is none to wrap. GetPjrtApi cannot fail, and clients crash on a null table.
#pragma once

#include <pjrt_c_api.h>

#include <string>

namespace kiln::pjrt {

/// A table whose every call fails with this message. Call it once.
const PJRT_Api* refusal(const std::string& message);

}  // namespace kiln::pjrt
