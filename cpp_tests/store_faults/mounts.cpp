// Network file systems, containers, permissions and several users.
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <set>

#include "host.hpp"

using namespace test;

namespace {

/// Everything about the store that a reader could change, but for access times, which are the kernel's doing.
std::string snapshot(const Scratch& dir) {
  std::vector<std::string> paths = dir.files();
  paths.push_back(dir.store);
  std::string text;
  for (const std::string& path : paths) {
    const struct stat s = status_of(path);
    text += path;
    for (const long field : {s.st_size, s.st_mtim.tv_sec, s.st_mtim.tv_nsec, s.st_ctim.tv_sec, s.st_ctim.tv_nsec}) {
      text += ' ' + std::to_string(field);
    }
    text += '\n';
  }
  return text;
}

Fault forbid_changes(const Call& call) {
  if (call.changes_the_disk() || call.op == Op::kLock) {
    fail(__FILE__, __LINE__, std::string(call.function) + " on " + call.file());
  }
  return {};
}

void check_carries_on_in_memory(const std::string& location) {
  const int& warnings = count_warnings();
  Host host(location);
  for (int key = 0; key < 5; ++key) {
    CHECK(host.build(numbered(key)));
    CHECK(!host.build(numbered(key)));
  }
  CHECK_EQ(host.stats().store_writes, 0);
  CHECK_EQ(warnings, 1);
}

}  // namespace

TEST(a_rename_that_reports_failure_after_it_took_effect_loses_nothing) {
  count_warnings();
  // A retransmitted rename finds its source gone, or its target there.
  for (const int error : {ENOENT, EEXIST, EIO, ESTALE}) {
    const Scratch dir;
    for (const std::uint32_t flags : {0U, KILN_REQUEST_REFRESH}) {
      int lies = 0;
      {
        const Intercept intercept([&](const Call& call) {
          lies += call.op == Op::kRename ? 1 : 0;
          return Fault{call.op == Op::kRename ? error : 0, true};
        });
        Host host(dir.store);
        host.request.flags = flags;
        CHECK(host.build("k"));
      }
      CHECK(lies > 0);
      CHECK(Host(dir.store).has("k"));
      CHECK(dir.files(".tmp").empty());
    }
  }
}

TEST(a_file_system_without_renameat2_or_hard_links_still_stores) {
  for (const bool has_links : {true, false}) {
    const Scratch dir;
    int refused = 0;
    const Intercept intercept([&](const Call& call) {
      if (call.function == "renameat2") {
        ++refused;
        return Fault{EINVAL};
      }
      return Fault{call.function == "linkat" && !has_links ? EPERM : 0};
    });
    CHECK(Host(dir.store).build("k"));
    CHECK_EQ(refused == 0, IS_POSIX == 1);  // That back end never asks.
    CHECK(Host(dir.store).has("k"));
    CHECK(dir.files(".tmp").empty());
  }
}

TEST(a_mount_without_any_rename_stores_and_refreshes) {
  for (const std::uint64_t flags : {0U, KILN_STORE_SHARED}) {
    const Scratch dir;
    Settings settings;
    settings.flags = flags;
    const Intercept intercept([](const Call& call) { return Fault{call.op == Op::kRename ? ENOSYS : 0}; });
    Host host(dir.store, settings);
    CHECK(host.build("first") && host.build("second"));
    host.value_size = settings.value_size = 999;
    host.request.flags = KILN_REQUEST_REFRESH;
    CHECK(host.build("first"));
    CHECK(Host(dir.store, settings).has("first") && Host(dir.store).has("second"));
    CHECK_EQ(host.stats().store_errors, 0);
    CHECK(dir.files(".tmp").empty());
  }
}

TEST(a_mount_that_answers_a_touch_with_estale_stores_and_loads) {
  const Scratch dir;
  int touches = 0;
  const Intercept intercept([&](const Call& call) {
    touches += call.function == "futimens" ? 1 : 0;
    return Fault{call.function == "futimens" ? ESTALE : 0};
  });
  CHECK(Host(dir.store).build("k"));
  Host reader(dir.store);
  CHECK(!reader.build("k"));
  CHECK(touches >= 2);
  CHECK_EQ(reader.stats().store_errors, 0);
}

TEST(nfs_clients_that_remember_absent_names_build_once_between_them) {
  const Scratch dir;
  Host(dir.store).put("before");
  auto& others_wait = shared<Latch>(3);
  auto& builds = shared<Counter>();
  Processes(4, [&](int /*index*/) {
    // As nfs(5) has it for lookupcache=all: a name stays absent until its directory is opened, or this client makes it.
    std::set<std::filesystem::path> absent;
    const Intercept client([&](const Call& call) {
      const std::filesystem::path path = call.path != nullptr ? call.path : "";
      if (call.op == Op::kCreate || call.op == Op::kRename) {
        absent.erase(path);
        absent.erase(path.parent_path());
        return Fault{};
      }
      std::filesystem::path prefix;
      for (const auto& name : path) {
        prefix /= name;
        if (absent.count(prefix) != 0 || !exists(prefix)) {
          absent.insert(prefix);
          return Fault{ENOENT};
        }
      }
      for (auto name = absent.begin(); name != absent.end();) {
        name = call.op != Op::kStat && name->parent_path() == path ? absent.erase(name) : std::next(name);
      }
      return Fault{};
    });
    Host host(dir.store);
    announce_wait(host, others_wait);
    host.build("k", [&] {
      ++builds;
      others_wait.wait();
    });
  }).join();
  CHECK_EQ(builds.load(), 1);
}

TEST(an_entry_that_is_listed_but_cannot_be_opened_is_built_without_a_wait_and_kept) {
  count_warnings();
  const Scratch dir;
  Host(dir.store).put("k");
  const ino_t inode = status_of(dir.only_entry()).st_ino;
  for (const int error : {ENOENT, ESTALE, EACCES}) {
    int refused = 0;
    const Intercept intercept([&](const Call& call) {
      const bool fails = call.op == Op::kOpen && call.is_on(".kiln");
      refused += fails ? 1 : 0;
      return Fault{fails ? error : 0};
    });
    CHECK(Host(dir.store).build("k"));
    CHECK(refused > 0 && refused < 20);
    CHECK_EQ(status_of(dir.only_entry()).st_ino, inode);
  }
  CHECK(Host(dir.store).has("k"));
}

TEST(a_writer_never_reads_back_its_own_output) {
  const Scratch dir;
  int renames = 0;
  const Intercept intercept([&](const Call& call) {
    renames += call.op == Op::kRename && call.is_on(".kiln") ? 1 : 0;
    CHECK(call.op != Op::kRead || !(call.is_on(".kiln") || call.is_on(".tmp")));
    return Fault{};
  });
  Host host(dir.store);
  CHECK(host.build("built"));
  host.put("put");
  CHECK(host.has("built") && host.has("put"));
  CHECK_EQ(renames, 2);
  CHECK_EQ(host.deserialized, 0);
}

TEST(only_a_refresh_replaces_a_valid_entry) {
  const Scratch dir;
  Settings longer;
  longer.value_size = 999;
  Host late(dir.store, longer);
  bool overtaken = false;
  {
    // At the last moment: after the writer has seen that there is no entry.
    const Intercept intercept([&](const Call& call) {
      if (!overtaken && call.op == Op::kWrite && call.is_on(".tmp")) {
        overtaken = true;
        Processes([&] { Host(dir.store).put("k"); }).join();
      }
      return Fault{};
    });
    CHECK(late.build("k"));
  }
  CHECK(overtaken);
  Host(dir.store, longer).put("k");
  CHECK(Host(dir.store).has("k"));

  late.request.flags = KILN_REQUEST_REFRESH;
  CHECK(late.build("k"));
  CHECK(Host(dir.store, longer).has("k"));
  CHECK(dir.files(".tmp").empty());
}

TEST(sixty_four_processes_open_a_directory_that_does_not_exist_yet) {
  const Scratch dir;
  auto& start = shared<Latch>(64);
  auto& builds = shared<Counter>();
  Processes(64, [&](int index) {
    start.arrive_and_wait();
    Host host(dir.store + "/a/b");
    host.build("k", [&] { ++builds; });
    CHECK(host.build(numbered(index)));
    CHECK_EQ(host.stats().store_errors, 0);
  }).join();
  CHECK_EQ(builds.load(), 1);
  CHECK_EQ(dir.entries().size(), 65);
}

TEST(two_containers_with_one_pid_share_no_temporary_file_and_no_claim) {
  const Scratch dir;
  Host(dir.store).put("before the fork");  // Whatever makes names unique is set up by now, and is inherited.
  auto& both_writing = shared<Latch>(2);
  auto& both_looked = shared<Latch>(2);
  auto& one_waits = shared<Latch>();
  auto& builds = shared<Counter>();
  Processes(2, [&](int /*index*/) {
    pretend_to_be_pid_1();
    Host host(dir.store);
    {
      const Intercept intercept([&, writes = 0](const Call& call) mutable {
        if (call.op == Op::kWrite && call.is_on(".tmp") && ++writes == 1) {
          both_writing.arrive_and_wait();
          CHECK_EQ(dir.files(".tmp").size(), 2);
          both_looked.arrive_and_wait();
        }
        return Fault{};
      });
      host.put("put");
    }
    announce_wait(host, one_waits);
    host.build("built", [&] {
      CHECK_EQ(++builds, 1);
      one_waits.wait();
    });
    CHECK_EQ(host.stats().store_errors, 0);
  }).join();
  CHECK(both_looked.is_open());
  CHECK(Host(dir.store).has("put"));
}

TEST(without_a_home_the_cache_carries_on_in_memory_with_one_warning) {
  Processes([] {
    drop_privileges();
    CHECK_EQ(clearenv(), 0);
    const Intercept intercept(forbid_changes);
    check_carries_on_in_memory("");
  }).join();
}

TEST(without_permission_the_cache_carries_on_in_memory_with_one_warning) {
  const Scratch dir;
  for (const mode_t mode : {0555, 0000}) {
    CHECK_EQ(mkdir(dir.store.c_str(), mode), 0);
    for (const char* below : {"", "/not yet made"}) {
      Processes([&] {
        drop_privileges();
        check_carries_on_in_memory(dir.store + below);
      }).join();
    }
    CHECK_EQ(rmdir(dir.store.c_str()), 0);
  }
}

TEST(on_a_read_only_mount_the_cache_loads_and_carries_on_in_memory_with_one_warning) {
  const Scratch dir;
  Host(dir.store).put("k");
  const Intercept read_only([](const Call& call) {
    const bool opens_to_write = call.op == Op::kOpen && (call.is_on("/claims") || call.is_on("/usage"));
    return Fault{call.changes_the_disk() || opens_to_write ? EROFS : 0};
  });
  check_carries_on_in_memory(dir.store);
  CHECK(Host(dir.store).has("k"));
}

TEST(a_read_only_store_is_not_changed_by_so_much_as_an_mtime) {
  count_warnings();
  const Scratch dir;
  Settings read_only;
  read_only.flags = KILN_STORE_READ_ONLY;
  read_only.max_entries = 1;
  CHECK(Host(dir.store, read_only).build("k"));
  CHECK(!exists(dir.store));

  Host(dir.store).put("damaged");
  const std::string damaged = dir.only_entry();
  write_file(damaged, "KILN");
  write_file(damaged.substr(0, damaged.rfind('.')) + ".0123456789abcdef.tmp", "abandoned");
  Host(dir.store).put("k");
  Host(dir.store).put("rejected");
  unlink((dir.store + "/claims").c_str());
  CHECK_EQ(unlink((dir.store + "/usage").c_str()), 0);
  for (const std::string& path : dir.files()) {
    set_age(path, 100000);
  }
  const std::string before = snapshot(dir);
  {
    const Intercept intercept(forbid_changes);
    Host host(dir.store, read_only);
    CHECK(host.has("k"));
    CHECK(host.build("damaged"));
    CHECK(host.build("new"));
    host.put("put");
    kiln_ref ref = {};
    CHECK_EQ(kiln_cache_get(host.cache, "rejected", 8, nullptr, &ref), KILN_OK);
    CHECK_EQ(kiln_cache_reject(host.cache, &ref), KILN_OK);
    kiln_ref_release(&ref);
    host.request.flags = KILN_REQUEST_REFRESH;
    CHECK(host.build("k"));
    CHECK_EQ(kiln_cache_erase(host.cache, "k", 1, nullptr), KILN_OK);
    CHECK_EQ(kiln_cache_clear(host.cache, KILN_CLEAR_MEMORY | KILN_CLEAR_STORES), KILN_OK);
  }
  CHECK_EQ(snapshot(dir), before);
}

TEST(two_users_share_a_group_writable_store_whatever_their_umask) {
  const Scratch dir;
  dir.open_to_group(unprivileged_group());
  Settings settings;
  settings.flags = KILN_STORE_SHARED;
  settings.max_entries = 100;
  const auto as_user = [&](int user, const std::function<void(Host&)>& body) {
    Processes([&] {
      drop_privileges(user);
      umask(0077);
      Host host(dir.store, settings);
      body(host);
      CHECK_EQ(host.stats().store_errors, 0);
    }).join();
  };
  as_user(0, [](Host& host) {
    for (int key = 0; key < 100; ++key) {
      CHECK(host.build(numbered(key)));
    }
  });
  for (const std::string& path : dir.files()) {
    const mode_t mode = status_of(path).st_mode;
    CHECK_EQ(mode & 07777, S_ISDIR(mode) ? 02770 : 0660);
    set_age(path, 1000);
  }
  as_user(1, [&](Host& host) {
    for (int key = 0; key < 20; ++key) {
      CHECK(host.has(numbered(key)));
    }
    for (int key = 100; key < 160; ++key) {
      CHECK(host.build(numbered(key)));
    }
    CHECK(dir.entries().size() <= settings.max_entries);
    host.request.flags = KILN_REQUEST_REFRESH;
    CHECK(host.build(numbered(0)));
  });
  as_user(0, [](Host& host) {
    CHECK(host.has(numbered(159)));
    for (int key = 0; key < 20; ++key) {
      CHECK(host.has(numbered(key)));  // The other user's loads counted as uses.
    }
    CHECK_EQ(kiln_cache_clear(host.cache, KILN_CLEAR_STORES), KILN_OK);
  });
  CHECK(dir.entries().empty());
}

TEST(a_users_own_file_named_usage_is_left_alone_and_the_budget_still_holds) {
  Settings settings;
  settings.max_entries = 5;
  for (const std::string& content : {std::string("How to use this folder\n"), std::string("8 bytes\n"),
                                     std::string(100, '\0'), std::string(4136, 'x'), std::string(9000, '\0')}) {
    const Scratch dir;
    CHECK_EQ(mkdir(dir.store.c_str(), 0700), 0);
    write_file(dir.store + "/usage", content);
    Host host(dir.store, settings);
    for (int key = 0; key < 10; ++key) {
      host.put(numbered(key));
    }
    CHECK_EQ(host.stats().store_writes, 10);
    CHECK(dir.entries().size() <= settings.max_entries);
    CHECK(read_file(dir.store + "/usage") == content);
  }
  const Scratch dir;
  std::filesystem::create_directories(dir.store + "/usage");
  Host(dir.store).put("k");
  CHECK(Host(dir.store).has("k"));
}

TEST(a_copied_or_moved_store_hits) {
  const Scratch dir;
  Host(dir.store).put("k");
  const std::string copied = dir.path + "/copied";
  const std::string moved = dir.path + "/moved";
  std::filesystem::copy(dir.store, copied, std::filesystem::copy_options::recursive);
  std::filesystem::rename(dir.store, moved);
  for (const std::string& location : {copied, moved}) {
    CHECK(!Host(location).build("k"));
    CHECK(Host(location).build("new"));
    CHECK(Host(location).has("new"));
  }
}

TEST(a_store_that_is_deleted_under_a_running_process_comes_back) {
  const Scratch dir;
  Host host(dir.store);
  CHECK(host.build("before"));
  CHECK(host.build("during", [&] { dir.remove_store(); }));
  dir.remove_store();
  CHECK(host.build("after"));
  CHECK(Host(dir.store).has("after"));
}
