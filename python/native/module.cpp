// The extension kilncache._native. The package's Python modules are its public face.

#include <string>

#include "call.hpp"

namespace kiln::python {

void bind_audit(nanobind::module_& module);
void bind_cache(nanobind::module_& module);
void bind_cached_function(nanobind::module_& module);
void bind_directory(nanobind::module_& module);
void bind_key(nanobind::module_& module);
void bind_snapshot(nanobind::module_& module);
void bind_store(nanobind::module_& module);
void bind_tensor(nanobind::module_& module);
void bind_weakref_lru_cache(nanobind::module_& module);

namespace {

// Never released: caches outlive the package's place in sys.modules.
PyObject* first = nullptr;

// They are made here so that each import of the package catches what a cache of any other raises.
void bind_errors(nb::module_& module) {
  const auto add = [&](const std::string& name, const char* doc, nb::handle bases) {
    nb::object type = own(PyErr_NewExceptionWithDoc(("kilncache." + name).c_str(), doc, bases.ptr(), nullptr));
    module.attr(name.c_str()) = type;
    return type;
  };
  const nb::object error = add(
      "Error", "The base of kilncache's exceptions. By itself, a bug that the library has caught.", PyExc_RuntimeError);
  add("BuildError", "The build that this call waited for failed, and so did another waiter's second try.", error);
  add("WouldCompileError", "No store has the key, and KILN_NO_COMPILE forbids building it.", error);
  add("CycleError", "The wait could never end, because the build waits for the calling thread.",
      nb::make_tuple(error, nb::handle(PyExc_RecursionError)));
}

}  // namespace

nb::handle first_module() { return first; }

}  // namespace kiln::python

NB_MODULE(_native, module) {
  using namespace kiln::python;
  // nanobind binds a C++ class only once in a process.
  if (first != nullptr) {
    if (PyDict_Merge(PyModule_GetDict(module.ptr()), PyModule_GetDict(first), 0) != 0) throw nb::python_error();
    return;
  }
  // Whatever a daemon thread holds at exit is never freed, and that is no leak to report.
  nanobind::set_leak_warnings(false);
  module.attr("version") = kiln_version();
  module.def("warn", [](const nb::bytes& message) { kiln_warn(message.c_str()); });
  bind_errors(module);
  bind_key(module);
  bind_store(module);
  bind_tensor(module);
  bind_directory(module);
  bind_cache(module);
  bind_cached_function(module);
  bind_audit(module);
  bind_snapshot(module);
  bind_weakref_lru_cache(module);
  first = module.inc_ref().ptr();
  Py_AtExit([] { first = nullptr; });  // A host may start another interpreter.
}
