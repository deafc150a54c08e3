#include "workshop.hpp"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "ledger.hpp"

namespace soak {
namespace {

namespace fs = std::filesystem;

// This key's value depends on nothing, so that the bucket holds only one.
constexpr std::uint64_t kLarge = 0;
constexpr std::uint64_t kSmallKeys = 4;
constexpr std::uint64_t kDevices = 2;

fs::path path_of(const void* value) { return kiln_directory_path(static_cast<const kiln_directory*>(value)); }

std::string read(const fs::path& path) {
  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  require(!error, "a folder lacks a file");
  std::string bytes(size, '\0');
  std::ifstream(path).read(bytes.data(), static_cast<std::streamsize>(size));
  return bytes;
}

}  // namespace

/// What a lookup is after. Even keys tell their devices apart by a guard, and odd ones by the request's `load`.
struct Workshop::Order {
  std::uint64_t key;
  std::uint64_t device;
  std::uint64_t revision;

  bool is_guarded() const { return key != kLarge && key % 2 == 0; }

  /// It does not compress.
  std::string code() const {
    std::vector<std::uint64_t> words(key == kLarge ? (17 << 20) / 8 : 100 * key);
    std::generate(words.begin(), words.end(), std::mt19937_64((key * kDevices + device) << 32 | revision));
    return {reinterpret_cast<const char*>(words.data()), words.size() * 8};
  }
};

Workshop::Workshop(fs::path checkout, bool writes_behind) : checkout_(std::move(checkout)) {
  fs::create_directories(checkout_);
  kiln_options options{};
  options.struct_size = sizeof options;
  options.name = "workshop";
  options.compat = "1";
  options.value_type = kiln_directory_type();
  options.max_entries = 2;
  options.write_behind_bytes = writes_behind ? 64 << 20 : 0;
  expect(kiln_cache_new(&options, &cache));
}

void Workshop::edit_source(std::uint64_t revision) {
  revision_ = revision;
  std::ofstream(checkout_ / "source") << revision;
}

void Workshop::visit(std::mt19937_64& random) {
  const bool is_large = random() % 48 == 0;
  Order order = is_large ? Order{kLarge, 0, 0} : Order{1 + random() % kSmallKeys, random() % kDevices, revision_};
  const char* root = checkout_.c_str();
  kiln_request request{};
  request.struct_size = sizeof request;
  request.flags = random() % 16 == 0 ? KILN_REQUEST_REFRESH : 0;
  request.roots = &root;
  request.num_roots = 1;
  request.context = &order.device;
  request.guard = [](void* device, const void* data, std::size_t size) { return std::memcmp(device, data, size) == 0; };
  if (order.key % 2 == 1) {
    request.load = [](void* device, const void* value) {
      const bool is_mine = read(path_of(value) / "device") == std::to_string(*static_cast<std::uint64_t*>(device));
      return is_mine ? KILN_OK : KILN_MISS;
    };
  }

  if (random() % 32 == 0) {
    const kiln_status status = kiln_cache_erase(cache, &order.key, sizeof order.key, nullptr);
    // The server may be down.
    expect(status, status == KILN_IO_ERROR ? KILN_IO_ERROR : KILN_MISS);
    return;
  }
  kiln_ref ref{};
  kiln_ticket* ticket = nullptr;
  if (expect(kiln_cache_acquire(cache, &order.key, sizeof order.key, &request, &ref, &ticket), KILN_MISS) ==
      KILN_MISS) {
    build(order, ticket, &ref);
  }
  require(read(path_of(ref.value) / "objects/code") == order.code(), "a folder is not the one that was asked for");
  if (is_large) {
    ++(ticket != nullptr ? large_builds : large_loads);
    request.flags = KILN_REQUEST_MEMORY_ONLY;
    expect(kiln_cache_erase(cache, &order.key, sizeof order.key, &request), KILN_MISS);
  } else if (random() % 256 == 0) {
    expect(kiln_cache_reject(cache, &ref));
  }
  kiln_ref_release(&ref);
}

void Workshop::build(const Order& order, kiln_ticket* ticket, kiln_ref* ref) {
  if (order.key != kLarge) {
    expect(kiln_ticket_depends_on_file(ticket, (checkout_ / "source").c_str()));
  }
  if (order.is_guarded()) {
    expect(kiln_ticket_depends_on_guard(ticket, &order.device, sizeof order.device));
  }
  kiln_directory* directory = nullptr;
  expect(kiln_directory_new(nullptr, &directory));
  const fs::path folder = path_of(directory);
  fs::create_directory(folder / "objects");
  std::ofstream(folder / "objects/code") << order.code();
  std::ofstream(folder / "device") << order.device;
  expect(kiln_ticket_publish(ticket, directory, ref));
}

}  // namespace soak
