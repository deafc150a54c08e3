// Written against 0.1.1, and never to be edited. usage: program STORE [SECRET]. Prints how many values it built.

#include <atomic>
#include <cstdio>
#include <filesystem>
#include <kilncache.hpp>
#include <kilncache/async.hpp>
#include <string>

int main(int argc, char** argv) {
  kiln::StoreOptions store_options{KILN_STORE_COMPRESS};
  if (argc > 2) {
    store_options.secret = argv[2];
  }
  kiln::Hooks<std::string> hooks;
  hooks.serialize = [](const std::string& value, kiln::Sink& sink) { return sink.write(value); };
  hooks.deserialize = [](std::string_view bytes) { return std::make_unique<std::string>(bytes); };
  kiln::Options options{"cpp", "compiler 1"};
  options.write_behind_bytes = 1 << 20;
  kiln::Cache<std::string> cache(options, hooks);
  cache.attach(kiln::Store(argv[1], store_options));

  // Built and written in the background, and compressed.
  std::atomic<int> built = 0;
  const std::string code(100'000, 'x');
  kiln::Key key;
  key.add("path", std::filesystem::path("kernels/add.cu"));
  auto started = kiln::get_or_start(cache, key, [&] { return ++built, std::string(code); });
  const auto found = started.ref ? started.ref : started.future.get();
  cache.flush();
  std::printf("%d\n", built.load());
  return *found == code ? 0 : 1;
}
