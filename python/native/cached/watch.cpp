#include "cached/watch.hpp"

#include <algorithm>

namespace kiln::python {
namespace {

bool has_items(PyObject* dict, PyObject* expected) {
  const nb::ft_object_guard guard(dict);
  if (2 * PyDict_Size(dict) != PyTuple_Size(expected)) return false;
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t position = 0, at = 0; PyDict_Next(dict, &position, &key, &value) != 0; at += 2) {
    if (key != PyTuple_GetItem(expected, at) || value != PyTuple_GetItem(expected, at + 1)) return false;
  }
  return true;
}

bool has_list_items(PyObject* list, PyObject* expected) {
  const nb::ft_object_guard guard(list);
  const Py_ssize_t size = PyTuple_Size(expected);
  if (PyList_Size(list) != size) return false;
  for (Py_ssize_t at = 0; at < size; ++at) {
    if (PyList_GetItem(list, at) != PyTuple_GetItem(expected, at)) return false;
  }
  return true;
}

}  // namespace

Watch::Watch(const nb::tuple& checks) : source_(checks.ptr()) {
  for (const nb::handle each : checks) {
    const auto check = nb::cast<nb::tuple>(each);
    checks_.push_back({static_cast<Kind>(nb::cast<int>(check[0])), check[1].ptr(), check[2].ptr(), check[3].ptr()});
  }
}

bool Watch::holds(nb::handle checks) const {
  return checks.ptr() == source_ &&
         std::all_of(checks_.begin(), checks_.end(), [](const Check& check) { return check.holds(); });
}

bool Watch::Check::holds() const {
  switch (kind) {
    case kItem: {
      PyObject* const item = PyDict_GetItem(subject, name);
      return (item != nullptr ? item : subject) == expected;
    }
    case kAttribute: {
      const nb::object value = nb::steal(or_park([&] { return PyObject_GetAttr(subject, name); }));
      PyErr_Clear();
      return (value.is_valid() ? value.ptr() : subject) == expected;
    }
    case kItems:
      return has_items(subject, expected);
    case kList:
      return has_list_items(subject, expected);
    default:
      return invoke(subject).equal(nb::handle(expected));
  }
}

bool is_plain(nb::handle value, int depth) {
  constexpr int kDeepest = 8;
  PyObject* const raw = value.ptr();
  if (PyTuple_CheckExact(raw)) {
    bool are_all_plain = depth < kDeepest;
    for (const nb::handle item : nb::borrow<nb::tuple>(value))
      are_all_plain = are_all_plain && is_plain(item, depth + 1);
    return are_all_plain;
  }
  return PyLong_CheckExact(raw) || PyUnicode_CheckExact(raw) || PyFloat_CheckExact(raw) || value.is_none() ||
         PyBool_Check(raw) || PyBytes_CheckExact(raw) || (PyDict_CheckExact(raw) && PyDict_Size(raw) == 0);
}

}  // namespace kiln::python
