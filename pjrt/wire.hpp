// Protobuf's wire format, read without a schema, so that fields which XLA adds later are kept.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

namespace kiln::pjrt {

/// Takes bytes from the front of a buffer. Past its end it gives zeros and empty views, and `ok` turns false.
struct Cursor {
  std::string_view take(std::uint64_t size) {
    ok = ok && size <= rest.size();
    const std::string_view taken = rest.substr(0, ok ? size : 0);
    rest.remove_prefix(ok ? size : rest.size());
    return taken;
  }

  std::uint8_t byte() {
    const std::string_view one = take(1);
    return one.empty() ? 0 : static_cast<std::uint8_t>(one[0]);
  }

  std::uint64_t varint() {
    std::uint64_t number = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
      const std::uint64_t part = byte();
      number |= (part & 0x7FU) << shift;
      if (part < 0x80) return number;
    }
    ok = false;
    return number;
  }

  std::string_view rest;
  bool ok = true;
};

struct WireValue {
  enum Type : std::uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

  Type type;
  std::uint64_t number;
  std::string_view bytes;
};

/// The values of each field, in the order in which they came.
using Message = std::map<std::uint64_t, std::vector<WireValue>>;

/// Nothing if the bytes are malformed.
inline std::optional<Message> parse_message(std::string_view bytes) {
  Cursor cursor{bytes};
  Message message;
  while (cursor.ok && !cursor.rest.empty()) {
    const std::uint64_t tag = cursor.varint();
    WireValue value{static_cast<WireValue::Type>(tag & 7U), 0, {}};
    switch (value.type) {
      case WireValue::kVarint:
        value.number = cursor.varint();
        break;
      case WireValue::kDelimited:
        value.bytes = cursor.take(cursor.varint());
        break;
      case WireValue::kFixed32:
      case WireValue::kFixed64:
        value.bytes = cursor.take(value.type == WireValue::kFixed32 ? 4 : 8);
        break;
      default:
        return std::nullopt;
    }
    message[tag >> 3U].push_back(value);
  }
  return cursor.ok ? std::optional(std::move(message)) : std::nullopt;
}

inline std::vector<WireValue> values_of(std::string_view bytes, std::uint64_t field) {
  return parse_message(bytes).value_or(Message())[field];
}

/// The last value of a field, as protobuf would take it.
inline std::optional<WireValue> field_of(std::string_view bytes, std::uint64_t field) {
  const std::vector<WireValue> values = values_of(bytes, field);
  return values.empty() ? std::nullopt : std::optional(values.back());
}

}  // namespace kiln::pjrt
