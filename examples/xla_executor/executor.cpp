#include "executor.hpp"

#include <sched.h>

#include <cstdlib>
#include <kilncache/async.hpp>
#include <memory>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "inputs.hpp"
#include "signature.hpp"

namespace demo {
namespace {

// XLA's CPU compiler splits loops and sums among the cores that it may use, and among the threads of its pool.
std::string cores() {
  cpu_set_t mask[8] = {};
  sched_getaffinity(0, sizeof mask, mask);
  std::string text = "cores=" + std::to_string(CPU_COUNT_S(sizeof mask, mask));
  for (const std::string name : {"PJRT_NPROC", "NPROC"}) {
    if (const char* const value = std::getenv(name.c_str())) text += ' ' + name + '=' + value;
  }
  return text;
}

// What an executable depends on beside its program. PJRT's platform version will not do: it is just "cpu".
std::string compat(const pjrt::Client& client) {
  const char* const flags = std::getenv("XLA_FLAGS");
  return kiln::compat_library(client.plugin_address()) + ' ' + kiln::compat_cpu() + ' ' + cores() + ' ' +
         (flags ? flags : "");
}

// Two compiles of one program need not give the same bytes, so executables are compared by what they compute.
bool compute_the_same(const pjrt::Client& client, const pjrt::Executable& a, const pjrt::Executable& b) {
  const Tensors inputs = make_inputs(parameter_shapes(client.optimized_hlo(a)));
  return all_close(make_inputs(parameter_shapes(client.optimized_hlo(b))), inputs) &&
         all_close(client.execute(b, inputs), client.execute(a, inputs));
}

}  // namespace

Program::Program(std::string text) : stablehlo(std::move(text)) {
  kiln::Key key;
  const kiln::KeyView digest = key.digest("", stablehlo).view();
  fingerprint.assign(static_cast<const char*>(digest.data), digest.size);
}

const kiln::Key& make_key(const Program& program, const Tensors& inputs) {
  thread_local kiln::Key key;  // Reused, so that a dispatch allocates nothing.
  key.reset().add("program", kiln::Bytes(program.fingerprint));
  // The program spells these out too, but its fingerprint cannot say which of them changed.
  return key.list("args", [&] {
    for (const Tensor& input : inputs) key.map(nullptr, [&] { key.add("type", input.type).add("shape", input.dims); });
  });
}

kiln::Cache<pjrt::Executable> make_cache(const pjrt::Client& client, const std::optional<std::string>& store) {
  kiln::Options options;
  options.name = "xla_executor";
  if (store) options.compat = compat(client);

  kiln::Hooks<pjrt::Executable> hooks;
  hooks.serialize = [&client](const pjrt::Executable& executable, kiln::Sink& sink) {
    client.serialize(executable, [&](std::string_view bytes) { sink.write(bytes); });
    return true;
  };
  hooks.deserialize = [&client](std::string_view bytes) {
    return std::make_unique<pjrt::Executable>(client.deserialize(bytes));
  };
  hooks.equal = [&client](const pjrt::Executable& a, const pjrt::Executable& b) {
    return compute_the_same(client, a, b);
  };

  kiln::Cache<pjrt::Executable> cache(options, hooks);
  if (store) cache.attach(kiln::Store(*store));
  return cache;
}

Executor::Executor(const pjrt::Client& client, Caching caching, const std::optional<std::string>& store)
    : client_(client), caching_(caching), cache_(make_cache(client, store)) {
  cache_.on_event([this](const kiln::Event& event) {
    const std::lock_guard lock(records_mutex_);
    if (!event.detail.empty()) explanations_.emplace_back(event.detail);
  });
}

Tensors Executor::run(const Program& program, const Tensors& inputs) {
  if (caching_ == Caching::kOff) return client_.execute(compile(program.stablehlo), inputs);

  const kiln::Ref<pjrt::Executable> executable = find(program, inputs);
  try {
    return client_.execute(*executable, inputs);
  } catch (const std::runtime_error&) {
    if (!executable->deserialized) throw;
    // Left in the store, it would fail every process from now on.
    cache_.reject(executable);
  }
  return client_.execute(*find(program, inputs), inputs);
}

kiln::Ref<pjrt::Executable> Executor::find(const Program& program, const Tensors& inputs) {
  // Of the threads and processes that miss together, one compiles and the rest wait for it.
  return cache_.get_or_create(make_key(program, inputs), [&] { return compile(program.stablehlo); });
}

Tensors Executor::run_without_blocking(const Program& program, const Tensors& inputs,
                                       const std::function<Tensors(const Tensors&)>& eager) {
  // The builder outlives this call, so it has its own copy of the program.
  const auto build = [this, stablehlo = program.stablehlo] { return compile(stablehlo); };
  const kiln::Ref<pjrt::Executable> executable = kiln::try_get_or_create(cache_, make_key(program, inputs), build);
  return executable ? client_.execute(*executable, inputs) : eager(inputs);
}

std::map<std::string, std::size_t> Executor::compiles() const {
  const std::lock_guard lock(records_mutex_);
  return compiles_;
}

std::vector<std::string> Executor::explanations() const {
  const std::lock_guard lock(records_mutex_);
  return explanations_;
}

pjrt::Executable Executor::compile(const std::string& stablehlo) {
  {
    const std::lock_guard lock(records_mutex_);
    ++compiles_[stablehlo];
  }
  return client_.compile(stablehlo);
}

}  // namespace demo
