// The base class of kilncache's CachedFunction. It answers a hit without a Python frame, which would add half as much
// time again, and passes every other call to the method `_look_up`.

#include "cache/cache.hpp"
#include "cached/binder.hpp"
#include "cached/watch.hpp"

namespace kiln::python {
namespace {

// Interned on import, and never released.
struct {
  nb::handle parts, last, current, look_up;
} names;
// An empty dict, likewise.
PyObject* no_keywords = nullptr;

nb::handle intern(const char* text) { return own(PyUnicode_InternFromString(text)).release(); }

// What memory has for the call, or else null.
nb::object probe(nb::handle self, const nb::tuple& args, const nb::dict& kwargs) {
  const auto parts = nb::borrow<nb::tuple>(nb::getattr(self, names.parts));
  const nb::handle binder_or_none = parts[0], function = parts[1], keys = parts[2], cache = parts[3],
                   giver_for = parts[4];
  if (binder_or_none.is_none()) return {};
  const auto& binder = nb::cast<const Binder&>(binder_or_none);
  const nb::object values = binder.bind(function, args, kwargs);
  if (!values.is_valid()) return {};

  // The fields that name the function. With a watch, they hold only as long as that does, and only for plain arguments.
  nb::object last = nb::getattr(keys, names.last);
  if (last.is_none()) last = invoke(nb::getattr(keys, names.current));
  if (last.is_none()) return {};
  const auto known = nb::borrow<nb::tuple>(last);
  const nb::handle fields = known[0], settings = known[1], watch = known[2];
  if (!watch.is_none() && !(is_plain(values) && nb::cast<const Watch&>(watch).holds(known[3]))) return {};

  const nb::object hit = probe_call(cache, fields, binder.names(), nb::borrow<nb::tuple>(values),
                                    nb::borrow<nb::tuple>(settings), giver_for);
  // A giver says so of a value that a caller has changed.
  return hit.ptr() == Py_NotImplemented ? nb::object() : hit;
}

PyObject* call(PyObject* self, PyObject* args, PyObject* kwargs) {
  try {
    const auto keywords = nb::borrow<nb::dict>(kwargs != nullptr ? kwargs : no_keywords);
    if (nb::object hit = probe(self, nb::borrow<nb::tuple>(args), keywords)) return hit.release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
    return nullptr;
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): `_look_up` meets the same fault, and raises it.
  }
  const nb::object look_up = nb::steal(PyObject_GetAttr(self, names.look_up.ptr()));
  return look_up.is_valid() ? or_park([&] { return PyObject_Call(look_up.ptr(), args, kwargs); }) : nullptr;
}

}  // namespace

void bind_cached_function(nb::module_& module) {
  nb::class_<Watch>(module, "Watch").def(nb::init<nb::tuple>()).def("holds", &Watch::holds);
  nb::class_<Binder>(module, "Binder").def(nb::init<nb::handle>()).def("arguments", &Binder::arguments);

  names = {intern("_parts"), intern("last"), intern("current"), intern("_look_up")};
  no_keywords = nb::dict().release().ptr();
  PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void*>(call)}, {}};
  PyType_Spec spec = {"kilncache._native.CachedFunction", 0, 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
  module.attr("CachedFunction") = own(PyType_FromSpec(&spec));
}

}  // namespace kiln::python
