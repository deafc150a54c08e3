// The plugin that is wrapped, which may be older or newer than the header.
#pragma once

#include <pjrt_c_api.h>

#include <cstddef>
#include <optional>
#include <string>

namespace kiln::pjrt {

/// The arguments of a call. A plugin refuses a struct that is shorter than its own header's, so zeros follow.
template <class Args>
struct Padded : Args {
  Padded() : Args{} { this->struct_size = sizeof *this; }
  std::byte later_fields[128]{};
};

class Inner {
 public:
  /// Loads what KILN_PJRT_PLUGIN names, for good. Throws a message for the user.
  Inner();

  /// Has at least `table().struct_size` bytes. Use `has` before calling what is not in every plugin.
  [[nodiscard]] const PJRT_Api& table() const { return *table_; }

  template <class Function>
  [[nodiscard]] bool has(Function* PJRT_Api::* function) const {
    const auto end = reinterpret_cast<const std::byte*>(&(table_->*function) + 1);
    return end <= reinterpret_cast<const std::byte*>(table_) + table_->struct_size && table_->*function != nullptr;
  }

  struct Failure {
    PJRT_Error_Code code;
    std::string message;
  };

  /// For the wrapper's own calls, whose errors the client never sees.
  template <class Args>
  std::optional<Failure> call(PJRT_Error* (*PJRT_Api::*function)(Args*), Padded<Args>& args) const {
    if (!has(function)) return Failure{PJRT_Error_Code_UNIMPLEMENTED, "the plugin lacks the call"};
    return consume((table_->*function)(&args));
  }

  [[nodiscard]] Failure describe(const PJRT_Error* error) const;
  /// Destroys the error, which may be null.
  std::optional<Failure> consume(PJRT_Error* error) const;

 private:
  const PJRT_Api* table_;
};

/// An environment variable, without the blanks and quotes around it. Empty if it is not set.
std::string variable(const char* name);

}  // namespace kiln::pjrt
