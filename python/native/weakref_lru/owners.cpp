#include "weakref_lru/owners.hpp"

#include <utility>

namespace kiln::python {
namespace {

// A comparison may itself add a colliding key, so a search that kept up with them all might never end. Past this many,
// it risks a second owner for equal keys instead.
constexpr size_t kMostNewcomers = 1024;

// A weak reference's callback. It holds the owner weakly, since `cache_keys` lets the reference outlive it.
nb::object retire_on_death(const std::shared_ptr<WeakOwner>& owner) {
  using Watched = std::weak_ptr<WeakOwner>;
  static PyMethodDef method = {"retire",
                               [](PyObject* capsule, PyObject* /*ref*/) -> PyObject* {
                                 const auto* watched = static_cast<Watched*>(nb::borrow<nb::capsule>(capsule).data());
                                 if (const auto alive = watched->lock()) alive->retire();
                                 Py_RETURN_NONE;
                               },
                               METH_O, nullptr};
  const nb::capsule capsule(new Watched(owner), [](void* watched) noexcept { delete static_cast<Watched*>(watched); });
  return own(PyCFunction_New(&method, capsule.ptr()));
}

// None if it has died.
nb::object referent(nb::handle ref) {
#if PY_VERSION_HEX >= 0x030D0000 && !defined(Py_LIMITED_API)
  PyObject* object = nullptr;
  return PyWeakref_GetRef(ref.ptr(), &object) == 1 ? nb::steal(object) : nb::none();
#else
  return nb::borrow(PyWeakref_GetObject(ref.ptr()));
#endif
}

}  // namespace

WeakOwner::~WeakOwner() {
  leave_table();
  kiln_owner_free(handle_);
}

void WeakOwner::retire() {
  leave_table();
  kiln_owner_clear(handle_);
}

void WeakOwner::leave_table() {
  const Exclusive exclusive;
  if (table_ == nullptr) return;
  WeakOwner** link = &table_->chains_[table_->index(hash_)];
  while (*link != this) link = &(*link)->next_;
  *link = next_;
  --std::exchange(table_, nullptr)->size_;
}

bool WeakOwner::matches(PyObject* const* keys, size_t count) const {
  for (size_t i = 0; i < count; ++i) {
    const nb::object kept =
        referent(count == 1 ? refs_.ptr() : PyTuple_GetItem(refs_.ptr(), static_cast<Py_ssize_t>(i)));
    if (kept.is_none() || !are_equal(keys[i], kept.ptr())) return false;
    // An equal key that cannot be referred to weakly is refused, as it would be on a miss.
    if (!kept.is(keys[i])) own(PyWeakref_NewRef(keys[i], nullptr));
  }
  return !is_retired();
}

WeakOwners::~WeakOwners() {
  const Exclusive exclusive;
  for (WeakOwner* owner : chains_) {
    for (; owner != nullptr; owner = owner->next_) owner->table_ = nullptr;
  }
}

void WeakOwners::link(WeakOwner* owner) {
  WeakOwner** end = &chains_[index(owner->hash_)];
  while (*end != nullptr) end = &(*end)->next_;
  *end = owner;
  owner->next_ = nullptr;
}

void WeakOwners::grow() {
  for (WeakOwner* owner : std::exchange(chains_, std::vector<WeakOwner*>(2 * chains_.size()))) {
    while (owner != nullptr) link(std::exchange(owner, owner->next_));
  }
}

uint64_t WeakOwners::hash(PyObject* const* keys) const {
  uint64_t hash = 0;
  for (size_t i = 0; i < num_keys_; ++i) {
    hash = combine(hash, hash_of(keys[i]));
  }
  return hash;
}

// Looks among the owners with a number above `after`. A comparison can change the table in any way, but numbers only
// grow: an owner that is added meanwhile is still ahead.
std::shared_ptr<WeakOwner> WeakOwners::find(PyObject* const* keys, uint64_t hash, uint64_t after) const {
  const uint64_t last_at_start = last_number_;
  size_t newcomers = 0;
  for (WeakOwner* next = chains_[index(hash)]; next != nullptr && newcomers < kMostNewcomers;) {
    // Without a GIL, another thread may be waiting to destroy it.
    auto candidate = next->hash_ == hash && next->number_ > after ? next->weak_from_this().lock() : nullptr;
    if (candidate == nullptr) {
      next = next->next_;
      continue;
    }
    if (candidate->matches(keys, num_keys_)) return candidate;
    after = candidate->number_;
    if (after > last_at_start) ++newcomers;
    // Letting go of the candidate runs no Python code: if this is the last hold, it has no entries.
    next = candidate->is_retired() ? chains_[index(hash)] : candidate->next_;
  }
  return nullptr;
}

std::shared_ptr<WeakOwner> WeakOwners::find(PyObject* const* keys) const {
  const uint64_t hash = this->hash(keys);
  const Exclusive exclusive;
  return find(keys, hash, 0);
}

std::shared_ptr<WeakOwner> WeakOwners::find_or_add(kiln_cache* cache, PyObject* const* keys) {
  const uint64_t hash = this->hash(keys);
  const Exclusive exclusive;
  if (auto found = find(keys, hash, 0)) return found;
  const uint64_t searched = last_number_;

  auto owner = std::make_shared<WeakOwner>();
  check(kiln_owner_new(cache, 0, &owner->handle_));
  const nb::object callback = retire_on_death(owner);
  nb::list refs;
  for (size_t i = 0; i < num_keys_; ++i) refs.append(own(PyWeakref_NewRef(keys[i], callback.ptr())));
  owner->refs_ = num_keys_ == 1 ? nb::object(refs[0]) : nb::tuple(refs);
  // Making those objects may have run the collector, and with it other threads.
  if (auto found = find(keys, hash, searched)) return found;

  if (2 * size_ >= chains_.size()) grow();
  owner->table_ = this;
  owner->hash_ = hash;
  owner->number_ = ++last_number_;
  link(owner.get());
  ++size_;
  return owner;
}

}  // namespace kiln::python
