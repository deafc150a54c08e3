// The Python face of WeakrefLruCache. The type is made by hand, because a nanobind class cannot be called by
// vectorcall.

#include <nanobind/stl/optional.h>
#include <structmember.h>

#include <optional>

#include "weakref_lru/cache.hpp"

using namespace nanobind::literals;

namespace kiln::python {
namespace {

struct Object {
  PyObject base;
  vectorcallfunc vectorcall;
  PyObject* weak_references;
  WeakrefLruCache* cache;
};

Object& object_of(PyObject* self) { return *reinterpret_cast<Object*>(self); }

// Runs `body` on the cache, and turns a C++ exception into Python's.
template <typename Body>
PyObject* enter(PyObject* self, Body body) {
  try {
    return body(*object_of(self).cache).release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

PyObject* call(PyObject* self, PyObject* const* args, size_t nargsf, PyObject* names) {
  const auto count = static_cast<size_t>(PyVectorcall_NARGS(nargsf));
  return enter(self, [&](WeakrefLruCache& cache) { return cache.call(args, count, names); });
}

PyObject* cache_info(PyObject* self, PyObject* /*unused*/) {
  return enter(self, [](WeakrefLruCache& cache) { return nb::cast(cache.info()); });
}

PyObject* cache_keys(PyObject* self, PyObject* /*unused*/) {
  return enter(self, [](WeakrefLruCache& cache) { return cache.keys(); });
}

PyObject* cache_clear(PyObject* self, PyObject* /*unused*/) {
  return enter(self, [](WeakrefLruCache& cache) {
    cache.clear();
    return nb::none();
  });
}

PyObject* evict_weakref(PyObject* self, PyObject* key) {
  return enter(self, [&](WeakrefLruCache& cache) {
    cache.evict(key);
    return nb::none();
  });
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  const WeakrefLruCache* cache = object_of(self).cache;
  return cache == nullptr ? 0 : cache->traverse(visit, arg);
}

int break_cycles(PyObject* self) {
  if (WeakrefLruCache* cache = object_of(self).cache) cache->break_cycles();
  return 0;
}

void deallocate(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  if (object_of(self).weak_references != nullptr) PyObject_ClearWeakRefs(self);
  delete object_of(self).cache;
  PyObject_GC_Del(self);
  Py_DECREF(type);
}

nb::object make_type() {
  static PyMethodDef methods[] = {
      {"cache_info", cache_info, METH_NOARGS, "The counters, the limit and the number of results."},
      {"cache_keys", cache_keys, METH_NOARGS, "A (weakref, context, args, kwargs) for each result, in no order."},
      {"cache_clear", cache_clear, METH_NOARGS, "Drops every result, and zeroes the counters."},
      {"evict_weakref", evict_weakref, METH_O, "Drops the results of a weak key, or of a tuple of num_weakrefs keys."},
      {"__class_getitem__", Py_GenericAlias, METH_O | METH_CLASS, "For annotations: WeakrefLRUCache[[Jaxpr], str]."},
      {}};
  static PyMemberDef members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(Object, vectorcall), READONLY, nullptr},
      {"__weaklistoffset__", T_PYSSIZET, offsetof(Object, weak_references), READONLY, nullptr},
      {}};
  PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
                         {Py_tp_traverse, reinterpret_cast<void*>(traverse)},
                         {Py_tp_clear, reinterpret_cast<void*>(break_cycles)},
                         {Py_tp_dealloc, reinterpret_cast<void*>(deallocate)},
                         {Py_tp_methods, methods},
                         {Py_tp_members, members},
                         {}};
  PyType_Spec spec = {"kilncache.WeakrefLRUCache", sizeof(Object), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_IMMUTABLETYPE |
                          Py_TPFLAGS_DISALLOW_INSTANTIATION,
                      slots};
  return own(PyType_FromSpec(&spec));
}

}  // namespace

void bind_weakref_lru_cache(nb::module_& module) {
  using Info = WeakrefLruCache::Info;
  nb::class_<Info>(module, "WeakrefLRUCacheInfo")
      .def_ro("hits", &Info::hits)
      .def_ro("misses", &Info::misses)
      .def_ro("maxsize", &Info::maxsize)
      .def_ro("currsize", &Info::currsize)
      .def("__repr__", [](const Info& info) {
        return nb::str("WeakrefLRUCache(hits={}, misses={}, maxsize={}, currsize={})")
            .format(info.hits, info.misses, info.maxsize, info.currsize);
      });

  const nb::object type = make_type();
  module.attr("WeakrefLRUCache") = type;
  module.def(
      "weakref_lru_cache",
      [type](const nb::callable& context_fn, const nb::callable& fn, std::optional<int64_t> maxsize,
             const std::optional<nb::callable>& explain, int64_t num_weakrefs) {
        if (num_weakrefs < 0) throw nb::value_error("num_weakrefs counts leading arguments, and cannot be negative");
        nb::object self = own(PyType_GenericAlloc(reinterpret_cast<PyTypeObject*>(type.ptr()), 0));
        object_of(self.ptr()).vectorcall = call;
        object_of(self.ptr()).cache = new WeakrefLruCache(context_fn, fn, explain ? nb::object(*explain) : nb::none(),
                                                          maxsize.value_or(-1), static_cast<size_t>(num_weakrefs));
        return self;
      },
      "cache_context_fn"_a, "fn"_a, "maxsize"_a.none() = 2048, "explain"_a = nb::none(), "num_weakrefs"_a = 1,
      "Caches fn by cache_context_fn() and its arguments, and holds the first num_weakrefs of those weakly.\n\n"
      "A drop-in for jaxlib.weakref_lru_cache.weakref_lru_cache.");
}

}  // namespace kiln::python
