// The calls that take a key or a ticket.
#include <functional>

#include "interpreter.hpp"

namespace calls {
namespace {

constexpr std::uint32_t kWriteFlags = KILN_REQUEST_REFRESH | KILN_REQUEST_MEMORY_ONLY;

bool has(std::uint32_t flags, std::uint32_t flag) { return (flags & flag) != 0; }

}  // namespace

/// Mostly none.
std::uint32_t Interpreter::choose_flags(std::uint32_t allowed) { return choose(3) == 1 ? choose(64) & allowed : 0; }

Interpreter::Call Interpreter::choose_call(std::uint32_t allowed_flags) {
  Call call{{choose(kinds_), choose(numbers_), {}}, nullptr, {}, sized<kiln_request>()};
  call.spelling = std::make_unique<Spelling>(call.key, ledger_, choose(2) == 1);
  while (!owners_.empty() && call.owners.size() < 3 && choose(3) == 1) {
    const Owner* owner = pick(owners_);
    call.owners.push_back(owner->raw);
    call.key.owners.push_back(owner->id);
  }
  call.request.flags = choose_flags(allowed_flags);
  call.request.key_kind = call.key.kind;
  call.request.owners = call.owners.data();
  call.request.num_owners = call.owners.size();
  return call;
}

Value* Interpreter::choose_value(const Key& key) { return ledger_.make(key, choose(8)); }

/// A wait for a build of this thread is refused as a cycle, but one for a build of no thread would last for ever.
std::uint32_t Interpreter::flags_against_hanging(const Key& key) const {
  const Flight* flight = model_.flight_of(key);
  return flight != nullptr && !flight->has_thread ? KILN_REQUEST_NO_WAIT : 0;
}

/// Makes the model's lookup. If that hits, checks that the call did too.
bool Interpreter::expect_hit(const Key& key, std::uint32_t flags, kiln_status status, const kiln_ref& ref) {
  const std::optional<int> id = model_.look_up(key, flags);
  if (id) {
    CHECK_EQ(status, KILN_OK);
    hold(ref, *id, key);
  } else {
    CHECK(ref.value == nullptr);
  }
  return id.has_value();
}

/// The same for a call that would build. True also if it met a build in flight, and so has nothing to build.
bool Interpreter::expect_served(const Key& key, std::uint32_t flags, kiln_status status, const kiln_ref& ref) {
  if (expect_hit(key, flags, status, ref)) return true;
  if (has(flags, KILN_REQUEST_REFRESH) || model_.flight_of(key) == nullptr) return false;
  CHECK_EQ(status, has(flags, KILN_REQUEST_NO_WAIT) ? KILN_TIMEOUT : KILN_CYCLE);
  return true;
}

void Interpreter::expect_acquired(const Key& key, std::uint32_t flags, kiln_status status, const kiln_ref& ref,
                                  kiln_ticket* raw) {
  CHECK_EQ(raw == nullptr, expect_served(key, flags, status, ref));
  if (raw != nullptr) {
    CHECK_EQ(status, KILN_MISS);
    tickets_.push_back({raw, model_.start(key, !has(flags, KILN_REQUEST_DETACHED), flags)});
  }
}

void Interpreter::get() {
  const Call call = choose_call(kWriteFlags | KILN_REQUEST_PROBE);
  kiln_ref ref{};
  const kiln_status status = kiln_cache_get(cache_, call.spelling->data, call.spelling->size, &call.request, &ref);
  CHECK(expect_hit(call.key, call.request.flags, status, ref) || status == KILN_MISS);
}

void Interpreter::acquire() {
  Call call = choose_call(~KILN_REQUEST_PROBE);
  call.request.flags |= flags_against_hanging(call.key);
  kiln_ref ref{};
  kiln_ticket* ticket = nullptr;
  const kiln_status status =
      kiln_cache_acquire(cache_, call.spelling->data, call.spelling->size, &call.request, &ref, &ticket);
  expect_acquired(call.key, call.request.flags, status, ref, ticket);
}

/// Its builder makes calls of its own.
void Interpreter::get_or_create() {
  Call call = choose_call(~KILN_REQUEST_PROBE);
  call.request.flags |= flags_against_hanging(call.key);
  std::optional<kiln_status> verdict;
  std::optional<Value> built;
  std::uint64_t build_ns_before = 0;
  std::function<kiln_status(void**)> build = [&](void** out) {
    CHECK(!verdict && !expect_served(call.key, call.request.flags, KILN_MISS, {}));
    builds_.push_back(model_.start(call.key, true, call.request.flags));
    for (std::uint32_t steps = builds_.size() < 8 ? choose(3) : 0; steps > 0; --steps) step();
    build_ns_before = model_.stats.build_ns;
    constexpr kiln_status kVerdicts[] = {KILN_OK, KILN_OK, KILN_OK, KILN_OK, KILN_CANCELLED, KILN_BUILD_FAILED};
    verdict = kVerdicts[choose(std::size(kVerdicts))];
    if (verdict == KILN_OK) built = *static_cast<Value*>(*out = choose_value(call.key));
    return *verdict;
  };
  const auto create = [](void* context, void** out) { return (*static_cast<decltype(build)*>(context))(out); };
  kiln_ref ref{};
  const kiln_status status =
      kiln_cache_get_or_create(cache_, call.spelling->data, call.spelling->size, &call.request, create, &build, &ref);
  if (!verdict) return CHECK(expect_served(call.key, call.request.flags, status, ref));

  CHECK_EQ(status, *verdict);
  if (built) {
    hold(ref, model_.publish(*builds_.back(), *built, stats().build_ns - build_ns_before), call.key);
  } else {
    model_.end(*builds_.back());
    model_.stats.build_failures += status == KILN_BUILD_FAILED ? 1 : 0;
  }
  builds_.pop_back();
}

void Interpreter::put() {
  const Call call = choose_call(kWriteFlags);
  Value* const given = choose_value(call.key);
  const Value value = *given;
  kiln_ref ref{};
  kiln_ref* const out = choose(2) == 1 ? &ref : nullptr;
  CHECK_EQ(kiln_cache_put(cache_, call.spelling->data, call.spelling->size, &call.request, given, out), KILN_OK);
  const int id = model_.put(value, call.request.flags);
  if (out != nullptr) hold(ref, id, call.key);
}

void Interpreter::erase() {
  const Call call = choose_call(KILN_REQUEST_MEMORY_ONLY);
  const kiln_status status = kiln_cache_erase(cache_, call.spelling->data, call.spelling->size, &call.request);
  CHECK_EQ(status, model_.erase(call.key, call.request.flags) ? KILN_OK : KILN_MISS);
}

void Interpreter::adopt() {
  if (const Ticket* ticket = pick(tickets_)) {
    kiln_ticket_adopt(ticket->raw);
    ticket->flight->has_thread = true;
  }
}

void Interpreter::publish() {
  if (const auto ticket = take(tickets_)) {
    Value* const given = choose_value(ticket->flight->key);
    const Value value = *given;
    const std::uint64_t cost = std::uint64_t{1} << choose(37);
    kiln_ticket_set_cost(ticket->raw, cost);
    kiln_ref ref{};
    kiln_ref* const out = choose(2) == 1 ? &ref : nullptr;
    CHECK_EQ(kiln_ticket_publish(ticket->raw, given, out), KILN_OK);
    const int id = model_.publish(*ticket->flight, value, cost);
    if (out != nullptr) hold(ref, id, value.key);
  }
}

void Interpreter::give_up() {
  if (const auto ticket = take(tickets_)) {
    if (choose(2) == 1) {
      kiln_ticket_fail(ticket->raw, "no luck");
      ++model_.stats.build_failures;
    } else {
      kiln_ticket_abandon(ticket->raw);
    }
    model_.end(*ticket->flight);
  }
}

}  // namespace calls
