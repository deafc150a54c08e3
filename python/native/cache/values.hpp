// Python objects as a cache's values.

#pragma once

#include <algorithm>

#include "cache/directory.hpp"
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
    type.can_perish = [](void*, const void* value) { return !Held::directories(value).empty(); };
    type.has_perished = on_has_perished;
    holds_directories_ = nb::hasattr(hooks, "directory_parent");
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
      if (Directory::any_exists()) note_directories(context, value);
      const uint64_t result = PyLong_AsUnsignedLongLong(invoke(hook(context, "weigh"), Held::object(value)).ptr());
      if (PyErr_Occurred() != nullptr) throw nb::python_error();
      weight = result;
    });
    return weight;
  }

  static kiln_status on_serialize(void* context, const void* value, kiln_sink* sink) {
    return Call::back(Call::Errors::kToLibrary, [&] {
      const nb::object data = invoke(hook(context, "serialize"), Held::object(value));
      nb::isinstance<Directory>(data) ? nb::cast<Directory&>(data).write_to(sink) : write(sink, data);
    });
  }

  static kiln_status on_deserialize(void* context, const void* data, size_t size, void** value) {
    return Call::back(Call::Errors::kToLibrary, [&] {
      auto& values = *static_cast<Values*>(context);
      const nb::object stored = values.holds_directories_
                                    ? nb::cast(Directory::unpack(invoke(hook(context, "directory_parent")), data, size))
                                    : bytes_of(data, size);
      *value = values.held.hold(invoke(hook(context, "deserialize"), stored));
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

  static void note_directories(void* context, const void* value) {
    const nb::object handles = invoke(hook(context, "directories_in"), Held::object(value));
    for (const nb::handle handle : handles) {
      const auto& directory = nb::cast<const Directory&>(handle);
      static_cast<void>(directory.weigh());  // That is when it notes its files.
      Held::directories(value).push_back(directory.share());
    }
  }

  static bool on_has_perished(void* /*context*/, const void* value) {
    const auto& directories = Held::directories(value);
    return std::any_of(directories.begin(), directories.end(), [](const auto& directory) {
      return kiln_directory_type()->has_perished(nullptr, directory.lock().get());
    });
  }

  bool holds_directories_ = false;
};

}  // namespace kiln::python
