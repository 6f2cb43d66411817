// Ascent by Adam (Kingma and Ba 2015), on the weights alone: with the scales free as well, the
// density would be unbounded at zero.
#pragma once

#include "core/integrator.hpp"

namespace saltus {
inline namespace SALTUS_TARGET {

// Takes one step for each learning rate, from fresh moments. A step that leaves the density not
// finite is undone, and halves the rates that follow.
template <Team T, Density D>
class Adam {
 public:
  template <Arena A>
  SALTUS_FUNCTION Adam(T& team, D& density, A& arena)
      : team_(team),
        density_(density),
        point_(density.make_point(arena)),
        last_(arena.template take<float>(density.size())),
        mean_(arena.template take<float>(density.size())),
        square_(arena.template take<float>(density.size())) {}

  // Rates are in each weight's `units`. Returns the log density where it leaves `weights`.
  SALTUS_FUNCTION double ascend(float* weights, const float* units, const double* rates,
                                Index steps) {
    // A short memory for the squares, since gradients shrink fast in a warm start.
    constexpr float mean_decay = 0.9f, square_decay = 0.99f;
    const Index size = density_.size();
    float *position = point_.position, *last = last_, *mean = mean_, *square = square_;
    const float* gradient = density_.gradient();
    team_.each(size, [=](Index j) {
      position[j] = last[j] = weights[j];
      mean[j] = square[j] = 0;
    });
    density_.evaluate(point_);

    double log_density = point_.log_density, caution = 1, mean_bias = 1, square_bias = 1;
    for (Index step = 0; step < steps && !team_.cancelled(); ++step) {
      mean_bias *= mean_decay;
      square_bias *= square_decay;
      const float rate =
          float(caution * rates[step] * std::sqrt(1 - square_bias) / (1 - mean_bias));
      team_.each(size, [=](Index j) {
        mean[j] = mean_decay * mean[j] + (1 - mean_decay) * gradient[j];
        square[j] = square_decay * square[j] + (1 - square_decay) * gradient[j] * gradient[j];
        position[j] = last[j] + rate * units[j] * mean[j] / (sqrtf(square[j]) + 1e-30f);
      });
      density_.evaluate(point_);
      if (std::isfinite(point_.log_density)) {
        log_density = point_.log_density;
        copy(team_, size, position, last);
      } else {
        caution /= 2;
        copy(team_, size, last, position);
        density_.evaluate(point_);
      }
    }
    copy(team_, size, last, weights);
    return log_density;
  }

 private:
  T& team_;
  D& density_;
  typename D::Point point_;
  float* last_;
  float* mean_;
  float* square_;
};

}  // namespace SALTUS_TARGET
}  // namespace saltus
