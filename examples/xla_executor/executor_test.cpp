// What the demo cannot show, since it needs a broken executable, a broken key or a changed program.
#include "executor.hpp"

#include <cstdlib>
#include <string_view>

#include "../../cpp_tests/support/harness.hpp"
#include "model.hpp"
#include "scratch.hpp"

using namespace demo;

namespace {

/// Takes the same arguments as the model, and computes something else.
std::string with_another_activation(std::string program) {
  constexpr std::string_view kTanh = "stablehlo.tanh";
  return program.replace(program.find(kTanh), kTanh.size(), "stablehlo.abs");
}

/// Asks for the model twice and then for its variant, as a team's CI would under KILN_MODE=verify.
template <class KeyOf>
kiln_stats verify_with(KeyOf key_of) {
  setenv("KILN_MODE", "verify", 1);
  const pjrt::Client client(PLUGIN);
  kiln::Cache<pjrt::Executable> cache = make_cache(client, {});
  const std::string model = model::stablehlo(1);
  for (const std::string& program : {model, model, with_another_activation(model)}) {
    cache.get_or_create(key_of(program, model::inputs(1)), [&] { return client.compile(program); });
  }
  return cache.stats();
}

}  // namespace

TEST(a_stored_executable_that_loads_but_fails_is_replaced) {
  const pjrt::Client client(PLUGIN);
  const ScratchDirectory store;
  const std::string program = model::stablehlo(1);
  const Tensors inputs = model::inputs(1);
  // This one is intact, and refuses the inputs for their shape.
  make_cache(client, store.path()).put(make_key(program, inputs), client.compile(model::stablehlo(8)));

  Executor first(client, Caching::kOn, store.path());
  CHECK(all_close(first.run(program, inputs), model::evaluate(inputs)));
  CHECK_EQ(first.stats().store_rejections, 1);
  CHECK_EQ(first.compiles().at(program), 1);

  Executor restarted(client, Caching::kOn, store.path());
  CHECK(all_close(restarted.run(program, inputs), model::evaluate(inputs)));
  CHECK(restarted.compiles().empty());
}

TEST(a_changed_batch_size_is_explained_after_a_restart) {
  const pjrt::Client client(PLUGIN);
  const ScratchDirectory store;
  Executor(client, Caching::kOn, store.path()).run(model::stablehlo(8), model::inputs(8));

  Executor restarted(client, Caching::kOn, store.path());
  restarted.run(model::stablehlo(32), model::inputs(32));
  CHECK_EQ(restarted.explanations().size(), 1);
  CHECK_CONTAINS(restarted.explanations()[0], "args[0].shape: [8,32] -> [32,32]; program: ");
}

TEST(verify_mode_catches_a_key_without_the_program) {
  const kiln_stats stats = verify_with([](const Program& /*program*/, const Tensors& inputs) {
    kiln::Key key;
    key.add("shape", inputs.at(0).dims);
    return key;
  });
  CHECK_EQ(stats.verified, 2);
  CHECK_EQ(stats.verify_mismatches, 1);
}

TEST(verify_mode_finds_no_fault_with_the_whole_key) {
  const kiln_stats stats = verify_with(make_key);
  CHECK_EQ(stats.verified, 1);
  CHECK_EQ(stats.verify_mismatches, 0);
}

TEST(verify_mode_checks_a_stored_executable_too) {
  const pjrt::Client client(PLUGIN);
  const ScratchDirectory store;
  Executor(client, Caching::kOn, store.path()).run(model::stablehlo(1), model::inputs(1));

  setenv("KILN_MODE", "verify", 1);
  Executor restarted(client, Caching::kOn, store.path());
  restarted.run(model::stablehlo(1), model::inputs(1));
  CHECK_EQ(restarted.stats().verified, 1);
  CHECK_EQ(restarted.stats().verify_mismatches, 0);
}
