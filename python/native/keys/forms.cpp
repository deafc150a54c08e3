#include "keys/forms.hpp"

#include <cstring>

namespace kiln::python {

const char* utf8(nb::handle object, size_t& size) {
  if (!PyUnicode_CheckExact(object.ptr())) return nullptr;
  Py_ssize_t length = 0;
  const char* text = PyUnicode_AsUTF8AndSize(object.ptr(), &length);
  if (text == nullptr) PyErr_Clear();
  size = static_cast<size_t>(length);
  return text;
}

bool is_map(nb::handle object) {
  if (!PyDict_CheckExact(object.ptr())) return false;
  for (const auto& item : nb::borrow<nb::dict>(object)) {
    size_t size = 0;
    const char* name = utf8(item.first, size);
    if (name == nullptr || size == 0 || name[0] == '<' || std::strlen(name) != size) return false;
  }
  return true;
}

void use_walker(nb::handle walker) {
  // The first import's serves for good: it knows which class has which name, and keys in memory depend on that.
  if (!nb::hasattr(first_module(), "walker")) first_module().attr("walker") = walker;
}

nb::object walker_method(const char* name) { return first_module().attr("walker").attr(name); }

void check_depth(size_t depth) {
  if (depth < kMaxKeyDepth) return;
  throw nb::value_error(
      "the key contains itself, or is nested deeper than the limit of 64 (a tuple or a dict of names counts once, and "
      "another container twice): flatten it, or pass a digest of it");
}

Form& Forms::of(nb::handle object) {
  if (const auto known = forms_.find(object.ptr()); known != forms_.end()) return known->second;
  if (!function_.is_valid()) function_ = walker_method("form");
  Form form{nb::borrow(object), {}, {}};
  const nb::object answer = invoke(function_, object);
  if (!answer.is_none()) {
    const auto [tag, content] = *nb::cast<nb::dict>(answer).begin();
    form.tag = nb::borrow(tag);
    form.content = nb::borrow(content);
    form.is_unsorted = PyAnySet_CheckExact(object.ptr()) || PyDict_CheckExact(object.ptr());
  }
  return forms_.emplace(object.ptr(), std::move(form)).first->second;
}

void Forms::measure() {
  Sizes sizes;
  least_size(root_, 0, sizes);
}

// Never more than the library would write, so that no key within its limits is refused.
size_t Forms::least_size(nb::handle object, size_t depth, Sizes& sizes) {
  PyObject* raw = object.ptr();
  size_t size = 0;
  if (object.is_none() || PyBool_Check(raw)) return 1;
  if (PyLong_CheckExact(raw)) return 2;
  if (PyFloat_CheckExact(raw)) return 1 + sizeof(double);
  if (PyBytes_CheckExact(raw)) return 2 + static_cast<size_t>(PyBytes_Size(raw));
  if (utf8(object, size) != nullptr) return 2 + size;
  if (const auto known = sizes.find(raw); known != sizes.end()) return known->second.second;

  if (depth > 0) check_depth(depth - 1);  // The fields of the key itself are in no map.
  size = 0;
  const auto add = [&](nb::handle name, nb::handle part) {
    size += (name.is_valid() ? 1 + nb::len(name) : 0) + least_size(part, depth + 1, sizes);
    if (size <= kMaxKeySize) return;
    throw nb::value_error(
        "the key is over the limit of 64 MiB, with each part counted as often as it occurs: pass a digest of it");
  };
  if (PyTuple_CheckExact(raw)) {
    for (const nb::handle item : nb::borrow<nb::tuple>(object)) add({}, item);
  } else if (is_map(object)) {
    const auto fields = nb::borrow<nb::dict>(own(PyDict_Copy(raw)));
    for (const auto& [name, value] : fields) add(name, value);
  } else if (const Form& form = of(object); form.tag.is_valid()) {
    add(form.tag, nb::object(form.content));
  }
  size += 2;
  sizes.emplace(raw, std::pair(nb::borrow(object), size));
  return size;
}

}  // namespace kiln::python
