// Descriptors of tensors, and ways in which they can differ.
#pragma once

#include <kilncache.h>

#include <cstdint>
#include <vector>

namespace test {

inline constexpr std::int64_t kShape[] = {8, 128};
inline constexpr std::int64_t kRowMajor[] = {128, 1};
inline constexpr std::int64_t kColumnMajor[] = {1, 8};
inline constexpr std::int64_t kFewerRows[] = {4, 128};

inline void* unmapped(std::uintptr_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

/// Enough for each tensor below.
inline float zeros[8 * 128 * 4 + 1];

/// float32[8,128] on the CPU.
inline kiln_tensor_state matrix() { return {{zeros, 1, 0, 2, 2, 32, 1, kShape, kRowMajor, 0}, 0, 1, 0}; }

/// matrix() with each part of its signature changed in turn.
inline std::vector<kiln_tensor_state> other_signatures() {
  std::vector<kiln_tensor_state> all;
  const auto next = [&]() -> kiln_tensor& { return all.emplace_back(matrix()).tensor; };
  next().device_type = 3;
  next().device_id = 1;
  next().ndim = 1;
  next().ndim = 0;
  next().dtype_code = 0;
  next().dtype_bits = 16;
  next().dtype_lanes = 4;
  next().shape = kFewerRows;
  next().strides = kColumnMajor;
  return all;
}

/// matrix() with each other part of its state changed in turn.
inline std::vector<kiln_tensor_state> other_contents() {
  std::vector<kiln_tensor_state> all;
  const auto next = [&]() -> kiln_tensor_state& { return all.emplace_back(matrix()); };
  next().tensor.data = &zeros[1];
  next().tensor.byte_offset = 4;
  next().version = 1;
  next().storage = 2;
  next().flags = 1;
  return all;
}

inline std::vector<kiln_tensor_state> other_states() {
  std::vector<kiln_tensor_state> all = other_signatures();
  for (const kiln_tensor_state& state : other_contents()) {
    all.push_back(state);
  }
  return all;
}

inline kiln_tensor_state without_version() {
  kiln_tensor_state state = matrix();
  state.version = KILN_NO_VERSION;
  return state;
}

}  // namespace test
