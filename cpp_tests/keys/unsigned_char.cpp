// Built with -funsigned-char, as char is on Arm Linux. The keys must be those of x86-64.

#include <array>
#include <kilncache.hpp>
#include <type_traits>
#include <vector>

#include "../support/harness.hpp"

static_assert(std::is_unsigned_v<char>);

namespace {

enum class Mark : char { kHigh = '\xe9' };

template <class T>
std::string printed(const T& value) {
  return to_string(kiln::Key().add("x", value));
}

}  // namespace

TEST(a_plain_char_is_signed_wherever_it_stands) {
  CHECK_EQ(printed('a'), "{x: 97}");
  CHECK_EQ(printed('\xe9'), "{x: -23}");
  CHECK_EQ(printed(Mark::kHigh), "{x: -23}");
  CHECK_EQ(printed(std::vector<char>{'a', '\xe9'}), "{x: [97,-23]}");
  CHECK_EQ(printed(std::array<char, 2>{'\x7f', '\x80'}), "{x: [127,-128]}");
  CHECK_EQ(printed(static_cast<wchar_t>(-1)), "{x: -1}");
}

TEST(a_character_type_with_a_sign_of_its_own_keeps_it) {
  CHECK_EQ(printed(static_cast<signed char>(-23)), "{x: -23}");
  CHECK_EQ(printed(static_cast<unsigned char>(233)), "{x: 233}");
  CHECK_EQ(printed(std::byte{233}), "{x: 233}");
  CHECK_EQ(printed(u'\xffff'), "{x: 65535}");
}
