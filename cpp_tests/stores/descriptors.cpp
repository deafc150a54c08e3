// The host's descriptors and signals are the host's.
#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "host.hpp"

using namespace test;

namespace {

void cause_a_warning() {
  Host host;
  host.on_serialize = [](std::string_view) { return false; };
  host.build("unserializable", "value");
  CHECK_EQ(host.stats().store_errors, 1);
}

bool is_open(int descriptor) { return fcntl(descriptor, F_GETFD) != -1; }

}  // namespace

TEST(a_warning_to_a_broken_pipe_does_not_kill_the_host) {
  const Sandbox sandbox;
  const auto child = [] {
    int ends[2];
    CHECK(std::signal(SIGPIPE, SIG_DFL) != SIG_ERR && pipe(ends) == 0);
    CHECK(dup2(ends[1], STDERR_FILENO) == STDERR_FILENO && close(ends[0]) == 0);
    cause_a_warning();
    sigset_t signals;
    CHECK(pthread_sigmask(SIG_BLOCK, nullptr, &signals) == 0 && sigismember(&signals, SIGPIPE) == 0);

    // One that the host has blocked and not yet taken stays.
    CHECK(sigaddset(&signals, SIGPIPE) == 0 && pthread_sigmask(SIG_BLOCK, &signals, nullptr) == 0);
    CHECK_EQ(raise(SIGPIPE), 0);
    cause_a_warning();
    CHECK(sigpending(&signals) == 0 && sigismember(&signals, SIGPIPE) == 1);
  };
  CHECK_EQ(in_child_process(child), 0);
}

TEST(no_file_of_ours_takes_the_place_of_a_closed_standard_stream) {
  const Sandbox sandbox;
  const auto child = [] {
    CHECK(close(0) == 0 && close(1) == 0 && close(2) == 0);
    Host host;
    Ticket ticket = host.start("k");
    CHECK(!is_open(0) && !is_open(1) && !is_open(2));
    cause_a_warning();
    ticket.publish("value");
  };
  CHECK_EQ(in_child_process(child), 0);
  CHECK_EQ(Host().get("k"), "value");
  shell("test ! -s store/claims");
}

TEST(a_warning_does_not_go_into_a_file_that_took_the_number_of_stderr) {
  const Sandbox sandbox;
  const auto child = [] {
    CHECK_EQ(close(STDERR_FILENO), 0);
    CHECK_EQ(open("checkpoint", O_CREAT | O_WRONLY | O_CLOEXEC, 0600), STDERR_FILENO);
    cause_a_warning();
  };
  CHECK_EQ(in_child_process(child), 0);
  shell("test -f checkpoint -a ! -s checkpoint");
}

TEST(a_host_that_closes_every_descriptor_loses_none_that_it_opens_afterwards) {
  constexpr int kLast = 63;
  const Sandbox sandbox;
  const auto check_all_open = [] {
    for (int descriptor = 3; descriptor <= kLast; ++descriptor) {
      CHECK(is_open(descriptor));
    }
  };
  const auto child = [&] {
    Host host;
    Ticket ticket = host.start("k");
    for (int descriptor = 3; descriptor <= kLast; ++descriptor) {
      close(descriptor);
      CHECK_EQ(open("mine", O_CREAT | O_RDWR, 0600), descriptor);
    }
    CHECK_EQ(in_child_process(check_all_open), 0);
    CHECK_EQ(host.build("other", "value"), "value");
    ticket.publish("value");
    check_all_open();
    CHECK_EQ(host.stats().store_errors, 0);
  };
  CHECK_EQ(in_child_process(child), 0);
  CHECK_EQ(entries_in("store"), 2);
  shell("test ! -s mine");
}
