// What the rest of the extension uses of kilncache._native.Cache.

#pragma once

#include <vector>

#include "keys/key.hpp"

namespace kiln::python {

// What the memory of the cache `handle` has under the `Key` of the other arguments, or else null.
nb::object probe_fields(nb::handle handle, nb::handle fields, const std::vector<Name>& names, const nb::tuple& values);

}  // namespace kiln::python
