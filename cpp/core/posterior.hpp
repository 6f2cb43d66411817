// The density that the samplers move on: the weights' posterior, given the scales.
#pragma once

#include "core/prior.hpp"
#include "core/team.hpp"

namespace saltus {
inline namespace SALTUS_TARGET {

// How a target enters a pass over the rows. Its share of the gradient is multiplied by `emphasis`.
struct Target {
  Noise noise;
  float emphasis;
};

// One pass of a network over a batch. It writes the weighted sums of each target's fit, then of
// each target's scale slope, and the fit's gradient unless that is null.
struct Pass {
  Batch batch;
  const float* weights;
  const Target* targets;
  float* gradient;
  double* sums;
  const double* scales;  // that the targets were made from
};

// It is called by the whole team.
template <class K>
concept NetworkKernel = requires(K kernel, const Pass& pass) { kernel(pass); };

template <Team T, NetworkKernel Kernel>
class Posterior {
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
  SALTUS_FUNCTION Posterior(T& team, Kernel& kernel, const Model& model, const Data& data, A& arena)
      : team(team),
        model(model),
        scales(arena.template take<double>(model.scale_count)),
        data_(data),
        kernel_(kernel),
        gradient_(arena.template take<float>(size())),
        inverse_scales_(arena.template take<float>(size())),
        stiffness_(arena.template take<float>(size())),
        targets_(arena.template take<Target>(model.likelihood.targets)) {}

  T& team;
  const Model& model;
  double* const scales;
  // Cleared by a sampler that takes its gradients from minibatches alone.
  bool differentiates = true;

  SALTUS_FUNCTION Index rows() const { return data_.rows; }
  SALTUS_FUNCTION Index size() const { return model.network.size; }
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
    const double* all = scales;
    float* inverse = inverse_scales_ + group.start;
    const Index count = group.inputs * group.outputs;
    if (group.input_scales == absent && group.weight_scales == absent) {
      const float shared = float(at_most(1 / all[group.scale], largest));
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
    gain_ = gain(likelihood, noise_scale(0));
    team.each(likelihood.targets, [&](Index k) {
      const double scale = noise_scale(k);
      targets_[k] = {Noise::of(likelihood, k, scale), float(gain(likelihood, scale) / gain_)};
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
  // precision, and with the size of the layers that the weight's effect still has to pass through.
  SALTUS_OUT_OF_LINE const float* update_stiffness() {
    const Likelihood& likelihood = model.likelihood;
    double factor = 1;
    if (likelihood.observation == Observation::gaussian ||
        likelihood.observation == Observation::student_t) {
      factor = 0;
      for (Index k = 0; k < likelihood.targets; ++k) factor += targets_[k].noise.precision;
      factor /= double(likelihood.targets);
    }
    for (Index l = model.network.depth - 1; l >= 0; --l) {
      const Layer& layer = model.network.layers[l];
      float* stiffness = stiffness_ + layer.start;
      const float bounded = float(at_most(at_least(factor, 1e-30), 1e30));
      team.each((layer.inputs + model.network.bias) * layer.outputs,
                [=](Index j) { stiffness[j] = bounded; });
      // Only a learned scale that stands alone says how large a layer's weights are.
      const Group& group = model.groups[model.network.bias ? 2 * l : l];
      if (model.hyperpriors[group.scale].law != ScaleLaw::fixed && group.input_scales == absent &&
          group.weight_scales == absent) {
        factor *= scales[group.scale] * scales[group.scale] * double(layer.inputs);
      }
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

  // Adds the prior to the data's share. Terms that are constant in the weights are left out.
  SALTUS_OUT_OF_LINE void combine(Point& point) {
    double total = 0;
    for (Index k = 0; k < model.likelihood.targets; ++k) {
      total += gain(model.likelihood, noise_scale(k)) * point.sums[k];
    }
    const float data_gain = float(gain_);
    for (Index g = 0; g < model.group_count; ++g) {
      const Group& group = model.groups[g];
      const float* weights = point.position + group.start;
      const float* data_gradient = point.data_gradient + group.start;
      const float* inverse = inverse_scales_ + group.start;
      float* gradient = gradient_ + group.start;
      total -= with_prior(group, [&](auto prior) {
        return sum(team, group.inputs * group.outputs, [=](Index j) {
          const Penalty penalty = prior(weights[j] * inverse[j]);
          gradient[j] = data_gain * data_gradient[j] - penalty.slope * inverse[j];
          return penalty.value;
        });
      });
    }
    point.log_density = total;
  }

  // Adds the data gradient's squares to `power`. At equilibrium their mean is the curvature, which
  // is counted here at unit stiffness.
  SALTUS_OUT_OF_LINE void add_power(const Point& point, float* power) {
    const float data_gain = float(gain_);
    const float *gradient = point.data_gradient, *stiffness = stiffness_;
    team.each(size(), [=](Index j) {
      const float slope = data_gain * gradient[j];
      power[j] += slope * (slope / stiffness[j]);
    });
  }

  // The sum over rows of `term(value of target k)`, by the rows' weights.
  template <class Term>
  SALTUS_FUNCTION double over_rows(Index k, Term term) {
    const double* tallies = data_.tallies;
    return team.precise_sum(data_.tally_count, [&](Index t) {
      return tallies[3 * t] == double(k) ? tallies[3 * t + 2] * term(tallies[3 * t + 1]) : 0.0;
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
  Target* targets_;
  double gain_ = 1;
};

}  // namespace SALTUS_TARGET
}  // namespace saltus
