// A JIT: C source to a loaded library, compiled once across threads, processes and checkouts. Failures throw.
#pragma once

#include <filesystem>
#include <kilncache.hpp>
#include <memory>
#include <string>
#include <vector>

namespace jit {

/// A shared object, loaded into this process.
class Library {
 public:
  explicit Library(std::string image);

  [[nodiscard]] const std::string& image() const noexcept { return image_; }

  template <class Signature>
  [[nodiscard]] Signature* function(const char* name) const {
    return reinterpret_cast<Signature*>(symbol(name));
  }

 private:
  [[nodiscard]] void* symbol(const char* name) const;

  std::string image_;
  std::shared_ptr<void> handle_;
};

class Jit {
 public:
  /// Headers are looked for in `includes`, which are folders of the checkout. The stores come from the environment.
  Jit(const std::filesystem::path& checkout, std::vector<std::string> includes);

  /// Runs the compiler, unless someone has compiled this source with the same headers, or is doing so.
  kiln::Ref<const Library> compile(const std::string& source);

  [[nodiscard]] kiln::Cache<const Library>& cache() noexcept { return cache_; }

 private:
  [[nodiscard]] Library run_compiler(const std::string& source, kiln::Build& build) const;

  std::filesystem::path checkout_;
  std::vector<std::string> includes_;
  kiln::Cache<const Library> cache_;
};

}  // namespace jit
