#include "compiler.hpp"

#include <algorithm>
#include <cstddef>
#include <exception>
#include <memory>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "options.hpp"
#include "program.hpp"

namespace kiln::pjrt {
namespace {

std::string_view code_of(const PJRT_Program& program) { return {program.code, program.code_size}; }
std::string_view format_of(const PJRT_Program& program) { return {program.format, program.format_size}; }
std::string_view options_of(const PJRT_Client_Compile_Args& args) {
  return {args.compile_options, args.compile_options_size};
}

// Whether a client that is newer than the header has set a field or an extension whose meaning is unknown here.
template <class Struct>
bool has_unknown_parts(const Struct& given) {
  for (const PJRT_Extension_Base* each = given.extension_start; each != nullptr; each = each->next) {
    if (each->type != PJRT_Extension_Type_Profiler) return true;
  }
  const auto* const bytes = reinterpret_cast<const char*>(&given);
  return std::any_of(bytes + sizeof given, bytes + std::max(given.struct_size, sizeof given),
                     [](char byte) { return byte != 0; });
}

// What a rank says in a meeting.
enum Word : char { kLoaded = '+', kLacking = '-', kCompiling = '!' };

// One request's entry or its ticket, and the executable that it has loaded, until the client takes that.
class Lookup {
 public:
  Lookup(const Inner& inner, PJRT_Client* client, Cache<const Serialized>& cache, const Key& key)
      : inner_(inner), client_(client), cache_(cache), key_(key) {}
  Lookup(const Lookup&) = delete;
  Lookup& operator=(const Lookup&) = delete;
  ~Lookup() { discard(); }

  void look(std::uint32_t flags) try {
    found = cache_.acquire(key_, {flags}, [&](const Serialized& value) {
      if (!value.failure) load(value.bytes);
      return Verdict::kUse;
    });
  } catch (const Error& error) {
    if (error.status() != KILN_WOULD_COMPILE) throw;
    refusal = std::current_exception();
  }

  /// Takes an executable from elsewhere, if it loads, and stores it.
  void accept(std::string bytes) {
    detail::contain([&] {
      load(bytes);
      found.ticket.abandon();
      found.ref = cache_.put(key_, Serialized{std::move(bytes), {}});
    });
  }

  [[nodiscard]] bool is_loaded() const { return found.ref && !found.ref->failure && executable_ != nullptr; }

  /// Whether every rank has loaded it. One that has the entry first hands it to those that have the same key.
  bool agree(Meeting& meeting, const std::string& compat) {
    std::string words = meeting.gather(is_loaded() ? kLoaded : kLacking);
    const auto was_said = [&](Word word) { return words.find(word) != std::string::npos; };
    if (was_said(kLoaded) && was_said(kLacking) && !was_said(kCompiling)) {
      const KeyView key = key_.view();
      const std::string name = compat + std::string(static_cast<const char*>(key.data), key.size);
      if (meeting.rank() == words.find(kLoaded)) {
        meeting.give("key", name);
        meeting.give("executable", found.ref->bytes);
      } else if (!is_loaded() && meeting.take("key") == name) {
        accept(meeting.take("executable").value_or(""));
      }
      words = meeting.gather(is_loaded() ? kLoaded : kLacking);
    }
    return was_said(kLoaded) && !was_said(kLacking) && !was_said(kCompiling);
  }

  [[nodiscard]] const PJRT_LoadedExecutable* executable() const { return executable_; }
  PJRT_LoadedExecutable* release() { return std::exchange(executable_, nullptr); }

  void discard() {
    Padded<PJRT_LoadedExecutable_Destroy_Args> args;
    args.executable = release();
    if (args.executable != nullptr) inner_.call(&PJRT_Api::PJRT_LoadedExecutable_Destroy, args);
  }

  Acquired<const Serialized> found;
  /// Why there is no ticket. The executable may still come from elsewhere.
  std::exception_ptr refusal;

 private:
  // Throws if the plugin cannot load them.
  void load(std::string_view bytes) {
    discard();
    Padded<PJRT_Executable_DeserializeAndLoad_Args> args;
    args.client = client_;
    args.serialized_executable = bytes.data();
    args.serialized_executable_size = bytes.size();
    if (const auto failure = inner_.call(&PJRT_Api::PJRT_Executable_DeserializeAndLoad, args)) {
      throw std::runtime_error(failure->message);
    }
    executable_ = args.loaded_executable;
  }

  const Inner& inner_;
  PJRT_Client* client_;
  Cache<const Serialized>& cache_;
  const Key& key_;
  PJRT_LoadedExecutable* executable_ = nullptr;
};

Key key_of(const Client& client, const PJRT_Client_Compile_Args& args, Client::Form form) {
  const PJRT_Program& program = *args.program;
  Key key;
  key.add("module", module_name(format_of(program), code_of(program)));
  key.map("program", [&] { key.add("format", format_of(program)).digest("code", code_of(program)); });
  add_compile_options(key, "options", options_of(args));
  client.add_to(key, form);
  return key;
}

Cache<const Serialized> make_cache(const std::string& compat) {
  Options options;
  options.name = "pjrt";
  options.compat = compat;
  // Clients keep their executables.
  options.max_entries = 0;

  Hooks<const Serialized> hooks;
  hooks.serialize = [](const Serialized& value, Sink& sink) {
    if (value.failure) throw std::runtime_error(*value.failure);
    return sink.write(value.bytes);
  };
  hooks.deserialize = [](std::string_view bytes) {
    return std::make_unique<Serialized>(Serialized{std::string(bytes), {}});
  };
  Cache<const Serialized> cache(options, hooks);
  cache.attach_from_environment();
  return cache;
}

}  // namespace

Compiler::Compiler(const Inner& inner, Originals& originals, Trials& trials)
    : inner_(inner),
      originals_(originals),
      trials_(trials),
      compat_(compat_library(reinterpret_cast<const void*>(inner.table().PJRT_Client_Compile))),
      cache_(make_cache(compat_)),
      released_(make_cache(compat_ + ' ' + compat_cpu())),
      can_serialize_(inner.has(&PJRT_Api::PJRT_Executable_Serialize) &&
                     inner.has(&PJRT_Api::PJRT_Executable_DeserializeAndLoad)) {}

PJRT_Error* Compiler::compile(const Client* client, PJRT_Client_Compile_Args& args) {
  if (client == nullptr) return pass_through("its client cannot be described", args);
  const std::vector<int> processes = client->processes_of(assigned_devices(options_of(args)));
  const bool is_alone = processes.size() == 1;
  // A process that loaded it would leave the others waiting for its share of the autotuning.
  const bool talks = !is_alone && client->is_gpu() && shards_autotuning(options_of(args));
  const std::string_view name = module_name(format_of(*args.program), code_of(*args.program));
  std::optional<Meeting> meeting = talks ? client->meet(name, processes) : std::nullopt;
  if (talks && !meeting) return pass_through("its processes autotune together, and cannot agree on a hit", args);
  if (const char* const reason = obstacle(*client, args)) {
    if (meeting) meeting->gather(kCompiling);
    return pass_through(reason, args);
  }
  return load_or_compile(*client, args, is_alone, meeting ? &*meeting : nullptr);
}

const char* Compiler::obstacle(const Client& client, const PJRT_Client_Compile_Args& args) const {
  if (!can_serialize_) return "the plugin cannot serialize executables";
  if (has_unknown_parts(args) || has_unknown_parts(*args.program)) return "the request has an unknown extension";
  if (client.asks_for_dump() || asks_for_dump(options_of(args))) return "xla_dump_to asks for the compiler's dump";
  return tie_to_process(code_of(*args.program));
}

PJRT_Error* Compiler::pass_through(const char* reason, PJRT_Client_Compile_Args& args) {
  // The cache counts, explains and times the build of such a key, and keeps nothing.
  Key key;
  key.add("module", module_name(format_of(*args.program), code_of(*args.program)))
      .add("passes_through_because", reason);
  const auto passing = cache_.acquire({key.view().data, key.view().size, KILN_KEY_UNCACHEABLE});
  return inner_.table().PJRT_Client_Compile(&args);
}

PJRT_Error* Compiler::load_or_compile(const Client& client, PJRT_Client_Compile_Args& args, bool is_alone,
                                      Meeting* meeting) {
  const bool has_host_code = !(client.is_gpu() || client.is_tpu()) || may_compute_on_host(code_of(*args.program));
  const Key key = key_of(client, args, has_host_code ? Client::kWithHost : Client::kWithoutHost);
  Lookup lookup(inner_, args.client, cache_, key);
  lookup.look(is_alone ? 0 : KILN_REQUEST_NO_PEER_WAIT);
  Acquired<const Serialized>& found = lookup.found;
  // The CPU's keys lacked the cores.
  if (!found.ref && !client.is_cpu()) {
    if (const auto older = released_.get(key_of(client, args, Client::kReleased))) lookup.accept(older->bytes);
  }
  if (meeting != nullptr ? lookup.agree(*meeting, compat_) : lookup.is_loaded()) {
    const std::shared_ptr<const Serialized> value = found.ref.share();
    originals_.add(lookup.executable(), {value, &value->bytes});
    trials_.add(lookup.executable(), [this, ref = found.ref] { cache_.reject(ref); });
    args.executable = lookup.release();
    return nullptr;
  }
  lookup.discard();
  if (lookup.refusal) std::rethrow_exception(lookup.refusal);

  // After an error the ticket is abandoned, so that each waiter gets the plugin's own error.
  PJRT_Error* const error = inner_.table().PJRT_Client_Compile(&args);
  if (error == nullptr && found.ticket) {
    detail::contain([&] { found.ticket.publish(serialize(args.executable)); });
  }
  return error;
}

Serialized Compiler::serialize(PJRT_LoadedExecutable* loaded) {
  Padded<PJRT_LoadedExecutable_GetExecutable_Args> get;
  get.loaded_executable = loaded;
  if (const auto failure = inner_.call(&PJRT_Api::PJRT_LoadedExecutable_GetExecutable, get))
    return {"", failure->message};

  Serialized serialized;
  Padded<PJRT_Executable_Serialize_Args> save;
  save.executable = get.executable;
  if (const auto failure = inner_.call(&PJRT_Api::PJRT_Executable_Serialize, save)) {
    serialized.failure = failure->message;
    if (failure->code == PJRT_Error_Code_UNIMPLEMENTED) can_serialize_ = false;
  } else {
    serialized.bytes.assign(save.serialized_bytes, save.serialized_bytes_size);
    save.serialized_executable_deleter(save.serialized_executable);
  }
  Padded<PJRT_Executable_Destroy_Args> destroy;
  destroy.executable = get.executable;
  inner_.call(&PJRT_Api::PJRT_Executable_Destroy, destroy);
  return serialized;
}

}  // namespace kiln::pjrt
