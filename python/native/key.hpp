// Python objects as keys.

#pragma once

#include <memory>

#include "held.hpp"

namespace kiln::python {

// Adds `object` to the key and returns true, or returns false if it is not of the adder's type.
using KeyAdder = bool (*)(kiln_key* key, const char* name, nb::handle object);

// Teaches keys a native type. Call it while the module is being imported.
void add_key_type(KeyAdder adder);

using KeyBuilder = std::unique_ptr<kiln_key, decltype(&kiln_key_free)>;

// The key, size and kind that a call takes for an object, which it borrows.
class Key {
 public:
  // `keeper` holds the parts that have no stable form. In a key `for_store`, kilncache._keys.refuse judges them.
  Key(nb::handle object, Held& keeper, bool for_store);
  Key(const Key&) = delete;
  Key& operator=(const Key&) = delete;

  const void* data = nullptr;
  size_t size = 0;
  uint32_t kind = KILN_KEY_RAW;

 private:
  KeyBuilder builder_{nullptr, kiln_key_free};
  std::unique_ptr<void, decltype(&Held::destroy)> parts_{nullptr, Held::destroy};
  kiln_host_key host_{};
};

}  // namespace kiln::python
