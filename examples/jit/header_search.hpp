// A depfile lists the headers that the compiler found. It omits the places where the compiler looked in vain, and a
// new header in one of those would shadow the old one.
#pragma once

#include <filesystem>
#include <kilncache.hpp>
#include <sstream>
#include <string>
#include <vector>

namespace jit {

/// What follows the first `"` or `<` in a line, up to the last `"` or `>`.
inline std::string enclosed(const std::string& line) {
  const std::size_t start = line.find_first_of("\"<") + 1;
  return line.substr(start, line.find_last_of("\">") - start);
}

/// The folders that `cc -Wp,-v` says it searches, and those that it would search if they existed.
inline std::vector<std::filesystem::path> search_path(const std::string& log) {
  std::vector<std::filesystem::path> folders;
  std::istringstream lines(log);
  for (std::string line; std::getline(lines, line);) {
    if (line.find_first_not_of(' ') == 1) {
      folders.emplace_back(line.substr(1));
    } else if (line.rfind("ignoring nonexistent directory", 0) == 0) {
      folders.emplace_back(enclosed(line));
    }
  }
  return folders;
}

/// Makes the build depend on each place where an #include could find its header. `cc -E -dI` keeps those directives in
/// `preprocessed`, between markers such as `# 1 "tile.h"` that say which file they are in.
inline void depend_on_header_search(kiln::Build& build, const std::string& log, const std::string& preprocessed) {
  const auto depend_on = [&](const std::filesystem::path& path) {
    is_regular_file(path) ? build.depends_on_file(path) : build.depends_on_absence(path);
  };
  const std::vector<std::filesystem::path> folders = search_path(log);
  std::filesystem::path includer;
  std::istringstream lines(preprocessed);
  for (std::string line; std::getline(lines, line);) {
    if (line.rfind("# ", 0) == 0) {
      std::istringstream(line.substr(line.find('"'))) >> includer;
    } else if (line.rfind("#include", 0) == 0) {
      if (line[line.find_first_of("\"<")] == '"') {
        depend_on(includer.parent_path() / enclosed(line));
      }
      for (const std::filesystem::path& folder : folders) {
        depend_on(folder / enclosed(line));
      }
    }
  }
}

}  // namespace jit
