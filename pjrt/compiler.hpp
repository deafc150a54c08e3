// PJRT_Client_Compile, through the cache. The cache holds bytes, since an executable belongs to one client.
#pragma once

#include <pjrt_c_api.h>

#include <atomic>
#include <kilncache.hpp>
#include <optional>
#include <string>

#include "client.hpp"
#include "inner.hpp"
#include "meeting.hpp"
#include "originals.hpp"
#include "trials.hpp"

namespace kiln::pjrt {

/// An executable's bytes, or else why it has none.
struct Serialized {
  std::string bytes;
  std::optional<std::string> failure;
};

class Compiler {
 public:
  /// Throws if the environment names no valid store.
  Compiler(const Inner& inner, Originals& originals, Trials& trials);

  /// `client` is null if it could not be described. Throws only before the inner plugin has been asked to compile.
  PJRT_Error* compile(const Client* client, PJRT_Client_Compile_Args& args);

 private:
  /// Why this request must not be cached, or null.
  const char* obstacle(const Client& client, const PJRT_Client_Compile_Args& args) const;
  PJRT_Error* pass_through(const char* reason, PJRT_Client_Compile_Args& args);
  /// With a meeting, its ranks all load or all compile.
  PJRT_Error* load_or_compile(const Client& client, PJRT_Client_Compile_Args& args, bool is_alone, Meeting* meeting);
  Serialized serialize(PJRT_LoadedExecutable* loaded);

  const Inner& inner_;
  Originals& originals_;
  Trials& trials_;
  std::string compat_;
  Cache<const Serialized> cache_;
  /// Has what release 0.1.1 stored, and is only read.
  Cache<const Serialized> released_;
  std::atomic<bool> can_serialize_;
};

}  // namespace kiln::pjrt
