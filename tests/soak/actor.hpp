// One thread's random use of a cache.
#pragma once

#include <kilncache.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <random>

#include "workshop.hpp"

namespace soak {

constexpr std::uint64_t kMaxEntries = 96;

/// A ref, with the key that it was got for.
struct Held {
  kiln_ref ref{};
  std::uint64_t identity = 0;

  /// Checks the value once more, if there is one.
  void release();
};

/// An owner. No other in this process has its serial, though one may have had its address.
struct Owner {
  explicit Owner(kiln_cache* cache);
  Owner(const Owner&) = delete;
  Owner& operator=(const Owner&) = delete;
  ~Owner() { kiln_owner_free(handle); }

  kiln_owner* handle = nullptr;
  std::uint64_t serial;
};

/// What the threads of a process share.
struct Stage {
  kiln_cache* cache = nullptr;
  kiln_trie* trie = nullptr;
  Workshop* workshop = nullptr;
  const Owner* owner = nullptr;
  /// A ref on its way to whichever thread comes next.
  std::atomic<Held*> passed{nullptr};
  std::atomic<std::uint64_t> forks{0};
};

class Actor {
 public:
  Actor(Stage& stage, std::uint64_t seed);
  Actor(const Actor&) = delete;
  Actor& operator=(const Actor&) = delete;
  ~Actor();

  void act(int steps);

 private:
  std::uint64_t below(std::uint64_t limit) { return random_() % limit; }
  std::uint64_t any_key();
  kiln_request any_request();

  void step();
  void get();
  void start();
  void build(std::uint64_t key, const kiln_request& request);
  void put();
  void erase();
  void reject();
  void build_for_shared_owner();
  void outlive_an_owner();
  void walk_trie();
  void pass_a_ref();
  void disturb();
  void fork_a_child();
  [[noreturn]] void live_as_child();

  /// Ends the ticket, if the lookup gave one, in any of the three ways.
  void settle(kiln_status status, kiln_ticket* ticket, Held held);
  void hold(Held held);

  Stage& stage_;
  std::mt19937_64 random_;
  kiln_cursor* cursor_ = nullptr;
  /// More than a thread can pin.
  std::array<Held, 12> held_;
  bool is_child_ = false;
};

}  // namespace soak
