// Directories as values. tests/directories.rs has the cases on names, limits and damaged archives.
#include <filesystem>
#include <fstream>
#include <kilncache.hpp>
#include <string>

#include "host.hpp"

namespace {

namespace fs = std::filesystem;

kiln::Directory build(const std::string& code = "code") {
  kiln::Directory folder(".");
  fs::create_directories(folder / "lib/empty");
  std::ofstream(folder / "lib/kernel.ptx") << code;
  return folder;
}

std::string code_in(const kiln::Directory& folder) {
  std::string code;
  std::ifstream(folder / "lib/kernel.ptx") >> code;
  return code;
}

kiln::DirectoryCache open_cache(const kiln::Options& options = test::identity()) {
  kiln::DirectoryCache cache(options, ".");
  cache.attach(kiln::Store("store"));
  return cache;
}

}  // namespace

TEST(another_cache_unpacks_the_files_in_its_parent_and_removes_them_after_the_last_ref) {
  const test::Sandbox sandbox;
  open_cache().get_or_create("key", [] { return build(); });
  kiln::Ref<kiln::Directory> found = open_cache().get("key");
  const fs::path path = found->path();
  CHECK_EQ(code_in(*found), "code");
  CHECK(fs::is_directory(path / "lib/empty") && fs::equivalent(path.parent_path(), "."));
  found = {};
  CHECK(!fs::exists(path));
}

TEST(a_hit_loads_a_folder_again_after_a_cleaner_took_part_of_it) {
  const test::Sandbox sandbox;
  kiln::DirectoryCache cache = open_cache();
  for (const char* const swept : {"", "lib", "lib/empty", "lib/kernel.ptx"}) {
    fs::remove_all(*cache.get_or_create("key", [] { return build(); }) / swept);
    const kiln::Ref<kiln::Directory> found = cache.get("key");
    CHECK_EQ(code_in(*found), "code");
    CHECK(fs::is_directory(*found / "lib/empty"));
  }
  CHECK_EQ(cache.stats().builds, 1);
}

TEST(verify_mode_compares_the_files) {
  const test::Sandbox sandbox;
  const test::Log log;
  kiln::Options options = test::identity();
  options.mode = KILN_MODE_VERIFY;
  kiln::DirectoryCache cache = open_cache(options);
  for (const char* const code : {"code", "code", "edit"}) {
    cache.get_or_create("key", [&] { return build(code); });
    CHECK_EQ(cache.stats().verify_mismatches, code[0] == 'e');
  }
}

TEST(a_parent_that_does_not_exist_is_named) {
  const test::Sandbox sandbox;
  std::string message;
  try {
    const kiln::Directory folder("absent");
  } catch (const kiln::Error& error) {
    message = error.what();
  }
  CHECK_CONTAINS(message, "cannot make a temporary folder in absent");
}
