// The bytes from which executables were loaded. XLA's CPU plugin serializes a loaded executable without its machine
// code, so a client that saves one, as JAX's own cache does, is given these.
#pragma once

#include <pjrt_c_api.h>

#include <map>
#include <memory>
#include <mutex>
#include <string>

namespace kiln::pjrt {

/// A handle is a PJRT_LoadedExecutable or a PJRT_Executable.
class Originals {
 public:
  using Bytes = std::shared_ptr<const std::string>;

  void add(const void* handle, Bytes bytes);
  /// Has `view` stand for the same executable as `handle`.
  void alias(const void* handle, const void* view);
  void remove(const void* handle);

  /// Answers the call, if its executable is one of these.
  bool serialize(PJRT_Executable_Serialize_Args& args);

 private:
  Bytes find(const void* handle);

  std::mutex mutex_;
  std::map<const void*, Bytes> by_handle_;
};

}  // namespace kiln::pjrt
