// The contract's operations on chains, with `Sampler` in advance.hpp and `Adam` in adam.hpp.
//
// Each is built once for a team, taking all the memory that it will need, and is then called for
// one chain after another. It reads the chain's state before its first pass over the rows, and
// writes it after the last.
#pragma once

#include "core/adam.hpp"
#include "core/advance.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

// The start of an operation that needs one evaluation.
template <class P>
struct AtPoint {
  P& density;
  typename P::Point point;

  SALTUS_FUNCTION void evaluate(const float* weights, const double* scales, Index chain) {
    copy(density.team, density.size(), weights + chain * density.size(), point.position);
    density.condition(scales, chain);
    density.evaluate(point);
  }
};

// `value_and_grad`
template <class P>
class Evaluator {
 public:
  using Request = Evaluation;

  template <Arena A>
  SALTUS_FUNCTION Evaluator(P& density, const Evaluation& request, A& arena)
      : request_(request),
        at_{density, density.make_point(arena)},
        slopes_(arena.template take<double>(density.model.scale_count)) {}

  SALTUS_FUNCTION void operator()(Index chain) {
    P& density = at_.density;
    const Index size = density.size(), scales = density.model.scale_count;
    at_.evaluate(request_.weights, request_.scales, chain);
    const double log_density = joint_log_density(density, at_.point);
    scale_gradient(density, at_.point, slopes_);
    const Index sums = 2 * density.model.likelihood.targets;
    if (request_.data_sums) {
      copy(density.team, sums, at_.point.sums, request_.data_sums + chain * sums);
      copy(density.team, size, at_.point.data_gradient, request_.data_gradient + chain * size);
    }
    copy(density.team, size, density.gradient(), request_.weight_gradient + chain * size);
    copy(density.team, scales, slopes_, request_.scale_gradient + chain * scales);
    density.team.once([&] { request_.log_density[chain] = log_density; });
  }

 private:
  const Evaluation& request_;
  AtPoint<P> at_;
  double* slopes_;
};

// `gibbs`
template <class P>
class Sweeper {
 public:
  using Request = Sweep;

  template <Arena A>
  SALTUS_FUNCTION Sweeper(P& density, const Sweep& request, A& arena)
      : chains_(request.chains), at_{density, density.make_point(arena)} {}

  SALTUS_FUNCTION void operator()(Index chain) {
    Stream stream = stream_of(chains_, chain);
    at_.evaluate(chains_.weights, chains_.scales, chain);
    gibbs_sweep(at_.density, at_.point, stream);
    at_.density.save_scales(chains_.scales, chain);
    at_.density.team.once([&] { chains_.events[chain] = stream.upcoming.number; });
  }

 private:
  const Chains& chains_;
  AtPoint<P> at_;
};

}  // namespace SALTUS_ISA
}  // namespace saltus
