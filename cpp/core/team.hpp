// What the samplers ask of whoever runs them.
//
// A team is the threads that work on one chain: one SIMD thread on the CPU, a block on the GPU.
// Every member runs the sampler's control flow, with the same scalars and the same random numbers,
// and they share its arrays. Each operation returns once its writes are visible to all members.
#pragma once

#include <concepts>

#include "core/portable.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

template <int N, class Real = double>
struct Sums {
  Real value[N];
};

template <class T>
concept Team = requires(T team, void (*visit)(Index), Sums<2, float> (*terms)(Index),
                        double (*term)(Index), void (*action)()) {
  // Calls visit(j) for each j below a count. The calls must not depend on one another.
  team.each(Index{}, visit);
  // Adds up terms(j), in an order that depends on the count alone.
  { team.template sums<2>(Index{}, terms) } -> std::same_as<Sums<2>>;
  // The same in float64 throughout, for sums outside the integrator's loop.
  { team.precise_sum(Index{}, term) } -> std::same_as<double>;
  // One member acts.
  team.once(action);
  // Whether the run was asked to stop. All members get the same answer.
  { team.cancelled() } -> std::same_as<bool>;
};

// Hands out the arrays that a team shares. Their contents start undefined.
template <class A>
concept Arena = requires(A arena) {
  { arena.template take<float>(Index{}) } -> std::same_as<float*>;
};

template <class T, class Term>
SALTUS_FORMULA double sum(T& team, Index count, Term term) {
  return team.template sums<1>(count, [=](Index j) { return Sums<1, float>{term(j)}; }).value[0];
}

template <Team T, class Value>
SALTUS_FORMULA void copy(T& team, Index count, const Value* from, Value* to) {
  team.each(count, [=](Index j) { to[j] = from[j]; });
}

}  // namespace SALTUS_ISA
}  // namespace saltus
