// Does what `ccache cc -c kernel.c -Iinclude` does, on $KILN_STORE. dependencies.py times the two.
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <iterator>
#include <kilncache.hpp>
#include <memory>
#include <stdexcept>
#include <string>

namespace {

std::string compile(kiln::Build& build) {
  std::cout << "compiled\n";
  build.depends_on_program("cc");
  build.depends_on_variable("CPATH");
  build.depends_on_variable("C_INCLUDE_PATH");
  if (std::system("cc -c kernel.c -Iinclude -MD") != 0) {  // NOLINT(bugprone-command-processor): it is a constant.
    throw std::runtime_error("the compiler failed");
  }
  build.depends_on_depfile("kernel.d");
  std::ifstream object("kernel.o", std::ios::binary);
  return {std::istreambuf_iterator<char>(object), {}};
}

}  // namespace

int main() {
  kiln::Hooks<std::string> hooks;
  hooks.serialize = [](const std::string& value, kiln::Sink& sink) { return sink.write(value); };
  hooks.deserialize = [](std::string_view bytes) { return std::make_unique<std::string>(bytes); };
  kiln::Cache<std::string> cache({"bench", "1"}, hooks);
  cache.attach(kiln::Store::at_default_location());
  kiln::Request request;
  request.roots = {"."};
  const kiln::Ref<std::string> object = cache.get_or_create("kernel.c", compile, request);
  return std::ofstream("kernel.o", std::ios::binary) << *object << std::flush ? 0 : 1;
}
