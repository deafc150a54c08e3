#include "cached/watch.hpp"

#include <algorithm>

namespace kiln::python {
namespace {

using Parts = std::vector<PyObject*>;

// One walk, where asking a function for its code and its defaults would take three lookups and three audit events.
bool has_referents(PyObject* object, const Parts& expected) {
  struct Rest {
    Parts::const_iterator next, end;
  } rest{expected.begin(), expected.end()};
  const visitproc differs = [](PyObject* referent, void* context) {
    auto& left = *static_cast<Rest*>(context);
    if (left.next == left.end || *left.next != referent) return 1;
    ++left.next;
    return 0;
  };
  const auto traverse = reinterpret_cast<traverseproc>(PyType_GetSlot(Py_TYPE(object), Py_tp_traverse));
  return traverse(object, differs, &rest) == 0 && rest.next == rest.end;
}

bool has_items(PyObject* dict, const Parts& expected) {
  const nb::ft_object_guard guard(dict);
  if (2 * static_cast<size_t>(PyDict_Size(dict)) != expected.size()) return false;
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  Py_ssize_t position = 0;
  for (size_t at = 0; at < expected.size() && PyDict_Next(dict, &position, &key, &value) != 0; at += 2) {
    if (key != expected[at] || value != expected[at + 1]) return false;
  }
  return true;
}

bool has_list_items(PyObject* list, const Parts& expected) {
  const nb::ft_object_guard guard(list);
  if (static_cast<size_t>(PyList_Size(list)) != expected.size()) return false;
  Py_ssize_t at = 0;
  return std::all_of(expected.begin(), expected.end(),
                     [&](PyObject* item) { return PyList_GetItem(list, at++) == item; });
}

}  // namespace

Watch::Watch(const nb::tuple& checks) : source_(checks.ptr()) {
  for (const nb::handle each : checks) {
    const auto fields = nb::cast<nb::tuple>(each);
    Check check{static_cast<Kind>(nb::cast<int>(fields[0])), fields[1].ptr(), fields[2].ptr(), fields[3].ptr(), {}};
    if (check.kind != kItem && check.kind != kEqual) {
      for (const nb::handle part : nb::cast<nb::tuple>(fields[3])) check.parts.push_back(part.ptr());
    }
    checks_.push_back(std::move(check));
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
    case kReferents:
      return has_referents(subject, parts);
    case kItems:
      return has_items(subject, parts);
    case kList:
      return has_list_items(subject, parts);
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
