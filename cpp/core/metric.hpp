// The preconditioner: a linear map from the sampler's coordinates to the weights,
//
//     diag(widths) (I + sum_r (stretch_r - 1) direction_r direction_r^T).
//
// With no directions it is diagonal, and with one for every weight it is dense.
//
// The widths follow the scales: 1 / sqrt(stiffness * curvature + prior precision). Scales are fixed
// during a trajectory, so this is exact (Neal 1996, appendix A.4), and one step size stays right
// while Gibbs moves the noise or a horseshoe scale through orders of magnitude.
#pragma once

#include <cmath>

#include "core/records.hpp"
#include "core/team.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

template <Team T>
class Metric {
 public:
  template <Arena A>
  SALTUS_FUNCTION Metric(T& team, Index size, Index rank, A& arena)
      : team_(team),
        size_(size),
        rank_(rank),
        widths_(arena.template take<float>(size)),
        stretched_(arena.template take<float>(rank ? size : 0)) {}

  SALTUS_FUNCTION void select(const Chains& chains, Index chain) {
    curvature_ = chains.curvature ? chains.curvature + chain * size_ : nullptr;
    directions_ = chains.directions + chain * rank_ * size_;
    stretch_ = chains.stretch + chain * rank_;
  }

  SALTUS_OUT_OF_LINE void follow(const float* inverse_scales, const float* stiffness) {
    float* widths = widths_;
    const float* curvature = curvature_;
    if (!curvature) return team_.each(size_, [=](Index j) { widths[j] = 1; });
    team_.each(size_, [=](Index j) {
      widths[j] = 1 / sqrtf(stiffness[j] * curvature[j] + inverse_scales[j] * inverse_scales[j]);
    });
  }

  // The whole of a diagonal metric.
  SALTUS_FUNCTION const float* widths() const { return widths_; }

  // The force in the sampler's coordinates that a gradient in the weights exerts.
  SALTUS_FUNCTION void pull(const float* gradient, float* force) {
    const float* widths = widths_;
    team_.each(size_, [=](Index j) { force[j] = widths[j] * gradient[j]; });
    apply_stretch(force);
  }

  // Moves the weights at a velocity given in the sampler's coordinates.
  SALTUS_FUNCTION void push(const float* velocity, float time, float* position) {
    if (rank_) {
      copy(team_, size_, velocity, stretched_);
      apply_stretch(stretched_);
      velocity = stretched_;
    }
    const float* widths = widths_;
    team_.each(size_, [=](Index j) { position[j] += time * widths[j] * velocity[j]; });
  }

 private:
  // The directions are orthogonal, so they can be applied one after another. Taking four at a time
  // shares the passes over `vector`.
  SALTUS_OUT_OF_LINE void apply_stretch(float* vector) {
    Index r = 0;
    for (; r + 4 <= rank_; r += 4) stretch_along<4>(r, vector);
    for (; r < rank_; ++r) stretch_along<1>(r, vector);
  }

  template <int N>
  SALTUS_FUNCTION void stretch_along(Index first, float* vector) {
    const Index size = size_;
    const float* directions = directions_ + first * size;
    const Sums<N> along = team_.template sums<N>(size, [=](Index j) {
      Sums<N, float> terms;
      for (int r = 0; r < N; ++r) terms.value[r] = directions[r * size + j] * vector[j];
      return terms;
    });
    Sums<N, float> change;
    for (int r = 0; r < N; ++r)
      change.value[r] = float(along.value[r] * (stretch_[first + r] - 1.0));
    team_.each(size, [=](Index j) {
      float value = vector[j];
      for (int r = 0; r < N; ++r) value += change.value[r] * directions[r * size + j];
      vector[j] = value;
    });
  }

  T& team_;
  Index size_, rank_;
  float* widths_;
  float* stretched_;
  const float* curvature_ = nullptr;
  const float* directions_ = nullptr;
  const float* stretch_ = nullptr;
};

}  // namespace SALTUS_ISA
}  // namespace saltus
