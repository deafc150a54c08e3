#include "weakref_lru/cache.hpp"

#include "weakref_lru/key.hpp"

namespace kiln::python {
namespace {

using Ticket = std::unique_ptr<kiln_ticket, decltype(&kiln_ticket_abandon)>;

// The object of a host key. The cache's copy owns what a caller's key borrows, and keeps the owner in its table.
struct KeyObject {
  CallKey call;
  std::shared_ptr<WeakOwner> owner;
  Held* packed = nullptr;
  std::vector<PyObject*> items{};
};

kiln_status compare_keys(void* /*held*/, const void* a, const void* b, bool* same) {
  return Call::back(Call::Errors::kToCaller, [&] {
    *same = static_cast<const KeyObject*>(a)->call.equals(static_cast<const KeyObject*>(b)->call);
  });
}

kiln_status clone_key(void* held, const void* object, void** copy) {
  return Call::back(Call::Errors::kToCaller, [&] {
    const auto& key = *static_cast<const KeyObject*>(object);
    const nb::object packed = key.call.pack();
    auto* const own = new KeyObject{{}, key.owner, static_cast<Held*>(held)->hold(packed), items_of(packed)};
    own->call = CallKey::unpack(own->items);
    *copy = own;
  });
}

void destroy_key(void* /*held*/, void* copy) {
  Call::back(Call::Errors::kUnraisable, [&] {
    const std::unique_ptr<KeyObject> key(static_cast<KeyObject*>(copy));
    Held::destroy(key->packed);
  });
}

nb::object vectorcall(nb::handle function, PyObject* const* args, size_t num_positional, PyObject* names) {
  return own(or_park([&] { return PyObject_Vectorcall(function.ptr(), args, num_positional, names); }));
}

// Returns the value of a ref, and releases the ref.
nb::object take(kiln_ref& ref) {
  nb::object value = nb::borrow(Held::object(ref.value));
  kiln_ref_release(&ref);
  return value;
}

}  // namespace

// One call's key and request. Its methods return no object for a miss.
class WeakrefLruCache::Lookup {
 public:
  Lookup(WeakrefLruCache& parent, const CallKey& key, PyObject* const* weak_keys)
      : cache_(parent.cache_.get()),
        object_{key, nullptr},
        key_{sizeof key_, key.hash(), &object_, &parent.held_, compare_keys, clone_key, destroy_key} {
    object_.owner = parent.owners_.find_or_add(cache_, weak_keys);
  }
  Lookup(const Lookup&) = delete;
  Lookup& operator=(const Lookup&) = delete;

  nb::object probe() {
    Call call;
    const kiln_request request = make_request(call, KILN_REQUEST_PROBE);
    kiln_ref ref;
    return call.finish(kiln_cache_get(cache_, &key_, sizeof key_, &request, &ref)) == KILN_OK ? take(ref)
                                                                                              : nb::object();
  }

  // Gives up the GIL only if there is a build to wait for, since a busy thread would keep it for milliseconds.
  nb::object acquire(Ticket& ticket) {
    Call call;
    kiln_ref ref;
    kiln_ticket* granted = nullptr;
    const auto attempt = [&](uint32_t flags) {
      const kiln_request request = make_request(call, flags);
      return kiln_cache_acquire(cache_, &key_, sizeof key_, &request, &ref, &granted);
    };
    kiln_status status = attempt(KILN_REQUEST_NO_WAIT);
    // Once the interpreter is finalizing, the thread that builds will never run again.
    if (status == KILN_TIMEOUT && Py_IsInitialized() != 0) status = call.without_gil([&] { return attempt(0); });
    ticket.reset(granted);
    if (status == KILN_CYCLE) {
      PyErr_Format(PyExc_RecursionError, "Recursively calling %R", object_.owner->refs().ptr());
      throw nb::python_error();
    }
    nb::object value = status == KILN_OK ? take(ref) : nb::object();
    call.finish(status);
    return value;
  }

  void publish(Ticket ticket, Held* value) {
    check(kiln_ticket_publish(ticket.release(), value, nullptr));
    // An owner that was retired before the ticket was granted has just gained an entry that no call can find.
    if (object_.owner->is_retired()) object_.owner->retire();
  }

 private:
  kiln_request make_request(Call& call, uint32_t flags) const {
    kiln_request request = call.request(flags, 0);
    request.key_kind = KILN_KEY_HOST;
    request.owners = object_.owner->handle();
    request.num_owners = 1;
    return request;
  }

  kiln_cache* cache_;
  KeyObject object_;
  kiln_host_key key_;
};

WeakrefLruCache::WeakrefLruCache(nb::object context_fn, nb::object fn, nb::object explain, int64_t maxsize,
                                 size_t num_weakrefs)
    : context_fn_(std::move(context_fn)),
      fn_(std::move(fn)),
      explain_(std::move(explain)),
      maxsize_(maxsize),
      owners_(num_weakrefs) {
  kiln_value_type type{};
  type.struct_size = sizeof type;
  type.destroy = [](void*, void* value) { Held::destroy(value); };
  kiln_options options{};
  options.struct_size = sizeof options;
  options.name = "weakref_lru_cache";
  options.value_type = &type;
  options.max_entries = maxsize > 0 ? static_cast<uint64_t>(maxsize) : KILN_UNLIMITED;
  kiln_cache* cache = nullptr;
  check(kiln_cache_new(&options, &cache));
  cache_.reset(cache);
}

nb::object WeakrefLruCache::call(PyObject* const* args, size_t num_positional, PyObject* names) {
  const size_t num_weak = owners_.num_keys();
  if (num_positional < num_weak) {
    PyErr_Format(PyExc_TypeError, "Missing weakref_key argument(s). Expected %zu", num_weak);
    throw nb::python_error();
  }
  const nb::object context = vectorcall(context_fn_, nullptr, 0, nullptr);
  Lookup lookup(*this, {context.ptr(), args + num_weak, num_positional - num_weak, names}, args);

  // A build that raises is abandoned, not failed: each waiter then runs the function, and gets its own exception.
  Ticket ticket(nullptr, kiln_ticket_abandon);
  nb::object value = lookup.probe();
  if (!value.is_valid()) value = lookup.acquire(ticket);
  if (value.is_valid()) {
    const Exclusive exclusive;
    ++hits_;
    return value;
  }
  {
    const Exclusive exclusive;
    ++misses_;
  }
  value = build(args, num_positional, names);
  lookup.publish(std::move(ticket), held_.hold(value));
  return value;
}

nb::object WeakrefLruCache::build(PyObject* const* args, size_t num_positional, PyObject* names) const {
  const nb::object explainer = explain_.is_none() ? nb::none() : invoke(explain_);
  if (!explainer.is_none()) {
    const nb::list known = keys();
    std::vector<PyObject*> extended{known.ptr()};
    extended.insert(extended.end(), args, args + num_positional + count_keywords(names));
    vectorcall(explainer, extended.data(), num_positional + 1, names);
  }
  return vectorcall(fn_, args, num_positional, names);
}

WeakrefLruCache::Info WeakrefLruCache::info() const {
  kiln_stats stats{};
  stats.struct_size = sizeof stats;
  check(kiln_cache_stats(cache_.get(), &stats));
  const Exclusive exclusive;
  return {hits_, misses_, maxsize_, stats.entries};
}

nb::list WeakrefLruCache::keys() const {
  const kiln_visit_fn append = [](void* list, const kiln_entry* entry) {
    const auto& key = *static_cast<const KeyObject*>(static_cast<const kiln_host_key*>(entry->key)->object);
    const auto body = [&] { static_cast<nb::list*>(list)->append(key.call.describe(key.owner->refs())); };
    return Call::back(Call::Errors::kToCaller, body) == KILN_OK;
  };
  nb::list list;
  Call call;
  call.finish(kiln_cache_list(cache_.get(), nullptr, append, &list));
  return list;
}

void WeakrefLruCache::clear() {
  {
    const Exclusive exclusive;
    hits_ = misses_ = 0;
  }
  check(kiln_cache_clear(cache_.get(), KILN_CLEAR_MEMORY));
}

void WeakrefLruCache::evict(PyObject* key) {
  const size_t count = owners_.num_keys();
  if (count != 1 && (!PyTuple_Check(key) || static_cast<size_t>(PyTuple_Size(key)) != count)) {
    PyErr_Format(PyExc_TypeError, "evict_weakref takes a tuple of %zu weak keys, as num_weakrefs says", count);
    throw nb::python_error();
  }
  const std::vector<PyObject*> keys = count == 1 ? std::vector{key} : items_of(key);
  for (PyObject* const each : keys) own(PyWeakref_NewRef(each, nullptr));  // Refuses what a call would.
  if (const auto owner = owners_.find(keys.data())) owner->retire();
}

int WeakrefLruCache::traverse(visitproc visit, void* arg) const {
  Py_VISIT(context_fn_.ptr());
  Py_VISIT(fn_.ptr());
  Py_VISIT(explain_.ptr());
  return held_.traverse(visit, arg);
}

void WeakrefLruCache::break_cycles() {
  for (nb::object* function : {&context_fn_, &fn_, &explain_}) *function = nb::none();
  kiln_cache_clear(cache_.get(), KILN_CLEAR_MEMORY);
}

}  // namespace kiln::python
