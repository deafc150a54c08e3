// Tensors, as keys and fingerprints see them.
#pragma once

#include <kilncache.h>

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "error.hpp"

namespace kiln {

/// The descriptor of a DLTensor, whose shape and strides it borrows. A template, so that any dlpack.h will do.
template <class DLTensor>
kiln_tensor from_dlpack(const DLTensor& tensor) noexcept {
  return {tensor.data,
          static_cast<std::int32_t>(tensor.device.device_type),
          tensor.device.device_id,
          tensor.ndim,
          tensor.dtype.code,
          tensor.dtype.bits,
          tensor.dtype.lanes,
          tensor.shape,
          tensor.strides,
          tensor.byte_offset};
}

/// A tensor's state at one moment, with the choice of how to notice writes. Keys and fingerprints take it as it stands,
/// and take a plain kiln_tensor_state by_content.
struct Stamp {
  kiln_tensor_state state;
};

/// Notices any write, by reading a tensor in host memory now. The stamp of a tensor on another device matches nothing.
inline Stamp by_content(kiln_tensor_state state) noexcept {
  kiln_tensor_state_add_content(&state, nullptr);
  return {state};
}

/// Notices any write that changes `checksum`, which the host computes on the tensor's device. Reads no data.
inline Stamp by_checksum(kiln_tensor_state state, std::uint64_t checksum) noexcept {
  kiln_tensor_state_add_content(&state, &checksum);
  return {state};
}

/// Notices only the writes that the version counts. Reads no data.
inline Stamp by_version(const kiln_tensor_state& state) noexcept { return {state}; }

inline namespace KILN_ERROR_MODE {

/// The states of a list of tensors at one moment. It never changes, so copies share it and any threads may use it.
///
/// `States` is an array, a vector or another contiguous range of kiln_tensor_state or of Stamp, and is borrowed for
/// the call.
class Fingerprint {
  /// Keeps a null pointer from matching two overloads.
  template <class S>
  using IfStamp = std::enable_if_t<std::is_same_v<S, Stamp>>;

 public:
  /// Of no tensors.
  Fingerprint() noexcept = default;

  /// A bad descriptor throws; with -fno-exceptions it gives an empty fingerprint, and kiln_last_error() says why.
  Fingerprint(const kiln_tensor_state* states, std::size_t count) {
    std::vector<kiln_tensor_state> read;
    for (std::size_t i = 0; states != nullptr && i < count; ++i) {
      read.push_back(by_content(states[i]).state);
    }
    take(read.empty() ? states : read.data(), count);
  }
  template <class S, class = IfStamp<S>>
  Fingerprint(const S* stamps, std::size_t count) {
    take(states_in(stamps), count);
  }
  template <class States, class = decltype(std::data(std::declval<const States&>()))>
  explicit Fingerprint(const States& states) : Fingerprint(std::data(states), std::size(states)) {}

  [[nodiscard]] bool empty() const noexcept { return kiln_fingerprint_is_empty(handle()); }

  /// Whether these are the same tensors, in the same order, and all unchanged. Allocates nothing for tensors of
  /// up to 7 dimensions.
  [[nodiscard]] bool matches(const kiln_tensor_state* states, std::size_t count) const noexcept {
    return raw_ ? kiln_fingerprint_matches_content(handle(), states, count) : count == 0;
  }
  template <class S, class = IfStamp<S>>
  [[nodiscard]] bool matches(const S* stamps, std::size_t count) const noexcept {
    return raw_ ? kiln_fingerprint_matches(handle(), states_in(stamps), count) : count == 0;
  }
  template <class States>
  [[nodiscard]] bool matches(const States& states) const noexcept {
    return matches(std::data(states), std::size(states));
  }

  /// For calls of the C API; still owned by this object. Null if none was taken.
  [[nodiscard]] const kiln_fingerprint* handle() const noexcept { return raw_.get(); }

 private:
  static const kiln_tensor_state* states_in(const Stamp* stamps) noexcept {
    static_assert(sizeof(Stamp) == sizeof(kiln_tensor_state));
    return reinterpret_cast<const kiln_tensor_state*>(stamps);
  }

  void take(const kiln_tensor_state* states, std::size_t count) {
    kiln_fingerprint* raw = nullptr;
    if (detail::check(kiln_fingerprint_new(states, count, &raw)) == KILN_OK) {
      raw_.reset(raw, kiln_fingerprint_free);
    }
  }

  std::shared_ptr<kiln_fingerprint> raw_;
};

}  // namespace KILN_ERROR_MODE
}  // namespace kiln
