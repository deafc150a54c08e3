// What the executables of one client depend on, besides their programs and compile options.
#pragma once

#include <pjrt_c_api.h>

#include <cstdint>
#include <kilncache.hpp>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "cores.hpp"
#include "inner.hpp"

namespace kiln::pjrt {

class Client {
 public:
  /// `created` holds the new client. Throws if the plugin does not describe it.
  Client(const Inner& inner, const PJRT_Client_Create_Args& created);

  /// Adds the fields `runtime` and `topology`.
  void add_to(Key& key) const;

  [[nodiscard]] bool spans_processes() const { return spans_processes_; }
  [[nodiscard]] bool is_gpu() const { return platform_ == "cuda" || platform_ == "rocm" || platform_ == "gpu"; }

 private:
  using Option = std::variant<std::string, std::int64_t, std::vector<std::int64_t>, float, bool>;

  std::multimap<std::string, Option> options_;
  std::string xla_flags_;
  std::string libtpu_flags_;
  std::string platform_;
  std::string version_;
  /// How many devices there are of each kind.
  std::map<std::string, std::size_t> devices_;
  std::string topology_;
  std::optional<Cores> cores_;
  bool spans_processes_ = false;
};

}  // namespace kiln::pjrt
