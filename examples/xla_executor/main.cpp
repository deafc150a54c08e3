// Runs StableHLO programs on a PJRT plugin from many threads or processes, through the cache. See docs/xla.md.
#include <algorithm>
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <future>
#include <iterator>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "executor.hpp"
#include "inputs.hpp"
#include "model.hpp"
#include "pjrt.hpp"
#include "processes.hpp"
#include "scratch.hpp"
#include "signature.hpp"

namespace demo {
namespace {

constexpr const char* kUsage =
    "usage: xla_executor [--threads N] [--steps N] [--no-baseline] [--store LOCATION] [--processes N]\n"
    "                    [--never-block] PLUGIN.so [PROGRAM.mlir...]";
constexpr std::size_t kBatchSizes[] = {1, 8, 32, 128};

struct Arguments {
  std::size_t threads = 8;
  std::size_t steps = 3;
  std::size_t processes = 0;
  bool baseline = true;
  bool never_block = false;
  bool help = false;
  std::optional<std::string> store;
  std::string plugin;
  std::vector<std::string> files;
};

struct Job {
  std::string name;
  Program program;
  Tensors inputs;
  Tensors expected;
};

std::size_t parse_count(const std::string& flag, const char* text) {
  char* end = nullptr;
  const long count = std::strtol(text, &end, 10);
  if (count < 1 || *end != '\0') throw std::invalid_argument(flag + " needs a positive number, not '" + text + "'");
  return static_cast<std::size_t>(count);
}

Arguments parse(int argc, char** argv) {
  Arguments arguments;
  for (int i = 1; i < argc; ++i) {
    const std::string word = argv[i];
    const auto value = [&] {
      if (++i == argc) throw std::invalid_argument(word + " needs a value\n" + kUsage);
      return argv[i];
    };
    if (word == "--threads") {
      arguments.threads = parse_count(word, value());
    } else if (word == "--steps") {
      arguments.steps = parse_count(word, value());
    } else if (word == "--processes") {
      arguments.processes = parse_count(word, value());
    } else if (word == "--store") {
      arguments.store = value();
    } else if (word == "--never-block") {
      arguments.never_block = true;
    } else if (word == "--no-baseline") {
      arguments.baseline = false;
    } else if (word == "--help" || word == "-h") {
      arguments.help = true;
    } else if (word[0] == '-') {
      throw std::invalid_argument("unknown option " + word + "\n" + kUsage);
    } else if (arguments.plugin.empty()) {
      arguments.plugin = word;
    } else {
      arguments.files.push_back(word);
    }
  }
  if (arguments.plugin.empty() && !arguments.help)
    throw std::invalid_argument(std::string("no plugin given\n") + kUsage);
  if (arguments.never_block && (!arguments.files.empty() || arguments.processes > 0))
    throw std::invalid_argument("--never-block runs the built-in model, which has an eager path, in one process");
  return arguments;
}

Job model_job(std::size_t batch) {
  Job job{"batch " + std::to_string(batch), model::stablehlo(batch), model::inputs(batch), {}};
  job.expected = model::evaluate(job.inputs);
  return job;
}

// An arbitrary program has no twin in C++, so an executable that never meets the cache gives its signature and its
// expected results.
Job file_job(const pjrt::Client& client, const std::string& path) try {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot open the file");
  Job job{path, std::string(std::istreambuf_iterator<char>(file), {}), {}, {}};
  const pjrt::Executable reference = client.compile(job.program.stablehlo);
  job.inputs = make_inputs(parameter_shapes(client.optimized_hlo(reference)));
  job.expected = client.execute(reference, job.inputs);
  return job;
} catch (const std::exception& error) {
  throw std::runtime_error(path + ": " + error.what());
}

std::vector<Job> make_jobs(const pjrt::Client& client, const std::vector<std::string>& files) {
  std::vector<Job> jobs;
  jobs.reserve(files.size());
  for (const std::string& path : files) jobs.push_back(file_job(client, path));
  if (files.empty()) {
    for (const std::size_t batch : kBatchSizes) jobs.push_back(model_job(batch));
  }
  return jobs;
}

// Like data-parallel replicas, all threads want the same programs in the same order.
void run_replica(Executor& executor, const std::vector<Job>& jobs, std::size_t steps) {
  for (std::size_t step = 0; step < steps; ++step) {
    for (const Job& job : jobs) {
      if (!all_close(executor.run(job.program, job.inputs), job.expected)) {
        throw std::runtime_error(job.name + ": the result differs from the reference");
      }
    }
  }
}

void print_heading() {
  std::printf("\n%-14s %8s %8s %8s %8s %8s %10s %8s\n", "", "runs", "compiles", "loads", "hits", "waits", "peer waits",
              "seconds");
}

// Returns how often each job's program was compiled.
Counts run_and_report(const std::string& label, Executor& executor, const std::vector<Job>& jobs,
                      const Arguments& arguments) {
  const auto start = std::chrono::steady_clock::now();
  std::vector<std::future<void>> replicas(arguments.threads);
  for (std::future<void>& replica : replicas) {
    replica = std::async(std::launch::async, [&] { run_replica(executor, jobs, arguments.steps); });
  }
  for (std::future<void>& replica : replicas) replica.get();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

  std::size_t compiles = 0;
  for (const auto& [program, count] : executor.compiles()) compiles += count;
  const kiln_stats stats = executor.stats();
  std::printf("%-14s %8zu %8zu %8" PRIu64 " %8" PRIu64 " %8" PRIu64 " %10" PRIu64 " %8.3f\n", label.c_str(),
              arguments.threads * arguments.steps * jobs.size(), compiles, stats.store_hits, stats.hits, stats.waits,
              stats.peer_waits, elapsed.count());

  Counts counts;
  for (const Job& job : jobs) counts.push_back(executor.compiles()[job.program.stablehlo]);
  return counts;
}

// Throws unless the runs, between them, compiled each program from `least` to `most` times.
void expect_compiles(const std::vector<Counts>& runs, std::size_t least, std::size_t most) {
  for (std::size_t job = 0; job < runs.front().size(); ++job) {
    std::size_t count = 0;
    for (const Counts& run : runs) count += run.at(job);
    if (count < least || count > most) {
      throw std::runtime_error("program " + std::to_string(job + 1) + " was compiled " + std::to_string(count) +
                               " times, not " + std::to_string(count < least ? least : most));
    }
  }
}

// Checks the promise, and words it. The user's store may hold programs from an earlier run.
const char* expect_one_compile_each(const std::vector<Counts>& runs, const Arguments& arguments) {
  expect_compiles(runs, arguments.store ? 0 : 1, 1);
  return arguments.store ? "at most once" : "exactly once";
}

const char* reference(const Arguments& arguments) {
  return arguments.files.empty() ? "plain C++" : "a separate, uncached compile";
}

void run_threads(const Arguments& arguments) {
  const pjrt::Client client(arguments.plugin);
  const std::vector<Job> jobs = make_jobs(client, arguments.files);
  Executor cached(client, Caching::kOn, arguments.store);
  std::printf("platform: %s, threads: %zu, steps: %zu, programs:", client.platform().c_str(), arguments.threads,
              arguments.steps);
  for (const Job& job : jobs) std::printf(" [%s]", job.name.c_str());
  std::puts("");
  print_heading();

  // The cached run goes first, so that it, and not the baseline, pays for warming the compiler up.
  const char* const often = expect_one_compile_each({run_and_report("with cache", cached, jobs, arguments)}, arguments);
  if (arguments.baseline) {
    Executor uncached(client, Caching::kOff);
    run_and_report("without cache", uncached, jobs, arguments);
  }
  const std::vector<std::string> explanations = cached.explanations();
  if (!explanations.empty()) std::puts("\nWhy it compiled again:");
  for (const std::string& explanation : explanations) std::printf("  %s\n", explanation.c_str());
  std::printf("\nWith the cache, each program was compiled %s. Every result matches %s.\n", often,
              reference(arguments));
}

// Steps go on, in plain C++, while each program is loaded or compiled in the background.
void run_without_blocking(const Arguments& arguments) {
  const pjrt::Client client(arguments.plugin);
  Executor executor(client, Caching::kOn, arguments.store);
  std::printf("%-14s %12s %18s %22s\n", "", "eager steps", "longest step, ms", "compiled after, ms");
  Counts compiles;
  for (const Job& job : make_jobs(client, {})) {
    using Clock = std::chrono::steady_clock;
    const Clock::time_point start = Clock::now();
    std::chrono::duration<double, std::milli> longest{};
    std::size_t steps = 0;
    std::size_t eager_steps = 0;
    const auto eager = [&](const Tensors& inputs) { return ++eager_steps, model::evaluate(inputs); };
    for (; steps == eager_steps; ++steps) {
      if (executor.stats().build_failures > 0) throw std::runtime_error(job.name + ": the compile failed");
      const Clock::time_point before = Clock::now();
      if (!all_close(executor.run_without_blocking(job.program, job.inputs, eager), job.expected)) {
        throw std::runtime_error(job.name + ": the result differs from the reference");
      }
      longest = std::max<decltype(longest)>(longest, Clock::now() - before);
    }
    const std::chrono::duration<double, std::milli> elapsed = Clock::now() - start;
    std::printf("%-14s %12zu %18.2f %22.1f\n", job.name.c_str(), eager_steps, longest.count(), elapsed.count());
    compiles.push_back(executor.compiles()[job.program.stablehlo]);
  }
  std::printf("\nNo step waited for the compiler, and each program was compiled %s.\n",
              expect_one_compile_each({compiles}, arguments));
}

// The processes share nothing but the store.
void run_processes(const Arguments& arguments) {
  std::optional<ScratchDirectory> scratch;
  const std::string store = arguments.store ? *arguments.store : scratch.emplace().path();
  const auto launch = [&](const std::string& label, std::size_t count) {
    return run_in_processes(count, [&](std::size_t rank, const Barrier& barrier) {
      const pjrt::Client client(arguments.plugin);
      const std::vector<Job> jobs = make_jobs(client, arguments.files);
      Executor executor(client, Caching::kOn, store);
      barrier();  // so that all miss together
      return run_and_report(count > 1 ? label + ' ' + std::to_string(rank) : label, executor, jobs, arguments);
    });
  };
  std::printf("processes: %zu, threads in each: %zu, steps: %zu, store: %s\n", arguments.processes, arguments.threads,
              arguments.steps, arguments.store ? "yours" : "a new directory");
  print_heading();

  const char* const often = expect_one_compile_each(launch("process", arguments.processes), arguments);
  expect_compiles(launch("warm restart", 1), 0, 0);
  std::printf("\nBetween them, the processes compiled each program %s, and the restart compiled nothing.\n", often);
  std::printf("Every result matches %s.\n", reference(arguments));
}

}  // namespace
}  // namespace demo

int main(int argc, char** argv) {
  try {
    const demo::Arguments arguments = demo::parse(argc, argv);
    if (arguments.help) {
      std::puts(demo::kUsage);
    } else if (arguments.never_block) {
      demo::run_without_blocking(arguments);
    } else {
      arguments.processes > 0 ? demo::run_processes(arguments) : demo::run_threads(arguments);
    }
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "xla_executor: %s\n", error.what());
    return EXIT_FAILURE;
  }
}
