// Several users on one directory, none of whom passes KILN_STORE_SHARED. Run as anybody but root, all are that user.
#include <unistd.h>

#include <utility>

#include "host.hpp"

using namespace test;

namespace {

constexpr int kSelf = -1;
constexpr int kKeysEach = 40;

/// The user loads what the turns before stored, and stores as much again.
void take_turn(int turn, int user, const std::string& location) {
  Processes([&] {
    if (user != kSelf) {
      drop_privileges(user);
    }
    umask(0077);
    Host host(location);
    for (int key = 0; key < (turn + 1) * kKeysEach; ++key) {
      CHECK_EQ(host.build(numbered(key)), key >= turn * kKeysEach);
    }
    CHECK_EQ(host.stats().store_writes, kKeysEach);
    CHECK_EQ(host.stats().store_errors, 0);
  }).join();
}

void check_modes(const Scratch& dir, mode_t directories, mode_t files) {
  for (const std::string& path : dir.files()) {
    const mode_t mode = status_of(path).st_mode;
    CHECK_EQ(mode & 07777, S_ISDIR(mode) ? directories : files);
  }
}

void make_store(const Scratch& dir, mode_t mode) {
  CHECK_EQ(mkdir(dir.store.c_str(), 0700), 0);
  CHECK_EQ(chown(dir.store.c_str(), geteuid(), unprivileged_group()), 0);
  CHECK_EQ(chmod(dir.store.c_str(), mode), 0);
}

}  // namespace

TEST(after_a_run_as_root_the_directorys_owner_still_loads_and_stores) {
  for (const char* below : {"", "/made/by root"}) {
    const Scratch dir;
    dir.open_to_group(unprivileged_group());
    Processes([&] {
      drop_privileges();
      CHECK_EQ(mkdir(dir.store.c_str(), 0700), 0);
    }).join();
    take_turn(0, kSelf, dir.store + below);
    take_turn(1, 0, dir.store + below);
    check_modes(dir, 0700, 0600);
  }
}

TEST(in_a_group_writable_directory_the_first_user_locks_nobody_out) {
  const Scratch dir;
  make_store(dir, 0775);
  take_turn(0, kSelf, dir.store);  // Root's own group is another.
  take_turn(1, 0, dir.store);
  take_turn(2, 1, dir.store);
  check_modes(dir, 02770, 0660);
}

TEST(a_store_that_is_made_in_a_groups_own_directory_is_the_groups) {
  const Scratch dir;
  make_store(dir, 02770);
  take_turn(0, 0, dir.store + "/new");
  take_turn(1, 1, dir.store + "/new");
}

TEST(a_new_store_in_a_directory_that_its_group_can_write_follows_the_umask_and_is_closed_to_others) {
  const std::pair<mode_t, mode_t> cases[] = {{0, 02770}, {002, 02770}, {022, 02750}, {027, 02750}, {077, 0700}};
  for (const mode_t around : {0775U, 0777U}) {
    for (const auto& each : cases) {
      const Scratch dir;
      make_store(dir, around);
      const std::string location = dir.store + "/new/store";
      const mode_t mask = each.first;
      const mode_t expected = each.second;
      const auto build = [&](int user, bool builds) {
        Processes([&] {
          drop_privileges(user);
          umask(mask);
          CHECK_EQ(Host(location).build(numbered(0)), builds);
        }).join();
      };
      build(0, true);
      check_modes(dir, expected, expected & 0666);
      if (expected != 0700) {
        build(1, false);
      }
    }
  }
}

TEST(a_directory_that_all_may_write_is_shared_unless_it_is_sticky) {
  const Scratch open;
  make_store(open, 0777);
  take_turn(0, 0, open.store);
  check_modes(open, 02777, 0666);

  const Scratch like_tmp;
  make_store(like_tmp, 01777);
  take_turn(0, 0, like_tmp.store);
  check_modes(like_tmp, 0700, 0600);
}
