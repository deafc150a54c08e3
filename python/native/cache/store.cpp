#include "cache/store.hpp"

namespace kiln::python {
namespace {

/// NULL for None. The bytes keep the string alive.
const char* c_string(nb::handle bytes) {
  char* text = nullptr;
  // Without a length to fill, this refuses a NUL inside the string.
  if (!bytes.is_none() && PyBytes_AsStringAndSize(bytes.ptr(), &text, nullptr) != 0) {
    throw nb::python_error();
  }
  return text;
}

template <kiln_status (*parse)(const char*, uint64_t*)>
uint64_t parsed(const nb::str& text) {
  uint64_t number = 0;
  check(parse(c_string(own(PyUnicode_AsUTF8String(text.ptr()))), &number));
  return number;
}

// Calls `body` with a kilncache.HostStore and the entry's name. False from it is KILN_MISS.
template <typename Body>
kiln_status call_host(void* context, const kiln_store_call* call, Body&& body) {
  bool is_done = false;
  const kiln_status status = Call::back_from_any_thread(Call::Errors::kToLibrary, [&] {
    is_done = body(nb::handle(static_cast<PyObject*>(context)), nb::str(call->name));
  });
  return status == KILN_OK && !is_done ? KILN_MISS : status;
}

// With a `lease_ms` of 0, the store has no claims.
kiln_store_type type_of(nb::handle host, const char* name, uint64_t lease_ms) {
  kiln_store_type type{};
  type.struct_size = sizeof type;
  type.name = name;
  type.get = [](void* context, const kiln_store_call* call, kiln_sink* sink) {
    return call_host(context, call, [&](nb::handle self, nb::handle entry) {
      const nb::object data = invoke(self.attr("get"), entry);
      if (!data.is_none()) write(sink, data);
      return !data.is_none();
    });
  };
  type.put = [](void* context, const kiln_store_call* call, const void* data, size_t size, bool replace) {
    return call_host(context, call, [&](nb::handle self, nb::handle entry) {
      return invoke(self.attr("put"), entry, bytes_of(data, size), nb::bool_(replace)).ptr() != Py_False;
    });
  };
  type.remove = [](void* context, const kiln_store_call* call) {
    return call_host(context, call, [](nb::handle self, nb::handle entry) {
      return invoke(self.attr("remove"), entry).ptr() != Py_False;
    });
  };
  if (lease_ms != 0) {
    type.lease_ms = lease_ms;
    type.claim = [](void* context, const kiln_store_call* call, uint64_t term_ms, uint64_t* holder) {
      return call_host(context, call, [&](nb::handle self, nb::handle entry) {
        const nb::float_ seconds(static_cast<double>(term_ms) / 1000);
        const uint64_t current =
            PyLong_AsUnsignedLongLong(invoke(self.attr("claim"), entry, nb::int_(*holder), seconds).ptr());
        if (PyErr_Occurred() != nullptr) throw nb::python_error();
        *holder = current;
        return true;
      });
    };
  }
  type.free_context = [](void* context) {
    Call::back(Call::Errors::kUnraisable, [&] { Py_DECREF(static_cast<PyObject*>(context)); });
  };
  type.context = host.inc_ref().ptr();
  return type;
}

}  // namespace

void bind_store(nb::module_& module) {
  const auto any = nb::arg().none();
  nb::class_<Store>(module, "Store")
      .def(
          "__init__",
          [](Store* self, nb::handle location, nb::handle host, uint64_t lease_ms, uint64_t flags, uint64_t max_bytes,
             uint64_t max_entries, uint64_t peer_wait_ms, nb::handle secret) {
            const kiln_store_options options{sizeof options, flags,        max_bytes,
                                             max_entries,    peer_wait_ms, c_string(secret)};
            const char* const text = c_string(location);
            host.is_none() ? new (self) Store(text, options) : new (self) Store(type_of(host, text, lease_ms), options);
          },
          any, any, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), any);

  module.def("parse_size", parsed<kiln_parse_size>);
  module.def("parse_duration", parsed<kiln_parse_duration>);
  module.def("compat_cpu", [] {
    kiln_bytes* text = nullptr;
    check(kiln_compat_cpu(&text));
    return take_text(text);
  });
}

}  // namespace kiln::python
