// The program of test_story.py, in C++.
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <iterator>
#include <kilncache.hpp>
#include <memory>
#include <stdexcept>
#include <string>

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "usage: story STORE CHECKOUT COMMAND\n";
    return 2;
  }
  const std::string checkout = argv[2];
  const auto compile = [&](kiln::Build& build) {
    build.depends_on_absence(checkout + "/tuned/tile.h");
    build.depends_on_program("cc");
    build.depends_on_variable("CPATH");
    if (std::system(argv[3]) != 0) {  // NOLINT(bugprone-command-processor): the command is the test's own.
      throw std::runtime_error("the compiler failed");
    }
    build.depends_on_depfile("kernel.d");
    std::ifstream output("kernel.i");
    return std::string(std::istreambuf_iterator<char>(output), {});
  };

  kiln::Hooks<std::string> hooks;
  hooks.serialize = [](const std::string& value, kiln::Sink& sink) { return sink.write(value); };
  hooks.deserialize = [](std::string_view bytes) { return std::make_unique<std::string>(bytes); };
  kiln::Cache<std::string> cache({"story", "1"}, hooks);
  cache.attach(kiln::Store(argv[1]));
  cache.on_event([](const kiln::Event& miss) { std::cout << "missed: " << miss.detail << '\n'; });

  std::cout << "ready\n" << std::flush;
  kiln::Request request;
  request.roots = {checkout};
  const kiln::Ref<std::string> kernel = cache.get_or_create("kernel", compile, request);
  std::cout << *kernel;
}
