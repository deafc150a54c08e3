// The part of a call's key that is held strongly: its context, and the arguments after the weak keys.

#pragma once

#include "weakref_lru/owners.hpp"

namespace kiln::python {

inline size_t count_keywords(PyObject* names) {
  return names == nullptr ? 0 : static_cast<size_t>(PyTuple_Size(names));
}

// Borrowed. The stable ABI hides a tuple's own array.
inline std::vector<PyObject*> items_of(nb::handle tuple) {
  std::vector<PyObject*> items;
  for (const nb::handle item : nb::borrow<nb::tuple>(tuple)) items.push_back(item.ptr());
  return items;
}

// Borrows the arguments as vectorcall lays them out, so that a hit copies nothing.
struct CallKey {
  PyObject* context = nullptr;
  // The positional arguments, and then a value for each of `names`.
  PyObject* const* values = nullptr;
  size_t num_positional = 0;
  // A tuple of the keywords, or null.
  PyObject* names = nullptr;

  size_t num_keywords() const { return count_keywords(names); }
  PyObject* name(size_t i) const { return PyTuple_GetItem(names, static_cast<Py_ssize_t>(i)); }
  PyObject* keyword(size_t i) const { return values[num_positional + i]; }

  uint64_t hash() const {
    uint64_t hash = combine(num_positional, hash_of(context));
    for (size_t i = 0; i < num_positional; ++i) hash = combine(hash, hash_of(values[i]));
    // A sum, because the order of keywords does not matter.
    for (size_t i = 0; i < num_keywords(); ++i) hash += combine(hash_of(name(i)), hash_of(keyword(i)));
    return hash;
  }

  bool equals(const CallKey& other) const {
    if (num_positional != other.num_positional || num_keywords() != other.num_keywords()) return false;
    if (!are_equal(context, other.context)) return false;
    for (size_t i = 0; i < num_positional; ++i) {
      if (!are_equal(values[i], other.values[i])) return false;
    }
    for (size_t i = 0; i < num_keywords(); ++i) {
      PyObject* theirs = name(i) == other.name(i) ? other.keyword(i) : other.find_keyword(name(i));
      if (theirs == nullptr || !are_equal(keyword(i), theirs)) return false;
    }
    return true;
  }

  PyObject* find_keyword(PyObject* wanted) const {
    for (size_t i = 0; i < num_keywords(); ++i) {
      if (are_equal(name(i), wanted)) return keyword(i);
    }
    return nullptr;
  }

  // One tuple that holds all of it: the context, the names or None, and the values.
  nb::object pack() const {
    nb::list items;
    items.append(nb::handle(context));
    items.append(nb::handle(names == nullptr ? Py_None : names));
    for (size_t i = 0; i < num_positional + num_keywords(); ++i) items.append(nb::handle(values[i]));
    return nb::tuple(items);
  }

  // Borrows from the items of what `pack` returned.
  static CallKey unpack(const std::vector<PyObject*>& items) {
    CallKey key{items[0], items.data() + 2, 0, items[1] == Py_None ? nullptr : items[1]};
    key.num_positional = items.size() - 2 - key.num_keywords();
    return key;
  }

  // An item of `cache_keys()`.
  nb::tuple describe(nb::handle refs) const {
    nb::list args;
    nb::dict kwargs;
    for (size_t i = 0; i < num_positional; ++i) args.append(nb::handle(values[i]));
    for (size_t i = 0; i < num_keywords(); ++i) kwargs[nb::handle(name(i))] = nb::handle(keyword(i));
    return nb::make_tuple(refs, nb::handle(context), nb::tuple(args), kwargs);
  }
};

}  // namespace kiln::python
