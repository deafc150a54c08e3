// A PJRT plugin that stands in front of the real one. Its table is a copy of that one's with a few calls replaced, so
// handles, errors and every other call pass between the client and the real plugin untouched. docs/pjrt.md is the
// manual.
#include <pjrt_c_api.h>

#include <cstring>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "client.hpp"
#include "compiler.hpp"
#include "inner.hpp"
#include "originals.hpp"
#include "refusal.hpp"
#include "trials.hpp"

namespace kiln::pjrt {
namespace {

class Wrapper {
 public:
  [[nodiscard]] const PJRT_Api& inner() const { return inner_.table(); }

  PJRT_Error* create_client(PJRT_Client_Create_Args& args) {
    PJRT_Error* const error = inner().PJRT_Client_Create(&args);
    if (error == nullptr) {
      detail::contain([&] {
        auto client = std::make_shared<const Client>(inner_, args);
        const std::lock_guard lock(mutex_);
        clients_[args.client] = std::move(client);
      });
    }
    return error;
  }

  PJRT_Error* destroy_client(PJRT_Client_Destroy_Args& args) {
    {
      const std::lock_guard lock(mutex_);
      clients_.erase(args.client);
    }
    return inner().PJRT_Client_Destroy(&args);
  }

  PJRT_Error* compile(PJRT_Client_Compile_Args& args) {
    try {
      if (Compiler* const cached = compiler()) return cached->compile(find(args.client).get(), args);
    } catch (const std::exception& error) {
      const auto* const ours = dynamic_cast<const Error*>(&error);
      if (ours != nullptr && ours->status() == KILN_WOULD_COMPILE) return refuse(args, error.what());
      warn("a program is compiled without the cache", error);
    }
    return inner().PJRT_Client_Compile(&args);
  }

  PJRT_Error* get_executable(PJRT_LoadedExecutable_GetExecutable_Args& args) {
    PJRT_Error* const error = inner().PJRT_LoadedExecutable_GetExecutable(&args);
    if (error == nullptr) detail::contain([&] { originals_.alias(args.loaded_executable, args.executable); });
    return error;
  }

  PJRT_Error* serialize(PJRT_Executable_Serialize_Args& args) {
    bool is_answered = false;
    detail::contain([&] { is_answered = originals_.serialize(args); });
    return is_answered ? nullptr : inner().PJRT_Executable_Serialize(&args);
  }

  PJRT_Error* execute(PJRT_LoadedExecutable_Execute_Args& args) { return trials_.execute(args); }

  template <class Args>
  PJRT_Error* destroy_executable(PJRT_Error* (*PJRT_Api::*destroy)(Args*), Args& args) {
    originals_.remove(args.executable);
    trials_.remove(args.executable);
    return (inner().*destroy)(&args);
  }

 private:
  static void warn(const char* what, const std::exception& error) {
    detail::contain([&] { kiln_warn((std::string(what) + ": " + error.what()).c_str()); });
  }

  // Only the real plugin can make an error. It is given a program of an unknown format, whose name XLA quotes.
  PJRT_Error* refuse(PJRT_Client_Compile_Args& args, const char* why) const {
    kiln_warn(why);
    PJRT_Program unknown{PJRT_Program_STRUCT_SIZE, nullptr, nullptr, 0, why, std::strlen(why)};
    const PJRT_Program* const program = std::exchange(args.program, &unknown);
    PJRT_Error* const error = inner().PJRT_Client_Compile(&args);
    args.program = program;
    return error;
  }

  // Made at the first compile, since identifying the plugin may mean reading all of it.
  Compiler* compiler() {
    std::call_once(has_compiler_, [&] {
      try {
        compiler_ = std::make_unique<Compiler>(inner_, originals_, trials_);
      } catch (const std::exception& error) {
        warn("nothing is cached", error);
      }
    });
    return compiler_.get();
  }

  std::shared_ptr<const Client> find(PJRT_Client* client) {
    const std::lock_guard lock(mutex_);
    const auto found = clients_.find(client);
    return found != clients_.end() ? found->second : nullptr;
  }

  Inner inner_;
  Originals originals_;
  Trials trials_{inner_};
  std::once_flag has_compiler_;
  std::unique_ptr<Compiler> compiler_;
  std::mutex mutex_;
  std::map<PJRT_Client*, std::shared_ptr<const Client>> clients_;
};

// Neither this nor the table is ever freed: a client's threads may use them while the process exits.
Wrapper* wrapper = nullptr;

const PJRT_Api* wrap() try {
  wrapper = new Wrapper;
  // By the inner table's own size, so that the calls of a newer plugin are forwarded too.
  const PJRT_Api& inner = wrapper->inner();
  auto* const table = new PJRT_Api[inner.struct_size / sizeof(PJRT_Api) + 1]{};
  std::memcpy(table, &inner, inner.struct_size);
  table->PJRT_Client_Create = [](PJRT_Client_Create_Args* args) { return wrapper->create_client(*args); };
  table->PJRT_Client_Destroy = [](PJRT_Client_Destroy_Args* args) { return wrapper->destroy_client(*args); };
  table->PJRT_Client_Compile = [](PJRT_Client_Compile_Args* args) { return wrapper->compile(*args); };
  if (inner.PJRT_Executable_Serialize == nullptr) return table;
  table->PJRT_Executable_Serialize = [](auto* args) { return wrapper->serialize(*args); };
  table->PJRT_LoadedExecutable_Execute = [](auto* args) { return wrapper->execute(*args); };
  table->PJRT_LoadedExecutable_GetExecutable = [](auto* args) { return wrapper->get_executable(*args); };
  table->PJRT_LoadedExecutable_Destroy = [](auto* args) {
    return wrapper->destroy_executable(&PJRT_Api::PJRT_LoadedExecutable_Destroy, *args);
  };
  table->PJRT_Executable_Destroy = [](auto* args) {
    return wrapper->destroy_executable(&PJRT_Api::PJRT_Executable_Destroy, *args);
  };
  return table;
} catch (const std::exception& error) {
  return refusal(error.what());
}

}  // namespace
}  // namespace kiln::pjrt

extern "C" const PJRT_Api* GetPjrtApi() {
  static const PJRT_Api* const table = kiln::pjrt::wrap();
  return table;
}
