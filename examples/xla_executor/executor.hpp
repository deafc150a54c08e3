// The part of a framework that TorchXLA calls the graph executor: given a traced program and its arguments, it finds
// or compiles the executable and runs it. This is the only place that uses the cache.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <kilncache.hpp>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "pjrt.hpp"
#include "tensor.hpp"

namespace demo {

enum class Caching : std::uint8_t { kOff, kOn };

/// A traced program. Its text is digested once, so that a dispatch need not read it.
struct Program {
  Program(std::string text);  // NOLINT(google-explicit-constructor): it is only the text, prepared.

  std::string stablehlo;
  std::string fingerprint;
};

/// All that tells one executable from another, given that a cache sees one client and one set of options. It is valid
/// until this thread makes the next.
const kiln::Key& make_key(const Program& program, const Tensors& inputs);

/// A cache of the client's executables, on the store at that location if there is one. Must not outlive the client.
kiln::Cache<pjrt::Executable> make_cache(const pjrt::Client& client, const std::optional<std::string>& store);

/// Thread-safe. Must not outlive its client.
class Executor {
 public:
  Executor(const pjrt::Client& client, Caching caching, const std::optional<std::string>& store = {});

  Tensors run(const Program& program, const Tensors& inputs);
  /// The part of run() that uses the cache. The ref keeps the executable alive, even if it is evicted meanwhile.
  kiln::Ref<pjrt::Executable> find(const Program& program, const Tensors& inputs);
  /// Never waits for a store or the compiler. Until the executable is there, `eager` computes the result.
  Tensors run_without_blocking(const Program& program, const Tensors& inputs,
                               const std::function<Tensors(const Tensors&)>& eager);

  /// How often each program went to the compiler. Counted apart from the cache, so that it can check the cache.
  [[nodiscard]] std::map<std::string, std::size_t> compiles() const;
  /// For each miss of a key that resembles a known one, the fields that differ.
  [[nodiscard]] std::vector<std::string> explanations() const;
  [[nodiscard]] kiln_stats stats() const { return cache_.stats(); }

 private:
  pjrt::Executable compile(const std::string& stablehlo);

  const pjrt::Client& client_;
  Caching caching_;
  mutable std::mutex records_mutex_;
  std::map<std::string, std::size_t> compiles_;
  std::vector<std::string> explanations_;
  /// Last, so that its destructor waits for compiles in the background while they can still use the rest.
  kiln::Cache<pjrt::Executable> cache_;
};

}  // namespace demo
