// Tells, at the cost of a few comparisons, that what a function reaches is still as it was when it was read.

#pragma once

#include <cstdint>
#include <vector>

#include "call.hpp"

namespace kiln::python {

class Watch {
 public:
  // `checks` is a tuple of (kind, subject, name, expected), from kilncache._cached.reach. The caller keeps it alive, so
  // that the collector sees all that it holds.
  explicit Watch(const nb::tuple& checks);

  // `checks` is that same tuple.
  bool holds(nb::handle checks) const;

 private:
  // Each compares by identity, except the last.
  enum Kind : uint8_t {
    kItem,       // subject[name], of a dict; `expected` is the subject itself if there was none
    kReferents,  // all that a function or a cell refers to, as `gc.get_referents` lists it
    kItems,      // the keys and values of a dict, in order
    kList,       // the items of a list
    kEqual,      // subject() == expected
  };

  struct Check {
    bool holds() const;

    Kind kind;
    PyObject* subject;
    PyObject* name;
    PyObject* expected;
    // The items of `expected`, for the three kinds that compare many.
    std::vector<PyObject*> parts;
  };

  PyObject* source_;
  std::vector<Check> checks_;
};

// Whether a value is made of scalars, tuples and empty dicts alone, so that it holds no code and no order of its own.
bool is_plain(nb::handle value, int depth = 0);

}  // namespace kiln::python
