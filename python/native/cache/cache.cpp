// The handles behind kilncache.Cache. Builders run in Python, between `acquire` and `publish`, above no native frame.

#include "cache/cache.hpp"

#include <atomic>
#include <map>
#include <string_view>
#include <vector>

#include "cache/background.hpp"
#include "cache/request.hpp"
#include "cache/store.hpp"
#include "cache/values.hpp"
#include "keys/key.hpp"

namespace kiln::python {
namespace {

struct Cache {
  Cache(kiln_options options, nb::handle hooks) {
    values.hooks = nb::borrow(hooks);
    const kiln_value_type type = values.type();
    options.value_type = &type;
    const kiln_executor executor{sizeof executor, this, spawn, nullptr};
    options.executor = &executor;
    check(kiln_cache_new(&options, &handle));
  }
  ~Cache() { close(); }

  static kiln_status spawn(void* context, void (*run)(void*), void* task) {
    auto& cache = *static_cast<Cache*>(context);
    kiln_status status = KILN_LIMIT_EXCEEDED;
    Call::back(Call::Errors::kToLibrary, [&] {
      const nb::object hook = cache.values.hooks.attr("spawn");
      status = Task::hand_to(hook, Task(nb::find(cache), run, task));
    });
    return status;
  }

  int traverse(visitproc visit, void* arg) const {
    Py_VISIT(values.hooks.ptr());
    return values.held.traverse(visit, arg);
  }

  // The hooks are an ordinary object, which the collector can clear by itself.
  void close() { kiln_cache_free(std::exchange(handle, nullptr)); }

  Values values;
  kiln_cache* handle = nullptr;
  std::atomic<bool> has_store = false;
};

// A handle that may call back into its cache's `Values`, and so keeps the cache alive.
template <typename Handle, void (*end)(Handle*)>
struct Dependent {
  Dependent(nb::object parent, Handle* raw) : cache(std::move(parent)), handle(raw) {}
  Dependent(Dependent&& other) noexcept : cache(std::move(other.cache)), handle(other.take()) {}
  ~Dependent() { close(); }

  int traverse(visitproc visit, void* arg) const {
    Py_VISIT(cache.ptr());
    return 0;
  }

  void close() {
    if (handle != nullptr) end(take());
  }

  Handle* take() { return std::exchange(handle, nullptr); }

  nb::object cache;
  Handle* handle;
};

void abandon(kiln_ticket* ticket) {
  Call call;
  call.without_gil([&] { kiln_ticket_abandon(ticket); });
}

using Owner = Dependent<kiln_owner, kiln_owner_free>;
using Ticket = Dependent<kiln_ticket, abandon>;

struct Ref : kiln_ref {
  Ref() : kiln_ref{} {}
  ~Ref() { kiln_ref_release(this); }
  Ref(const Ref&) = delete;
  Ref& operator=(const Ref&) = delete;

  nb::object object() const { return nb::borrow(Held::object(value)); }
  // `giver_for` is None, except for a cached function.
  nb::object given(nb::handle giver_for) const {
    return giver_for.is_none() ? object() : Held::given(value, giver_for);
  }
};

// A call that takes a key.
class Lookup : public Request {
 public:
  Lookup(Cache& cache, nb::handle object, const nb::tuple& settings)
      : Request(settings),
        cache_(cache),
        owners_(owners_in(settings)),
        key_(object, cache.values.held, may_be_stored()) {
    raw_.owners = owners_.data();
    raw_.num_owners = owners_.size();
    raw_.key_kind = key_.kind;
  }

  bool probe(Ref& ref) { return Request::probe(cache_.handle, key_, ref); }

  template <typename Function, typename... Rest>
  kiln_status run(Function function, Rest... rest) {
    return without_gil([&] { return function(cache_.handle, key_.data, key_.size, &raw_, rest...); });
  }

  // For a function that does not block, and so need not give up the GIL.
  template <typename Function, typename... Rest>
  kiln_status run_now(Function function, Rest... rest) {
    return finish(function(cache_.handle, key_.data, key_.size, &raw_, rest...));
  }

  void make_uncacheable() { raw_.key_kind = KILN_KEY_UNCACHEABLE; }

  bool get(Ref& ref) { return probe(ref) || finish(run(kiln_cache_get, &ref)) == KILN_OK; }

 private:
  static std::vector<kiln_owner*> owners_in(const nb::tuple& settings) {
    std::vector<kiln_owner*> owners;
    for (const nb::handle owner : nb::borrow<nb::tuple>(settings[2])) owners.push_back(nb::cast<Owner&>(owner).handle);
    return owners;
  }

  bool may_be_stored() const {
    return cache_.has_store && owners_.empty() && (raw_.flags & KILN_REQUEST_MEMORY_ONLY) == 0;
  }

  Cache& cache_;
  std::vector<kiln_owner*> owners_;
  Key key_;
};

nb::object get(Cache& cache, nb::handle key, const nb::tuple& settings, nb::handle otherwise) {
  Lookup lookup(cache, key, settings);
  Ref ref;
  return lookup.get(ref) ? ref.object() : nb::borrow(otherwise);
}

// None unless the value is in memory.
nb::object probe(Cache& cache, nb::handle key, const nb::tuple& settings, nb::handle giver_for) {
  Lookup lookup(cache, key, settings);
  Ref ref;
  return lookup.probe(ref) ? ref.given(giver_for) : nb::none();
}

// Returns (None, value) or (ticket, None).
nb::tuple acquire(Cache& cache, nb::handle key, const nb::tuple& settings, nb::handle giver_for) {
  Lookup lookup(cache, key, settings);
  Ref ref;
  if (!lookup.probe(ref)) {
    Ticket ticket(nb::find(cache), nullptr);
    if (lookup.finish(lookup.run(kiln_cache_acquire, &ref, &ticket.handle)) == KILN_MISS) {
      return nb::make_tuple(std::move(ticket), nb::none());
    }
  }
  return nb::make_tuple(nb::none(), ref.given(giver_for));
}

// The ticket of a compile that no entry can stand for. The key only describes it.
Ticket pass_through(Cache& cache, nb::handle key, const nb::tuple& settings) {
  Lookup lookup(cache, key, settings);
  lookup.make_uncacheable();
  Ref ref;
  Ticket ticket(nb::find(cache), nullptr);
  lookup.finish(lookup.run(kiln_cache_acquire, &ref, &ticket.handle));
  return ticket;
}

// The value if it is in memory, or else `job`, which is then under way.
nb::object get_or_start(Cache& cache, nb::handle key, const nb::tuple& settings, nb::handle job) {
  Lookup lookup(cache, key, settings);
  Ref ref;
  const kiln_job raw = job_of(job, cache.values.held);
  return lookup.run_now(kiln_cache_get_or_start, &raw, &ref) == KILN_OK ? ref.object() : nb::borrow(job);
}

void prefetch(Cache& cache, nb::handle key, const nb::tuple& settings) {
  Lookup(cache, key, settings).run_now(kiln_cache_get_or_start, nullptr, nullptr);
}

void prefetch_last_run(Cache& cache, const char* name) {
  Call call;
  call.finish(kiln_cache_prefetch_last_run(cache.handle, name));
}

void flush(Cache& cache, const nb::tuple& settings) {
  Call call;
  const kiln_request request = call.request(nb::cast<uint32_t>(settings[0]), nb::cast<uint64_t>(settings[1]));
  call.finish(call.without_gil([&] { return kiln_cache_flush(cache.handle, &request); }));
}

nb::object put(Cache& cache, nb::handle key, const nb::tuple& settings, nb::handle value) {
  Lookup lookup(cache, key, settings);
  Ref ref;
  lookup.finish(lookup.run(kiln_cache_put, cache.values.held.hold(value), &ref));
  return ref.object();
}

bool erase(Cache& cache, nb::handle key, const nb::tuple& settings) {
  Lookup lookup(cache, key, settings);
  return lookup.finish(lookup.run(kiln_cache_erase)) == KILN_OK;
}

bool reject(Cache& cache, nb::handle key, const nb::tuple& settings) {
  Lookup lookup(cache, key, settings);
  Ref ref;
  if (!lookup.get(ref)) return false;
  lookup.finish(lookup.without_gil([&] { return kiln_cache_reject(cache.handle, &ref); }));
  return true;
}

void clear(Cache& cache, bool stores, bool stats) {
  const uint32_t what = KILN_CLEAR_MEMORY | (stores ? KILN_CLEAR_STORES : 0) | (stats ? KILN_CLEAR_STATS : 0);
  Call call;
  const auto run = [&] { return kiln_cache_clear(cache.handle, what); };
  call.finish(stores ? call.without_gil(run) : run());
}

// Null stands for the stores that the environment names.
void attach(Cache& cache, const Store* store) {
  Call call;
  call.finish(call.without_gil([&] {
    return store != nullptr ? kiln_cache_attach(cache.handle, store->handle)
                            : kiln_cache_attach_from_environment(cache.handle);
  }));
  cache.has_store = true;
}

nb::dict stats(const Cache& cache) {
  kiln_stats stats{};
  stats.struct_size = sizeof stats;
  check(kiln_cache_stats(cache.handle, &stats));
  nb::dict fields;
#define KILN_FIELD(name) \
  {                      \
    #name, stats.name    \
  }
  const std::pair<const char*, uint64_t> all[] = {
      KILN_FIELD(hits),           KILN_FIELD(store_hits),        KILN_FIELD(misses),
      KILN_FIELD(waits),          KILN_FIELD(peer_waits),        KILN_FIELD(builds),
      KILN_FIELD(build_failures), KILN_FIELD(evictions),         KILN_FIELD(entries),
      KILN_FIELD(bytes),          KILN_FIELD(max_entries),       KILN_FIELD(max_bytes),
      KILN_FIELD(store_writes),   KILN_FIELD(store_errors),      KILN_FIELD(store_rejections),
      KILN_FIELD(verified),       KILN_FIELD(verify_mismatches), KILN_FIELD(build_ns),
      KILN_FIELD(saved_ns),       KILN_FIELD(load_ns),           KILN_FIELD(wait_ns)};
#undef KILN_FIELD
  for (const auto& [name, count] : all) fields[name] = count;
  return fields;
}

nb::str report(const Cache& cache, uint32_t format, uint64_t rows) {
  kiln_bytes* text = nullptr;
  check(kiln_cache_report(cache.handle, format, rows, &text));
  return take_text(text);
}

void on_event(Cache& cache, nb::handle handler, bool brief) {
  if (handler.is_none()) {
    check(kiln_cache_set_event_handler(cache.handle, nullptr, nullptr, nullptr));
    return;
  }
  const kiln_event_fn tell = [](void* held, const kiln_event* event) {
    Call::back(Call::Errors::kUnraisable, [&] {
      invoke(Held::object(held), nb::int_(event->reason), decode(event->detail), decode(event->message));
    });
  };
  const auto set = brief ? kiln_cache_set_brief_event_handler : kiln_cache_set_event_handler;
  check(set(cache.handle, tell, cache.values.held.hold(handler), Held::destroy));
}

Owner new_owner(Cache& cache, uint64_t max_entries) {
  Owner owner(nb::find(cache), nullptr);
  check(kiln_owner_new(cache.handle, max_entries, &owner.handle));
  return owner;
}

Ticket& still_open(Ticket& ticket) {
  if (ticket.handle == nullptr) throw std::runtime_error("this ticket has ended: acquire the key again");
  return ticket;
}

nb::object publish(Ticket& ticket, nb::handle value, nb::handle giver_for) {
  kiln_ticket* handle = still_open(ticket).take();
  Held* held = nb::cast<Cache&>(ticket.cache).values.held.hold(value);
  Call call;
  Ref ref;
  call.finish(call.without_gil([&] { return kiln_ticket_publish(handle, held, &ref); }));
  return ref.given(giver_for);
}

// None stands for the innermost build on this thread. This keeps the GIL, so that no other thread ends the ticket.
void tell(nb::handle ticket, const char* kind, const nb::bytes& name, const nb::bytes& directory) {
  static const std::map<std::string_view, kiln_status (*)(kiln_ticket*, const char*)> by_kind = {
      {"file", kiln_ticket_depends_on_file},       {"absence", kiln_ticket_depends_on_absence},
      {"listing", kiln_ticket_depends_on_listing}, {"variable", kiln_ticket_depends_on_variable},
      {"program", kiln_ticket_depends_on_program}, {"ignore", kiln_ticket_ignore}};
  const nb::ft_object_guard guard(ticket);
  kiln_ticket* const handle = ticket.is_none() ? nullptr : still_open(nb::cast<Ticket&>(ticket)).handle;
  if (kind == std::string_view("guard")) {
    check(kiln_ticket_depends_on_guard(handle, name.c_str(), name.size()));
  } else if (kind == std::string_view("depfile")) {
    const char* const start = c_string(directory);
    check(kiln_ticket_depends_on_depfile(handle, start != nullptr ? c_string(name) : nullptr, start));
  } else {
    check(by_kind.at(kind)(handle, c_string(name)));
  }
}

void fail(Ticket& ticket, const nb::bytes& message) {
  kiln_ticket* handle = ticket.take();
  if (handle == nullptr) return;
  const char* text = message.c_str();
  Call call;
  call.without_gil([&] { kiln_ticket_fail(handle, text); });
  call.finish(KILN_OK);
}

}  // namespace

nb::object probe_call(nb::handle handle, nb::handle fields, const std::vector<Name>& names, const nb::tuple& values,
                      const nb::tuple& settings, nb::handle giver_for) {
  auto& cache = nb::cast<Cache&>(handle);
  Request request(settings);
  const Key key(fields, names, values, cache.values.held);
  // The whole lookup refuses such a key, or warns of it.
  if (cache.has_store && key.kind == KILN_KEY_HOST) return {};
  Ref ref;
  return request.probe(cache.handle, key, ref) ? Held::given(ref.value, giver_for) : nb::object();
}

void bind_cache(nb::module_& module) {
  const auto any = nb::arg().none();
  const auto giver_for = nb::arg("giver_for") = nb::none();

  nb::class_<Owner>(module, "Owner", collectable<Owner>(), "A lifetime for entries: they go when it does.")
      .def("clear", [](Owner& owner) { kiln_owner_clear(owner.handle); }, "Drops the owner's entries.");

  nb::class_<Ticket>(module, "Ticket", collectable<Ticket>())
      .def("publish", publish, any, giver_for, nb::lock_self())
      .def("fail", fail, nb::lock_self())
      .def(
          "is_open", [](const Ticket& ticket) { return ticket.handle != nullptr; }, nb::lock_self())
      .def("abandon", &Ticket::close, nb::lock_self())
      .def(
          "adopt", [](Ticket& ticket) { kiln_ticket_adopt(still_open(ticket).handle); }, nb::lock_self())
      .def(
          "set_cost", [](Ticket& ticket, uint64_t ns) { kiln_ticket_set_cost(still_open(ticket).handle, ns); },
          nb::lock_self());

  module.def("tell", tell, any, nb::arg(), nb::arg(), nb::arg());

  nb::class_<Task>(module, "Task").def("__call__", &Task::run, nb::lock_self());

  nb::class_<Cache>(module, "Cache", collectable<Cache>(), nb::is_weak_referenceable())
      .def("__init__",
           [](Cache* self, const char* name, const char* compat, uint32_t policy, uint32_t mode, uint64_t min_store_ns,
              uint64_t write_behind_bytes, uint64_t max_threads, nb::handle hooks) {
             kiln_options options{};
             options.struct_size = sizeof options;
             options.name = name;
             options.compat = compat;
             options.policy = policy;
             options.mode = mode;
             options.min_store_ns = min_store_ns;
             options.write_behind_bytes = write_behind_bytes;
             options.max_threads = max_threads;
             new (self) Cache(options, hooks);
           })
      .def("get", get, any, nb::arg(), any)
      .def("pass_through", pass_through)
      .def("probe", probe, nb::arg(), nb::arg(), giver_for)
      .def("acquire", acquire, any, nb::arg(), giver_for)
      .def("put", put, any, nb::arg(), any)
      .def("erase", erase, any, nb::arg())
      .def("reject", reject, any, nb::arg())
      .def("clear", clear)
      .def("attach", attach, any)
      .def("get_or_start", get_or_start, any, nb::arg(), nb::arg())
      .def("prefetch", prefetch, any, nb::arg())
      .def("prefetch_last_run", prefetch_last_run)
      .def("flush", flush)
      .def("stats", stats)
      .def("report", report)
      .def("on_event", on_event, any, nb::arg())
      .def("new_owner", new_owner)
      .def("set_max_entries", [](Cache& cache, uint64_t n) { check(kiln_cache_set_max_entries(cache.handle, n)); })
      .def("set_max_bytes", [](Cache& cache, uint64_t n) { check(kiln_cache_set_max_bytes(cache.handle, n)); });
}

}  // namespace kiln::python
