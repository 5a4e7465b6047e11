#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "kiln/host_device.h"

namespace kiln {

/// One functor of a fixed list, chosen at run time. Unlike std::variant, it works in a kernel on either back
/// end. A functor is an aggregate of no member or one float, and has a `kName`. The default is the first.
template <class... Functors>
struct AnyOf {
  uint8_t index = 0;  ///< The functor's place in the list.
  float parameter = first_parameter<Functors...>();

  constexpr AnyOf() = default;

  template <class F>
  requires(std::is_same_v<F, Functors> || ...) KILN_HOST_DEVICE constexpr AnyOf(F functor)
      : index(index_of<F>()), parameter(parameter_of(functor)) {}

  bool operator==(const AnyOf&) const = default;

  template <class F>
  KILN_HOST_DEVICE constexpr bool is() const {
    return index == index_of<F>();
  }

  /// Calls f(functor). A loop belongs inside `f`, so that the choice is made once.
#ifdef __CUDACC__
#pragma nv_exec_check_disable  // `f` may be for the host alone.
#endif
  template <class Visitor>
  KILN_HOST_DEVICE void visit(Visitor&& f) const {
    static_cast<void>(((is<Functors>() && (static_cast<void>(f(as<Functors>())), true)) || ...));
  }

  const char* name() const { return std::array{Functors::kName...}[index]; }

  /// Calls f(functor) with a default of each, in the list's order.
  template <class Visitor>
  static void for_each(Visitor&& f) {
    (static_cast<void>(f(Functors{})), ...);
  }

 private:
  template <class F>
  KILN_HOST_DEVICE static constexpr uint8_t index_of() {
    static_assert((std::is_same_v<F, Functors> || ...), "the functor is not in the list");
    uint8_t place = 0;
    static_cast<void>(((std::is_same_v<F, Functors> || (++place, false)) || ...));
    return place;
  }

  template <class F>
  KILN_HOST_DEVICE static constexpr float parameter_of([[maybe_unused]] F functor) {
    if constexpr (std::is_empty_v<F>) {
      return 0;
    } else {
      const auto [member] = functor;
      return member;
    }
  }

  template <class First, class... Rest>
  KILN_HOST_DEVICE static constexpr float first_parameter() {
    return parameter_of(First{});
  }

  template <class F>
  KILN_HOST_DEVICE constexpr F as() const {
    if constexpr (std::is_empty_v<F>) {
      return F{};
    } else {
      return F{parameter};
    }
  }
};

}  // namespace kiln
