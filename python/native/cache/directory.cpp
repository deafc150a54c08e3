#include "cache/directory.hpp"

namespace kiln::python {
namespace {

template <typename Body>
auto without_gil(Body&& body) {
  Call call;
  return call.without_gil(body);
}

}  // namespace

Directory::Directory(kiln_directory* raw) {
  ++count_;
  shared_.reset(raw, [](kiln_directory* last) {
    kiln_directory_free(last);
    --count_;
  });
}

Directory Directory::create(nb::handle parent) {
  const char* const path = nb::cast<nb::bytes>(parent).c_str();
  kiln_directory* raw = nullptr;
  check(without_gil([&] { return kiln_directory_new(path, &raw); }));
  return Directory(raw);
}

Directory Directory::unpack(nb::handle parent, const void* data, size_t size) {
  char* const path = const_cast<char*>(nb::cast<nb::bytes>(parent).c_str());
  void* raw = nullptr;
  check(without_gil([&] { return kiln_directory_type()->deserialize(path, data, size, &raw); }));
  return Directory(static_cast<kiln_directory*>(raw));
}

void Directory::write_to(kiln_sink* sink) const {
  check(without_gil([&, self = share()] { return kiln_directory_type()->serialize(nullptr, self.get(), sink); }));
}

nb::object Directory::pack() const {
  kiln_bytes* raw = nullptr;
  check(without_gil([&, self = share()] { return kiln_directory_pack(self.get(), &raw); }));
  const std::unique_ptr<kiln_bytes, decltype(&kiln_bytes_free)> packed(raw, kiln_bytes_free);
  return bytes_of(kiln_bytes_data(raw), kiln_bytes_size(raw));
}

nb::bytes Directory::path() const {
  const auto self = share();
  return nb::bytes(self ? kiln_directory_path(self.get()) : "");
}

uint64_t Directory::weigh() const {
  return without_gil([self = share()] { return kiln_directory_type()->weigh(nullptr, self.get()); });
}

bool Directory::equals(const Directory& other) const {
  bool same = false;
  check(without_gil(
      [&, a = share(), b = other.share()] { return kiln_directory_type()->equal(nullptr, a.get(), b.get(), &same); }));
  return same;
}

void Directory::close() {
  std::shared_ptr<kiln_directory> last;
  {
    const Exclusive exclusive;
    last.swap(shared_);
  }
  without_gil([&] { last.reset(); });
}

void bind_directory(nb::module_& module) {
  nb::class_<Directory>(module, "Directory")
      .def_static("create", &Directory::create)
      .def_static("unpack", [](nb::handle parent,
                               const nb::bytes& data) { return Directory::unpack(parent, data.c_str(), data.size()); })
      .def("pack", &Directory::pack)
      .def("path", &Directory::path)
      .def("weigh", &Directory::weigh)
      .def("equals", &Directory::equals)
      .def("close", &Directory::close);
}

}  // namespace kiln::python
