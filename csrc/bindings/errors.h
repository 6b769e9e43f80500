// The exceptions that the bindings throw, and argument validation.
#pragma once

#include <stdexcept>
#include <string>
#include <type_traits>

namespace fastparse {

// Python catches this, converts the scores and calls again.
struct ConversionRequiredError : std::runtime_error {
  ConversionRequiredError()
      : std::runtime_error("scores must be floating-point arrays with one dtype and device") {}
};

struct ImpossibleGoldError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

// Each part is a string or an integer.
template <class... Parts>
std::string format_message(const Parts&... parts) {
  const auto format_part = []<class Part>(const Part& part) {
    if constexpr (std::is_integral_v<Part>)
      return std::to_string(part);
    else
      return std::string(part);
  };
  return (format_part(parts) + ...);
}

// Not inlined, so that a passing `require` costs one branch.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void throw_value_error(Parts... message_parts) {
  throw std::invalid_argument(format_message(message_parts...));
}

template <class... Parts>
void require(bool condition, Parts... message_parts) {
  if (!condition) throw_value_error(message_parts...);
}

}  // namespace fastparse
