// The density that the samplers move on: the weights' posterior, given the scales.
#pragma once

#include "core/prior.hpp"
#include "core/team.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

// How a target enters a pass over the rows.
struct TargetNoise {
  Noise noise;
  float relative_precision;  // multiplies its share of the gradient
};

// One pass of a network over a batch. It writes the weighted sums of each target's fit, then of
// each target's scale slope, and the fit's gradient unless that is null.
struct Pass {
  Batch batch;
  const float* weights;
  const TargetNoise* targets;
  float* gradient;
  double* sums;
  const double* scales;  // that the targets were made from
};

// It is called by the whole team.
template <class K>
concept NetworkKernel = requires(K kernel, const Pass& pass) { kernel(pass); };

template <Team T, NetworkKernel Kernel>
class Conditional {
 public:
  using Members = T;

  // A position with all that is known about it. The data's share is kept apart from the prior's,
  // so that new scales seldom cost a new pass over the rows.
  struct Point {
    float* position;
    float* data_gradient;
    double* sums;
    double log_density;
  };

  template <Arena A>
  SALTUS_FUNCTION Conditional(T& team, Kernel& kernel, const Model& model, const Data& data,
                              A& arena)
      : team(team),
        model(model),
        scales(arena.template take<double>(model.scale_count)),
        data_(data),
        kernel_(kernel),
        gradient_(arena.template take<float>(size())),
        inverse_scales_(arena.template take<float>(size())),
        stiffness_(arena.template take<float>(size())),
        deviations_(arena.template take<float>(model.means ? size() : 0)),
        targets_(arena.template take<TargetNoise>(model.likelihood.targets)) {}

  T& team;
  const Model& model;
  double* const scales;
  // Cleared by a sampler that takes its gradients from minibatches alone.
  bool differentiates = true;

  SALTUS_FUNCTION Index rows() const { return data_.rows; }
  SALTUS_FUNCTION Index size() const { return model.size; }
  // Of the log density, at the point last evaluated or combined.
  SALTUS_FUNCTION const float* gradient() const { return gradient_; }
  SALTUS_FUNCTION const float* inverse_scales() const { return inverse_scales_; }

  template <Arena A>
  SALTUS_FUNCTION Point make_point(A& arena) const {
    return {arena.template take<float>(size()), arena.template take<float>(size()),
            arena.template take<double>(2 * model.likelihood.targets), 0};
  }

  SALTUS_OUT_OF_LINE void assign(Point& to, const Point& from) {
    copy(team, size(), from.position, to.position);
    copy(team, size(), from.data_gradient, to.data_gradient);
    copy(team, 2 * model.likelihood.targets, from.sums, to.sums);
    to.log_density = from.log_density;
  }

  // Conditions on a copy of one chain's row of scales.
  SALTUS_OUT_OF_LINE void condition(const double* all_scales, Index chain) {
    copy(team, model.scale_count, all_scales + chain * model.scale_count, scales);
    for (Index g = 0; g < model.group_count; ++g) refresh(model.groups[g]);
    refresh_noise();
  }

  SALTUS_FUNCTION void save_scales(double* all_scales, Index row) {
    copy(team, model.scale_count, scales, all_scales + row * model.scale_count);
  }

  // Takes note of a change in a group's scales.
  SALTUS_OUT_OF_LINE void refresh(const Group& group) {
    // Keeps the square finite in float32.
    constexpr double largest = 1e18;
    // Keeps the metric finite where the data have no curvature.
    constexpr double under_flat_prior = 1e-15;
    const double* all = scales;
    float* inverse = inverse_scales_ + group.start;
    const Index count = group.inputs * group.outputs;
    if (group.input_scales == absent && group.weight_scales == absent) {
      const float shared =
          float(group.scale == absent ? under_flat_prior : at_most(1 / all[group.scale], largest));
      team.each(count, [=](Index j) { inverse[j] = shared; });
      return;
    }
    team.each(count, [=](Index j) {
      double scale = all[group.scale];
      if (group.input_scales != absent) scale *= all[group.input_scales + j / group.outputs];
      if (group.weight_scales != absent) scale *= all[group.weight_scales + j];
      inverse[j] = float(at_most(1 / scale, largest));
    });
  }

  // Takes note of a change in the noise scales.
  SALTUS_OUT_OF_LINE void refresh_noise() {
    const Likelihood& likelihood = model.likelihood;
    precision_ = fit_precision(likelihood, noise_scale(0));
    team.each(likelihood.targets, [&](Index k) {
      const double scale = noise_scale(k);
      targets_[k] = {Noise::of(likelihood, k, scale),
                     float(fit_precision(likelihood, scale) / precision_)};
    });
  }

  // A target's noise scale, floor included.
  SALTUS_FUNCTION double noise_scale(Index k) const {
    const Index first = model.likelihood.scales;
    return with_floor(k, first == absent ? 0 : scales[first + k]);
  }

  SALTUS_FUNCTION double with_floor(Index k, double scale) const {
    const double floor = model.likelihood.floors[k];
    const double total = std::sqrt(floor * floor + scale * scale);
    return total > 0 ? total : 1;  // Likelihoods without a scale never read it.
  }

  // How the scales multiply the data term's curvature in each weight. It grows with the noise's
  // precision, and with the size of the weights that its effect still has to pass through.
  SALTUS_OUT_OF_LINE const float* update_stiffness() {
    const Likelihood& likelihood = model.likelihood;
    double precision = 1;
    if (likelihood.stiffens) {
      precision = 0;
      for (Index k = 0; k < likelihood.targets; ++k) precision += targets_[k].noise.precision;
      precision /= double(likelihood.targets);
    }
    for (Index g = 0; g < model.group_count; ++g) {
      const Group& group = model.groups[g];
      double factor = precision;
      for (Index d = 0; d < group.downstream_count; ++d) {
        const auto [scale, fan_in] = model.downstream[group.downstream_first + d];
        factor *= scales[scale] * scales[scale] * double(fan_in);
      }
      float* stiffness = stiffness_ + group.start;
      const float bounded = float(at_most(at_least(factor, 1e-30), 1e30));
      team.each(group.inputs * group.outputs, [=](Index j) { stiffness[j] = bounded; });
    }
    return stiffness_;
  }

  SALTUS_FUNCTION void evaluate(Point& point) {
    float* gradient = differentiates ? point.data_gradient : nullptr;
    kernel_({{rows()}, point.position, targets_, gradient, point.sums, scales});
    combine(point);
  }

  // An unbiased estimate of what `evaluate` gives.
  SALTUS_FUNCTION void estimate(Point& point, const Batch& batch) {
    kernel_({batch, point.position, targets_, point.data_gradient, point.sums, scales});
    combine(point);
  }

  // Updates the point's sums alone, at a third of the cost.
  SALTUS_FUNCTION void evaluate_fit(Point& point) {
    kernel_({{rows()}, point.position, targets_, nullptr, point.sums, scales});
  }

  // The weights less their priors' means. Valid until the next call.
  SALTUS_FUNCTION const float* deviations(const float* position) {
    const float* means = model.means;
    if (!means) return position;
    float* deviations = deviations_;
    team.each(size(), [=](Index j) { deviations[j] = position[j] - means[j]; });
    return deviations;
  }

  // Adds the prior to the data's share. Terms that are constant in the weights are left out.
  SALTUS_OUT_OF_LINE void combine(Point& point) {
    double total = 0;
    for (Index k = 0; k < model.likelihood.targets; ++k) {
      total += fit_precision(model.likelihood, noise_scale(k)) * point.sums[k];
    }
    const float precision = float(precision_);
    const float* deviations = this->deviations(point.position);
    for (Index g = 0; g < model.group_count; ++g) {
      const Group& group = model.groups[g];
      const float* weights = deviations + group.start;
      const float* data_gradient = point.data_gradient + group.start;
      const float* inverse = inverse_scales_ + group.start;
      float* gradient = gradient_ + group.start;
      total -= with_prior(group, [&](auto prior) {
        return sum(team, group.inputs * group.outputs, [=](Index j) {
          const Penalty penalty = prior(weights[j] * inverse[j]);
          gradient[j] = precision * data_gradient[j] - penalty.slope * inverse[j];
          return penalty.value;
        });
      });
    }
    point.log_density = total;
  }

  // Adds the data gradient's squares to a running sum. At equilibrium their mean is the curvature,
  // which is counted here at unit stiffness.
  SALTUS_OUT_OF_LINE void add_squared_gradient(const Point& point, float* sum_of_squares) {
    const float precision = float(precision_);
    const float *gradient = point.data_gradient, *stiffness = stiffness_;
    team.each(size(), [=](Index j) {
      const float slope = precision * gradient[j];
      sum_of_squares[j] += slope * (slope / stiffness[j]);
    });
  }

  // The sum over rows of `term(value of target k)`, by the rows' weights.
  template <class Term>
  SALTUS_FUNCTION double over_rows(Index k, Term term) {
    const double* target_counts = data_.target_counts;
    return team.precise_sum(data_.distinct_targets, [&](Index t) {
      return target_counts[3 * t] == double(k)
                 ? target_counts[3 * t + 2] * term(target_counts[3 * t + 1])
                 : 0.0;
    });
  }

  SALTUS_OUT_OF_LINE double total_normaliser(Index k, double scale) {
    return over_rows(k, [&](double y) { return normaliser(model.likelihood, y, scale).value; });
  }

 private:
  const Data& data_;
  Kernel& kernel_;
  float* gradient_;
  float* inverse_scales_;
  float* stiffness_;
  float* deviations_;
  TargetNoise* targets_;
  double precision_ = 1;
};

}  // namespace SALTUS_ISA
}  // namespace saltus
