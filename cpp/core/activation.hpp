// The hidden units' nonlinearities.
//
// `apply` gives a unit's value, and what is saved for the backward pass. `chain` multiplies a
// gradient by the slope, given what was saved. Where that is the value, a kernel need not store it
// twice.
#pragma once

#include "core/math.hpp"

namespace saltus {

enum class Activation { identity, tanh, relu, silu, gelu, sigmoid, count };

inline namespace SALTUS_ISA {

template <class T>
struct Unit {
  T value, saved;
};

struct Identity {
  static constexpr bool saves_value = true;

  template <class T>
  static SALTUS_FORMULA Unit<T> apply(T x) {
    return {x, x};
  }
  template <class T>
  static SALTUS_FORMULA T chain(T gradient, T) {
    return gradient;
  }
};

struct Tanh {
  static constexpr bool saves_value = true;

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
  static constexpr bool saves_value = true;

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
  static constexpr bool saves_value = true;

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
struct SavesSlope {
  static constexpr bool saves_value = false;

  template <class T>
  static SALTUS_FORMULA T chain(T gradient, T slope) {
    return gradient * slope;
  }
};

struct Silu : SavesSlope {
  template <class T>
  static SALTUS_FORMULA Unit<T> apply(T x) {
    const T gate = logistic(x);
    const T value = x * gate;
    return {value, gate + value * (1.0f - gate)};
  }
};

// The exact form, x times the normal distribution function.
struct Gelu : SavesSlope {
  template <class T>
  static SALTUS_FORMULA Unit<T> apply(T x) {
    const StandardNormal<T> normal(x);
    return {x * normal.cdf, normal.cdf + x * normal.density};
  }
};

template <class Visitor>
SALTUS_FORMULA auto with_activation(Activation activation, Visitor visit) {
  switch (activation) {
    case Activation::identity: return visit(Identity{});
    case Activation::tanh: return visit(Tanh{});
    case Activation::relu: return visit(Relu{});
    case Activation::silu: return visit(Silu{});
    case Activation::gelu: return visit(Gelu{});
    case Activation::sigmoid: return visit(Sigmoid{});
    case Activation::count: break;
  }
  __builtin_unreachable();
}

}  // namespace SALTUS_ISA
}  // namespace saltus
