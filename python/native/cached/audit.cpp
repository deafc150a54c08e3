// An audit hook that runs no Python code unless it has a handler for the event. A hook cannot be removed, and Python
// calls it for every `open` and every `id`.

#include "call.hpp"

namespace kiln::python {
namespace {

// Null if the handler raises.
PyObject* handle(PyObject* handler, PyObject* arguments) {
  if (handler == nullptr) return nb::none().release().ptr();
  return or_park([&] { return PyObject_CallObject(handler, arguments); });
}

#ifdef Py_LIMITED_API

// The stable ABI has only `sys.addaudithook`, which costs each event a string and a call more.
PyObject* on_event(PyObject* handlers, PyObject* const* event_and_arguments, Py_ssize_t /*count*/) {
  return handle(PyDict_GetItem(handlers, event_and_arguments[0]), event_and_arguments[1]);
}

void add_audit_hook(const nb::dict& handlers) {
  static PyMethodDef method = {"kilncache", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(on_event)),
                               METH_FASTCALL, nullptr};
  invoke(nb::handle(PySys_GetObject("addaudithook")), own(PyCFunction_NewEx(&method, handlers.ptr(), nullptr)));
}

#else

struct Listener {
  PyInterpreterState* interpreter;
  PyObject* handlers;
};

// Such a hook hears every interpreter of the process.
int on_event(const char* event, PyObject* arguments, void* context) {
  const auto& [interpreter, handlers] = *static_cast<Listener*>(context);
  if (PyInterpreterState_Get() != interpreter || PyDict_Size(handlers) == 0) return 0;
  return nb::steal(handle(PyDict_GetItemString(handlers, event), arguments)).is_valid() ? 0 : -1;
}

void add_audit_hook(const nb::dict& handlers) {
  auto* const listener = new Listener{PyInterpreterState_Get(), handlers.inc_ref().ptr()};  // For good, as the hook is.
  if (PySys_AddAuditHook(on_event, listener) != 0) throw nb::python_error();
}

#endif

}  // namespace

// Handlers come and go with the items of the dict, and their owner keeps them alive.
void bind_audit(nb::module_& module) { module.def("add_audit_hook", add_audit_hook); }

}  // namespace kiln::python
