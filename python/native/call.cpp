#include "call.hpp"

#include <cstring>
#include <memory>
#include <string>

namespace kiln::python {
namespace {

// Unlike python_error::what, this formats no traceback.
std::string describe(const nb::python_error& error) {
  const nb::object text = nb::steal(or_park([&] { return PyObject_Repr(error.value().ptr()); }));
  const char* utf8 = text.is_valid() ? PyUnicode_AsUTF8AndSize(text.ptr(), nullptr) : nullptr;
  PyErr_Clear();
  return utf8 != nullptr ? utf8 : "an exception that cannot be printed";
}

}  // namespace

nb::object exception_for(kiln_status status) {
  switch (status) {
    case KILN_TIMEOUT:
      return nb::borrow(PyExc_TimeoutError);
    case KILN_INVALID_ARGUMENT:
    case KILN_LIMIT_EXCEEDED:
      return nb::borrow(PyExc_ValueError);
    case KILN_IO_ERROR:
      return nb::borrow(PyExc_OSError);
    case KILN_WOULD_COMPILE:
      return first_module().attr("WouldCompileError");
    default:
      const char* name = status == KILN_CYCLE ? "CycleError" : status == KILN_BUILD_FAILED ? "BuildError" : "Error";
      return first_module().attr(name);
  }
}

nb::str decode(const char* text) {
  return nb::borrow<nb::str>(own(PyUnicode_DecodeUTF8(text, static_cast<Py_ssize_t>(std::strlen(text)), "replace")));
}

void write(kiln_sink* sink, nb::handle data) {
  Py_buffer buffer;
  if (PyObject_GetBuffer(data.ptr(), &buffer, PyBUF_SIMPLE) != 0) throw nb::python_error();
  const kiln_status status = kiln_sink_write(sink, buffer.buf, static_cast<size_t>(buffer.len));
  PyBuffer_Release(&buffer);
  check(status);
}

nb::object bytes_of(const void* data, size_t size) {
  return own(PyBytes_FromStringAndSize(static_cast<const char*>(data), static_cast<Py_ssize_t>(size)));
}

nb::str take_text(kiln_bytes* text) {
  const std::unique_ptr<kiln_bytes, decltype(&kiln_bytes_free)> owned(text, kiln_bytes_free);
  return decode(static_cast<const char*>(kiln_bytes_data(text)));
}

kiln_status check(kiln_status status) {
  if (status == KILN_OK || status == KILN_MISS) return status;
  const nb::str message = decode(kiln_last_error());
  PyErr_SetObject(exception_for(status).ptr(), message.ptr());
  throw nb::python_error();
}

kiln_status Call::finish(kiln_status status) {
  if (pending_) {
    pending_->restore();
    pending_.reset();
    throw nb::python_error();
  }
  return check(status);
}

bool Call::interrupted(void* context) {
  back(Errors::kToCaller, [] {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });
  return static_cast<Call*>(context)->pending_.has_value();
}

kiln_status Call::route(Call* call, Errors errors, nb::python_error& error) {
  const std::string message = describe(error);
  const bool interrupt = !error.matches(PyExc_Exception);
  if (call != nullptr && (interrupt || errors == Errors::kToCaller)) {
    if (!call->pending_) call->pending_.emplace(error);
  } else if (errors != Errors::kToLibrary) {
    error.discard_as_unraisable("a hook of kilncache");
  }
  kiln_set_last_error(message.c_str());
  return interrupt ? KILN_CANCELLED : KILN_BUILD_FAILED;
}

}  // namespace kiln::python
