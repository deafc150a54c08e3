// What the rest of the extension uses of kilncache._native.Cache.

#pragma once

#include <vector>

#include "keys/key.hpp"

namespace kiln::python {

// What the memory of the cache `handle` has under the `Key` of the next three arguments, as `Held::given` gives it. Or
// else null.
nb::object probe_call(nb::handle handle, nb::handle fields, const std::vector<Name>& names, const nb::tuple& values,
                      const nb::tuple& settings, nb::handle giver_for);

}  // namespace kiln::python
