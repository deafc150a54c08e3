// Keeps a cache's entries in SQLite. A second run loads what the first one built.
#include <cstdio>
#include <exception>
#include <string>

#include "sqlite_store.hpp"

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::fputs("usage: sqlite_store DATABASE\n", stderr);
    return 2;
  }
  kiln::Hooks<std::string> hooks;
  hooks.serialize = [](const std::string& code, kiln::Sink& sink) { return sink.write(code); };
  hooks.deserialize = [](std::string_view bytes) { return std::make_unique<std::string>(bytes); };
  kiln::Cache<std::string> cache({"kernels", "compiler 1.0"}, hooks);
  cache.attach(kiln::Store::from_host(demo::sqlite_store(argv[1])));

  const auto code = cache.get_or_create("matmul f32[8,128]", [] { return std::string("machine code"); });
  std::printf("%s\n\n%s", code->c_str(), cache.report().c_str());
} catch (const std::exception& error) {
  std::fprintf(stderr, "sqlite_store: %s\n", error.what());
  return 1;
}
