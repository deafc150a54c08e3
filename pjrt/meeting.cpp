#include "meeting.hpp"

#include <algorithm>
#include <functional>
#include <kilncache.hpp>
#include <map>
#include <mutex>
#include <tuple>

#include "inner.hpp"

namespace kiln::pjrt {
namespace {

constexpr std::chrono::seconds kPatience{120};
constexpr std::string_view kNoWords = "?";

// The client makes its errors with this, and only returns them. So any address will do.
PJRT_CallbackError some_error = [](PJRT_Error_Code, const char*, std::size_t) {
  return reinterpret_cast<PJRT_Error*>(&some_error);
};

KeyValues::Time end_of_patience() { return std::chrono::steady_clock::now() + kPatience; }

// A key can be written only once, so the name counts the meetings on one subject.
std::string new_name(std::string subject, const std::vector<int>& processes) {
  static std::mutex mutex;
  static auto& meetings = *new std::map<std::size_t, unsigned>;
  for (const int process : processes) subject += ' ' + std::to_string(process);
  const std::size_t hash = std::hash<std::string>()(subject);
  const std::lock_guard lock(mutex);
  return "kilncache/" + std::to_string(hash) + '/' + std::to_string(meetings[hash]++) + '/';
}

}  // namespace

KeyValues::KeyValues(const PJRT_Client_Create_Args& created)
    : get_(created.kv_get_callback),
      get_context_(created.kv_get_user_arg),
      put_(created.kv_put_callback),
      put_context_(created.kv_put_user_arg) {}

bool KeyValues::put(const std::string& key, std::string_view value) const {
  Padded<PJRT_KeyValuePutCallback_Args> args;
  args.key = key.data();
  args.key_size = key.size();
  args.value = value.data();
  args.value_size = value.size();
  args.callback_error = &some_error;
  args.user_arg = put_context_;
  return put_(&args) == nullptr;
}

std::optional<std::string> KeyValues::get(const std::string& key, Time until) const {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(until - std::chrono::steady_clock::now());
  Padded<PJRT_KeyValueGetCallback_Args> args;
  args.key = key.data();
  args.key_size = key.size();
  args.timeout_in_ms = std::max(static_cast<int>(left.count()), 1000);
  args.callback_error = &some_error;
  args.user_arg = get_context_;
  if (get_(&args) != nullptr) return std::nullopt;
  std::string value(args.value, args.value_size);
  args.value_deleter_callback(args.value);
  return value;
}

Meeting::Meeting(const KeyValues& store, std::string_view subject, const std::vector<int>& processes, int own)
    : store_(store),
      name_(new_name(std::string(subject), processes)),
      rank_(static_cast<std::size_t>(std::find(processes.begin(), processes.end(), own) - processes.begin())),
      size_(processes.size()) {}

std::string Meeting::gather(char word) {
  const std::string outcome = name_ + std::to_string(rounds_++);
  const KeyValues::Time until = end_of_patience();
  std::optional<std::string> words(std::in_place, 1, word);
  if (rank_ == 0) {
    for (std::size_t rank = 1; words && rank < size_; ++rank) {
      const auto said = store_.get(outcome + '/' + std::to_string(rank), until);
      words = said ? std::optional(*words + *said) : std::nullopt;
    }
  } else {
    std::ignore = store_.put(outcome + '/' + std::to_string(rank_), *words);
    words = store_.get(outcome, until);
  }
  if ((rank_ == 0 || !words) && !store_.put(outcome, words ? *words : kNoWords)) words = store_.get(outcome, until);
  if (words && words->size() == size_) return *words;
  kiln_warn("every rank compiles a program, since not all of them had asked for it within 120 s");
  return "";
}

void Meeting::give(const char* what, std::string_view bytes) const { std::ignore = store_.put(name_ + what, bytes); }

std::optional<std::string> Meeting::take(const char* what) const { return store_.get(name_ + what, end_of_patience()); }

}  // namespace kiln::pjrt
