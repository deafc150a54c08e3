#include "host.hpp"

#include <sys/stat.h>

#include <cstdlib>
#include <filesystem>
#include <memory>

namespace test {
namespace {

namespace fs = std::filesystem;

std::string describe(const std::string& path) {
  struct stat file{};
  CHECK_EQ(lstat(path.c_str(), &file), 0);
  std::string line = path;
  for (const auto number : {file.st_size, static_cast<off_t>(file.st_mode), file.st_mtim.tv_sec, file.st_mtim.tv_nsec,
                            file.st_ctim.tv_sec, file.st_ctim.tv_nsec}) {
    line += ' ' + std::to_string(number);
  }
  return line + '\n';
}

kiln::Hooks<const std::string> hooks_of(Host& host) {
  kiln::Hooks<const std::string> hooks;
  hooks.serialize = [&host](const std::string& value, kiln::Sink& sink) {
    ++host.serialized;
    return (!host.on_serialize || host.on_serialize(value)) && sink.write(value);
  };
  hooks.deserialize = [&host](std::string_view bytes) {
    ++host.deserialized;
    return !host.on_deserialize || host.on_deserialize(bytes) ? std::make_unique<std::string>(bytes) : nullptr;
  };
  return hooks;
}

}  // namespace

Sandbox::Sandbox() : path(fs::temp_directory_path() / "kilncache-XXXXXX") {
  CHECK(mkdtemp(path.data()) != nullptr);
  fs::current_path(path);
  fs::create_directory("home");
  setenv("HOME", (path + "/home").c_str(), 1);
  for (const char* name : {"KILN_STORE", "KILN_REMOTE", "KILN_MAX_SIZE", "KILN_SECRET", "KILN_LOG", "XDG_CACHE_HOME"}) {
    unsetenv(name);
  }
}

Sandbox::~Sandbox() { fs::remove_all(path); }

int entries_in(const std::string& directory) {
  int count = 0;
  if (fs::exists(directory)) {
    for (const auto& file : fs::recursive_directory_iterator(directory)) {
      count += file.path().extension() == ".kiln" ? 1 : 0;
    }
  }
  return count;
}

std::string snapshot(const std::string& directory) {
  std::string text = describe(directory);
  for (const auto& file : fs::recursive_directory_iterator(directory)) {
    text += describe(file.path());
  }
  return text;
}

void shell(const std::string& command) {
  CHECK_EQ(std::system(command.c_str()), 0);  // NOLINT(bugprone-command-processor): the commands are the cases' own.
}

kiln::Options identity(const std::string& name, const std::string& compat) { return {name, compat}; }

kiln::Store read_only(const std::string& location) { return kiln::Store(location, {KILN_STORE_READ_ONLY}); }

Host::Host(const kiln::Options& options) : cache(options, hooks_of(*this)) {}
Host::Host(const std::string& location, const kiln::Options& options) : Host(kiln::Store(location), options) {}
Host::Host(const kiln::Store& store, const kiln::Options& options) : Host(options) { cache.attach(store); }

std::string Host::build(kiln::KeyView key, const std::string& value, std::uint32_t flags) {
  return *cache.get_or_create(key, [&] { return value; }, {flags});
}

std::string Host::get(kiln::KeyView key, std::uint32_t flags) {
  const Ref ref = cache.get(key, {flags});
  return ref ? *ref : kAbsent;
}

Ticket Host::start(kiln::KeyView key) {
  Ticket ticket = cache.acquire(key, {KILN_REQUEST_DETACHED}).ticket;
  CHECK(ticket);
  return ticket;
}

Log::Log() {
  kiln::set_log_handler([this](std::uint32_t level, std::string_view message) {
    (level == KILN_LOG_WARNING ? warnings : others).emplace_back(message);
  });
}

Log::~Log() { kiln::set_log_handler({}); }

std::string refusal_of(const std::function<void()>& body) {
  try {
    body();
  } catch (const kiln::Error& error) {
    CHECK_EQ(error.status(), KILN_INVALID_ARGUMENT);
    return error.what();
  }
  fail(__FILE__, __LINE__, "nothing was thrown");
}

}  // namespace test
