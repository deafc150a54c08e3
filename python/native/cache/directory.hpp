// The handle behind kilncache.Directory.

#pragma once

#include <atomic>
#include <memory>

#include "call.hpp"

namespace kiln::python {

class Directory {
 public:
  // An empty folder in `parent`, which is a bytes object.
  static Directory create(nb::handle parent);
  static Directory unpack(nb::handle parent, const void* data, size_t size);

  void write_to(kiln_sink* sink) const;
  [[nodiscard]] nb::object pack() const;
  [[nodiscard]] nb::bytes path() const;
  [[nodiscard]] uint64_t weigh() const;
  [[nodiscard]] bool equals(const Directory& other) const;
  void close();

  // The interpreter's exit closes a directory that a daemon thread may be reading. So each call holds a share of it.
  [[nodiscard]] std::shared_ptr<kiln_directory> share() const {
    const Exclusive exclusive;
    return shared_;
  }

  static bool any_exists() { return count_ > 0; }

 private:
  explicit Directory(kiln_directory* raw);

  static inline std::atomic<size_t> count_ = 0;
  std::shared_ptr<kiln_directory> shared_;
};

}  // namespace kiln::python
