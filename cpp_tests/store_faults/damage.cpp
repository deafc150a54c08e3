// Files that are damaged, misplaced, too new, half-written or not ours.
#include <sys/resource.h>
#include <unistd.h>

#include <cstring>

#include "host.hpp"

using namespace test;

namespace {

// Offsets in an entry's header.
constexpr std::size_t kFormat = 8;
constexpr std::size_t kPayloadSize = 64;
constexpr std::size_t kFieldSizes = 88;

template <class Integer>
std::string with_field(std::string entry, std::size_t offset, Integer value) {
  std::memcpy(&entry.at(offset), &value, sizeof value);
  return entry;
}

/// A store with one entry, for "k".
struct OneEntry {
  OneEntry() {
    count_warnings();
    Host(dir.store).put("k");
    path = dir.only_entry();
    intact = read_file(path);
  }

  void check_repair() const {
    Host host(dir.store);
    CHECK(host.build("k"));
    const kiln_stats stats = host.stats();
    CHECK_EQ(host.deserialized, 0);
    CHECK_EQ(stats.misses, 1);
    CHECK_EQ(stats.store_rejections, 1);
    CHECK_EQ(stats.store_writes, 1);
    CHECK(Host(dir.store).has("k"));
  }

  void check_repair_of(const std::string& content) const {
    write_file(path, content);
    check_repair();
  }

  Scratch dir;
  std::string path;
  std::string intact;
};

long peak_memory_kib() {
  rusage usage = {};
  CHECK_EQ(getrusage(RUSAGE_SELF, &usage), 0);
  return usage.ru_maxrss;
}

/// Writes enough to a tiny store that it must be scanned, and all its older entries go.
void cause_scans(const Scratch& dir) {
  Settings tiny;
  tiny.max_entries = 2;
  Host host(dir.store, tiny);
  for (int key = 0; key < 8; ++key) {
    host.put(numbered(key));
  }
  CHECK_EQ(host.stats().store_writes, 8);
}

}  // namespace

TEST(an_entry_cut_off_at_any_offset_is_repaired) {
  const OneEntry entry;
  for (std::size_t size = 0; size < entry.intact.size(); ++size) {
    entry.check_repair_of(entry.intact.substr(0, size));
  }
}

TEST(an_entry_with_a_bit_flipped_in_any_byte_is_repaired) {
  const OneEntry entry;
  for (std::size_t offset = 0; offset < entry.intact.size(); ++offset) {
    const auto flipped = static_cast<char>(entry.intact[offset] ^ (1 << (offset % 8)));
    entry.check_repair_of(with_field(entry.intact, offset, flipped));
  }
}

TEST(an_entry_that_is_zero_filled_or_too_long_is_repaired) {
  const OneEntry entry;
  for (std::size_t kept = 0; kept < entry.intact.size(); kept += 16) {
    entry.check_repair_of(entry.intact.substr(0, kept) + std::string(entry.intact.size() - kept, '\0'));
  }
  entry.check_repair_of(entry.intact + '\0');
  entry.check_repair_of(entry.intact + entry.intact);
}

TEST(a_huge_length_costs_little_memory) {
  const OneEntry entry;
  const long before = peak_memory_kib();
  for (const std::uint64_t size : {1UL << 30, 1UL << 40, 1UL << 63, UINT64_MAX - 63, UINT64_MAX}) {
    entry.check_repair_of(with_field(entry.intact, kPayloadSize, size));
  }
  for (std::size_t field = 0; field < 4; ++field) {
    entry.check_repair_of(with_field(entry.intact, kFieldSizes + (4 * field), 1U << 30));
    entry.check_repair_of(with_field(entry.intact, kFieldSizes + (4 * field), UINT32_MAX));
  }
  CHECK_EQ(truncate(entry.path.c_str(), 1L << 30), 0);  // Here it is the file's own length that is wrong.
  entry.check_repair();
  CHECK(peak_memory_kib() - before < 64L * 1024);
}

TEST(an_entry_truncated_while_it_is_read_is_a_miss) {
  const OneEntry entry;
  Host host(entry.dir.store);
  bool truncated = false;
  const Intercept intercept([&](const Call& call) {
    if (!truncated && call.op == Op::kRead && call.is_on(".kiln")) {
      truncated = truncate(entry.path.c_str(), static_cast<off_t>(entry.intact.size() - 1)) == 0;
    }
    return Fault{};
  });
  CHECK(host.build("k"));
  CHECK(truncated);
  CHECK_EQ(host.deserialized, 0);
  CHECK(Host(entry.dir.store).has("k"));
}

TEST(a_slow_process_does_not_remove_the_repair_that_a_peer_made_meanwhile) {
  const OneEntry entry;
  write_file(entry.path, "damaged");
  Host host(entry.dir.store);
  auto& slow_is_removing = shared<Latch>();
  Processes peer([&] {
    slow_is_removing.wait();
    entry.check_repair();
  });
  const Intercept intercept([&](const Call& call) {
    if (call.op == Op::kLock && call.is_on("/usage")) {
      slow_is_removing.count_down();
      peer.join();
    }
    return Fault{};
  });
  CHECK(!host.build("k"));
  CHECK(slow_is_removing.is_open());
}

TEST(something_other_than_a_file_in_the_place_of_an_entry_is_a_miss) {
  const OneEntry entry;
  const char* path = entry.path.c_str();
  const std::function<int()> makers[] = {[&] { return mkfifo(path, 0600); }, [&] { return symlink(path, path); },
                                         [&] { return symlink("nowhere", path); }, [&] { return mkdir(path, 0700); }};
  for (const auto& make : makers) {
    unlink(path);
    CHECK_EQ(make(), 0);
    CHECK(Host(entry.dir.store).build("k"));
  }
}

TEST(an_entry_of_a_newer_format_is_a_miss_and_stays) {
  const OneEntry entry;
  const std::string newer = with_field(with_field(entry.intact, kFormat, 4U), kFormat + 4, ~4U);
  write_file(entry.path, newer);
  Host host(entry.dir.store);
  CHECK(!host.has("k"));
  CHECK(host.build("k"));
  Host(entry.dir.store).put("k");
  CHECK_EQ(host.deserialized, 0);
  CHECK_EQ(host.stats().store_rejections, 0);
  CHECK(read_file(entry.path) == newer);
}

// Each identity's entry is put where each other's belongs, as if all of them hashed alike.
TEST(identities_stay_distinct_when_their_hashes_collide) {
  struct Identity {
    const char* name;
    const char* compat;
    const char* key;
  };
  const Identity identities[] = {{"ab", "c", "de"}, {"a", "bc", "de"}, {"ab", "cd", "e"}, {"ab", "x", "de"},
                                 {"ab", "c", "dx"}, {"ab", "c", "d"},  {"xb", "c", "de"}};
  count_warnings();
  const Scratch dir;
  const auto is_built = [&](const Identity& identity) {
    Host host(dir.store, {identity.name, identity.compat});
    const bool built = host.build(identity.key);
    CHECK_EQ(host.deserialized, built ? 0 : 1);
    return built;
  };
  std::vector<std::string> contents;
  for (const Identity& identity : identities) {
    dir.remove_store();
    CHECK(is_built(identity));
    contents.push_back(read_file(dir.only_entry()));
  }
  for (std::size_t wanted = 0; wanted < contents.size(); ++wanted) {
    dir.remove_store();
    CHECK(is_built(identities[wanted]));
    const std::string path = dir.only_entry();
    for (std::size_t found = 0; found < contents.size(); ++found) {
      write_file(path, contents[found]);
      CHECK_EQ(is_built(identities[wanted]), found != wanted);
    }
  }
}

TEST(a_scan_leaves_the_half_written_file_of_a_live_writer_alone) {
  const Scratch dir;
  auto& half_written = shared<Latch>();
  auto& scanned = shared<Latch>();
  Processes writer([&] {
    Host host(dir.store);
    const Intercept intercept([&, writes = 0](const Call& call) mutable {
      if (call.op == Op::kWrite && call.is_on(".tmp") && ++writes == 2) {
        half_written.count_down();
        scanned.wait();
      }
      return Fault{0, false, 100};
    });
    host.put("k");
    CHECK_EQ(host.stats().store_writes, 1);
  });
  half_written.wait();
  CHECK(!Host(dir.store).has("k"));
  cause_scans(dir);
  CHECK_EQ(kiln_cache_clear(Host(dir.store).cache, KILN_CLEAR_STORES), KILN_OK);
  CHECK_EQ(dir.files(".tmp").size(), 1);
  scanned.count_down();
  writer.join();
  CHECK(Host(dir.store).has("k"));
}

TEST(a_scan_removes_our_long_abandoned_temporary_files_and_nothing_else) {
  const OneEntry entry;
  const std::string stem = entry.path.substr(0, entry.path.rfind('.'));
  const std::string folder = entry.path.substr(0, entry.path.rfind('/'));
  const std::string abandoned = stem + ".0123456789abcdef.tmp";
  const std::string recent = stem + ".fedcba9876543210.tmp";
  const std::string other_folder = entry.dir.store + "/photos";
  CHECK_EQ(mkdir(other_folder.c_str(), 0700), 0);
  const std::string foreign[] = {entry.dir.store + "/README",
                                 entry.dir.store + "/draft.tmp",
                                 folder + "/draft.tmp",
                                 folder + "/notes.kiln",
                                 folder + "/.nfs000001",
                                 folder + "/\xff\xfe",
                                 stem + ".kiln.bak",
                                 stem + ".mine.tmp",
                                 other_folder + entry.path.substr(folder.size())};
  const auto plant = [&](const std::string& path, int minutes) {
    write_file(path, entry.intact);
    set_age(path, minutes);
  };
  plant(abandoned, 70);
  plant(recent, 50);
  for (const std::string& path : foreign) {
    plant(path, 100000);
  }
  set_age(entry.path, 1);

  cause_scans(entry.dir);
  CHECK(!exists(entry.path));
  CHECK(!exists(abandoned));
  CHECK_EQ(kiln_cache_clear(Host(entry.dir.store).cache, KILN_CLEAR_STORES), KILN_OK);
  CHECK(exists(recent));
  for (const std::string& path : foreign) {
    CHECK(read_file(path) == entry.intact);
  }
}
