#include "tally.hpp"

#include <cstdint>
#include <fstream>
#include <string>
#include <utility>

#include "inner.hpp"

namespace kiln::pjrt {

Tally::Tally() : path_(variable("KILN_TALLY")) {}

void Tally::update(const kiln_cache* cache, bool has_passed_through) {
  if (path_.empty()) return;
  const std::lock_guard lock(mutex_);
  kiln_stats now{};
  now.struct_size = sizeof now;
  kiln_cache_stats(cache, &now);
  const kiln_stats before = std::exchange(told_, now);
  const auto added = [&](std::uint64_t kiln_stats::* counter) { return now.*counter - before.*counter; };
  const std::pair<const char*, std::uint64_t> figures[] = {
      {"compiled", added(&kiln_stats::builds)},
      {"loaded", added(&kiln_stats::store_hits) + added(&kiln_stats::hits)},
      {"waited", added(&kiln_stats::peer_waits) + added(&kiln_stats::waits)},
      {"passed_through", has_passed_through ? 1 : 0},
      {"saved_ns", added(&kiln_stats::saved_ns)},
      {"load_ns", added(&kiln_stats::load_ns)},
      {"wait_ns", added(&kiln_stats::wait_ns)}};
  std::string line = R"({"cache":"pjrt")";
  for (const auto& [name, figure] : figures)
    line.append(",\"").append(name).append("\":").append(std::to_string(figure));
  // It fits the stream's buffer, so it is one write.
  std::ofstream(path_, std::ios::app) << line << "}\n";
}

}  // namespace kiln::pjrt
