// A tuple is a list of the built key, and a dict of plain names is a map. Any other container or class is a map with
// one field, whose name is a tag in angle brackets. No plain name starts with one, so different types never share a
// form.

#include "keys/key.hpp"

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "keys/forms.hpp"

namespace kiln::python {
namespace {

std::vector<KeyAdder> adders;

// The builder of this thread's last small key, so that the next allocates nothing.
thread_local KeyBuilder spare_builder{nullptr, kiln_key_free};

void recycle(kiln_key* builder) {
  kiln_key_reset(builder);
  spare_builder.reset(builder);
}

KeyBuilder new_builder() {
  kiln_key* builder = spare_builder.release();
  if (builder == nullptr) check(kiln_key_new(&builder));
  return {builder, kiln_key_free};
}

// A key whose bytes were made once, for many lookups. As a part of another key it is a map.
struct BuiltKey {
  std::string bytes;
  uint32_t kind;
};

// The key's bytes, which the builder owns, and its kind.
std::pair<std::string_view, uint32_t> bytes_of(const KeyBuilder& builder) {
  const void* data = nullptr;
  size_t size = 0;
  uint32_t kind = 0;
  check(kiln_key_finish(builder.get(), &data, &size, &kind));
  return {{static_cast<const char*>(data), size}, kind};
}

// Where a part is in its key.
struct Path {
  const Path* parent;
  const char* name;  // Null for an item of a list.
  size_t index;
  size_t depth = parent != nullptr ? parent->depth + 1 : 0;

  std::string text() const {
    const std::string start = parent != nullptr ? parent->text() : "";
    if (name == nullptr) return start + "[" + std::to_string(index) + "]";
    if (name[0] == '<') return parent != nullptr ? start : "key";
    return parent != nullptr ? start + "." + name : name;
  }
};

class Writer {
 public:
  // Which parts without a form the walker's `refuse` is told of.
  enum class Refuse { kNone, kUnhashable, kAll };

  Writer(kiln_key* key, Forms& forms, Refuse refuse) : key_(key), forms_(forms), refuse_(refuse) {}

  void add_root(nb::handle object) {
    is_map(object) ? add_fields(nullptr, object) : add({nullptr, "<key>", 0}, object);
  }

  // Call it in the order of the names.
  void add_field(const char* name, nb::handle value) { add({nullptr, name, 0}, value); }

  // The parts that have no stable form, in order.
  std::vector<nb::object> unstable;

 private:
  void add(const Path& path, nb::handle object) {
    forms_.count(1);
    if (add_scalar(path.name, object)) return;
    if (PyTuple_CheckExact(object.ptr())) {
      check_depth(path.depth);
      check(kiln_key_begin_list(key_, path.name));
      size_t index = 0;
      for (const nb::handle item : nb::borrow<nb::tuple>(object)) add({&path, nullptr, index++}, item);
    } else if (is_map(object)) {
      check_depth(path.depth);
      check(kiln_key_begin_map(key_, path.name));
      add_fields(&path, object);
    } else {
      for (const KeyAdder adder : adders) {
        if (adder(key_, path.name, object)) return;
      }
      check_depth(path.depth);
      check(kiln_key_begin_map(key_, path.name));
      add_tagged(path, object);
    }
    check(kiln_key_end(key_));
  }

  bool add_scalar(const char* name, nb::handle object) {
    PyObject* raw = object.ptr();
    size_t size = 0;
    if (object.is_none()) {
      check(kiln_key_add_none(key_, name));
    } else if (PyBool_Check(raw)) {
      check(kiln_key_add_bool(key_, name, raw == Py_True));
    } else if (PyLong_CheckExact(raw)) {
      return add_integer(name, raw);
    } else if (PyFloat_CheckExact(raw)) {
      check(kiln_key_add_float(key_, name, PyFloat_AsDouble(raw)));
    } else if (PyBytes_CheckExact(raw)) {
      size = static_cast<size_t>(PyBytes_Size(raw));
      check(kiln_key_add_bytes(key_, name, PyBytes_AsString(raw), size));
    } else if (const char* text = utf8(object, size)) {
      check(kiln_key_add_string(key_, name, text, size));
    } else {
      return false;
    }
    forms_.count(size);
    return true;
  }

  bool add_integer(const char* name, PyObject* integer) {
    int overflow = 0;
    const int64_t value = PyLong_AsLongLongAndOverflow(integer, &overflow);
    if (overflow == 0) return check(kiln_key_add_int(key_, name, value)) == KILN_OK;
    const uint64_t large = PyLong_AsUnsignedLongLong(integer);
    if (PyErr_Occurred() == nullptr) return check(kiln_key_add_uint(key_, name, large)) == KILN_OK;
    PyErr_Clear();
    return false;
  }

  void add_fields(const Path* parent, nb::handle map) {
    // Held, because Python code runs meanwhile and may change the dict. In the order of their names, which the builder
    // would give them anyway, so that `unstable` is in the order of the marks in the bytes.
    struct Field {
      const char* text;
      nb::object name, value;
    };
    std::vector<Field> fields;
    fields.reserve(nb::len(map));
    for (const auto& [name, value] : nb::borrow<nb::dict>(map)) {
      fields.push_back({nb::borrow<nb::str>(name).c_str(), nb::borrow(name), nb::borrow(value)});
    }
    std::sort(fields.begin(), fields.end(),
              [](const Field& a, const Field& b) { return std::strcmp(a.text, b.text) < 0; });
    for (const Field& field : fields) add({parent, field.text, 0}, field.value);
  }

  // Orders the members of a set by their bytes, or the items of a dict by those of their keys.
  void sort(const Path& path, Form& form) {
    const auto items = nb::borrow<nb::tuple>(form.content);
    if (items.size() < 2) return;
    const KeyBuilder builder = new_builder();
    std::vector<std::pair<std::string, size_t>> ranks;
    for (size_t index = 0; index < items.size(); ++index) {
      const nb::handle item = items[index];
      kiln_key_reset(builder.get());
      Writer(builder.get(), forms_, Refuse::kNone)
          .add({&path, "<key>", 0}, PyDict_CheckExact(form.object.ptr()) ? PyTuple_GetItem(item.ptr(), 0) : item);
      ranks.emplace_back(bytes_of(builder).first, index);
    }
    std::sort(ranks.begin(), ranks.end());
    nb::list sorted;
    for (const auto& rank : ranks) sorted.append(items[rank.second]);
    form.content = nb::tuple(sorted);
  }

  void add_tagged(const Path& path, nb::handle object) {
    Form& form = forms_.of(object);
    if (form.tag.is_valid()) {
      if (std::exchange(form.is_unsorted, false)) sort(path, form);
      add({&path, nb::borrow<nb::str>(form.tag).c_str(), 0}, nb::object(form.content));
      return;
    }
    const bool is_hashable =
        PyType_GetSlot(Py_TYPE(object.ptr()), Py_tp_hash) != reinterpret_cast<void*>(PyObject_HashNotImplemented);
    if (refuse_ == Refuse::kAll || (refuse_ == Refuse::kUnhashable && !is_hashable)) {
      invoke(walker_method("refuse"), decode(path.text().c_str()), object);
    }
    unstable.push_back(nb::borrow(object));
    check(kiln_key_add_none(key_, "<object>"));
  }

  kiln_key* key_;
  Forms& forms_;
  Refuse refuse_;
};

kiln_status same_parts(void*, const void* parts, const void* kept, bool* same) {
  return Call::back(Call::Errors::kToCaller, [&] {
    const int result = PyObject_RichCompareBool(Held::object(parts).ptr(), Held::object(kept).ptr(), Py_EQ);
    if (result < 0) throw nb::python_error();
    *same = result == 1;
  });
}

kiln_status keep_parts(void* keeper, const void* parts, void** copy) {
  return Call::back(Call::Errors::kToCaller, [&] { *copy = static_cast<Held*>(keeper)->hold(Held::object(parts)); });
}

// The bytes of a key whose parts take their forms from `function`, and the objects that those bytes leave out.
nb::tuple split_key(nb::handle object, nb::handle function) {
  const KeyBuilder builder = new_builder();
  Forms forms(object, function);
  Writer writer(builder.get(), forms, Writer::Refuse::kNone);
  writer.add_root(object);
  const auto [bytes, kind] = bytes_of(builder);
  nb::list rest;
  for (const nb::object& part : writer.unstable) rest.append(part);
  if (kind != KILN_KEY_BUILT) rest.append(object);  // The bytes of a tensor's state mean nothing to another process.
  return nb::make_tuple(nb::bytes(bytes.data(), bytes.size()), rest);
}

}  // namespace

void add_key_type(KeyAdder adder) { adders.push_back(adder); }

Key::Key(nb::handle object, Held& keeper, bool for_store) {
  if (PyBytes_CheckExact(object.ptr())) {
    data = PyBytes_AsString(object.ptr());
    size = static_cast<size_t>(PyBytes_Size(object.ptr()));
    return;
  }
  if (nb::isinstance<BuiltKey>(object) && nb::inst_ready(object)) {
    const BuiltKey& built = *nb::inst_ptr<BuiltKey>(object);
    data = built.bytes.data();
    size = built.bytes.size();
    kind = built.kind;
    return;
  }
  builder_ = new_builder();
  Forms forms(object);
  Writer writer(builder_.get(), forms, for_store ? Writer::Refuse::kAll : Writer::Refuse::kUnhashable);
  writer.add_root(object);
  finish(writer.unstable, keeper);
}

Key::Key(nb::handle fields, const std::vector<Name>& names, const nb::tuple& values, Held& keeper)
    : builder_(new_builder()) {
  Forms forms(values);
  Writer writer(builder_.get(), forms, Writer::Refuse::kUnhashable);
  auto next = names.begin();
  const auto add_values_before = [&](const char* name) {
    for (; next != names.end() && (name == nullptr || std::strcmp(next->text, name) < 0); ++next) {
      writer.add_field(next->text, values[next->position]);
    }
  };
  for (const auto& [name, value] : nb::borrow<nb::dict>(fields)) {
    const char* const text = nb::borrow<nb::str>(name).c_str();
    add_values_before(text);
    writer.add_field(text, value);
  }
  add_values_before(nullptr);
  finish(writer.unstable, keeper);
}

void Key::finish(const std::vector<nb::object>& unstable, Held& keeper) {
  check(kiln_key_finish(builder_.get(), &data, &size, &kind));
  constexpr size_t kLarge = size_t{1} << 16U;
  if (size < kLarge) builder_.get_deleter() = recycle;
  if (unstable.empty() || kind == KILN_KEY_UNCACHEABLE) return;

  // The built key goes along, so that Python's equality, for which 1 is True, judges only the parts that need it.
  nb::list list;
  list.append(nb::bytes(data, size));
  for (const nb::object& part : unstable) {
    list.append(part.type());
    list.append(part);
  }
  const nb::tuple parts(list);
  const Py_hash_t hash = or_park([&] { return PyObject_Hash(parts.ptr()); });
  if (hash == -1) throw nb::python_error();
  parts_.reset(keeper.hold(parts));
  host_.struct_size = sizeof host_;
  host_.hash = static_cast<uint64_t>(hash);
  host_.object = parts_.get();
  host_.context = &keeper;
  host_.equal = same_parts;
  host_.clone = keep_parts;
  host_.destroy = [](void*, void* copy) { Held::destroy(copy); };
  data = &host_;
  size = sizeof host_;
  kind = KILN_KEY_HOST;
}

void bind_key(nb::module_& module) {
  nb::class_<BuiltKey>(module, "BuiltKey")
      .def("__init__",
           [](BuiltKey* self, nb::handle object) {
             Held unused;
             const Key key(object, unused, true);
             new (self) BuiltKey{{static_cast<const char*>(key.data), key.size}, key.kind};
           })
      .def("__repr__", [](const BuiltKey& key) { return nb::repr(nb::bytes(key.bytes.data(), key.bytes.size())); });
  add_key_type([](kiln_key* key, const char* name, nb::handle object) {
    if (!nb::isinstance<BuiltKey>(object) || !nb::inst_ready(object)) return false;
    const std::string& fields = nb::inst_ptr<BuiltKey>(object)->bytes;
    check(kiln_key_begin_map(key, name));
    check(kiln_key_add_encoded(key, fields.data(), fields.size()));
    return check(kiln_key_end(key)) == KILN_OK;
  });
  module.def("use_walker", use_walker);
  module.def("split_key", split_key, nb::arg().none(), nb::arg());
}

}  // namespace kiln::python
