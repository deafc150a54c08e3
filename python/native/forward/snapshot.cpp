// Records all that can be read from an object, and tells later whether reading it again gives the same.
//
// A `Watch` holds the containers that it checks. A snapshot finds them again from the root, so it keeps nothing alive
// that could be large or lead back to the root, and a container may be replaced by an equal one.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <stdexcept>
#include <unordered_map>
#include <vector>

#include "call.hpp"

namespace kiln::python {
namespace {

using Objects = std::vector<nb::object>;

bool is_scalar(nb::handle value) {
  PyObject* const raw = value.ptr();
  return value.is_none() || PyBool_Check(raw) || PyLong_CheckExact(raw) || PyFloat_CheckExact(raw) ||
         PyUnicode_CheckExact(raw) || PyBytes_CheckExact(raw);
}

bool is_same_scalar(nb::handle value, nb::handle scalar) {
  if (!value.type().is(scalar.type())) return false;
  if (!PyFloat_CheckExact(scalar.ptr())) return value.equal(scalar);
  const double now = PyFloat_AsDouble(value.ptr()), then = PyFloat_AsDouble(scalar.ptr());
  return std::signbit(now) == std::signbit(then) && (now == then || (std::isnan(now) && std::isnan(then)));
}

// Appends each key and its value. With `names`, only the keys among those.
void read_dict(nb::handle dict, nb::handle names, Objects& parts) {
  const nb::ft_object_guard guard(dict);
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t position = 0; PyDict_Next(dict.ptr(), &position, &key, &value) != 0;) {
    // Looking up any other key could run Python code.
    if (names.is_valid() && PyUnicode_CheckExact(key) && PySet_Contains(names.ptr(), key) == 0) continue;
    parts.push_back(nb::borrow(key));
    parts.push_back(nb::borrow(value));
  }
}

// Appends the parts of `value` that one reader gives. See `bind_snapshot` for the readers.
void read(nb::handle value, nb::handle reader, Objects& parts) {
  if (PyFrozenSet_CheckExact(reader.ptr())) {
    read_dict(own(PyObject_GenericGetDict(value.ptr(), nullptr)), reader, parts);
  } else if (reader.ptr() != Py_Ellipsis) {
    parts.push_back(invoke(reader, value));
  } else if (PyDict_CheckExact(value.ptr())) {
    read_dict(value, {}, parts);
  } else {
    const auto items = nb::steal<nb::tuple>(own(PySequence_Tuple(value.ptr())).release());
    for (const nb::handle item : items) parts.push_back(nb::borrow(item));
  }
}

// What one value must be, and how to read its parts.
struct Step {
  enum Test : uint8_t {
    kScalar,    // it equals `expected`, and has its type
    kRepeat,    // it is the value of the step `first`
    kObject,    // it is `expected`, which allows no weak reference
    kReferent,  // it is what `expected` refers to
    kInstance,  // its type is what `expected` refers to, and no other such step has the same value
  };

  static Step described(nb::handle value, nb::handle describe) {
    const auto description = nb::cast<nb::tuple>(invoke(describe, value));
    const bool by_identity = nb::cast<bool>(description[0]);
    Step step;
    step.test = by_identity ? kReferent : kInstance;
    step.expected = nb::steal(PyWeakref_NewRef((by_identity ? value : value.type()).ptr(), nullptr));
    if (!step.expected.is_valid()) {
      if (PyErr_ExceptionMatches(PyExc_TypeError) == 0) throw nb::python_error();
      PyErr_Clear();
      step.test = kObject;
      step.expected = nb::borrow(value);
    }
    for (const nb::handle reader : nb::cast<nb::tuple>(description[1])) step.readers.push_back(nb::borrow(reader));
    return step;
  }

  bool accepts(nb::handle value, const Objects& values) const {
    switch (test) {
      case kScalar:
        return value.is(expected) || is_same_scalar(value, expected);
      case kRepeat:
        return value.is(values[first]);
      case kObject:
        return value.is(expected);
      case kReferent:
        return !value.is_none() && value.is(invoke(expected));  // A dead reference gives None.
      default:
        return value.type().is(invoke(expected));
    }
  }

  Test test = kScalar;
  nb::object expected;
  size_t first = 0;
  Objects readers;
  // How many values have been found once its parts are read.
  size_t end = 0;
};

// It goes breadth first, so that no depth of nesting is too much. Each value that it finds has one step.
class Snapshot {
 public:
  Snapshot(nb::handle root, nb::handle describe, size_t most_values) {
    Objects values{nb::borrow(root)};
    std::unordered_map<PyObject*, size_t> seen;
    for (size_t at = 0; at < values.size(); ++at) {
      const nb::handle value = values[at];
      Step step;
      if (is_scalar(value)) {
        step.expected = nb::borrow(value);
      } else if (const auto [found, is_new] = seen.emplace(value.ptr(), at); is_new) {
        step = Step::described(value, describe);
      } else {
        step.test = Step::kRepeat;
        step.first = found->second;
      }
      for (const nb::handle reader : step.readers) read(value, reader, values);
      step.end = values.size();
      if (step.end > most_values) throw std::overflow_error("too many values");
      steps_.push_back(std::move(step));
    }
  }

  bool holds(nb::handle root) const {
    try {
      return replay(root);
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_Exception)) throw;
      return false;  // No reader raised when the snapshot was taken.
    }
  }

  size_t size() const { return steps_.size(); }

 private:
  bool replay(nb::handle root) const {
    Objects values;
    std::vector<PyObject*> instances;
    values.reserve(size());
    instances.reserve(size());
    values.push_back(nb::borrow(root));
    for (size_t at = 0; at < size(); ++at) {
      const Step& step = steps_[at];
      const nb::handle value = values[at];
      if (!step.accepts(value, values)) return false;
      if (step.test == Step::kInstance) instances.push_back(value.ptr());
      for (const nb::handle reader : step.readers) read(value, reader, values);
      if (values.size() != step.end) return false;
    }
    std::sort(instances.begin(), instances.end());
    return std::adjacent_find(instances.begin(), instances.end()) == instances.end();
  }

  std::vector<Step> steps_;
};

}  // namespace

void bind_snapshot(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Snapshot>(module, "Snapshot",
                       "All that can be read from `root`, at one moment.\n\n"
                       "For each object but a scalar, `describe` returns whether it counts by identity or only by "
                       "type, and a tuple of readers, which give its parts. A frozenset gives the attributes of those "
                       "names, `...` the items of a dict, list or tuple, and a function its result.")
      .def(nb::init<nb::handle, nb::handle, size_t>(), "root"_a, "describe"_a, "most_values"_a = SIZE_MAX)
      .def("holds", &Snapshot::holds)
      .def("__len__", &Snapshot::size);
}

}  // namespace kiln::python
