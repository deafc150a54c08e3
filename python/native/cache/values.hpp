// Python objects as a cache's values.

#pragma once

#include "held.hpp"

namespace kiln::python {

// The context of a value type. Each value is a node of `held`.
struct Values {
  kiln_value_type type() {
    kiln_value_type type{};
    type.struct_size = sizeof type;
    type.context = this;
    type.destroy = [](void*, void* value) { Held::destroy(value); };
    type.weigh = on_weigh;
    type.serialize = on_serialize;
    type.deserialize = on_deserialize;
    type.equal = on_equal;
    return type;
  }

  Held held;
  // A kilncache._cache.hooks.Hooks.
  nb::object hooks;

 private:
  static nb::object hook(void* context, const char* name) { return static_cast<Values*>(context)->hooks.attr(name); }

  static uint64_t on_weigh(void* context, const void* value) {
    uint64_t weight = 0;
    Call::back(Call::Errors::kUnraisable, [&] {
      const uint64_t result = PyLong_AsUnsignedLongLong(invoke(hook(context, "weigh"), Held::object(value)).ptr());
      if (PyErr_Occurred() != nullptr) throw nb::python_error();
      weight = result;
    });
    return weight;
  }

  static kiln_status on_serialize(void* context, const void* value, kiln_sink* sink) {
    return Call::back(Call::Errors::kToLibrary,
                      [&] { write(sink, invoke(hook(context, "serialize"), Held::object(value))); });
  }

  static kiln_status on_deserialize(void* context, const void* data, size_t size, void** value) {
    return Call::back(Call::Errors::kToLibrary, [&] {
      const nb::object bytes = bytes_of(data, size);
      *value = static_cast<Values*>(context)->held.hold(invoke(hook(context, "deserialize"), bytes));
    });
  }

  static kiln_status on_equal(void* context, const void* a, const void* b, bool* same) {
    return Call::back(Call::Errors::kToLibrary, [&] {
      const nb::object result = invoke(hook(context, "equal"), Held::object(a), Held::object(b));
      const int truth = or_park([&] { return PyObject_IsTrue(result.ptr()); });
      if (truth < 0) throw nb::python_error();
      *same = truth == 1;
    });
  }
};

}  // namespace kiln::python
