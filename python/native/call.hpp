// Crossing between Python and the library, in both directions: the GIL, exceptions, and the interpreter's exit.

#pragma once

#include <kilncache.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

#include <optional>
#include <utility>

#ifdef __GLIBCXX__
#include <cxxabi.h>
#endif

namespace kiln::python {

namespace nb = nanobind;

// Before 3.14, CPython ends a daemon thread that wants the GIL during finalization with pthread_exit. Unwinding through
// Rust aborts the process, and C++ destructors would run without the GIL. So such a thread stops here for good, as it
// does in 3.14. Wrap whatever may take the GIL or run Python code, with no Python object owned inside `body`.
template <typename Body>
auto or_park(Body&& body) -> decltype(body()) {
#ifdef __GLIBCXX__
  try {
    return body();
  } catch (abi::__forced_unwind&) {
    for (;;) pause();
  }
#else
  return body();  // Only glibc unwinds there.
#endif
}

// Takes a new reference from the Python C API, or throws its error.
inline nb::object own(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

template <typename... Handles>
nb::object invoke(nb::handle function, const Handles&... arguments) {
  return own(or_park([&] { return PyObject_CallFunctionObjArgs(function.ptr(), arguments.ptr()..., nullptr); }));
}

// The extension as it was first imported. A later import gets the same classes and functions.
nb::handle first_module();

// Stands in for the GIL where there is none: it too is let go while the thread blocks. Elsewhere it does nothing.
class Exclusive {
#ifdef Py_GIL_DISABLED
  nb::ft_object_guard guard_{first_module()};
#endif
 public:
  Exclusive() {}  // NOLINT(modernize-use-equals-default): a variable of it would count as unused.
};

// The class of exception for a failure.
nb::object exception_for(kiln_status status);

// Throws the Python exception for a status, unless it is KILN_OK or KILN_MISS.
kiln_status check(kiln_status status);

// Takes text that the library has returned.
nb::str take_text(kiln_bytes* text);

// Writes an object that has the buffer protocol.
void write(kiln_sink* sink, nb::handle data);

nb::object bytes_of(const void* data, size_t size);

// Decodes UTF-8 that may be malformed.
nb::str decode(const char* text);

// One call into the library, which may call back. Callbacks nest, and so do these.
class Call {
 public:
  Call() : outer_(std::exchange(current_, this)) {}
  ~Call() { current_ = outer_; }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  // Runs a function of the library that may block.
  template <typename Body>
  auto without_gil(Body&& body) -> decltype(body()) {
    const Release release(*this);
    return body();
  }

  // As `check`, but an exception that a callback has left for the caller comes first.
  kiln_status finish(kiln_status status);

  // Who gets an exception that a callback raises. One that is no `Exception`, such as Ctrl-C, always goes to the
  // caller.
  enum class Errors { kToCaller, kToLibrary, kUnraisable };

  // Runs the body of a callback with the GIL, whether or not the call under way has released it.
  template <typename Body>
  static kiln_status back(Errors errors, Body&& body) {
    Call* call = current_;
    PyThreadState* thread = call != nullptr ? std::exchange(call->released_, nullptr) : nullptr;
    return or_park([&] {
      if (thread != nullptr) PyEval_RestoreThread(thread);
      kiln_status status = KILN_OK;
      try {
        body();
      } catch (nb::python_error& error) {
        status = route(call, errors, error);
      } catch (const std::exception& error) {
        kiln_set_last_error(error.what());
        status = KILN_BUILD_FAILED;
      }
      if (thread != nullptr) call->released_ = PyEval_SaveThread();
      return status;
    });
  }

  // As `back`, for a callback that may also come from a thread of the library.
  template <typename Body>
  static kiln_status back_from_any_thread(Errors errors, Body&& body) {
    if (current_ != nullptr) return back(errors, body);
    if (Py_IsInitialized() == 0) return KILN_CANCELLED;
    const PyGILState_STATE before = or_park(PyGILState_Ensure);
    const kiln_status status = back(errors, body);
    PyGILState_Release(before);
    return status;
  }

  // A request's `cancelled`: runs Python's signal handlers, and is true once one of them has raised.
  static bool interrupted(void* context);

  // A request that Ctrl-C ends.
  kiln_request request(uint32_t flags, uint64_t timeout_ms) {
    kiln_request request{};
    request.struct_size = sizeof request;
    // Once the interpreter is finalizing, the thread that builds will never run again.
    request.flags = flags | (Py_IsInitialized() == 0 ? KILN_REQUEST_NO_WAIT : 0);
    request.timeout_ms = timeout_ms;
    request.cancelled = interrupted;
    request.context = this;
    return request;
  }

 private:
  struct Release {
    explicit Release(Call& outer) : call(outer) { call.released_ = PyEval_SaveThread(); }
    ~Release() {
      or_park([&] { PyEval_RestoreThread(std::exchange(call.released_, nullptr)); });
    }
    Call& call;
  };

  static kiln_status route(Call* call, Errors errors, nb::python_error& error);

  static inline thread_local Call* current_ = nullptr;
  Call* outer_;
  PyThreadState* released_ = nullptr;
  std::optional<nb::python_error> pending_;
};

}  // namespace kiln::python
