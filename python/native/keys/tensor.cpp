// The states of tensors, as parts of keys and as fingerprints.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <vector>

#include "keys/key.hpp"

namespace kiln::python {
namespace {

// A kiln_tensor_state that owns its shape and strides.
class TensorState {
 public:
  TensorState(uintptr_t address, std::pair<int32_t, int32_t> device, std::pair<uint8_t, uint8_t> dtype,
              std::vector<int64_t> shape, std::vector<int64_t> strides, std::optional<uint64_t> version,
              uint64_t storage, uint64_t flags)
      : shape_(std::move(shape)), strides_(std::move(strides)) {
    if (shape_.size() != strides_.size()) throw nb::value_error("shape and strides must have the same length");
    kiln_tensor& tensor = state_.tensor;
    tensor.data = reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr): the caller's address.
    tensor.device_type = device.first;
    tensor.device_id = device.second;
    tensor.ndim = static_cast<int32_t>(shape_.size());
    tensor.dtype_code = dtype.first;
    tensor.dtype_bits = dtype.second;
    tensor.dtype_lanes = 1;
    tensor.shape = shape_.data();
    tensor.strides = strides_.data();
    state_.version = version.value_or(KILN_NO_VERSION);
    state_.storage = storage;
    state_.flags = flags;
  }
  TensorState(const TensorState& other) : shape_(other.shape_), strides_(other.strides_), state_(other.state_) {
    state_.tensor.shape = shape_.data();
    state_.tensor.strides = strides_.data();
  }
  TensorState& operator=(const TensorState&) = delete;

  const kiln_tensor_state& get() const { return state_; }

  std::optional<uint64_t> version() const { return version_of(state_); }

  TensorState with_content(std::optional<uint64_t> checksum) const {
    TensorState result(*this);
    add_content(result.state_, checksum);
    return result;
  }

  // That of `with_content(checksum)`, without the copy.
  std::optional<uint64_t> content_version(std::optional<uint64_t> checksum) const {
    kiln_tensor_state state = state_;
    add_content(state, checksum);
    return version_of(state);
  }

 private:
  static std::optional<uint64_t> version_of(const kiln_tensor_state& state) {
    return state.version == KILN_NO_VERSION ? std::nullopt : std::optional(state.version);
  }

  void add_content(kiln_tensor_state& state, std::optional<uint64_t> checksum) const {
    const auto add = [&] { return kiln_tensor_state_add_content(&state, checksum ? &*checksum : nullptr); };
    check(checksum || is_small() ? add() : Call().without_gil(add));
  }

  // Whether reading it takes less time than getting the GIL back may.
  bool is_small() const {
    constexpr double kMostElements = 1 << 18;
    double elements = 1;
    for (const int64_t size : shape_) elements *= static_cast<double>(size);
    return elements <= kMostElements;
  }

  std::vector<int64_t> shape_;
  std::vector<int64_t> strides_;
  kiln_tensor_state state_{};
};

// The state in `object`, or null if it is no TensorState.
const kiln_tensor_state* state_in(nb::handle object) {
  const bool is_state = nb::isinstance<TensorState>(object) && nb::inst_ready(object);
  return is_state ? &nb::inst_ptr<TensorState>(object)->get() : nullptr;
}

// Borrows from the items of `list`.
std::vector<kiln_tensor_state> states_in(const nb::list& list) {
  std::vector<kiln_tensor_state> states;
  states.reserve(list.size());
  for (const nb::handle item : list) {
    const kiln_tensor_state* state = state_in(item);
    if (state == nullptr) throw nb::type_error("a fingerprint takes a list of kilncache.TensorState");
    states.push_back(*state);
  }
  return states;
}

struct Fingerprint {
  explicit Fingerprint(const nb::list& list) {
    const std::vector<kiln_tensor_state> states = states_in(list);
    check(kiln_fingerprint_new(states.data(), states.size(), &handle));
  }
  ~Fingerprint() { kiln_fingerprint_free(handle); }
  Fingerprint(const Fingerprint&) = delete;
  Fingerprint& operator=(const Fingerprint&) = delete;

  bool matches(const nb::list& list) const {
    const std::vector<kiln_tensor_state> states = states_in(list);
    return kiln_fingerprint_matches(handle, states.data(), states.size());
  }

  kiln_fingerprint* handle = nullptr;
};

bool add_state(kiln_key* key, const char* name, nb::handle object) {
  const kiln_tensor_state* state = state_in(object);
  return state != nullptr && check(kiln_key_add_tensor_state(key, name, state)) == KILN_OK;
}

}  // namespace

void bind_tensor(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<TensorState>(
      module, "TensorState",
      "Where a tensor lies, and how often it was written. A key that holds one never reaches a store.\n\n"
      "`device` is DLPack's (type, id), `dtype` its (code, bits), and `strides` count elements. "
      "`version` counts writes; with None nothing is cached. `storage` differs between "
      "allocations, also at one address. `flags` are whatever else matters.")
      .def(nb::init<uintptr_t, std::pair<int32_t, int32_t>, std::pair<uint8_t, uint8_t>, std::vector<int64_t>,
                    std::vector<int64_t>, std::optional<uint64_t>, uint64_t, uint64_t>(),
           "address"_a, "device"_a, "dtype"_a, "shape"_a, "strides"_a, nb::kw_only(), "version"_a.none(), "storage"_a,
           "flags"_a = 0)
      .def_prop_ro("version", &TensorState::version)
      .def("with_content", &TensorState::with_content, "checksum"_a = nb::none(),
           "A copy whose version changes with any write. It reads a tensor in host memory, so the address must be "
           "valid. For another device pass a 64-bit `checksum` of the content; without one the version is None.");
  nb::class_<Fingerprint>(module, "Fingerprint", "A list of TensorState at one moment. False if the list was empty.")
      .def(nb::init<const nb::list&>(), "states"_a.lock())
      .def("matches", &Fingerprint::matches, "states"_a.lock(), "Whether these are the same states, in the same order.")
      .def("__bool__", [](const Fingerprint& self) { return !kiln_fingerprint_is_empty(self.handle); });
  module.def("content_version", &TensorState::content_version, "state"_a, "checksum"_a = nb::none());
  add_key_type(add_state);
}

}  // namespace kiln::python
