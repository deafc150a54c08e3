// The settings of one call, as a `kiln_request`.

#pragma once

#include <cstring>
#include <vector>

#include "keys/key.hpp"

namespace kiln::python {

// Null for bytes that hold a NUL, which the library then refuses.
inline const char* c_string(nb::handle bytes) {
  const auto text = nb::cast<nb::bytes>(bytes);
  return std::strlen(text.c_str()) == text.size() ? text.c_str() : nullptr;
}

// A call with a kilncache._cache.request.Settings, which must outlive it. The owners are left to the subclass.
class Request : public Call {
 public:
  explicit Request(const nb::tuple& settings)
      : raw_(request(nb::cast<uint32_t>(settings[0]), nb::cast<uint64_t>(settings[1]))),
        load_(settings[4]),
        guard_(settings[5]) {
    for (const nb::handle root : nb::borrow<nb::tuple>(settings[3])) roots_.push_back(c_string(root));
    raw_.roots = roots_.data();
    raw_.num_roots = roots_.size();
    raw_.load = load_.is_none() ? nullptr : on_load;
    raw_.guard = guard_.is_none() ? nullptr : on_guard;
  }

  // Looks in memory without giving up the GIL, which a busy thread would keep for milliseconds.
  bool probe(kiln_cache* cache, const Key& key, kiln_ref& ref) {
    // A `load` is shown each value once.
    if ((raw_.flags & KILN_REQUEST_REFRESH) != 0 || raw_.load != nullptr) return false;
    kiln_request request = raw_;
    request.flags |= KILN_REQUEST_PROBE;
    request.key_kind = key.kind;
    return finish(kiln_cache_get(cache, key.data, key.size, &request, &ref)) == KILN_OK;
  }

 protected:
  kiln_request raw_;

 private:
  static Request& of(void* context) { return static_cast<Request&>(*static_cast<Call*>(context)); }

  // None is most likely a forgotten `return`, and no guess is safe.
  static bool is_yes(nb::handle answer, const char* who) {
    if (!answer.is_none()) {
      const int truth = or_park([&] { return PyObject_IsTrue(answer.ptr()); });
      if (truth >= 0) return truth == 1;
    } else {
      PyErr_Format(PyExc_TypeError, "%s must return True or False, not None", who);
    }
    throw nb::python_error();
  }

  static kiln_status on_load(void* context, const void* value) {
    bool is_mine = false;
    kiln_status understood = KILN_OK;
    const kiln_status status = back(Errors::kToLibrary, [&] {
      const nb::object answer = invoke(of(context).load_, Held::object(value));
      understood = back(Errors::kToCaller, [&] { is_mine = is_yes(answer, "load"); });
    });
    if (status != KILN_OK) return status;
    return understood != KILN_OK ? KILN_CANCELLED : is_mine ? KILN_OK : KILN_MISS;
  }

  static bool on_guard(void* context, const void* data, size_t size) {
    bool holds = false;
    back(Errors::kToCaller, [&] { holds = is_yes(invoke(of(context).guard_, bytes_of(data, size)), "guard"); });
    return holds;
  }

  nb::handle load_, guard_;
  std::vector<const char*> roots_;
};

}  // namespace kiln::python
