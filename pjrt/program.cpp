#include "program.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <utility>

#include "wire.hpp"

namespace kiln::pjrt {
namespace {

// MLIR's bytecode, from version 5 on: https://mlir.llvm.org/docs/BytecodeFormat/
class Bytecode {
 public:
  static constexpr std::string_view kMagic = "ML\xEFR";

  explicit Bytecode(std::string_view code) {
    Cursor file{code.substr(kMagic.size())};
    number(file);                         // the version
    file.take(file.rest.find('\0') + 1);  // the producer
    while (file.ok && !file.rest.empty()) {
      const std::uint8_t id = file.byte();
      const std::uint64_t size = number(file);
      if (id >= 0x80) {
        const std::uint64_t alignment = std::max<std::uint64_t>(number(file), 1);
        file.take((alignment - (code.size() - file.rest.size()) % alignment) % alignment);
      }
      sections_[std::min<std::size_t>(id & 0x7FU, kUnknown)] = file.take(size);
    }
  }

  // The module is the first operation, and its name its first property.
  [[nodiscard]] std::string_view module_name() const {
    constexpr std::uint64_t kStringAttribute = 2;
    Cursor properties{sections_[kProperties]};
    number(properties);  // their count
    number(properties);  // the size of the first
    const std::uint64_t optional_index = number(properties);
    Cursor name{optional_index % 2 == 1 ? attribute(optional_index / 2) : ""};
    return number(name) == kStringAttribute ? string(number(name)) : "";
  }

 private:
  enum Section : std::uint8_t { kStrings = 0, kAttributes = 2, kAttributeSizes = 3, kProperties = 8, kUnknown };

  // The zeros at the low end of the first byte count the bytes that follow.
  static std::uint64_t number(Cursor& cursor) {
    const std::uint64_t first = cursor.byte();
    unsigned more = 0;
    while (more < 8 && (first >> more & 1U) == 0) ++more;
    std::uint64_t rest = 0;
    for (unsigned at = 0; at < more; ++at) rest |= std::uint64_t{cursor.byte()} << (8 * at);
    return more == 8 ? rest : (rest << 8U | first) >> (more + 1);
  }

  // Their sizes come in groups, one for each dialect.
  [[nodiscard]] std::string_view attribute(std::uint64_t index) const {
    Cursor sizes{sections_[kAttributeSizes]};
    Cursor data{sections_[kAttributes]};
    number(sizes);  // the count of attributes
    number(sizes);  // and of types
    while (sizes.ok) {
      number(sizes);  // the dialect
      for (std::uint64_t left = number(sizes); left > 0 && sizes.ok; --left) {
        const std::string_view bytes = data.take(number(sizes) / 2);
        if (index-- == 0) return bytes;
      }
    }
    return "";
  }

  // Their sizes come first, in reverse, and count a NUL.
  [[nodiscard]] std::string_view string(std::uint64_t index) const {
    Cursor sizes{sections_[kStrings]};
    std::string_view data = sections_[kStrings];
    for (std::uint64_t left = number(sizes); left > index; --left) {
      const std::uint64_t size = number(sizes);
      if (size == 0 || size > data.size()) break;
      if (left - 1 == index) return data.substr(data.size() - size, size - 1);
      data.remove_suffix(size);
    }
    return "";
  }

  std::array<std::string_view, kUnknown + 1> sections_{};
};

std::string_view name_in_text(std::string_view text) {
  constexpr std::string_view kStart = "module @";
  const std::size_t start = text.find(kStart);
  const std::string_view rest = start == std::string_view::npos ? "" : text.substr(start + kStart.size());
  return rest.substr(0, rest.find_first_of(" {\n"));
}

std::string_view first_field(std::string_view message) { return field_of(message, 1).value_or(WireValue{}).bytes; }

bool contains(std::string_view code, std::string_view mark) {
  const std::boyer_moore_horspool_searcher searcher(mark.begin(), mark.end());
  return std::search(code.begin(), code.end(), searcher) != code.end();
}

}  // namespace

std::string_view module_name(std::string_view format, std::string_view code) {
  constexpr std::size_t kLongest = 200;
  std::string_view name;
  if (format != "mlir") {
    name = first_field(format == "hlo_with_config" ? first_field(code) : code);
  } else if (code.substr(0, Bytecode::kMagic.size()) == Bytecode::kMagic) {
    name = Bytecode(code).module_name();
  } else {
    name = name_in_text(code);
  }
  return name.substr(0, kLongest);
}

// Every format spells out the targets of custom calls, and the names of frontend attributes.
const char* tie_to_process(std::string_view code) {
  constexpr std::pair<std::string_view, const char*> kMarks[] = {
      {"xla_python_", "it has a host callback"},
      {"xla_ffi_python_", "it has a host callback"},
      {"xla_ffi_partitioned_python_", "it has a host callback"},
      {"xla_buffer_python_", "it has a host callback"},
      {"_xla_host_transfer", "it has a host callback"},
      {"is_host_transfer = true", "it has a host callback"},
      {"CustomSPMDPartitioning", "it has custom partitioning"},
      {"InspectSharding", "it has custom partitioning"},
  };
  for (const auto& [mark, reason] : kMarks) {
    if (contains(code, mark)) return reason;
  }
  return nullptr;
}

bool may_compute_on_host(std::string_view code) {
  return contains(code, "_xla_compute_type") || contains(code, "pinned_host");
}

}  // namespace kiln::pjrt
