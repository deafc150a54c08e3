#include "cached/binder.hpp"

#include <algorithm>
#include <cstring>

namespace kiln::python {

Binder::Binder(nb::handle code)
    : positional_only_(nb::cast<size_t>(code.attr("co_posonlyargcount"))),
      positional_(nb::cast<size_t>(code.attr("co_argcount"))),
      has_args_((nb::cast<unsigned>(code.attr("co_flags")) & 4U) != 0),     // CO_VARARGS
      has_kwargs_((nb::cast<unsigned>(code.attr("co_flags")) & 8U) != 0) {  // CO_VARKEYWORDS
  const nb::tuple variables = code.attr("co_varnames");
  const size_t named = positional_ + nb::cast<size_t>(code.attr("co_kwonlyargcount"));
  const auto add = [&](size_t index) { names_.push_back(nb::borrow<nb::str>(variables[index])); };
  for (size_t index = 0; index < positional_; ++index) add(index);
  if (has_args_) add(named);
  for (size_t index = positional_; index < named; ++index) add(index);
  if (has_kwargs_) add(has_args_ ? named + 1 : named);
  for (const nb::str& name : names_) sorted_.push_back({name.c_str(), sorted_.size()});
  std::sort(sorted_.begin(), sorted_.end(), [](Name a, Name b) { return std::strcmp(a.text, b.text) < 0; });
}

bool Binder::is_variadic(size_t position) const {
  return (has_args_ && position == positional_) || (has_kwargs_ && position + 1 == names_.size());
}

size_t Binder::position_of(nb::handle keyword) const {
  const auto find = [&](const auto& matches) {
    size_t position = positional_only_;
    while (position < names_.size() && (!matches(names_[position]) || is_variadic(position))) ++position;
    return position;
  };
  // Nearly all keywords are interned.
  const size_t position = find([&](const nb::str& name) { return name.is(keyword); });
  return position < names_.size()
             ? position
             : find([&](const nb::str& name) { return PyUnicode_Compare(name.ptr(), keyword.ptr()) == 0; });
}

nb::object Binder::default_of(nb::handle function, size_t position) const {
#ifdef Py_LIMITED_API
  const nb::object defaults = nb::getattr(function, position < positional_ ? defaults_ : keyword_defaults_);
#else  // Reading the attribute would raise an audit event.
  const auto get = position < positional_ ? PyFunction_GetDefaults : PyFunction_GetKwDefaults;
  const nb::object defaults = nb::borrow(get(function.ptr()));
#endif
  if (!defaults.is_valid() || defaults.is_none()) return {};
  if (position >= positional_) return nb::borrow(PyDict_GetItem(defaults.ptr(), names_[position].ptr()));
  const auto last = nb::borrow<nb::tuple>(defaults);
  return position + last.size() < positional_ ? nb::object() : nb::object(last[position + last.size() - positional_]);
}

nb::object Binder::bind(nb::handle function, const nb::tuple& args, const nb::dict& kwargs) const {
  const size_t given = args.size();
  if (given == positional_ && given == names_.size() && kwargs.empty()) return args;
  if (given > positional_ && !has_args_) return {};

  nb::object values = own(PyTuple_New(static_cast<Py_ssize_t>(names_.size())));
  const auto at = [&](size_t position) { return PyTuple_GetItem(values.ptr(), static_cast<Py_ssize_t>(position)); };
  const auto set = [&](size_t position, nb::handle value) {
    PyTuple_SetItem(values.ptr(), static_cast<Py_ssize_t>(position), value.inc_ref().ptr());
  };
  for (size_t position = 0; position < std::min(given, positional_); ++position) set(position, args[position]);
  if (has_args_)
    set(positional_, own(PyTuple_GetSlice(args.ptr(), static_cast<Py_ssize_t>(positional_), PY_SSIZE_T_MAX)));
  if (has_kwargs_) set(names_.size() - 1, nb::dict());
  for (const auto& [keyword, value] : kwargs) {
    const size_t position = position_of(keyword);
    if (position == names_.size() && has_kwargs_) {
      nb::handle(at(position - 1))[keyword] = value;
    } else if (position == names_.size() || at(position) != nullptr) {
      return {};
    } else {
      set(position, value);
    }
  }
  for (size_t position = 0; position < names_.size(); ++position) {
    if (at(position) != nullptr) continue;
    const nb::object value = default_of(function, position);
    if (!value.is_valid()) return {};
    set(position, value);
  }
  return values;
}

nb::object Binder::arguments(nb::handle function, const nb::tuple& args, const nb::dict& kwargs) const {
  const nb::object values = bind(function, args, kwargs);
  if (!values.is_valid()) return nb::none();
  nb::dict named;
  for (size_t position = 0; position < names_.size(); ++position) named[names_[position]] = values[position];
  return std::move(named);
}

}  // namespace kiln::python
