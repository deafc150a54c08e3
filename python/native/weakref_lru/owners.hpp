// Gives each set of equal weak keys one kiln_owner, and clears it when a key dies. The GIL or `Exclusive` guards the
// table.
//
// This table holds no results: those are in the library's cache. It cannot be that cache too. Its members are never
// evicted or built, and must go as soon as their last entry does. A key must also be found by its address once it has
// died, when it can no longer be hashed or compared, as a host key would have to be.

#pragma once

#include <memory>
#include <vector>

#include "call.hpp"

namespace kiln::python {

// Python's `hash(object)`.
inline uint64_t hash_of(PyObject* object) {
  const Py_hash_t hash = or_park([&] { return PyObject_Hash(object); });
  if (hash == -1) throw nb::python_error();
  return static_cast<uint64_t>(hash);
}

// Python's `a is b or a == b`.
inline bool are_equal(PyObject* a, PyObject* b) {
  const int equal = a == b ? 1 : or_park([&] { return PyObject_RichCompareBool(a, b, Py_EQ); });
  if (equal < 0) throw nb::python_error();
  return equal != 0;
}

// Folds `next` into `hash`, so that order matters.
inline uint64_t combine(uint64_t hash, uint64_t next) {
  hash = (hash ^ next) * 0x9e3779b97f4a7c15U;
  return hash ^ (hash >> 32U);
}

class WeakOwners;

// The weak keys of one call, standing for all that equal them. It lasts while an entry or a call holds it.
class WeakOwner : public std::enable_shared_from_this<WeakOwner> {
 public:
  WeakOwner() = default;
  WeakOwner(const WeakOwner&) = delete;
  WeakOwner& operator=(const WeakOwner&) = delete;
  ~WeakOwner();

  // For `kiln_request::owners`.
  kiln_owner* const* handle() const { return &handle_; }

  // The weak reference; a tuple of them unless there is just one.
  nb::handle refs() const { return refs_; }

  // Drops its entries, and is never found again. The handle stays valid, since a waiting thread may be using it.
  void retire();
  bool is_retired() const {
    const Exclusive exclusive;
    return table_ == nullptr;
  }

 private:
  friend class WeakOwners;

  bool matches(PyObject* const* keys, size_t count) const;
  void leave_table();

  kiln_owner* handle_ = nullptr;
  WeakOwners* table_ = nullptr;
  uint64_t hash_ = 0;
  uint64_t number_ = 0;
  WeakOwner* next_ = nullptr;
  nb::object refs_;
};

// The owners of one cache. `keys` is always an array of `num_keys()` objects.
class WeakOwners {
 public:
  explicit WeakOwners(size_t num_keys) : num_keys_(num_keys) {}
  WeakOwners(const WeakOwners&) = delete;
  WeakOwners& operator=(const WeakOwners&) = delete;
  ~WeakOwners();

  size_t num_keys() const { return num_keys_; }

  // Null if there is none. Allocates nothing.
  std::shared_ptr<WeakOwner> find(PyObject* const* keys) const;

  std::shared_ptr<WeakOwner> find_or_add(kiln_cache* cache, PyObject* const* keys);

 private:
  friend class WeakOwner;

  uint64_t hash(PyObject* const* keys) const;
  std::shared_ptr<WeakOwner> find(PyObject* const* keys, uint64_t hash, uint64_t after) const;
  size_t index(uint64_t hash) const { return hash & (chains_.size() - 1); }
  void link(WeakOwner* owner);
  void grow();

  size_t num_keys_;
  uint64_t last_number_ = 0;
  size_t size_ = 0;
  // A hash table that is chained through the owners, oldest first, so that a hit touches few cache lines.
  std::vector<WeakOwner*> chains_ = std::vector<WeakOwner*>(8);
};

}  // namespace kiln::python
