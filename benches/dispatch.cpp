// A whole dispatch: a key from the arguments' metadata, and then the hit. Also what it costs to explain a miss.

#include <algorithm>
#include <cstdint>
#include <kilncache.hpp>
#include <list>
#include <memory>
#include <mutex>
#include <numeric>
#include <random>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <vector>

#include "harness.hpp"

namespace {

struct Tensor {
  std::uint8_t code, bits;
  std::int32_t device, rank;
  std::int64_t shape[4], strides[4];

  [[nodiscard]] kiln_tensor described() const { return {nullptr, 2, device, rank, code, bits, 1, shape, strides, 0}; }

  bool operator==(const Tensor& other) const {
    if (code != other.code || bits != other.bits || device != other.device || rank != other.rank) return false;
    for (int axis = 0; axis < rank; ++axis) {
      if (shape[axis] != other.shape[axis] || strides[axis] != other.strides[axis]) return false;
    }
    return true;
  }
};
using Args = std::vector<Tensor>;

/// Stands for an executable. It is the batch size, so that a wrong one shows.
using Program = std::int64_t;
Program compile(const Args& args) { return args[0].shape[0]; }

Args args_of(std::int64_t batch, int count) {
  Args args;
  for (int index = 0; index < count; ++index) {
    const bool is_half = index % 2 == 1;
    args.push_back({static_cast<std::uint8_t>(is_half ? 4 : 2),
                    static_cast<std::uint8_t>(is_half ? 16 : 32),
                    0,
                    1 + index % 4,
                    {batch, 128, 768, 64},
                    {6291456, 49152, 64, 1}});
  }
  return args;
}

struct Hash {
  std::size_t operator()(const Args& args) const {
    std::size_t hash = 0;
    const auto mix = [&](std::int64_t word) {
      hash ^= static_cast<std::size_t>(word) + 0x9e3779b9 + (hash << 6U) + (hash >> 2U);
    };
    for (const Tensor& tensor : args) {
      mix(tensor.code * 256 + tensor.bits);
      mix(tensor.device);
      mix(tensor.rank);
      for (int axis = 0; axis < tensor.rank; ++axis) {
        mix(tensor.shape[axis]);
        mix(tensor.strides[axis]);
      }
    }
    return hash;
  }
};

/// What an executor writes by hand.
struct WholeKeyMap {
  static constexpr const char* kName = "map of whole keys";
  struct PerThread {};

  Program run(const Args& args, PerThread& /*unused*/) {
    std::unique_lock lock(mutex);
    auto found = map.find(args);
    if (found == map.end()) found = map.emplace(args, std::make_shared<Program>(compile(args))).first;
    const std::shared_ptr<Program> program = found->second;
    lock.unlock();
    return *program;
  }

  std::mutex mutex;
  std::unordered_map<Args, std::shared_ptr<Program>, Hash> map;
};

/// TorchXLA's way: a list in the order of use, found by the hash alone.
struct HashOnlyMap {
  static constexpr const char* kName = "LRU of hashes";
  struct PerThread {};

  Program run(const Args& args, PerThread& /*unused*/) {
    const std::size_t hash = Hash()(args);
    std::unique_lock lock(mutex);
    auto found = map.find(hash);
    if (found == map.end())
      found = map.emplace(hash, order.insert(order.end(), std::make_shared<Program>(compile(args)))).first;
    order.splice(order.begin(), order, found->second);
    const std::shared_ptr<Program> program = *found->second;
    lock.unlock();
    return *program;
  }

  std::mutex mutex;
  std::list<std::shared_ptr<Program>> order;
  std::unordered_map<std::size_t, decltype(order)::iterator> map;
};

void describe(const Args& args, kiln::Key& key) {
  key.reset().list("args", [&] {
    for (const Tensor& tensor : args) key.item(tensor.described());
  });
}

struct ThroughCpp {
  static constexpr const char* kName = "kiln::Key";
  using PerThread = kiln::Key;

  Program run(const Args& args, kiln::Key& key) {
    describe(args, key);
    return *cache.get_or_create(key, [&] { return compile(args); });
  }

  kiln::Cache<Program> cache;
};

/// What a C program keeps on each thread.
struct Scratch {
  kiln::Key owner;
  kiln_key* key = owner.handle();
  std::vector<kiln_tensor> tensors = std::vector<kiln_tensor>(100);
};

struct ThroughC {
  static constexpr const char* kName = "one C call";
  using PerThread = Scratch;

  Program run(const Args& args, Scratch& own) {
    std::transform(args.begin(), args.end(), own.tensors.begin(), [](const Tensor& each) { return each.described(); });
    kiln_ref ref;
    kiln_ticket* ticket = nullptr;
    if (kiln_cache_acquire_with_tensors(cache.handle(), own.key, "args", own.tensors.data(), args.size(), nullptr, &ref,
                                        &ticket) != KILN_OK)
      return *kiln::Ticket<Program>(ticket).publish(compile(args));
    const Program program = *static_cast<const Program*>(ref.value);
    kiln_ref_release(&ref);
    return program;
  }

  kiln::Cache<Program> cache;
};

/// kiln_key_finish has to make the canonical bytes each time.
struct ThroughFinish {
  static constexpr const char* kName = "kiln_key_finish";
  using PerThread = Scratch;

  Program run(const Args& args, PerThread& own) {
    std::transform(args.begin(), args.end(), own.tensors.begin(), [](const Tensor& each) { return each.described(); });
    kiln_request request{};
    request.struct_size = sizeof request;
    const void* data = nullptr;
    std::size_t size = 0;
    kiln_key_reset(own.key);
    kiln_key_add_tensor_signatures(own.key, "args", own.tensors.data(), args.size());
    kiln_key_finish(own.key, &data, &size, &request.key_kind);
    kiln_ref ref;
    if (kiln_cache_get(cache.handle(), data, size, &request, &ref) != KILN_OK)
      return *cache.put(own.owner, compile(args));
    const Program program = *static_cast<const Program*>(ref.value);
    kiln_ref_release(&ref);
    return program;
  }

  kiln::Cache<Program> cache;
};

struct Workload {
  std::string name;
  int tensors;
  /// Which program each call is for, over and over. Its size is a power of two.
  std::vector<int> order;
};

Workload in_turn(int tensors) {
  std::vector<int> order(16);
  std::iota(order.begin(), order.end(), 0);
  return {std::to_string(tensors) + " tensors", tensors, order};
}

Workload at_random(int programs, int tensors) {
  std::vector<int> order(1 << 16);
  std::mt19937 random(programs);
  std::generate(order.begin(), order.end(), [&] { return static_cast<int>(random() % programs); });
  return {std::to_string(programs) + " programs", tensors, order};
}

template <class Peer>
void add_dispatch(bench::Suite& suite, const Workload& workload, unsigned threads) {
  std::vector<Args> calls;
  const int last = *std::max_element(workload.order.begin(), workload.order.end());
  for (int program = 0; program <= last; ++program) calls.push_back(args_of(8 + program, workload.tensors));
  const auto peer = std::make_shared<Peer>();
  const bench::Body body = [calls, order = workload.order, peer](unsigned /*thread*/, std::size_t count) {
    typename Peer::PerThread own;
    for (std::size_t call = 0; call < count; ++call) {
      const Args& args = calls[order[call & (order.size() - 1)]];
      if (peer->run(args, own) != compile(args)) throw std::runtime_error("the wrong program was found");
    }
  };
  suite.cases.push_back({{workload.name, Peer::kName, threads}, body});
}

/// The limits on our time over a peer's. 0 is none.
struct Limits {
  double cpp_over_map = 0, cpp_over_hashes = 0, c_over_map = 0;
};

void add_workload(bench::Suite& suite, const Workload& workload, unsigned threads, const Limits& limits) {
  add_dispatch<ThroughCpp>(suite, workload, threads);
  add_dispatch<ThroughC>(suite, workload, threads);
  add_dispatch<ThroughFinish>(suite, workload, threads);
  add_dispatch<WholeKeyMap>(suite, workload, threads);
  add_dispatch<HashOnlyMap>(suite, workload, threads);
  const auto compare = [&](const std::string& ours, const std::string& peer, double most) {
    const std::string label = workload.name + ", " + std::to_string(threads) + "t: " + ours + " / " + peer;
    const bench::Bound bound = most != 0 ? bench::Bound::kAtMost : bench::Bound::kNone;
    suite.targets.push_back({label, {workload.name, ours, threads}, {workload.name, peer, threads}, bound, most});
  };
  compare(ThroughCpp::kName, WholeKeyMap::kName, limits.cpp_over_map);
  compare(ThroughCpp::kName, HashOnlyMap::kName, limits.cpp_over_hashes);
  compare(ThroughC::kName, WholeKeyMap::kName, limits.c_over_map);
  compare(ThroughFinish::kName, WholeKeyMap::kName, 0);
}

/// A get of a key that the cache has never seen.
bench::Cell add_miss(bench::Suite& suite, int tensors, int entries, const std::string& handler) {
  const auto cache = std::make_shared<kiln::Cache<Program>>(kiln::Options{"", "", KILN_UNLIMITED});
  kiln::Key key;
  for (int batch = 0; batch < entries; ++batch) {
    describe(args_of(batch, tensors), key);
    cache->put(key, batch);
  }
  if (handler != "no handler") {
    cache->on_event([](const kiln::Event&) {}, handler == "brief" ? kiln::Explain::kBrief : kiln::Explain::kFully);
  }
  const bench::Body body = [cache, args = args_of(entries, tensors)](unsigned /*thread*/, std::size_t count) {
    kiln::Key absent;
    describe(args, absent);
    for (std::size_t call = 0; call < count; ++call) {
      if (cache->get(absent)) throw std::runtime_error("a new key was found");
    }
  };
  suite.cases.push_back(
      {{"miss of " + std::to_string(tensors) + " tensors among " + std::to_string(entries), handler}, body});
  return suite.cases.back().cell;
}

}  // namespace

int main(int argc, char** argv) {
  return bench::run(argc, argv, [](bench::Suite& suite) {
    using bench::Bound;
    add_workload(suite, in_turn(1), 1, {1.2});
    add_workload(suite, in_turn(1), 2, {});
    for (const int tensors : {8, 100}) {
      add_workload(suite, in_turn(tensors), 1, {0.75, 1, 1});
      add_workload(suite, in_turn(tensors), 2, {0, 1, 1});
    }
    add_workload(suite, at_random(1000, 8), 1, {1});
    suite.targets.push_back({"explained miss, among 200,000 / among 2,000", add_miss(suite, 1, 200'000, "explained"),
                             add_miss(suite, 1, 2'000, "explained"), Bound::kAtMost, 2});
    add_miss(suite, 100, 1'024, "explained");
    suite.targets.push_back({"miss with a brief handler / with none", add_miss(suite, 100, 1'024, "brief"),
                             add_miss(suite, 100, 1'024, "no handler"), Bound::kNone});
  });
}
