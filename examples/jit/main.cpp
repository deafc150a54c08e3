// Generates a kernel that includes "tile.h" from CHECKOUT/tuned or CHECKOUT/include, compiles it and runs it.
//
//   jit CHECKOUT
#include <exception>
#include <iostream>
#include <string>

#include "jit.hpp"

namespace {

/// A kernel that rounds a size up to whole tiles.
std::string generate(int size) {
  return "#include <stddef.h>\n"
         "#include \"tile.h\"\n"
         "size_t padded(void) { return (" +
         std::to_string(size) + " + TILE - 1) / TILE * TILE; }\n";
}

void run(const char* checkout) {
  jit::Jit jit(checkout, {"tuned", "include"});
  std::string outcome = "loaded";
  jit.cache().on_event([&](const kiln::Event& miss) {
    outcome = miss.detail.empty() ? "compiled" : "compiled, because " + std::string(miss.detail);
  });

  const kiln::Ref<const jit::Library> library = jit.compile(generate(100));
  const std::size_t padded = library->function<std::size_t()>("padded")();
  std::cout << "100 pads to " << padded << ": " << outcome << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2 || argv[1][0] == '-') {
    std::cerr << "usage: jit CHECKOUT\n";
    return 2;
  }
  try {
    run(argv[1]);
  } catch (const std::exception& error) {
    std::cerr << "jit: " << error.what() << '\n';
    return 1;
  }
}
