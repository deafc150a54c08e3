// The cost of finding that a module's tensors have not changed.
#include <kilncache.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <kilncache/tensor.hpp>
#include <memory>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "harness.hpp"

namespace {

constexpr std::size_t kTensors = 1000;
constexpr const char* kWorkload = "1000 matrices";

/// The list that a host hands over, with what it points to.
struct Tensors {
  Tensors() {
    // NOLINTNEXTLINE(bugprone-random-generator-seed): every run times the same work.
    std::mt19937_64 random(kTensors);
    for (std::size_t i = 0; i < kTensors; ++i) {
      const auto rows = static_cast<std::int64_t>(1 + random() % 4096);
      const auto columns = static_cast<std::int64_t>(1 + random() % 4096);
      axes[i] = {rows, columns, columns, 1};
      states[i] = {{&data[i], 1, 0, 2, 2, 32, 1, axes[i].data(), &axes[i][2], 0}, random() % 100, i, 1};
    }
  }

  std::array<kiln_tensor_state, kTensors> states{};
  std::array<std::array<std::int64_t, 4>, kTensors> axes{};  // the shape, then the strides
  std::array<float, kTensors> data{};
};

class KilnFingerprint {
 public:
  static constexpr const char* kName = "versions";

  explicit KilnFingerprint(const Tensors& tensors) {
    if (kiln_fingerprint_new(tensors.states.data(), kTensors, &taken_) != KILN_OK) {
      throw std::runtime_error(kiln_last_error());
    }
  }
  KilnFingerprint(const KilnFingerprint&) = delete;
  KilnFingerprint& operator=(const KilnFingerprint&) = delete;
  ~KilnFingerprint() { kiln_fingerprint_free(taken_); }

  [[nodiscard]] bool matches(const Tensors& now) const {
    return kiln_fingerprint_matches(taken_, now.states.data(), kTensors);
  }

 private:
  kiln_fingerprint* taken_ = nullptr;
};

/// What TorchRef compares. Both lists are ready-made, so this reads 6 words a tensor.
class Triples {
 public:
  static constexpr const char* kName = "triples";

  explicit Triples(const Tensors& tensors) {
    for (const kiln_tensor_state& state : tensors.states) {
      taken_.push_back({state.tensor.data, state.version, state.tensor.shape[0] * state.tensor.shape[1]});
    }
    now_ = taken_;
  }

  [[nodiscard]] bool matches(const Tensors& /*now*/) const { return taken_ == now_; }

 private:
  struct Triple {
    const void* address;
    std::uint64_t version;
    std::int64_t count;

    bool operator==(const Triple& other) const {
      return address == other.address && version == other.version && count == other.count;
    }
  };

  std::vector<Triple> taken_;
  std::vector<Triple> now_;
};

/// The 11 words a tensor that kilncache must compare, which takes reading 24. It is inlined, checks no argument, and
/// knows that every tensor is a matrix with strides.
class Floor {
 public:
  static constexpr const char* kName = "floor";

  explicit Floor(const Tensors& tensors) {
    for (const kiln_tensor_state& state : tensors.states) taken_.push_back(words(state));
  }

  [[nodiscard]] bool matches(const Tensors& now) const {
    for (std::size_t i = 0; i < kTensors; ++i) {
      const Words current = words(now.states[i]);
      std::uint64_t differing = 0;
      for (std::size_t word = 0; word < current.size(); ++word) differing |= current[word] ^ taken_[i][word];
      if (differing != 0) return false;
    }
    return true;
  }

 private:
  using Words = std::array<std::uint64_t, 11>;

  static std::uint64_t word_at(const void* start, std::size_t index) {
    std::uint64_t word;
    std::memcpy(&word, static_cast<const char*>(start) + index * sizeof word, sizeof word);
    return word;
  }

  /// A kiln_tensor's first three words are its address, its device, and its rank with its dtype.
  static Words words(const kiln_tensor_state& state) {
    const kiln_tensor& tensor = state.tensor;
    return {word_at(&tensor, 0),
            word_at(&tensor, 1),
            word_at(&tensor, 2),
            tensor.byte_offset,
            state.version,
            state.storage,
            state.flags,
            word_at(tensor.shape, 0),
            word_at(tensor.shape, 1),
            word_at(tensor.strides, 0),
            word_at(tensor.strides, 1)};
  }

  std::vector<Words> taken_;
};

template <typename Peer>
void add_peer(bench::Suite& suite, const std::shared_ptr<const Tensors>& tensors) {
  const auto peer = std::make_shared<const Peer>(*tensors);
  const bench::Body body = [tensors, peer](unsigned /*thread*/, std::size_t calls) {
    for (std::size_t call = 0; call < calls; ++call) {
      asm volatile("" ::: "memory");  // Or an inlined comparison could be made once for all calls.
      if (!peer->matches(*tensors)) throw std::runtime_error(std::string(Peer::kName) + " saw a change");
    }
  };
  suite.cases.push_back({{kWorkload, Peer::kName}, body});
}

/// Square matrices of floats, or every other column of them.
struct Weights {
  Weights(std::size_t count, std::int64_t side, std::int64_t step)
      : axes{side, side / step, side, step}, data(count * static_cast<std::size_t>(side * side), 1.0F), copy(data) {
    for (std::size_t i = 0; i < count; ++i) {
      states.push_back({{&data[i * data.size() / count], 1, 0, 2, 2, 32, 1, axes.data(), &axes[2], 0}, 0, i, 1});
    }
  }

  std::array<std::int64_t, 4> axes;
  std::vector<float> data;
  std::vector<float> copy;
  std::vector<kiln_tensor_state> states;
};

/// The default check, against the option and against memcmp with a copy, which reads twice the bytes.
void add_content(bench::Suite& suite, const std::string& workload, const std::shared_ptr<const Weights>& weights) {
  std::vector<kiln::Stamp> stamps;
  for (const kiln_tensor_state& state : weights->states) stamps.push_back(kiln::by_version(state));
  const auto add = [&](const char* peer, const auto& is_unchanged) {
    const bench::Body body = [peer, is_unchanged](unsigned /*thread*/, std::size_t calls) {
      for (std::size_t call = 0; call < calls; ++call) {
        asm volatile("" ::: "memory");
        if (!is_unchanged()) throw std::runtime_error(std::string(peer) + " saw a change");
      }
    };
    suite.cases.push_back({{workload, peer}, body});
  };
  add("content", [weights, taken = kiln::Fingerprint(weights->states)] { return taken.matches(weights->states); });
  add("versions", [weights, stamps, taken = kiln::Fingerprint(stamps)] { return taken.matches(stamps); });
  add("memcmp", [weights] {
    const void* const data = weights->data.data();
    return std::memcmp(data, weights->copy.data(), weights->data.size() * sizeof(float)) == 0;
  });
  const bench::Bound bound = weights->axes[3] == 1 ? bench::Bound::kAtMost : bench::Bound::kNone;
  suite.targets.push_back({workload + ": content / memcmp", {workload, "content"}, {workload, "memcmp"}, bound, 1});
}

bench::Target near_triples(const std::string& peer, bench::Bound bound) {
  return {
      std::string(kWorkload) + ": " + peer + " / triples", {kWorkload, peer}, {kWorkload, Triples::kName}, bound, 4};
}

}  // namespace

int main(int argc, char** argv) {
  return bench::run(argc, argv, [](bench::Suite& suite) {
    const auto tensors = std::make_shared<const Tensors>();
    add_peer<KilnFingerprint>(suite, tensors);
    add_peer<Triples>(suite, tensors);
    add_peer<Floor>(suite, tensors);
    suite.targets = {near_triples(KilnFingerprint::kName, bench::Bound::kAtMost),
                     near_triples(Floor::kName, bench::Bound::kNone)};
    add_content(suite, "16 x 64 KiB", std::make_shared<const Weights>(16, 128, 1));
    add_content(suite, "16 x 4 MiB", std::make_shared<const Weights>(16, 1024, 1));
    add_content(suite, "16 x 64 KiB, strided", std::make_shared<const Weights>(16, 128, 2));
  });
}
