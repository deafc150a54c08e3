#include "store.hpp"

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

}  // namespace

void bind_store(nb::module_& module) {
  nb::class_<Store>(module, "Store")
      .def(
          "__init__",
          [](Store* self, nb::handle location, bool read_only, bool shared, uint64_t max_bytes, uint64_t max_entries,
             uint64_t peer_wait_ms, nb::handle secret) {
            kiln_store_options options{};
            options.struct_size = sizeof options;
            options.flags = (read_only ? KILN_STORE_READ_ONLY : 0) | (shared ? KILN_STORE_SHARED : 0);
            options.max_bytes = max_bytes;
            options.max_entries = max_entries;
            options.peer_wait_ms = peer_wait_ms;
            options.secret = c_string(secret);
            new (self) Store(c_string(location), options);
          },
          nb::arg("location").none(), nb::arg("read_only"), nb::arg("shared"), nb::arg("max_bytes"),
          nb::arg("max_entries"), nb::arg("peer_wait_ms"), nb::arg("secret").none());

  module.def("parse_size", parsed<kiln_parse_size>);
  module.def("parse_duration", parsed<kiln_parse_duration>);
  module.def("compat_cpu", [] {
    kiln_bytes* text = nullptr;
    check(kiln_compat_cpu(&text));
    return take_text(text);
  });
}

}  // namespace kiln::python
