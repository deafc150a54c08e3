#include "jit.hpp"

#include <dlfcn.h>

#include <stdexcept>
#include <utility>

#include "header_search.hpp"
#include "system.hpp"

namespace jit {
namespace {

kiln::Hooks<const Library> library_hooks() {
  kiln::Hooks<const Library> hooks;
  hooks.serialize = [](const Library& library, kiln::Sink& sink) { return sink.write(library.image()); };
  hooks.deserialize = [](std::string_view image) { return std::make_unique<Library>(std::string(image)); };
  return hooks;
}

}  // namespace

// The compat names the CPU, and the build of this program, which chooses the flags.
Jit::Jit(const std::filesystem::path& checkout, std::vector<std::string> includes)
    : checkout_(std::filesystem::absolute(checkout)),
      includes_(std::move(includes)),
      cache_({"jit", kiln::compat_cpu() + ' ' + kiln::compat_library(reinterpret_cast<void*>(&library_hooks))},
             library_hooks()) {
  cache_.attach_from_environment();
}

kiln::Ref<const Library> Jit::compile(const std::string& source) {
  // The key holds what is known before the build. It has no absolute path, so that other checkouts share it.
  kiln::Key key;
  key.digest("source", source).add("includes", includes_);
  kiln::Request request;
  request.roots = {checkout_};
  return cache_.get_or_create(key, [&](kiln::Build& build) { return run_compiler(source, build); }, request);
}

// The build is told the rest: all that the compiler reads.
Library Jit::run_compiler(const std::string& source, kiln::Build& build) const {
  for (const char* program : {"cc", "as", "ld"}) {
    build.depends_on_program(program);
  }
  for (const char* variable : {"CPATH", "C_INCLUDE_PATH", "LIBRARY_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX"}) {
    build.depends_on_variable(variable);
  }
  const kiln::Directory scratch;
  build.ignore(scratch.path());
  write_file(scratch / "kernel.c", source);

  const auto cc = [&](std::vector<std::string> arguments) {
    for (const std::string& folder : includes_) {
      arguments.push_back("-I" + (checkout_ / folder).string());
    }
    arguments.insert(arguments.end(), {"-O2", "-fPIC", "-ffile-prefix-map=" + checkout_.string() + "=."});
    arguments.insert(arguments.begin(), {"env", "LC_ALL=C", "cc", scratch / "kernel.c"});
    return run(arguments, scratch / "log");
  };
  cc({"-shared", "-o", scratch / "kernel.so", "-MD", "-MF", scratch / "kernel.d"});
  build.depends_on_depfile(scratch / "kernel.d");

  const std::string log = cc({"-E", "-dI", "-w", "-Wp,-v", "-o", scratch / "kernel.i"});
  depend_on_header_search(build, log, read_file(scratch / "kernel.i"));

  return Library(read_file(scratch / "kernel.so"));
}

Library::Library(std::string image) : image_(std::move(image)) {
  // The loader knows a library by its path, so each gets a new one. The mapping outlives the file.
  const kiln::Directory folder;
  write_file(folder / "kernel.so", image_);
  void* const handle = dlopen((folder / "kernel.so").c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    throw std::runtime_error(dlerror());
  }
  handle_.reset(handle, dlclose);
}

void* Library::symbol(const char* name) const {
  void* const address = dlsym(handle_.get(), name);
  if (address == nullptr) {
    throw std::runtime_error(std::string("the library has no function ") + name);
  }
  return address;
}

}  // namespace jit
