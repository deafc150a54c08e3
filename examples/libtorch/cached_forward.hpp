// The forward cache for libtorch: how to describe its tensors, and where to hook its autograd.
#pragma once

#include <ATen/Context.h>
#include <ATen/DLConvertor.h>
#include <ATen/autocast_mode.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <cstdint>
#include <kilncache/forward_cache.hpp>
#include <mutex>
#include <tuple>
#include <utility>
#include <vector>

namespace example {

/// Of a dense tensor, whose shape and strides it borrows. `storage` is an address, so it needs a Pin to be an identity.
inline kiln_tensor_state state_of(const at::Tensor& tensor) {
  DLTensor view;
  at::toDLPackNonOwning(tensor, &view);
  kiln_tensor_state state{};
  state.tensor = kiln::from_dlpack(view);
  state.version = tensor.is_inference() ? KILN_NO_VERSION : static_cast<std::uint64_t>(tensor._version());
  state.storage = reinterpret_cast<std::uintptr_t>(tensor.storage().unsafeGetStorageImpl());
  state.flags = (tensor.requires_grad() ? 1U : 0U) | (tensor.is_conj() ? 2U : 0U) | (tensor.is_neg() ? 4U : 0U);
  return state;
}

/// Notices any write. The library cannot read a device's memory, so this reads a copy. A kernel that computes the
/// checksum on the device would be faster.
inline kiln::Stamp stamp_of(const at::Tensor& tensor) {
  if (tensor.is_cpu()) {
    return kiln::by_content(state_of(tensor));
  }
  const at::Tensor copy = tensor.detach().cpu();
  kiln_tensor_state copied = state_of(copy);
  copied.version = 0;
  return kiln::by_checksum(state_of(tensor), kiln::by_content(copied).state.version);
}

inline std::vector<kiln::Stamp> stamps_of(at::TensorList tensors) {
  std::vector<kiln::Stamp> stamps;
  stamps.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) {
    stamps.push_back(stamp_of(tensor));
  }
  return stamps;
}

/// Of the default generators of the CPU and of these tensors' devices.
inline at::Tensor random_state(at::TensorList tensors) {
  std::vector<at::Device> devices{at::kCPU};
  std::vector<at::Tensor> states;
  for (const at::Tensor& tensor : tensors) {
    if (std::find(devices.begin(), devices.end(), tensor.device()) == devices.end()) {
      devices.push_back(tensor.device());
    }
  }
  for (const at::Device device : devices) {
    at::Generator generator = at::globalContext().defaultGenerator(device);
    const std::scoped_lock lock(generator.mutex());
    states.push_back(generator.get_state());
  }
  return at::cat(states);
}

/// Weak references let a tensor's data go, but keep any other tensor or storage from getting the same address.
struct Pin {
  explicit Pin(const at::Tensor& of) : tensor(of.getIntrusivePtr()), storage(of.storage().getWeakStorageImpl()) {}

  c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> tensor;
  c10::weak_intrusive_ptr<c10::StorageImpl> storage;
};

/// A module's last output, with its autograd graph. One thread calls it at a time; backward may run on any.
class CachedForward {
 public:
  struct Output {
    at::Tensor tensor;
    /// Of `tensor`, which every caller can write to.
    kiln::Fingerprint as_returned;
    std::vector<Pin> pins;
  };

  explicit CachedForward(const kiln::Options& options = {}) : last_(options, hooks()) {}

  /// `tensors` are all that `forward()` reads: parameters, buffers and inputs. `attributes` are the plain values that
  /// it reads, as from std::tie.
  template <class Attributes, class Forward>
  at::Tensor operator()(at::TensorList tensors, const Attributes& attributes, const Forward& forward) {
    const std::vector<kiln::Stamp> before = stamps_of(tensors);
    const auto compute = [&] {
      const kiln::Fingerprint inputs(before);
      const at::Tensor random = random_state(tensors);
      Output output{{}, {}, std::vector<Pin>(tensors.begin(), tensors.end())};
      output.tensor = forward();
      output.as_returned = kiln::Fingerprint(stamps_of(output.tensor));
      if (!random.equal(random_state(tensors)) || !inputs.matches(stamps_of(tensors))) {
        last_.reset();  // A hit would skip the draw or the write, so this result is returned and not kept.
      } else if (output.tensor.requires_grad()) {
        // Backward frees the graph, so the output cannot be used again.
        output.tensor.register_hook([invalidate = last_.invalidator()](const at::Tensor&) { invalidate(); });
      }
      return output;
    };
    return last_.get_or_compute(key_of(tensors, before).add("attributes", attributes), compute)->tensor;
  }

  template <class Forward>
  at::Tensor operator()(at::TensorList tensors, const Forward& forward) {
    return (*this)(tensors, std::tuple<>(), forward);
  }

  void reset() noexcept { last_.reset(); }

  [[nodiscard]] kiln_stats stats() const { return last_.cache().stats(); }

 private:
  static kiln::Hooks<const Output> hooks() {
    kiln::Hooks<const Output> result;
    result.equal = [](const Output& a, const Output& b) { return a.tensor.equal(b.tensor); };
    result.has_perished = [](const Output& output) { return !output.as_returned.matches(stamps_of(output.tensor)); };
    return result;
  }

  kiln::Key& key_of(at::TensorList tensors, const std::vector<kiln::Stamp>& stamps) {
    key_.reset().add("grad", c10::GradMode::is_enabled()).add("inference", c10::InferenceMode::is_enabled());
    key_.add("default_dtype", c10::get_default_dtype_as_scalartype());
    for (const auto& [name, device] : {std::pair("cpu_autocast", at::kCPU), std::pair("cuda_autocast", at::kCUDA)}) {
      key_.add(name, std::pair(at::autocast::is_autocast_enabled(device), at::autocast::get_autocast_dtype(device)));
    }
    return key_.list("tensors", [&] {
      for (std::size_t i = 0; i < tensors.size(); ++i) {
        // Two tensors in the same state may be different nodes of the graph, or count their versions apart.
        key_.item(std::pair(stamps[i], reinterpret_cast<std::uintptr_t>(tensors[i].unsafeGetTensorImpl())));
      }
    });
  }

  kiln::Key key_;
  kiln::ForwardCache<const Output> last_;
};

}  // namespace example
