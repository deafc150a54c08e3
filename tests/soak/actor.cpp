#include "actor.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <thread>
#include <utility>

#include "ledger.hpp"

namespace soak {
namespace {

// A plain key is its own identity. The other kinds have ranges of their own.
constexpr std::uint64_t kKeys = 512;
constexpr std::uint64_t kOwnedKeys = 8;
constexpr std::uint64_t kOwned = std::uint64_t{1} << 62;
constexpr std::uint64_t kSequence = std::uint64_t{1} << 63;

// A cache remembers each entry that it has rejected, so only children go on rejecting.
constexpr std::uint64_t kMaxRejections = 500;

std::atomic<std::uint64_t> rejections;
std::atomic<std::uint64_t> owners_made;

kiln_request request_with(std::uint32_t flags) {
  kiln_request request{};
  request.struct_size = sizeof request;
  request.flags = flags;
  return request;
}

kiln_status acquire_owned(kiln_cache* cache, const Owner& owner, std::uint64_t key, Held& held, kiln_ticket** ticket) {
  kiln_request request = request_with(0);
  request.owners = &owner.handle;
  request.num_owners = 1;
  held.identity = kOwned + owner.serial * kOwnedKeys + key;
  return kiln_cache_acquire(cache, &key, sizeof key, &request, &held.ref, ticket);
}

}  // namespace

void Held::release() {
  if (ref.value != nullptr) {
    check(ref.value, identity);
  }
  kiln_ref_release(&ref);
}

Owner::Owner(kiln_cache* cache) : serial(owners_made++) { expect(kiln_owner_new(cache, kOwnedKeys / 2, &handle)); }

Actor::Actor(Stage& stage, std::uint64_t seed) : stage_(stage), random_(seed) {
  expect(kiln_cursor_new(stage.trie, &cursor_));
}

Actor::~Actor() {
  kiln_cursor_free(cursor_);
  for (Held& held : held_) {
    held.release();
  }
}

void Actor::act(int steps) {
  while (steps-- > 0) {
    step();
  }
}

/// Low keys are hot, so that threads and processes meet on them.
std::uint64_t Actor::any_key() { return below(kKeys >> below(8)); }

kiln_request Actor::any_request() {
  constexpr std::array kRare{KILN_REQUEST_REFRESH, KILN_REQUEST_NO_WAIT, KILN_REQUEST_NO_PEER_WAIT};
  const std::uint32_t rare = below(8) == 0 ? kRare[below(kRare.size())] : 0;
  return request_with(rare | (below(4) == 0 ? 0 : KILN_REQUEST_MEMORY_ONLY));
}

void Actor::step() {
  const std::uint64_t roll = below(1000);
  if (roll < 220) return get();
  if (roll < 300) return start();
  if (roll < 620) {
    const std::uint64_t key = any_key();
    return build(key, any_request());
  }
  if (roll < 660) return put();
  if (roll < 700) return erase();
  if (roll < 705) return reject();
  if (roll < 770) return build_for_shared_owner();
  if (roll < 800) return outlive_an_owner();
  if (roll < 930) return walk_trie();
  if (roll < 970) return pass_a_ref();
  if (roll < 980) return stage_.workshop->visit(random_);
  if (roll < 999) return disturb();
  if (!is_child_) fork_a_child();
}

void Actor::get() {
  Held held{{}, any_key()};
  const kiln_request request = request_with(below(8) == 0 ? 0 : KILN_REQUEST_PROBE);
  const kiln_status status = kiln_cache_get(stage_.cache, &held.identity, sizeof held.identity, &request, &held.ref);
  if (expect(status, KILN_MISS) == KILN_OK) {
    hold(held);
  }
}

/// Nothing waits for the outcome, so forks and kills meet queued work.
void Actor::start() {
  Held held{{}, any_key()};
  if (below(4) == 0) {
    expect(kiln_cache_get_or_start(stage_.cache, &held.identity, sizeof held.identity, nullptr, nullptr, nullptr));
    return;
  }
  kiln_job job{};
  job.struct_size = sizeof job;
  job.context = new std::uint64_t(held.identity);
  job.create = [](void* key, void** value) {
    *value = create(*static_cast<std::uint64_t*>(key));
    return KILN_OK;
  };
  job.done = [](void* key, kiln_status status, const kiln_ref* ref) {
    if (status != KILN_TIMEOUT && expect(status, KILN_BUILD_FAILED) == KILN_OK) {
      check(ref->value, *static_cast<std::uint64_t*>(key));
    }
  };
  job.free_context = [](void* key) { delete static_cast<std::uint64_t*>(key); };
  const kiln_request request = any_request();
  const kiln_status status =
      kiln_cache_get_or_start(stage_.cache, &held.identity, sizeof held.identity, &request, &job, &held.ref);
  if (expect(status, KILN_MISS) == KILN_OK) {
    hold(held);
  }
}

void Actor::build(std::uint64_t key, const kiln_request& request) {
  Held held{{}, key};
  kiln_ticket* ticket = nullptr;
  const kiln_status status = kiln_cache_acquire(stage_.cache, &key, sizeof key, &request, &held.ref, &ticket);
  if (status == KILN_TIMEOUT && (request.flags & KILN_REQUEST_NO_WAIT) != 0) {
    return;
  }
  // A build needs only lower keys, so there is no cycle.
  if (status == KILN_MISS && key > 0 && below(8) == 0) {
    build(below(key), request);
  }
  settle(status, ticket, held);
}

void Actor::put() {
  Held held{{}, any_key()};
  const kiln_request request = any_request();
  expect(
      kiln_cache_put(stage_.cache, &held.identity, sizeof held.identity, &request, create(held.identity), &held.ref));
  hold(held);
}

void Actor::erase() {
  const std::uint64_t key = any_key();
  const kiln_request request = request_with(below(2) == 0 ? 0 : KILN_REQUEST_MEMORY_ONLY);
  const kiln_status status = kiln_cache_erase(stage_.cache, &key, sizeof key, &request);
  // The server may be down.
  expect(status, status == KILN_IO_ERROR && request.flags == 0 ? KILN_IO_ERROR : KILN_MISS);
}

void Actor::reject() {
  const Held& held = held_[below(held_.size())];
  if (held.ref.value != nullptr && (is_child_ || rejections++ < kMaxRejections)) {
    expect(kiln_cache_reject(stage_.cache, &held.ref));
  }
}

void Actor::build_for_shared_owner() {
  Held held;
  kiln_ticket* ticket = nullptr;
  const kiln_status status = acquire_owned(stage_.cache, *stage_.owner, below(kOwnedKeys), held, &ticket);
  settle(status, ticket, held);
}

/// The owner dies with entries in the cache, refs to them, and a build in flight.
void Actor::outlive_an_owner() {
  Held held;
  kiln_ticket* ticket = nullptr;
  kiln_status status = KILN_OK;
  {
    const Owner owner(stage_.cache);
    for (std::uint64_t left = below(kOwnedKeys); left > 0; --left) {
      status = acquire_owned(stage_.cache, owner, below(kOwnedKeys), held, &ticket);
      settle(status, ticket, held);
    }
    status = acquire_owned(stage_.cache, owner, below(kOwnedKeys), held, &ticket);
  }
  settle(status, ticket, held);
}

void Actor::walk_trie() {
  kiln_cursor_reset(cursor_);
  Held held{{}, 0};
  for (std::uint64_t left = 1 + below(5); left > 0; --left) {
    const auto record = static_cast<unsigned char>(1 + below(3));
    expect(kiln_cursor_step(cursor_, &record, 1, KILN_KEY_RAW), KILN_MISS);
    held.identity = held.identity * 4 + record;
  }
  held.identity += kSequence;

  const kiln_request request = request_with(below(4) == 0 ? 0 : KILN_REQUEST_MEMORY_ONLY);
  kiln_ticket* ticket = nullptr;
  std::uint64_t id = 0;
  const kiln_status status = kiln_cursor_acquire(cursor_, &request, &held.ref, &ticket, &id);
  settle(status, ticket, held);
  if (status != KILN_BUILD_FAILED &&
      expect(kiln_trie_get(stage_.trie, id, &request, &held.ref), KILN_MISS) == KILN_OK) {
    hold(held);
  }
}

void Actor::pass_a_ref() {
  const std::unique_ptr<Held> taken(stage_.passed.exchange(new Held(std::exchange(held_[below(held_.size())], {}))));
  if (taken) {
    taken->release();
  }
}

void Actor::disturb() {
  switch (below(8)) {
    case 0:
      expect(kiln_cache_clear(stage_.cache, KILN_CLEAR_MEMORY | (below(32) == 0 ? KILN_CLEAR_STORES : 0)),
             KILN_IO_ERROR);
      break;
    case 1:
      return kiln_trie_reset(stage_.trie);
    case 2:
      return kiln_owner_clear(stage_.owner->handle);
    case 3:
      expect(kiln_trie_set_max_fusions(stage_.trie, 1 + below(kMaxEntries)));
      break;
    case 4:
      expect(kiln_cache_set_max_bytes(stage_.cache, below(2) == 0 ? KILN_UNLIMITED : below(100 * kMaxEntries)));
      break;
    case 5: {
      const kiln_visit_fn visit = [](void* /*context*/, const kiln_entry* entry) {
        if (std::uint64_t key = 0; entry->key_kind == KILN_KEY_RAW && entry->num_owners == 0) {
          std::memcpy(&key, entry->key, sizeof key);
          check(entry->value, key);
        }
        return true;
      };
      expect(kiln_cache_list(stage_.cache, nullptr, visit, nullptr));
      break;
    }
    default:
      expect(kiln_cache_set_max_entries(stage_.cache, below(kMaxEntries + 1)));
  }
}

void Actor::fork_a_child() {
  const pid_t child = fork();
  require(child >= 0, "fork failed");
  if (child == 0) {
    live_as_child();
  }
  int status = -1;
  require(waitpid(child, &status, 0) == child, "waitpid failed");
  require(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL), "the child of a fork failed");
  ++stage_.forks;
}

void Actor::live_as_child() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  is_child_ = true;
  act(30);
  if (below(16) == 0) {
    // Dies with a claim in the stores, if it gets one.
    const std::uint64_t key = below(kKeys);
    kiln_ref ref;
    kiln_ticket* ticket = nullptr;
    kiln_cache_acquire(stage_.cache, &key, sizeof key, nullptr, &ref, &ticket);
    raise(SIGKILL);
  }
  expect(kiln_cache_flush(stage_.cache, nullptr));
  expect(kiln_cache_flush(stage_.workshop->cache, nullptr));
  std::_Exit(EXIT_SUCCESS);
}

void Actor::settle(kiln_status status, kiln_ticket* ticket, Held held) {
  if (status == KILN_BUILD_FAILED) {
    return;
  }
  if (expect(status, KILN_MISS) == KILN_MISS) {
    switch (below(16)) {
      case 0:
        return kiln_ticket_fail(ticket, "on purpose");
      case 1:
        return kiln_ticket_abandon(ticket);
      case 2:
        std::this_thread::yield();  // Lets waiters gather.
        break;
      default:
        kiln_ticket_set_cost(ticket, below(1'000'000'000));
    }
    expect(kiln_ticket_publish(ticket, create(held.identity), &held.ref));
  }
  hold(held);
}

/// Most refs go at once, and the others outlive their entries.
void Actor::hold(Held held) {
  check(held.ref.value, held.identity);
  if (below(4) == 0) {
    std::swap(held, held_[below(held_.size())]);
  }
  held.release();
}

}  // namespace soak
