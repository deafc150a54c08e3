// The base class of kilncache's CachedFunction. It answers a hit without a Python frame, which would add half as much
// time again, and passes every other call to the method `_look_up`.

#include "cache/cache.hpp"
#include "cached/binder.hpp"
#include "cached/watch.hpp"

namespace kiln::python {
namespace {

// Interned on import, and never released.
struct {
  nb::handle binder, function, identity, last, current, cache, handle, look_up;
} names;

nb::handle intern(const char* text) { return own(PyUnicode_InternFromString(text)).release(); }

// What memory has for the call, or else null.
nb::object probe(nb::handle self, const nb::tuple& args, const nb::dict& kwargs) {
  const nb::object binder_or_none = nb::getattr(self, names.binder);
  if (binder_or_none.is_none()) return {};
  const auto& binder = nb::cast<const Binder&>(binder_or_none);
  const nb::object values = binder.bind(nb::getattr(self, names.function), args, kwargs);
  if (!values.is_valid()) return {};

  // The fields that name the function. With a watch, they hold only as long as that does, and only for plain arguments.
  const nb::object identity = nb::getattr(self, names.identity);
  nb::object last = nb::getattr(identity, names.last);
  if (last.is_none()) last = invoke(nb::getattr(identity, names.current));
  const auto known = nb::borrow<nb::tuple>(last);
  const nb::handle fields = known[0], watch = known[1], checks = known[2];
  if (!watch.is_none() && !(is_plain(values) && nb::cast<const Watch&>(watch).holds(checks))) return {};

  const nb::object cache = nb::getattr(nb::getattr(self, names.cache), names.handle);
  return probe_fields(cache, fields, binder.names(), nb::borrow<nb::tuple>(values));
}

PyObject* call(PyObject* self, PyObject* args, PyObject* kwargs) {
  try {
    const nb::dict keywords = kwargs != nullptr ? nb::borrow<nb::dict>(kwargs) : nb::dict();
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

  names = {intern("_binder"), intern("_fn"),   intern("_identity"), intern("last"),
           intern("current"), intern("cache"), intern("_handle"),   intern("_look_up")};
  PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void*>(call)}, {}};
  PyType_Spec spec = {"kilncache._native.CachedFunction", 0, 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
  module.attr("CachedFunction") = own(PyType_FromSpec(&spec));
}

}  // namespace kiln::python
