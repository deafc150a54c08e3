#include <atomic>
#include <functional>
#include <kilncache/forward_cache.hpp>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "../faces/thrown.hpp"
#include "../support/heap.hpp"
#include "../support/threads.hpp"
#include "states.hpp"

using namespace test;

namespace {

/// Its output is the number of the forward call that made it.
struct Module {
  explicit Module(const kiln::Options& options = {}, kiln::Hooks<int> hooks = {}) : last(options, std::move(hooks)) {}

  int operator()(const kiln_tensor_state& x = matrix(), int argument = 0, bool recalc = false) {
    kiln::Key key;
    key.add("weight", weight).add("x", x).add("argument", argument);
    const auto forward = [&] {
      const int call = ++calls;
      during_forward(call);
      return call;
    };
    return *last.get_or_compute(key, forward, recalc);
  }

  kiln_tensor_state weight = matrix();
  std::function<void(int call)> during_forward = [](int) {};
  std::atomic<int> calls{0};
  kiln::ForwardCache<int> last;
};

}  // namespace

TEST(any_change_to_a_parameter_an_input_or_an_argument_recomputes_once) {
  for (const kiln_tensor_state& other : other_states()) {
    Module module;
    CHECK(module() == 1 && module() == 1);
    CHECK(module(other) == 2 && module(other) == 2);
    module.weight = other;
    CHECK(module(other) == 3 && module(other) == 3);
    CHECK(module(other, 7) == 4 && module(other, 7) == 4);
  }
}

TEST(only_the_last_result_is_kept) {
  Module module;
  for (int call = 1; call <= 10; ++call) {
    CHECK_EQ(module(matrix(), call % 2), call);
    CHECK_EQ(module.last.cache().stats().entries, 1);
  }
}

TEST(recalc_reset_and_invalidation_each_recompute_once) {
  Module module;
  CHECK_EQ(module(), 1);
  CHECK(module(matrix(), 0, /*recalc=*/true) == 2 && module() == 2);
  module.last.reset();
  CHECK(module() == 3 && module() == 3);
  on_another_thread(module.last.invalidator());
  CHECK(module() == 4 && module() == 4);
}

TEST(an_invalidation_during_the_computation_is_not_lost) {
  for (const bool recalc : {false, true}) {
    Module module;
    module.during_forward = [&](int call) {
      if (call == 1) {
        on_another_thread(module.last.invalidator());
      }
    };
    CHECK_EQ(module(matrix(), 0, recalc), 1);
    CHECK(module() == 2 && module() == 2);
  }
}

TEST(no_call_after_an_invalidation_gets_a_result_from_before_it) {
  Module module;
  const Threads threads(3, [&](int) {
    for (int round = 0; round < 500; ++round) {
      const int seen = module();
      module.last.invalidator()();
      CHECK(module() != seen);
    }
  });
}

TEST(callers_with_the_same_key_share_one_computation) {
  Module module;
  module.during_forward = [&](int) { await([&] { return module.last.cache().stats().waits == 3; }); };
  const Threads threads(4, [&](int) { CHECK_EQ(module(), 1); });
}

TEST(a_hook_may_outlive_its_module_or_race_with_its_end) {
  for (int round = 0; round < 200; ++round) {
    auto module = std::make_unique<Module>();
    (*module)();
    const kiln::Invalidator hook = module->last.invalidator();
    Threads backward([&] { hook(); });
    module.reset();
    backward.join();
    hook();
  }
  kiln::Invalidator()();
}

TEST(a_result_that_holds_its_own_hook_is_freed_by_it_or_with_the_cache) {
  using Graph = std::shared_ptr<kiln::Invalidator>;
  std::optional<kiln::ForwardCache<Graph>> last(std::in_place);
  const auto compute = [&] {
    return std::weak_ptr(*last->get_or_compute("x", [&] { return Graph(new auto(last->invalidator())); }));
  };
  std::weak_ptr<kiln::Invalidator> graph = compute();
  const kiln::Invalidator* const hook = graph.lock().get();
  (*hook)();
  CHECK(graph.expired());
  graph = compute();
  last.reset();
  CHECK(graph.expired());
}

TEST(a_module_that_changes_its_own_state_recomputes) {
  Module module;
  module.during_forward = [&](int call) { module.weight.version += call <= 2 ? 1 : 0; };
  CHECK(module() == 1 && module() == 2 && module() == 3 && module() == 3);
}

TEST(a_tensor_without_a_version_is_never_cached) {
  Module module;
  CHECK(module(without_version()) == 1 && module(without_version()) == 2);
  CHECK_EQ(module.last.cache().stats().entries, 0);
}

TEST(an_exception_reaches_the_caller_and_is_not_cached) {
  Module module;
  module.during_forward = [](int) { throw std::domain_error("singular"); };
  CHECK_CONTAINS(thrown_by<std::domain_error>([&] { module(); }).what(), "singular");
  module.during_forward = [](int) {};
  CHECK(module() == 2 && module() == 2);
}

TEST(a_move_takes_the_result_and_its_hooks_along) {
  Module first;
  Module second;
  first(matrix(), 1);
  first();
  const kiln::Invalidator hook = first.last.invalidator();
  second.last = std::move(first.last);
  CHECK_EQ(second(), 2);
  hook();
  CHECK_EQ(second(), 1);
  CHECK_EQ(thrown_by<kiln::Error>([&] { first(); }).status(), KILN_INVALID_ARGUMENT);
  first.last.reset();
}

TEST(a_miss_names_the_part_of_the_state_that_changed) {
  Module module;
  std::string detail;
  module.last.cache().on_event([&](const kiln::Event& event) { detail = event.detail; });
  module();
  ++module.weight.version;
  module();
  CHECK_CONTAINS(detail, "weight.version: ");
}

TEST(verify_mode_reports_a_result_that_changed_under_the_same_key) {
  kiln::Options options;
  options.mode = KILN_MODE_VERIFY;
  kiln::Hooks<int> hooks;
  hooks.equal = std::equal_to<>();
  Module module(options, hooks);
  CHECK(module() == 1 && module() == 2);
  CHECK_EQ(module.last.cache().stats().verify_mismatches, 1);
}

TEST(a_hit_allocates_nothing) {
  kiln::ForwardCache<int> last;
  kiln::Key key;
  const std::vector<kiln_tensor_state> parameters(100, matrix());
  const auto call = [&] { last.get_or_compute(key.reset().add("parameters", parameters), [] { return 1; }); };
  call();
  call();
  const std::size_t before = allocations();
  call();
  CHECK_EQ(allocations(), before);
  CHECK_EQ(last.cache().stats().hits, 2);
}
