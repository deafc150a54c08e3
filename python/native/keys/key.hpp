// Python objects as keys.

#pragma once

#include <memory>
#include <vector>

#include "held.hpp"

namespace kiln::python {

// Adds `object` to the key and returns true, or returns false if it is not of the adder's type.
using KeyAdder = bool (*)(kiln_key* key, const char* name, nb::handle object);

// Teaches keys a native type. Call it while the module is being imported.
void add_key_type(KeyAdder adder);

using KeyBuilder = std::unique_ptr<kiln_key, decltype(&kiln_key_free)>;

// The name of a field, and where its value is in a tuple.
struct Name {
  const char* text;
  size_t position;
};

// The key, size and kind that a call takes for an object, which it borrows.
class Key {
 public:
  // `keeper` holds the parts that have no stable form. In a key `for_store`, the walker's `refuse` judges them.
  Key(nb::handle object, Held& keeper, bool for_store);
  // The key of a dict with the items of `fields`, and each name with its value. Both are in the order of their names.
  Key(nb::handle fields, const std::vector<Name>& names, const nb::tuple& values, Held& keeper);
  Key(const Key&) = delete;
  Key& operator=(const Key&) = delete;

  const void* data = nullptr;
  size_t size = 0;
  uint32_t kind = KILN_KEY_RAW;

 private:
  // `unstable` are the parts that the builder has only a mark for.
  void finish(const std::vector<nb::object>& unstable, Held& keeper);

  KeyBuilder builder_{nullptr, kiln_key_free};
  std::unique_ptr<void, decltype(&Held::destroy)> parts_{nullptr, Held::destroy};
  kiln_host_key host_{};
};

}  // namespace kiln::python
