#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <kilncache/forward_cache.hpp>
#include <vector>

#include "../support/harness.hpp"
#include "states.hpp"

using namespace test;

namespace {

/// matrix() on data of its own.
kiln_tensor_state matrix_on(std::vector<float>& data) {
  data.resize(std::size_t{8} * 128);
  kiln_tensor_state state = matrix();
  state.tensor.data = data.data();
  return state;
}

kiln_tensor_state unreadable(std::int32_t device_type) {
  kiln_tensor_state state = matrix();
  state.tensor.data = unmapped(64);
  state.tensor.device_type = device_type;
  return state;
}

template <class T>
std::uint32_t kind_of_key_with(const T& field) {
  return kiln::Key().add("x", field).view().key_kind;
}

}  // namespace

TEST(a_write_that_leaves_the_version_alone_is_seen_unless_only_versions_are_compared) {
  std::vector<float> data;
  const std::array states{matrix_on(data)};
  const std::array stamps{kiln::by_version(states[0])};
  const kiln::Fingerprint by_content(states);
  const kiln::Fingerprint by_version(stamps);
  kiln::ForwardCache<float> last;
  const auto call = [&] { return *last.get_or_compute(kiln::Key().add("x", states), [&] { return data.back(); }); };
  CHECK(call() == 0 && by_content.matches(states) && by_content.matches(std::array{kiln::by_content(states[0])}));
  data.back() = 1;
  CHECK(call() == 1 && call() == 1 && last.cache().stats().builds == 2);
  CHECK(!by_content.matches(states) && by_version.matches(stamps));
}

TEST(the_calls_of_earlier_releases_and_by_version_read_no_data) {
  const kiln_tensor_state state = unreadable(1);
  kiln::Key key;
  CHECK_EQ(kiln_key_add_tensor_state(key.handle(), "x", &state), KILN_OK);
  kiln_fingerprint* taken = nullptr;
  CHECK_EQ(kiln_fingerprint_new(&state, 1, &taken), KILN_OK);
  CHECK(kiln_fingerprint_matches(taken, &state, 1));
  kiln_fingerprint_free(taken);
  CHECK_EQ(kind_of_key_with(kiln::by_version(state)), KILN_KEY_STATE);
}

TEST(what_the_library_cannot_read_misses_without_the_hosts_checksum) {
  kiln_tensor_state packed = unreadable(1);
  packed.tensor.dtype_bits = 4;
  kiln_tensor_state without_data = matrix();
  without_data.tensor.data = nullptr;
  for (const kiln_tensor_state& state : {unreadable(2), unreadable(13), packed, without_data}) {
    CHECK_EQ(kind_of_key_with(state), KILN_KEY_UNCACHEABLE);
    CHECK(!kiln::Fingerprint(&state, 1).matches(&state, 1));
    const kiln::Fingerprint taken(std::array{kiln::by_checksum(state, 7)});
    CHECK(taken.matches(std::array{kiln::by_checksum(state, 7)}));
    CHECK(!taken.matches(std::array{kiln::by_checksum(state, 8)}));
  }
}

TEST(an_empty_tensor_is_cached_on_any_device) {
  const std::int64_t shape[] = {8, 0};
  for (kiln_tensor_state state : {unreadable(1), unreadable(2)}) {
    state.tensor.shape = shape;
    CHECK_EQ(kind_of_key_with(state), KILN_KEY_STATE);
  }
}

TEST(nothing_between_or_around_the_rows_is_read) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  auto* const pages = static_cast<char*>(mmap(nullptr, 5 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  for (const std::size_t row : {1U, 3U}) {
    CHECK_EQ(mprotect(pages + row * page, page, PROT_READ | PROT_WRITE), 0);
  }
  const auto size = static_cast<std::int64_t>(page);
  const std::int64_t shape[] = {2, size};
  const std::int64_t strides[] = {-2 * size, 1};
  const kiln_tensor_state state{{pages, 1, 0, 2, 1, 8, 1, shape, strides, 3 * page}, 0, 1, 0};
  const kiln::Fingerprint taken(&state, 1);
  CHECK(taken.matches(&state, 1));
  pages[2 * page - 1] = 1;
  CHECK(!taken.matches(&state, 1));
  munmap(pages, 5 * page);
}

TEST(a_state_that_is_refused_loses_its_version) {
  const std::int64_t shape[] = {8, -1};
  kiln_tensor_state state = matrix();
  state.tensor.shape = shape;
  CHECK_EQ(kiln_tensor_state_add_content(&state, nullptr), KILN_INVALID_ARGUMENT);
  CHECK_CONTAINS(kiln_last_error(), "negative size");
  CHECK_EQ(state.version, KILN_NO_VERSION);
  CHECK_EQ(kiln_tensor_state_add_content(nullptr, nullptr), KILN_INVALID_ARGUMENT);
}
