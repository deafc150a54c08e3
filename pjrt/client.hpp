// What the executables of one client depend on, besides their programs and compile options.
#pragma once

#include <pjrt_c_api.h>

#include <cstdint>
#include <kilncache.hpp>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "cores.hpp"
#include "inner.hpp"
#include "meeting.hpp"

namespace kiln::pjrt {

class Client {
 public:
  /// `created` holds the new client. Throws if the plugin does not describe it.
  Client(const Inner& inner, const PJRT_Client_Create_Args& created);

  /// Release 0.1.1 had the host's CPU in the compat, and a rank's own options in the key.
  enum Form : std::uint8_t { kReleased, kWithHost, kWithoutHost };

  /// Adds the fields `runtime` and `topology`.
  void add_to(Key& key, Form form) const;

  /// Those that own the devices, in order. Empty if that is not known.
  [[nodiscard]] std::vector<int> processes_of(const std::vector<std::int64_t>& devices) const;
  /// Nothing if they cannot meet.
  [[nodiscard]] std::optional<Meeting> meet(std::string_view subject, const std::vector<int>& processes) const;

  [[nodiscard]] bool asks_for_dump() const { return xla_flags_.find("--xla_dump_to=") != std::string::npos; }
  [[nodiscard]] bool is_cpu() const { return platform_ == "cpu"; }
  [[nodiscard]] bool is_gpu() const { return platform_ == "cuda" || platform_ == "rocm" || platform_ == "gpu"; }
  [[nodiscard]] bool is_tpu() const { return platform_ == "tpu"; }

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
  KeyValues key_values_;
  int process_ = 0;
  /// By device. Empty if this process owns them all.
  std::map<std::int64_t, int> owners_;
};

}  // namespace kiln::pjrt
