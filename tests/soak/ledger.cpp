#include "ledger.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

namespace soak {
namespace {

struct Value {
  std::atomic<bool> is_alive;
  std::atomic<std::uint64_t> identity;
};

// Used in turn, so that a destroyed value stays recognizable for long.
std::array<Value, 1 << 14> values;
std::atomic<std::size_t> next_value;

std::uint64_t identity_of(const void* value) {
  const auto* found = static_cast<const Value*>(value);
  require(found->is_alive, "a value was used after its destroy");
  return found->identity;
}

/// Up to 8 KiB, all of which depend on the identity.
std::vector<std::uint64_t> content(std::uint64_t identity) {
  std::vector<std::uint64_t> words(1 + identity * 37 % 1024);
  std::generate(words.begin(), words.end(), [word = identity]() mutable { return word++; });
  return words;
}

void destroy(void* /*context*/, void* value) {
  require(static_cast<Value*>(value)->is_alive.exchange(false), "a value was destroyed twice");
}

std::uint64_t weigh(void* /*context*/, const void* value) { return 1 + identity_of(value) % 100; }

kiln_status serialize(void* /*context*/, const void* value, kiln_sink* sink) {
  const std::vector<std::uint64_t> words = content(identity_of(value));
  return kiln_sink_write(sink, words.data(), words.size() * sizeof words[0]);
}

kiln_status deserialize(void* /*context*/, const void* data, std::size_t size, void** value) {
  std::uint64_t identity = 0;
  std::memcpy(&identity, data, std::min(size, sizeof identity));
  const std::vector<std::uint64_t> words = content(identity);
  require(size == words.size() * sizeof words[0] && std::memcmp(data, words.data(), size) == 0,
          "a store served bytes that nobody wrote");
  *value = create(identity);
  return KILN_OK;
}

}  // namespace

void require(bool holds, const char* otherwise) {
  if (!holds) {
    dprintf(STDERR_FILENO, "process %d: %s\n", getpid(), otherwise);
    std::_Exit(EXIT_FAILURE);
  }
}

kiln_status expect(kiln_status status, kiln_status alternative) {
  if (status != KILN_OK && status != alternative) {
    dprintf(STDERR_FILENO, "%s: %s\n", kiln_status_name(status), kiln_last_error());
    require(false, "a call failed");
  }
  return status;
}

void* create(std::uint64_t identity) {
  for (std::size_t tries = 0;; ++tries) {
    require(tries < values.size(), "too many values are alive");
    Value& value = values[next_value++ % values.size()];
    if (!value.is_alive.exchange(true)) {
      value.identity = identity;
      return &value;
    }
  }
}

void check(const void* value, std::uint64_t identity) {
  require(identity_of(value) == identity, "a lookup got the value of another key");
}

std::uint64_t alive() {
  return std::count_if(values.begin(), values.end(), [](const Value& value) { return value.is_alive.load(); });
}

const kiln_value_type& value_type() {
  static const kiln_value_type kType = [] {
    kiln_value_type type{};
    type.struct_size = sizeof type;
    type.destroy = destroy;
    type.weigh = weigh;
    type.serialize = serialize;
    type.deserialize = deserialize;
    return type;
  }();
  return kType;
}

}  // namespace soak
