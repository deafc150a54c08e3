// A host's store in memory, whose requests a case can watch and hold up.
#pragma once

#include <kilncache/async.hpp>
#include <map>
#include <mutex>

#include "../stores/host.hpp"

namespace test {

struct Shelf {
  kiln::Store store(const kiln::StoreOptions& options = {}) {
    kiln::HostStore host{"shelf"};
    host.get = [this](kiln::StoreCall call, kiln::Sink& sink) {
      before_get(call);
      const std::lock_guard lock(mutex);
      const auto found = entries.find(call.name());
      return found != entries.end() && sink.write(found->second) ? KILN_OK : KILN_MISS;
    };
    host.put = [this](kiln::StoreCall call, std::string_view entry, bool /*replace*/) {
      before_put();
      const std::lock_guard lock(mutex);
      entries[call.name()] = entry;
      return KILN_OK;
    };
    host.remove = [this](kiln::StoreCall call) {
      const std::lock_guard lock(mutex);
      return entries.erase(call.name()) > 0 ? KILN_OK : KILN_MISS;
    };
    return kiln::Store::from_host(host, options);
  }

  std::string& only_entry() {
    CHECK_EQ(entries.size(), 1);
    return entries.begin()->second;
  }

  std::function<void(kiln::StoreCall)> before_get = [](kiln::StoreCall) {};
  std::function<void()> before_put = [] {};
  std::mutex mutex;
  std::map<std::string, std::string> entries;
};

inline kiln_status status_of(const std::function<void()>& body) {
  try {
    body();
  } catch (const kiln::Error& error) {
    return error.status();
  }
  return KILN_OK;
}

}  // namespace test
