// Times a small program's dispatch on a PJRT plugin: through the executor, and with a map written by hand in place of
// its cache. `make bench-executor` runs it.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <vector>

#include "executor.hpp"
#include "model.hpp"

namespace demo {
namespace {

/// Tells programs apart by what the executor's key has, and allocates nothing on a hit.
class ExecutorWithMap {
 public:
  explicit ExecutorWithMap(const pjrt::Client& client) : client_(client) {}

  Tensors run(const Program& program, const Tensors& inputs) { return client_.execute(*find(program, inputs), inputs); }

  std::shared_ptr<const pjrt::Executable> find(const Program& program, const Tensors& inputs) {
    thread_local std::string key;
    const auto add = [](const auto* values, std::size_t count) {
      key.append(reinterpret_cast<const char*>(values), count * sizeof *values);
    };
    key = program.fingerprint;
    for (const Tensor& input : inputs) {
      const std::size_t head[] = {input.type, input.dims.size()};
      add(head, 2);
      add(input.dims.data(), input.dims.size());
    }
    const std::lock_guard lock(mutex_);
    std::shared_ptr<const pjrt::Executable>& executable = executables_[key];
    if (!executable) executable = std::make_shared<pjrt::Executable>(client_.compile(program.stablehlo));
    return executable;
  }

 private:
  const pjrt::Client& client_;
  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<const pjrt::Executable>> executables_;
};

/// One kind of call, timed in each round.
class Series {
 public:
  template <class Call>
  void time(int calls, const Call& call) {
    const auto start = std::chrono::steady_clock::now();
    for (int done = 0; done < calls; ++done) call();
    const std::chrono::duration<double, std::nano> elapsed = std::chrono::steady_clock::now() - start;
    nanoseconds_.push_back(elapsed.count() / calls);
  }

  double median() {
    std::sort(nanoseconds_.begin(), nanoseconds_.end());
    return nanoseconds_.at(nanoseconds_.size() / 2);
  }

 private:
  std::vector<double> nanoseconds_;
};

struct Timings {
  template <class AnyExecutor>
  void add_round(AnyExecutor& executor, const Program& program, const Tensors& inputs) {
    if (!all_close(executor.run(program, inputs), model::evaluate(inputs))) throw std::runtime_error("a wrong result");
    lookups.time(20'000, [&] { executor.find(program, inputs); });
    dispatches.time(200, [&] { executor.run(program, inputs); });
  }

  void print(const char* label) {
    const double lookup = lookups.median();
    const double dispatch = dispatches.median();
    std::printf("%-18s %12.0f %14.0f %9.2f%%\n", label, lookup, dispatch, 100 * lookup / dispatch);
  }

  Series lookups;
  Series dispatches;
};

void compare(const char* plugin) {
  const pjrt::Client client(plugin);
  const Program program = model::stablehlo(1);
  const Tensors inputs = model::inputs(1);
  Executor with_cache(client, Caching::kOn);
  ExecutorWithMap with_map(client);
  Timings cache;
  Timings map;
  for (int round = 0; round < 41; ++round) {
    cache.add_round(with_cache, program, inputs);
    map.add_round(with_map, program, inputs);
  }
  std::printf("%-18s %12s %14s %10s\n", "", "lookup, ns", "dispatch, ns", "share");
  cache.print("kilncache");
  map.print("hand-written map");
}

}  // namespace
}  // namespace demo

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw std::invalid_argument("usage: xla_dispatch PLUGIN.so");
    demo::compare(argv[1]);
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "xla_dispatch: %s\n", error.what());
    return EXIT_FAILURE;
  }
}
