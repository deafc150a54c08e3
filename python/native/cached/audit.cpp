// An audit hook that runs no Python code unless it has a handler for the event. A hook cannot be removed, and Python
// calls it for every `open` and every `id`.

#include "call.hpp"

namespace kiln::python {
namespace {

PyObject* dispatch(PyObject* handlers, PyObject* const* event_and_arguments, Py_ssize_t count) {
  PyObject* const handler =
      count == 2 && PyDict_Size(handlers) != 0 ? PyDict_GetItem(handlers, event_and_arguments[0]) : nullptr;
  if (handler == nullptr) return nb::none().release().ptr();
  return or_park([&] { return PyObject_CallObject(handler, event_and_arguments[1]); });
}

}  // namespace

void bind_audit(nb::module_& module) {
  // Handlers come and go with the items of the dict, and their owner keeps them alive.
  module.def("audit_hook", [](const nb::dict& handlers) {
    static PyMethodDef method = {"kilncache_audit_hook",
                                 reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(dispatch)), METH_FASTCALL,
                                 nullptr};
    return own(PyCFunction_NewEx(&method, handlers.ptr(), nullptr));
  });
}

}  // namespace kiln::python
