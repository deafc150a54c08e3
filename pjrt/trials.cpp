#include "trials.hpp"

#include <kilncache.hpp>
#include <memory>
#include <string>
#include <utility>

namespace kiln::pjrt {
namespace {

// Nothing tells a bad executable from a bad argument for certain. Rejecting a sound entry costs one compile.
void judge(const Inner::Failure& failure, const Trials::Reject& reject) {
  const bool is_the_programs_own = failure.code == PJRT_Error_Code_RESOURCE_EXHAUSTED ||
                                   failure.code == PJRT_Error_Code_CANCELLED ||
                                   failure.message.find("donate") != std::string::npos;
  if (!is_the_programs_own) reject();
}

}  // namespace

void Trials::add(const void* executable, Reject reject) {
  const std::lock_guard lock(mutex_);
  untried_[executable] = std::move(reject);
  has_any_ = true;
}

Trials::Reject Trials::remove(const void* executable) {
  if (!has_any_) return {};
  const std::lock_guard lock(mutex_);
  auto found = untried_.extract(executable);
  has_any_ = !untried_.empty();
  return found ? std::move(found.mapped()) : Reject();
}

PJRT_Error* Trials::execute(PJRT_LoadedExecutable_Execute_Args& args) {
  const Reject reject = remove(args.executable);
  PJRT_Error* const error = inner_.table().PJRT_LoadedExecutable_Execute(&args);
  if (!reject) return error;
  detail::contain([&] {
    if (error != nullptr) {
      judge(inner_.describe(error), reject);
    } else if (args.device_complete_events != nullptr) {
      for (std::size_t at = 0; at < args.num_devices; ++at) judge_when_ready(args.device_complete_events[at], reject);
    }
  });
  return error;
}

void Trials::judge_when_ready(PJRT_Event* event, const Reject& reject) const {
  using Judge = std::function<void(PJRT_Error*)>;
  auto on_ready = std::make_unique<Judge>([this, reject](PJRT_Error* error) {
    if (const auto failure = inner_.consume(error)) judge(*failure, reject);
  });
  Padded<PJRT_Event_OnReady_Args> args;
  args.event = event;
  args.user_arg = on_ready.release();
  args.callback = [](PJRT_Error* error, void* given) {
    const std::unique_ptr<Judge> owned(static_cast<Judge*>(given));
    detail::contain([&] { (*owned)(error); });
  };
  if (inner_.call(&PJRT_Api::PJRT_Event_OnReady, args)) on_ready.reset(static_cast<Judge*>(args.user_arg));
}

}  // namespace kiln::pjrt
