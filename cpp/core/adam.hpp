// `optimize`: gradient ascent by Adam (Kingma and Ba 2015), with the scales held fixed. Were they
// free as well, the density would be unbounded at zero.
//
// It maximises the log density or, given the sds of a Gaussian around the weights, that Gaussian's
// evidence lower bound. Python folds Adam's corrections for its first steps into the rates.
#pragma once

#include "core/joint.hpp"
#include "core/minibatch.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

// The running means of some parameters' gradients, and of their squares.
struct Moments {
  float *mean, *square;

  // Takes in a gradient, and returns the step at unit rate. The memory of the squares is short,
  // since gradients shrink fast in a warm start.
  SALTUS_FORMULA float step(Index j, float gradient) const {
    constexpr float mean_decay = 0.9f, square_decay = 0.99f;
    mean[j] = mean_decay * mean[j] + (1 - mean_decay) * gradient;
    square[j] = square_decay * square[j] + (1 - square_decay) * gradient * gradient;
    // The last term outweighs a square that has underflowed while its mean has not.
    return mean[j] / (sqrtf(square[j]) + 1e-18f);
  }
};

template <class P>
class Adam {
 public:
  using Request = Optimize;

  template <Arena A>
  SALTUS_FUNCTION Adam(P& density, const Optimize& request, A& arena)
      : team_(density.team),
        density_(density),
        chains_(request.chains),
        schedule_(request.schedule),
        size_(density.size()),
        moment_count_((schedule_.log_sds ? 4 : 2) * size_),
        minibatches_(density, schedule_.batching, arena),
        point_(density.make_point(arena)),
        moments_(arena.template take<float>(moment_count_)),
        means_(schedule_.log_sds ? arena.template take<float>(size_) : point_.position),
        log_sds_(arena.template take<float>(schedule_.log_sds ? size_ : 0)),
        sds_(arena.template take<float>(schedule_.log_sds ? size_ : 0)),
        normals_(arena.template take<float>(schedule_.log_sds ? normals_capacity(size_) : 0)) {}

  SALTUS_FUNCTION void operator()(Index chain) {
    const auto each_array = [&](auto visit) {
      visit(size_, chains_.weights + chain * size_, means_);
      visit(moment_count_, schedule_.moments + chain * moment_count_, moments_);
      if (schedule_.log_sds) visit(size_, schedule_.log_sds + chain * size_, log_sds_);
    };
    Stream stream = stream_of(chains_, chain);
    minibatches_.select(chains_, chain);
    each_array([&](Index count, float* kept, float* own) { copy(team_, count, kept, own); });
    density_.condition(chains_.scales, chain);
    const double constant = log_constant(density_);

    for (Index step = 0; step < schedule_.steps && !team_.cancelled(); ++step) {
      const Index at = chain * schedule_.steps + step;
      const float rate = float(schedule_.rates[at]);
      const double objective =
          schedule_.log_sds ? variational_step(stream, rate, step % 2) : point_step(stream, rate);
      team_.once([&] { schedule_.objective[at] = objective + constant; });
    }

    each_array([&](Index count, float* kept, float* own) { copy(team_, count, own, kept); });
    team_.once([&] {
      chains_.events[chain] = stream.upcoming.number;
      chains_.rows_read[chain] = minibatches_.rows_read;
    });
  }

 private:
  SALTUS_OUT_OF_LINE double point_step(Stream& stream, float rate) {
    density_.estimate(point_, minibatches_.next(stream));
    float* position = point_.position;
    const float *gradient = density_.gradient(), *typical_sizes = schedule_.typical_sizes;
    const Moments moments{moments_, moments_ + size_};
    team_.each(size_, [=](Index j) {
      position[j] += rate * typical_sizes[j] * moments.step(j, gradient[j]);
    });
    return point_.log_density;
  }

  // The reparameterisation gradient, with the entropy differentiated along the draw alone. That
  // needs no formula for the prior's expectation, and has no noise where the Gaussian is exact
  // (Roeder, Wu and Duvenaud 2017). Every second step takes the mirror image of the last draw,
  // which cancels most of its noise.
  SALTUS_OUT_OF_LINE double variational_step(Stream& stream, float rate, bool mirrored) {
    if (!mirrored) draw_normals(team_, stream.next(), size_, normals_);
    const float sign = mirrored ? -1.0f : 1.0f;
    float *position = point_.position, *means = means_, *log_sds = log_sds_, *sds = sds_;
    const float *normals = normals_, *gradient = density_.gradient(),
                *typical_sizes = schedule_.typical_sizes;
    const double entropy = sum(team_, size_, [=](Index j) {
      sds[j] = exponential(log_sds[j]);
      position[j] = means[j] + sds[j] * (sign * normals[j]);
      return log_sds[j] + 0.5f * normals[j] * normals[j];
    });
    density_.estimate(point_, minibatches_.next(stream));

    const Moments of_means{moments_, moments_ + size_};
    const Moments of_sds{moments_ + 2 * size_, moments_ + 3 * size_};
    // Now and then a draw fits some row absurdly badly. Its gradient would throw every weight at
    // once, and drown the others' for thousands of steps, so its length is capped.
    constexpr double most_lengths = 10;
    const Sums<2> squares = team_.template sums<2>(size_, [=](Index j) {
      const float slope = gradient[j] * typical_sizes[j];
      return Sums<2, float>{slope * slope,
                            of_means.square[j] * typical_sizes[j] * typical_sizes[j]};
    });
    const double cap = most_lengths * std::sqrt(squares.value[1] / squares.value[0]);
    const float trust = squares.value[1] > 0 && cap < 1 ? float(cap) : 1.0f;
    team_.each(size_, [=](Index j) {
      const float normal = sign * normals[j], slope = trust * (gradient[j] + normal / sds[j]);
      means[j] += rate * typical_sizes[j] * of_means.step(j, slope);
      log_sds[j] += rate * of_sds.step(j, slope * sds[j] * normal);
    });
    return point_.log_density + entropy + double(size_) * log_sqrt_two_pi;
  }

  typename P::Members& team_;
  P& density_;
  const Chains& chains_;
  const AdamSchedule& schedule_;
  Index size_, moment_count_;
  Minibatches<typename P::Members> minibatches_;
  typename P::Point point_;
  float *moments_, *means_, *log_sds_, *sds_, *normals_;
};

}  // namespace SALTUS_ISA
}  // namespace saltus
