// What a cache without stores does for one thread, written as plainly as it can be. It never calls the library.
#pragma once

#include <kilncache.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "../support/harness.hpp"

namespace calls {

struct Key {
  std::uint32_t kind = KILN_KEY_RAW;
  std::uint64_t number = 0;
  std::vector<int> owners;

  bool operator<(const Key& other) const {
    return std::tie(kind, number, owners) < std::tie(other.kind, other.number, other.owners);
  }
  bool operator==(const Key& other) const { return !(*this < other) && !(other < *this); }
  [[nodiscard]] bool belongs_to(int owner) const { return std::count(owners.begin(), owners.end(), owner) != 0; }
};

struct Value {
  int id;
  Key key;
  std::uint64_t weight;
};

struct Entry {
  Value value;
  std::uint64_t cost = 0;
  std::uint64_t hits = 0;
};

struct Flight {
  Key key;
  bool has_thread;
  bool is_for_memory;
  /// Counts the refreshes that are not for memory only. 0 for any other build.
  int refresh;
  /// The value of a put that completed it.
  std::optional<int> put{};
};

/// Values are named by their ids.
class CacheModel {
 public:
  /// A hit, or else a miss, which is counted unless it is a probe's.
  std::optional<int> look_up(const Key& key, std::uint32_t flags) {
    if (Entry* entry = (flags & KILN_REQUEST_REFRESH) != 0 ? nullptr : touch(key)) {
      ++entry->hits;
      ++stats.hits;
      stats.saved_ns += entry->cost;
      return entry->value.id;
    }
    stats.misses += (flags & KILN_REQUEST_PROBE) == 0 ? 1 : 0;
    return std::nullopt;
  }

  [[nodiscard]] const Flight* flight_of(const Key& key) const {
    const auto found = flights_.find(key);
    return found != flights_.end() ? found->second.get() : nullptr;
  }

  std::shared_ptr<Flight> start(const Key& key, bool has_thread, std::uint32_t flags) {
    const bool is_for_memory = (flags & KILN_REQUEST_MEMORY_ONLY) != 0;
    const int refresh = (flags & KILN_REQUEST_REFRESH) != 0 && !is_for_memory ? ++refreshes_ : 0;
    auto flight = std::make_shared<Flight>(Flight{key, has_thread, is_for_memory, refresh});
    set_aside(key);
    if (key.kind != KILN_KEY_UNCACHEABLE) flights_[key] = flight;
    return flight;
  }

  /// Says whether the flight was still that of its key.
  bool end(const Flight& flight) {
    aside_.remove_if([&](const auto& other) { return other.get() == &flight; });
    return flight_of(flight.key) == &flight && flights_.erase(flight.key) != 0;
  }

  int publish(const Flight& flight, const Value& value, std::uint64_t cost) {
    ++stats.builds;
    stats.build_ns += cost;
    const auto is_it = [&](const auto& other) { return other.get() == &flight; };
    const bool was_aside = std::any_of(aside_.begin(), aside_.end(), is_it);
    if (end(flight)) {
      insert({value, cost});
      if (!flight.is_for_memory) supersede(flight.key, refreshes_);
    } else if (was_aside) {
      entries.remove_if([&](const Entry& entry) { return entry.value.key == flight.key; });
      supersede(flight.key, flight.refresh);
    }
    return flight.put.value_or(value.id);
  }

  int put(const Value& value, std::uint32_t flags) {
    if (value.key.kind == KILN_KEY_UNCACHEABLE) return value.id;
    if (const Entry* entry = (flags & KILN_REQUEST_REFRESH) != 0 ? nullptr : touch(value.key)) return entry->value.id;
    insert({value});
    const bool is_for_memory = (flags & KILN_REQUEST_MEMORY_ONLY) != 0;
    if (const Flight* flight = flight_of(value.key); flight != nullptr && flight->refresh != 0 && is_for_memory) {
      set_aside(value.key);
    }
    if (auto flight = flights_.extract(value.key)) flight.mapped()->put = value.id;
    if (!is_for_memory) supersede(value.key, refreshes_);
    return value.id;
  }

  /// Drops entries, and sets their flights aside. Says whether there was an entry.
  bool drop(const std::function<bool(const Key&)>& unwanted) {
    for (auto next = flights_.begin(); next != flights_.end();) {
      if (const Key key = (next++)->first; unwanted(key)) set_aside(key);
    }
    const std::size_t before = entries.size();
    entries.remove_if([&](const Entry& entry) { return unwanted(entry.value.key); });
    return entries.size() != before;
  }

  bool erase(const Key& key, std::uint32_t flags) {
    if ((flags & KILN_REQUEST_MEMORY_ONLY) == 0) supersede(key, refreshes_);
    return drop([&](const Key& other) { return other == key; });
  }

  int new_owner(std::uint64_t cap) {
    caps_.push_back(cap != 0 ? cap : KILN_UNLIMITED);
    return static_cast<int>(caps_.size() - 1);
  }

  void clear_owner(int owner) {
    drop([&](const Key& key) { return key.belongs_to(owner); });
  }

  void clear_stats() {
    stats = {};
    for (Entry& entry : entries) entry.hits = 0;
  }

  [[nodiscard]] std::uint64_t bytes() const {
    std::uint64_t sum = 0;
    for (const Entry& entry : entries) sum += entry.value.weight;
    return sum;
  }

  /// Evicts until there is room for so many more entries and bytes.
  void make_room(std::uint64_t count, std::uint64_t weight) {
    const auto fits = [&] { return entries.size() + count <= max_entries && bytes() + weight <= max_bytes; };
    if (!survivors) {
      for (; !fits(); ++stats.evictions) entries.pop_front();
    } else if (!fits()) {
      const std::set<int> kept = survivors();
      std::uint64_t heaviest = 0;
      entries.remove_if([&](const Entry& entry) {
        if (kept.count(entry.value.id) != 0) return false;
        heaviest = std::max(heaviest, entry.value.weight);
        ++stats.evictions;
        return true;
      });
      CHECK(fits());
      // The last victim had to go.
      CHECK(entries.size() + count == max_entries || bytes() + weight + heaviest > max_bytes);
    }
  }

  /// The least recently used first.
  std::list<Entry> entries;
  /// Only its counters.
  kiln_stats stats{};
  std::uint64_t max_entries = KILN_UNLIMITED;
  std::uint64_t max_bytes = KILN_UNLIMITED;
  /// Set under the cost policy, where the model takes the cache's choice of victims and only checks their number.
  std::function<std::set<int>()> survivors;

 private:
  /// Its value is not kept. If it is a refresh, it still outdates the older ones.
  void set_aside(const Key& key) {
    if (auto flight = flights_.extract(key); flight && flight.mapped()->refresh != 0) aside_.push_back(flight.mapped());
  }

  /// Detaches the key's flights, apart from later refreshes.
  void supersede(const Key& key, int refresh) {
    aside_.remove_if([&](const auto& flight) { return flight->key == key && flight->refresh <= refresh; });
    if (const Flight* flight = flight_of(key); flight != nullptr && flight->refresh <= refresh) flights_.erase(key);
  }

  Entry* touch(const Key& key) {
    const auto is_it = [&](const Entry& entry) { return entry.value.key == key; };
    const auto found = std::find_if(entries.begin(), entries.end(), is_it);
    if (found == entries.end()) return nullptr;
    entries.splice(entries.end(), entries, found);
    return &entries.back();
  }

  void insert(const Entry& fresh) {
    entries.remove_if([&](const Entry& entry) { return entry.value.key == fresh.value.key; });
    if (max_entries == 0 || fresh.value.weight > max_bytes) return;
    for (const int owner : fresh.value.key.owners) {
      const auto is_owned = [&](const Entry& entry) { return entry.value.key.belongs_to(owner); };
      if (static_cast<std::uint64_t>(std::count_if(entries.begin(), entries.end(), is_owned)) == caps_.at(owner)) {
        entries.erase(std::find_if(entries.begin(), entries.end(), is_owned));
        ++stats.evictions;
      }
    }
    make_room(1, fresh.value.weight);
    entries.push_back(fresh);
  }

  std::map<Key, std::shared_ptr<Flight>> flights_;
  std::list<std::shared_ptr<Flight>> aside_;
  int refreshes_ = 0;
  std::vector<std::uint64_t> caps_;
};

using Sequence = std::vector<Key>;

/// It ends with the last of the trie's handle and its cursors.
class TrieModel {
 public:
  struct Fusion {
    Sequence sequence;
    /// Its number is the fusion's id.
    Key key;
  };

  TrieModel(CacheModel& cache, std::uint64_t limit, bool strict) : max_fusions(limit), cache_(cache), strict_(strict) {}
  TrieModel(const TrieModel&) = delete;
  TrieModel& operator=(const TrieModel&) = delete;
  ~TrieModel() { reset(); }

  /// Marks the fusion as just used, and returns its key.
  std::optional<Key> touch(const std::function<bool(const Fusion&)>& is_it) {
    const auto found = std::find_if(fusions.begin(), fusions.end(), is_it);
    if (found == fusions.end()) return std::nullopt;
    fusions.splice(fusions.end(), fusions, found);
    return fusions.back().key;
  }

  /// The sequence's key, unless a strict trie refuses it.
  std::optional<Key> finish(const Sequence& sequence) {
    ++lookups;
    if (auto key = touch([&](const Fusion& fusion) { return fusion.sequence == sequence; })) {
      ++hits;
      return key;
    }
    if (strict_ && fusions.size() == max_fusions) return std::nullopt;
    evict_down_to(max_fusions - 1);
    fusions.push_back({sequence, {KILN_KEY_FUSION, next_id_++, {cache_.new_owner(0)}}});
    ++changes;
    return fusions.back().key;
  }

  bool set_max_fusions(std::uint64_t limit) {
    if (strict_ && limit < fusions.size()) return false;
    evict_down_to(max_fusions = limit);
    return true;
  }

  void reset() {
    while (!fusions.empty()) remove_first();
    lookups = hits = 0;
  }

  /// All but the empty one.
  [[nodiscard]] std::set<Sequence> prefixes() const {
    std::set<Sequence> all;
    for (const Fusion& fusion : fusions) {
      for (Sequence prefix = fusion.sequence; !prefix.empty(); prefix.pop_back()) all.insert(prefix);
    }
    return all;
  }

  /// The least recently used first.
  std::list<Fusion> fusions;
  std::uint64_t max_fusions;
  std::uint64_t lookups = 0;
  std::uint64_t hits = 0;
  /// How often a fusion has come or gone.
  int changes = 0;

 private:
  void remove_first() {
    cache_.clear_owner(fusions.front().key.owners.at(0));
    fusions.pop_front();
    ++changes;
  }

  /// Passes over fusions that are being built, as long as there are others.
  void evict_down_to(std::uint64_t count) {
    for (std::size_t reprieves = fusions.size(); fusions.size() > count;) {
      if (reprieves > 0 && cache_.flight_of(fusions.front().key) != nullptr) {
        fusions.splice(fusions.end(), fusions, fusions.begin());
        --reprieves;
      } else {
        remove_first();
      }
    }
  }

  CacheModel& cache_;
  bool strict_;
  std::uint64_t next_id_ = 0;
};

}  // namespace calls
