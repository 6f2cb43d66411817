// The hidden units' nonlinearities.
//
// `apply` gives a unit's value and its memo: what the backward pass needs to know. `chain`
// multiplies a gradient by the slope, given the memo. Where the value is the memo, a kernel need
// not store it twice.
#pragma once

#include "core/math.hpp"
#include "core/records.hpp"

namespace saltus {
inline namespace SALTUS_TARGET {

template <class T>
struct Unit {
  T value, memo;
};

struct Tanh {
  static constexpr bool value_is_memo = true;

  template <class T>
  static SALTUS_FORMULA Unit<T> apply(T x) {
    const T value = hyperbolic_tangent(x);
    return {value, value};
  }
  template <class T>
  static SALTUS_FORMULA T chain(T gradient, T value) {
    return gradient * (1.0f - value * value);
  }
};

struct Relu {
  static constexpr bool value_is_memo = true;

  template <class T>
  static SALTUS_FORMULA Unit<T> apply(T x) {
    const T value = at_least(x, T{});
    return {value, value};
  }
  template <class T>
  static SALTUS_FORMULA T chain(T gradient, T value) {
    return value > 0.0f ? gradient : T{};
  }
};

struct Sigmoid {
  static constexpr bool value_is_memo = true;

  template <class T>
  static SALTUS_FORMULA Unit<T> apply(T x) {
    const T value = 0.5f + 0.5f * hyperbolic_tangent(0.5f * x);
    return {value, value};
  }
  template <class T>
  static SALTUS_FORMULA T chain(T gradient, T value) {
    return gradient * (value - value * value);
  }
};

// For activations whose value does not determine their slope.
struct SlopeIsMemo {
  static constexpr bool value_is_memo = false;

  template <class T>
  static SALTUS_FORMULA T chain(T gradient, T slope) {
    return gradient * slope;
  }
};

struct Silu : SlopeIsMemo {
  template <class T>
  static SALTUS_FORMULA Unit<T> apply(T x) {
    const T gate = logistic(x);
    const T value = x * gate;
    return {value, gate + value * (1.0f - gate)};
  }
};

// The exact form, x times the normal distribution function.
struct Gelu : SlopeIsMemo {
  template <class T>
  static SALTUS_FORMULA Unit<T> apply(T x) {
    const StandardNormal<T> normal(x);
    return {x * normal.cdf, normal.cdf + x * normal.density};
  }
};

template <class Visitor>
SALTUS_FORMULA auto with_activation(Activation activation, Visitor visit) {
  switch (activation) {
    case Activation::relu: return visit(Relu{});
    case Activation::silu: return visit(Silu{});
    case Activation::gelu: return visit(Gelu{});
    case Activation::sigmoid: return visit(Sigmoid{});
    default: return visit(Tanh{});
  }
}

// What a kernel's network will be asked for. With dropout, the memo is always the slope.
enum class Use { forward, backward, dropout };

template <class Request>
Use use_for(const Request&) {
  return Use::backward;
}
inline Use use_for(const Optimize& request) {
  return request.ascent.batching.dropout > 0 ? Use::dropout : Use::backward;
}
// A linearised network needs the slopes at its center.
inline Use use_for(const Draws& draws) { return draws.center ? Use::backward : Use::forward; }

inline bool needs_own_memos(Activation activation, Use use) {
  const bool value_is_memo = with_activation(activation, [](auto f) { return f.value_is_memo; });
  return use == Use::dropout || (use == Use::backward && !value_is_memo);
}

}  // namespace SALTUS_TARGET
}  // namespace saltus
