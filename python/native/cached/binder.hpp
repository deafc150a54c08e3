// Matches a call's arguments to the parameters of a Python function.

#pragma once

#include <vector>

#include "keys/key.hpp"

namespace kiln::python {

class Binder {
 public:
  // `code` is the function's `__code__`.
  explicit Binder(nb::handle code);

  // The parameters, in the order of their names.
  const std::vector<Name>& names() const { return sorted_; }

  // A tuple with a value for each parameter, with the defaults that `function` has now. Null if the call is not valid.
  nb::object bind(nb::handle function, const nb::tuple& args, const nb::dict& kwargs) const;

  // The same as a dict, or None.
  nb::object arguments(nb::handle function, const nb::tuple& args, const nb::dict& kwargs) const;

 private:
  // Where a keyword goes, or `names_.size()`.
  size_t position_of(nb::handle keyword) const;
  bool is_variadic(size_t position) const;
  nb::object default_of(nb::handle function, size_t position) const;

  // In the order of the signature.
  std::vector<nb::str> names_;
  std::vector<Name> sorted_;
  nb::object defaults_ = own(PyUnicode_InternFromString("__defaults__"));
  nb::object keyword_defaults_ = own(PyUnicode_InternFromString("__kwdefaults__"));
  size_t positional_only_;
  size_t positional_;
  bool has_args_;
  bool has_kwargs_;
};

}  // namespace kiln::python
