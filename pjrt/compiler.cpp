#include "compiler.hpp"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <stdexcept>
#include <string_view>
#include <tuple>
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

// The executable that one request has loaded, until the client takes it.
class Loaded {
 public:
  Loaded(const Inner& inner, PJRT_Client* client) : inner_(inner), client_(client) {}
  Loaded(const Loaded&) = delete;
  Loaded& operator=(const Loaded&) = delete;
  ~Loaded() { discard(); }

  /// Throws if the plugin cannot load them.
  void from(std::string_view bytes) {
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

  [[nodiscard]] const PJRT_LoadedExecutable* executable() const { return executable_; }
  PJRT_LoadedExecutable* release() { return std::exchange(executable_, nullptr); }

 private:
  void discard() {
    Padded<PJRT_LoadedExecutable_Destroy_Args> args;
    args.executable = release();
    if (args.executable != nullptr) inner_.call(&PJRT_Api::PJRT_LoadedExecutable_Destroy, args);
  }

  const Inner& inner_;
  PJRT_Client* client_;
  PJRT_LoadedExecutable* executable_ = nullptr;
};

Cache<const Serialized> make_cache(const Inner& inner) {
  Options options;
  options.name = "pjrt";
  options.compat =
      compat_library(reinterpret_cast<const void*>(inner.table().PJRT_Client_Compile)) + ' ' + compat_cpu();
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
      cache_(make_cache(inner)),
      can_serialize_(inner.has(&PJRT_Api::PJRT_Executable_Serialize) &&
                     inner.has(&PJRT_Api::PJRT_Executable_DeserializeAndLoad)) {}

PJRT_Error* Compiler::compile(const Client* client, PJRT_Client_Compile_Args& args) {
  const char* const reason = obstacle(client, args);
  return reason != nullptr ? pass_through(reason, args) : load_or_compile(*client, args);
}

const char* Compiler::obstacle(const Client* client, const PJRT_Client_Compile_Args& args) const {
  if (!can_serialize_) return "the plugin cannot serialize executables";
  if (client == nullptr) return "its client cannot be described";
  if (has_unknown_parts(args) || has_unknown_parts(*args.program)) return "the request has an unknown extension";
  if (client->spans_processes() && client->is_gpu() && shards_autotuning(options_of(args))) {
    // A process that loaded it would leave the others waiting for its share.
    return "its processes autotune together: set --xla_gpu_shard_autotuning=false";
  }
  return tie_to_process(code_of(*args.program));
}

PJRT_Error* Compiler::pass_through(const char* reason, PJRT_Client_Compile_Args& args) {
  // The cache counts and explains the lookup of such a key, as a miss.
  Key key;
  key.add("module", module_name(format_of(*args.program), code_of(*args.program)))
      .add("passes_through_because", reason);
  std::ignore = cache_.get({key.view().data, key.view().size, KILN_KEY_UNCACHEABLE});
  return inner_.table().PJRT_Client_Compile(&args);
}

PJRT_Error* Compiler::load_or_compile(const Client& client, PJRT_Client_Compile_Args& args) {
  const PJRT_Program& program = *args.program;
  Key key;
  key.add("module", module_name(format_of(program), code_of(program)));
  key.map("program", [&] { key.add("format", format_of(program)).digest("code", code_of(program)); });
  add_compile_options(key, "options", options_of(args));
  client.add_to(key);

  Loaded loaded(inner_, args.client);
  const auto load = [&](const Serialized& value) {
    if (!value.failure) loaded.from(value.bytes);
    return Verdict::kUse;
  };
  Acquired<const Serialized> found =
      cache_.acquire(key, {client.spans_processes() ? KILN_REQUEST_NO_PEER_WAIT : 0}, load);
  if (found.ref && !found.ref->failure) {
    const std::shared_ptr<const Serialized> value = found.ref.share();
    originals_.add(loaded.executable(), {value, &value->bytes});
    trials_.add(loaded.executable(), [this, ref = found.ref] { cache_.reject(ref); });
    args.executable = loaded.release();
    return nullptr;
  }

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
