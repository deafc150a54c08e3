#include "originals.hpp"

#include <utility>

namespace kiln::pjrt {

void Originals::add(const void* handle, Bytes bytes) {
  const std::lock_guard lock(mutex_);
  by_handle_[handle] = std::move(bytes);
}

void Originals::alias(const void* handle, const void* view) {
  if (Bytes bytes = find(handle)) add(view, std::move(bytes));
}

void Originals::remove(const void* handle) {
  const std::lock_guard lock(mutex_);
  by_handle_.erase(handle);
}

bool Originals::serialize(PJRT_Executable_Serialize_Args& args) {
  const Bytes bytes = find(args.executable);
  if (!bytes) return false;
  args.serialized_executable = reinterpret_cast<PJRT_SerializedExecutable*>(new Bytes(bytes));
  args.serialized_executable_deleter = [](PJRT_SerializedExecutable* held) { delete reinterpret_cast<Bytes*>(held); };
  args.serialized_bytes = bytes->data();
  args.serialized_bytes_size = bytes->size();
  return true;
}

Originals::Bytes Originals::find(const void* handle) {
  const std::lock_guard lock(mutex_);
  const auto found = by_handle_.find(handle);
  return found != by_handle_.end() ? found->second : nullptr;
}

}  // namespace kiln::pjrt
