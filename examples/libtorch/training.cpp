// Trains a model with and without the forward cache, and tries the ways in which (address, version) is fooled. It is
// all one file because libtorch's headers are slow to compile.
#include <torch/optim/adam.h>
#include <torch/optim/sgd.h>
#include <torch/utils.h>

#include <cstdio>
#include <optional>
#include <tuple>
#include <vector>

#include "cached_forward.hpp"

// libtorch has macros of these names too.
#undef CHECK
#undef CHECK_EQ
#include "../../cpp_tests/support/harness.hpp"
#include "../../cpp_tests/support/threads.hpp"

namespace {

class Model {
 public:
  explicit Model(std::uint32_t mode = KILN_MODE_ON) : cached_({.name = "model", .mode = mode}) {
    torch::manual_seed(1);
    hidden = torch::randn({4, 8}, torch::requires_grad());
    out = torch::randn({8, 1}, torch::requires_grad());
  }

  at::Tensor forward(const at::Tensor& x) {
    ++forward_calls;
    return x.matmul(hidden).tanh().matmul(out) * scale + shift;
  }

  at::Tensor operator()(const at::Tensor& x) {
    return cached_({hidden, out, scale, x}, std::tie(shift), [&] { return forward(x); });
  }

  [[nodiscard]] kiln_stats stats() const { return cached_.stats(); }

  at::Tensor hidden;
  at::Tensor out;
  at::Tensor scale = torch::ones({1});
  double shift = 0;
  int forward_calls = 0;

 private:
  example::CachedForward cached_;
};

constexpr int kSteps = 20;

struct Run {
  std::vector<double> losses;
  std::vector<at::Tensor> gradients;
  int forward_calls = 0;
};

/// As in a refinement, each term of the loss asks the model for its output. The second term may be only reported.
Run train(at::Tensor (Model::*predict)(const at::Tensor&), bool trains_both_terms) {
  torch::set_default_dtype(c10::scalarTypeToTypeMeta(torch::kDouble));
  Model model;
  const at::Tensor x = torch::randn({16, 4});
  const at::Tensor target = x.sum(1, /*keepdim=*/true).sin();
  const auto fit = [&] { return ((model.*predict)(x)-target).square().mean(); };
  const auto restraint = [&] { return (model.*predict)(x).abs().mean() * 0.1; };

  torch::optim::Adam optimizer({model.hidden, model.out}, torch::optim::AdamOptions(0.05));
  Run run;
  for (int step = 0; step < kSteps; ++step) {
    optimizer.zero_grad();
    const at::Tensor loss = fit() + (trains_both_terms ? restraint() : restraint().detach());
    loss.backward();
    run.losses.push_back(loss.item<double>());
    run.gradients.push_back(torch::cat({model.hidden.grad().flatten(), model.out.grad().flatten()}));
    {
      // Leaves a result in the cache that the optimizer makes stale.
      const torch::NoGradGuard no_grad;
      run.losses.push_back(fit().item<double>());
      optimizer.step();
      run.losses.push_back(fit().item<double>());
    }
  }
  run.forward_calls = model.forward_calls;
  return run;
}

void compare_runs(bool trains_both_terms, double tolerance) {
  const Run plain = train(&Model::forward, trains_both_terms);
  const Run cached = train(&Model::operator(), trains_both_terms);
  std::printf("loss %.6f -> %.6f, with %d forward calls in place of %d\n", cached.losses.front(), cached.losses.back(),
              cached.forward_calls, plain.forward_calls);
  CHECK(torch::tensor(cached.losses).allclose(torch::tensor(plain.losses), 0, tolerance));
  CHECK(torch::stack(cached.gradients).allclose(torch::stack(plain.gradients), 0, tolerance));
  CHECK(cached.losses.back() < cached.losses.front() / 2);
  CHECK_EQ(plain.forward_calls, 4 * kSteps);
  CHECK_EQ(cached.forward_calls, 3 * kSteps);
}

}  // namespace

TEST(losses_and_gradients_equal_those_of_an_uncached_run_with_fewer_forward_calls) {
  compare_runs(/*trains_both_terms=*/false, /*tolerance=*/0);
}

// Their gradients are summed at the shared output rather than at the parameters, which rounds differently.
TEST(two_terms_that_share_an_output_train_as_they_do_uncached) {
  compare_runs(/*trains_both_terms=*/true, /*tolerance=*/1e-12);
}

TEST(a_backward_on_another_thread_invalidates_so_gradients_accumulate) {
  Model model;
  const at::Tensor x = torch::randn({4, 4});
  test::on_another_thread([loss = model(x).sum()] { loss.backward(); });
  const at::Tensor once = model.out.grad().clone();
  model(x).sum().backward();
  CHECK(model.out.grad().equal(once * 2));
}

TEST(a_backward_after_the_end_of_the_module_is_harmless) {
  std::optional<Model> model(std::in_place);
  const at::Tensor out = model->out;
  const at::Tensor y = (*model)(torch::randn({4, 4}));
  model.reset();
  y.sum().backward();
  CHECK(out.grad().defined());
}

TEST(a_written_buffer_or_input_and_a_frozen_parameter_miss) {
  Model model;
  const at::Tensor x = torch::randn({4, 4});
  CHECK(model(x).is_same(model(x)));
  model.scale.mul_(2);
  model(x);
  x[0].zero_();
  model(x);
  model.out.requires_grad_(false);
  model(x);
  CHECK_EQ(model.forward_calls, 4);
}

TEST(a_recycled_address_misses) {
  example::CachedForward cached;
  float memory = 0;
  for (int round = 1; round <= 100; ++round) {
    memory = static_cast<float>(round);
    const at::Tensor x = torch::from_blob(&memory, {1});
    CHECK(x.data_ptr() == &memory && x._version() == 0);
    CHECK_EQ(cached(x, [&] { return x * 2; }).item<float>(), 2 * round);
  }
  CHECK_EQ(cached.stats().hits, 0);
}

TEST(another_view_misses) {
  const at::Tensor x = torch::randn({4, 4}, torch::kComplexFloat);
  const kiln_tensor_state state = example::state_of(x);
  const kiln::Fingerprint fingerprint(&state, 1);
  CHECK(fingerprint.matches(&state, 1));
  example::CachedForward cached;
  for (const at::Tensor& view : {x.t(), x.slice(0, 0, 2), x.view(torch::kDouble), x.conj(), x._neg_view()}) {
    CHECK(view.data_ptr() == x.data_ptr() && view._version() == x._version());
    const kiln_tensor_state other = example::state_of(view);
    CHECK(!fingerprint.matches(&other, 1));
    cached(x, [&] { return x.clone(); });
    CHECK(cached(view, [&] { return view.clone(); }).equal(view));
  }
  CHECK_EQ(cached.stats().hits, 0);
}

TEST(another_leaf_on_the_same_data_gets_its_own_gradient) {
  Model model;
  const at::Tensor x = torch::randn({4, 4}, torch::requires_grad());
  const at::Tensor twin = x.detach().requires_grad_();
  model(x);
  model(twin).sum().backward();
  CHECK(twin.grad().defined() && !x.grad().defined());
}

TEST(another_grad_mode_misses) {
  Model model;
  const at::Tensor x = torch::randn({4, 4});
  {
    const c10::InferenceMode inference;
    CHECK(model(x).is_inference());
  }
  {
    const torch::NoGradGuard no_grad;
    CHECK(!model(x).is_inference() && !model(x).requires_grad());
  }
  CHECK(model(x).requires_grad());
  CHECK_EQ(model.forward_calls, 3);
}

TEST(an_inference_tensor_is_never_cached) {
  Model model;
  const c10::InferenceMode inference;
  const at::Tensor x = torch::randn({4, 4});
  model(x);
  x.zero_();
  CHECK_EQ(model(x).abs().sum().item<float>(), 0);
  model(x);
  CHECK_EQ(model.forward_calls, 3);
  CHECK_EQ(model.stats().entries, 0);
}

TEST(a_write_through_data_or_to_the_output_and_a_changed_attribute_miss) {
  Model model;
  const at::Tensor x = torch::randn({4, 4});
  model(x);
  model.out.data().mul_(2);
  CHECK(model(x).equal(model.forward(x)));
  model(x).data().zero_();
  CHECK(model(x).equal(model.forward(x)));
  model.shift = 1;
  CHECK(model(x).equal(model.forward(x)));
  CHECK(model(x).is_same(model(x)));
}

TEST(a_step_of_libtorchs_sgd_leaves_the_version_alone_and_misses) {
  Model model;
  const at::Tensor x = torch::randn({4, 4});
  model(x).sum().backward();
  const at::Tensor before = model(x);
  const auto version = model.out._version();
  torch::optim::SGD({model.out}, torch::optim::SGDOptions(0.1)).step();
  CHECK_EQ(model.out._version(), version);
  CHECK(!model(x).equal(before) && model(x).equal(model.forward(x)));
}

TEST(a_forward_that_draws_random_numbers_or_updates_running_statistics_is_not_kept) {
  example::CachedForward cached;
  const at::Tensor x = torch::randn({8, 4});
  const auto drop = [&] { return at::dropout(x, 0.5, /*train=*/true); };
  CHECK(!cached(x, drop).equal(cached(x, drop)));

  const at::Tensor mean = torch::zeros({4});
  const at::Tensor variance = torch::ones({4});
  const auto normalize = [&] { return at::batch_norm(x, {}, {}, mean, variance, /*training=*/true, 1, 1e-5, false); };
  for (int round = 0; round < 2; ++round) {
    mean.data().zero_();
    variance.data().fill_(1);
    cached({x, mean, variance}, normalize);
    CHECK(mean.allclose(x.mean(0)));
  }
}

TEST(verify_mode_catches_a_value_that_the_key_lacks) {
  example::CachedForward cached({.mode = KILN_MODE_VERIFY});
  const at::Tensor x = torch::ones({1});
  for (const int factor : {1, 1, 2}) {
    CHECK_EQ(cached(x, [&] { return x * factor; }).item<float>(), factor);
    CHECK_EQ(cached.stats().verify_mismatches, factor - 1);
  }
}
