// A PJRT client that knows nothing of kilncache. It compiles and runs each program, or else the built-in model, and
// prints the results. Given libkilncache_pjrt.so as its plugin, it compiles each once. See docs/pjrt.md.
#include <chrono>
#include <cstdio>
#include <exception>
#include <fstream>
#include <functional>
#include <iterator>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "inputs.hpp"
#include "model.hpp"
#include "pjrt.hpp"
#include "signature.hpp"

namespace {

std::vector<std::string> read_programs(const std::vector<std::string>& paths) {
  if (paths.empty()) return {demo::model::stablehlo(1), demo::model::stablehlo(8), demo::model::stablehlo(32)};
  std::vector<std::string> programs;
  for (const std::string& path : paths) {
    std::ifstream file(path, std::ios::binary);
    if (!file) throw std::runtime_error("cannot open " + path);
    programs.emplace_back(std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>());
  }
  return programs;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) throw std::invalid_argument("usage: pjrt_client PLUGIN.so [PROGRAM.mlir...]");
  const demo::pjrt::Client client(argv[1]);
  std::chrono::duration<double> getting{};
  for (const std::string& program : read_programs({argv + 2, argv + argc})) {
    const auto start = std::chrono::steady_clock::now();
    const demo::pjrt::Executable executable = client.compile(program);
    getting += std::chrono::steady_clock::now() - start;
    const demo::Tensors inputs = demo::make_inputs(demo::parameter_shapes(client.optimized_hlo(executable)));
    for (const demo::Tensor& result : client.execute(executable, inputs)) {
      const std::string_view bytes(reinterpret_cast<const char*>(result.bytes.data()), result.bytes.size());
      std::printf("a result of %zu bytes, with the hash %016zx\n", bytes.size(), std::hash<std::string_view>()(bytes));
    }
  }
  std::fprintf(stderr, "getting the executables took %.3f s\n", getting.count());
} catch (const std::exception& error) {
  std::fprintf(stderr, "pjrt_client: %s\n", error.what());
  return 1;
}
