// Telling a build what it reads.
#pragma once

#include <kilncache.h>

#include <atomic>
#include <string>
#include <string_view>
#include <thread>

#include "error.hpp"

namespace kiln {
inline namespace KILN_ERROR_MODE {

/// A build in progress. What it is told becomes part of its entry, which is then used only where all of that holds. If
/// something cannot be read, or changes during the build, the value is returned and not kept.
///
/// A Ticket is a Build, and a builder gets it if it takes a `kiln::Build&`. Any thread may call a ticket's methods.
class Build {
 public:
  /// The innermost build that the calling thread is running when a method is called. This is also what a background
  /// builder gets. A call from another thread is refused, and the value is then not kept.
  static Build current() noexcept { return Build(std::this_thread::get_id()); }

  Build(const Build&) = delete;
  Build& operator=(const Build&) = delete;

  /// The build read this file. It is compared by content.
  kiln_status depends_on_file(const std::string& path) { return tell(kiln_ticket_depends_on_file, path); }

  /// The build looked for this path, and found nothing there.
  kiln_status depends_on_absence(const std::string& path) { return tell(kiln_ticket_depends_on_absence, path); }

  /// The build listed the names in this folder.
  kiln_status depends_on_listing(const std::string& folder) { return tell(kiln_ticket_depends_on_listing, folder); }

  /// The build reads this environment variable, which may be unset. Its value at this call counts.
  kiln_status depends_on_variable(const std::string& name) { return tell(kiln_ticket_depends_on_variable, name); }

  /// The build ran this program, as found on PATH, or did not find it there.
  kiln_status depends_on_program(const std::string& name) { return tell(kiln_ticket_depends_on_program, name); }

  /// The build read each file in a compiler's dependency file, as -MD writes it. Relative names in it start at
  /// `directory`, or else at the working directory.
  kiln_status depends_on_depfile(const std::string& path, const std::string& directory = {}) {
    const auto call = [&](kiln_ticket* ticket, const char* checked) {
      return kiln_ticket_depends_on_depfile(ticket, checked, directory.c_str());
    };
    return tell(call, detail::has_nul(directory) ? directory : path);
  }

  /// The value is right only under a condition of your own, which Request::guard judges before the entry is fetched.
  kiln_status depends_on_guard(std::string_view guard) {
    const kiln_status status = reach();
    return detail::check(status == KILN_OK ? kiln_ticket_depends_on_guard(raw_, guard.data(), guard.size()) : status);
  }

  /// The build makes this file or folder itself, so nothing at or below it is a dependency.
  kiln_status ignore(const std::string& path) { return tell(kiln_ticket_ignore, path); }

  ~Build() {
    if (has_missed_a_call_) {
      keep_nothing();
    }
  }

 protected:
  explicit Build(kiln_ticket* raw) noexcept : raw_(raw) {}

  kiln_ticket*& ticket() noexcept { return raw_; }
  [[nodiscard]] bool is_open() const noexcept { return raw_ != nullptr; }

 private:
  explicit Build(std::thread::id thread) noexcept : thread_(thread) {}

  /// Whether a call with `raw_` would reach this build. The library takes a null ticket for the calling thread's.
  kiln_status reach() noexcept {
    if (is_open() || thread_ == std::this_thread::get_id()) {
      return KILN_OK;
    }
    if (thread_ == std::thread::id()) {
      return detail::refuse("the ticket has ended, or was a hit");
    }
    has_missed_a_call_ = true;
    return detail::refuse("this Build belongs to another thread: make the call on the builder's thread");
  }

  /// The library keeps no value of a build that has given it a malformed dependency.
  void keep_nothing() noexcept { kiln_ticket_depends_on_file(raw_, nullptr); }

  template <class Function>
  kiln_status tell(const Function& function, const std::string& name) {
    if (const kiln_status status = reach(); status != KILN_OK) {
      return detail::check(status);
    }
    if (detail::has_nul(name)) {
      keep_nothing();
      return detail::check(detail::refuse("a path or a name contains a NUL byte"));
    }
    return detail::check(function(raw_, name.c_str()));
  }

  kiln_ticket* raw_ = nullptr;
  /// Only of current().
  std::thread::id thread_;
  std::atomic<bool> has_missed_a_call_{false};
};

}  // namespace KILN_ERROR_MODE
}  // namespace kiln
