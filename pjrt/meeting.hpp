// The ranks of a job, which meet in the key-value store that their clients were given. kilncache/jax/_job.py does the
// same.
//
// In each round every rank writes its word, and the first one writes all of them as the round's outcome. A rank that
// has waited too long writes an outcome without words. The store keeps a key's first value, so all ranks read the same.
#pragma once

#include <pjrt_c_api.h>

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::pjrt {

class KeyValues {
 public:
  using Time = std::chrono::steady_clock::time_point;

  explicit KeyValues(const PJRT_Client_Create_Args& created);

  [[nodiscard]] bool exist() const { return get_ != nullptr && put_ != nullptr; }
  /// False if the key has a value already.
  [[nodiscard]] bool put(const std::string& key, std::string_view value) const;
  /// Waits for the value, for at least a second.
  [[nodiscard]] std::optional<std::string> get(const std::string& key, Time until) const;

 private:
  PJRT_KeyValueGetCallback get_;
  void* get_context_;
  PJRT_KeyValuePutCallback put_;
  void* put_context_;
};

/// About one compile. Every rank makes the same calls of `gather`.
class Meeting {
 public:
  /// `subject` tells the compile from others that may run beside it. `own` is one of `processes`, which are sorted.
  Meeting(const KeyValues& store, std::string_view subject, const std::vector<int>& processes, int own);

  [[nodiscard]] std::size_t rank() const { return rank_; }

  /// The word of each rank, in order. Empty on every rank if one of them did not come in time.
  std::string gather(char word);

  /// One rank gives each thing, and any may take it.
  void give(const char* what, std::string_view bytes) const;
  [[nodiscard]] std::optional<std::string> take(const char* what) const;

 private:
  const KeyValues& store_;
  std::string name_;
  std::size_t rank_;
  std::size_t size_;
  unsigned rounds_ = 0;
};

}  // namespace kiln::pjrt
