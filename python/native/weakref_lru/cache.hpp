// jaxlib's weakref_lru_cache on the library: the weak keys are an owner, and the rest of a call is a host key.

#pragma once

#include "held.hpp"
#include "weakref_lru/owners.hpp"

namespace kiln::python {

class WeakrefLruCache {
 public:
  struct Info {
    uint64_t hits;
    uint64_t misses;
    int64_t maxsize;
    uint64_t currsize;
  };

  // `explain` may be None. A `maxsize` below 1 is no limit.
  WeakrefLruCache(nb::object context_fn, nb::object fn, nb::object explain, int64_t maxsize, size_t num_weakrefs);

  // Takes the arguments of a vectorcall.
  nb::object call(PyObject* const* args, size_t num_positional, PyObject* names);

  Info info() const;
  nb::list keys() const;
  void clear();
  // `key` is a tuple, unless the cache has exactly one weak key.
  void evict(PyObject* key);

  // For the garbage collector.
  int traverse(visitproc visit, void* arg) const;
  void break_cycles();

 private:
  class Lookup;

  nb::object build(PyObject* const* args, size_t num_positional, PyObject* names) const;

  nb::object context_fn_;
  nb::object fn_;
  nb::object explain_;
  int64_t maxsize_;
  // Not the library's counters, to which a call that waits is two lookups.
  uint64_t hits_ = 0;
  uint64_t misses_ = 0;
  Held held_;
  WeakOwners owners_;
  // Last, because freeing it calls back into the members above.
  std::unique_ptr<kiln_cache, decltype(&kiln_cache_free)> cache_{nullptr, kiln_cache_free};
};

}  // namespace kiln::python
