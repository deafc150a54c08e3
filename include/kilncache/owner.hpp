// Lifetimes that entries can be tied to.
#pragma once

#include <kilncache.h>

#include <array>
#include <cstddef>
#include <functional>
#include <initializer_list>
#include <memory>
#include <vector>

#include "standard.hpp"

namespace kiln {

/// From Cache::new_owner. Make it a member of the object that entries depend on: they go when it does. It may outlive
/// its cache.
class Owner {
 public:
  Owner() noexcept = default;
  /// Takes over an owner of the C API.
  explicit Owner(kiln_owner* raw) noexcept : raw_(raw) {}

  /// False if it was never made, was reset or moved from, or failed with -fno-exceptions. Calls refuse such an owner.
  explicit operator bool() const noexcept { return raw_ != nullptr; }

  /// Drops its entries. A build in flight serves its waiters, but is not kept.
  void clear() noexcept { kiln_owner_clear(handle()); }

  /// Ends it now, as its destructor would.
  void reset() noexcept { raw_.reset(); }

  /// For calls of the C API; still owned by this object.
  [[nodiscard]] kiln_owner* handle() const noexcept { return raw_.get(); }

 private:
  struct Free {
    void operator()(kiln_owner* owner) const noexcept { kiln_owner_free(owner); }
  };

  std::unique_ptr<kiln_owner, Free> raw_;
};

/// The owners of a Request, in order: `request.owners = {function, mesh};`. They are borrowed, and must be alive when a
/// call begins. Up to four take no allocation.
class Owners {
 public:
  Owners() noexcept = default;
  Owners(const Owner& owner) { push_back(owner); }  // NOLINT(google-explicit-constructor): one is the common case.
  Owners(std::initializer_list<std::reference_wrapper<const Owner>> owners) {
    for (const Owner& owner : owners) {
      push_back(owner);
    }
  }

  void push_back(const Owner& owner) {
    if (num_few_ < few_.size()) {
      few_[num_few_++] = owner.handle();
      return;
    }
    if (many_.empty()) {
      many_.assign(few_.begin(), few_.end());
    }
    many_.push_back(owner.handle());
  }

  [[nodiscard]] kiln_owner* const* data() const noexcept { return many_.empty() ? few_.data() : many_.data(); }
  [[nodiscard]] std::size_t size() const noexcept { return many_.empty() ? num_few_ : many_.size(); }

 private:
  std::array<kiln_owner*, 4> few_{};
  std::size_t num_few_ = 0;
  /// All of them, once they do not fit in `few_`.
  std::vector<kiln_owner*> many_;
};

}  // namespace kiln
