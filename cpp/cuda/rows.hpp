// The GPU's network kernel: one pass over a batch of rows, by a group of blocks.
//
// Each block sums its own run of panels. The runs' sums are then added in order, in float64, so a
// result is the same to the bit from one run to the next.
#pragma once

#include "core/conditional.hpp"
#include "cuda/network.hpp"

namespace saltus::cuda {

class RowKernel {
 public:
  // `own` is this block's arena. `common` is the block_group's, in device memory.
  SALTUS_FUNCTION RowKernel(const DeviceModel& model, const Data& data, TileShape shape,
                            BlockGroup& block_group, GpuTeam& team, const std::int32_t* cancel,
                            TieredArena& own, TieredArena& common)
      : network(model.network, shape, own),
        likelihood_(model.likelihood),
        data_(data),
        block_group_(block_group),
        team_(team),
        cancel_(cancel),
        size_(model.size),
        tile_rows_(shape.rows),
        slots_(2 * model.likelihood.targets + 1),
        warp_sums_(own.take<double>(block_warps * slots_)),
        spare_(own.take<float>(spare_columns(model.likelihood) * shape.column_stride())),
        own_gradient_(own.take<float>(block_group.size > 1 ? size_ : 0)),
        posted_sums_(common.take<double>(block_group.size > 1 ? 2 * block_group.size * slots_ : 0)),
        posted_gradients_(
            common.take<float>(block_group.size > 1 ? 2 * block_group.size * size_ : 0)) {}

  const TileNetwork network;

  SALTUS_OUT_OF_LINE void operator()(const Pass& pass) {
    float* gradient = pass.gradient;
    double* sums = pass.sums;
    const bool alone = block_group_.size == 1;
    sweep({network, likelihood_, data_, pass.batch, pass.weights, pass.targets,
           alone || !gradient ? gradient : own_gradient_, spare_, warp_sums_, cancel_, size_,
           slots_, tile_rows_, block_group_.size, block_group_.rank});
    const Index size = size_, slots = slots_;
    const double* parts = warp_sums_;
    int part_count = block_warps;
    if (!alone) {
      // Two sets of posts take turns, so one barrier a pass is enough.
      turn_ ^= 1;
      part_count = block_group_.size;
      double* posted_sums = posted_sums_ + turn_ * part_count * slots;
      float* posted = posted_gradients_ + turn_ * part_count * size;
      for (Index s = thread_index(); s < slots; s += block_threads) {
        posted_sums[block_group_.rank * slots + s] = add_up(warp_sums_ + s, block_warps, slots);
      }
      for (Index j = thread_index(); gradient && j < size; j += block_threads) {
        posted[block_group_.rank * size + j] = own_gradient_[j];
      }
      block_group_.sync();
      parts = posted_sums;
      if (gradient) {
        team_.each(size,
                   [=](Index j) { gradient[j] = float(add_up(posted + j, part_count, size)); });
      }
    }
    team_.stop = parts[slots - 1] != 0;
    team_.each(slots - 1, [=](Index s) { sums[s] = add_up(parts + s, part_count, slots); });
  }

 private:
  struct Share {
    TileNetwork network;
    Likelihood likelihood;
    Data data;
    Batch batch;
    const float* weights;
    const TargetNoise* targets;
    float *gradient, *spare;
    double* warp_sums;
    const std::int32_t* cancel;
    Index size, slots;
    int tile_rows, parts, part;
  };

  template <class T>
  static SALTUS_FORMULA double add_up(const T* first, int count, Index stride) {
    double total = 0;
    for (int part = 0; part < count; ++part) total += first[part * stride];
    return total;
  }

  // Where nearly all the time goes. Out of line, it has the registers to itself, and one copy
  // serves every sampler.
  static SALTUS_OUT_OF_LINE void sweep(const Share& argument) {
    const Share share = argument;
    const Index slots = share.slots;
    // The last slot carries the cancel flag, so that the whole group acts on one reading of it.
    for (Index s = thread_index(); s < block_warps * slots; s += block_threads) {
      const volatile std::int32_t* cancel = share.cancel;
      share.warp_sums[s] = s == slots - 1 ? *cancel : 0;
    }
    for (Index j = thread_index(); share.gradient && j < share.size; j += block_threads) {
      share.gradient[j] = 0;
    }

    const Index panels = ceil_div(share.batch.rows, panel_rows);
    const Index end =
        at_most(panels * (share.part + 1) / share.parts * panel_rows, share.batch.rows);
    for (Index first = panels * share.part / share.parts * panel_rows; first < end;
         first += share.tile_rows) {
      const int quads = int(ceil_div(at_most(end - first, Index(share.tile_rows)), 4));
      const Tile features =
          share.network.source.select(argument.data, argument.batch, first, quads);
      share.network.forward(share.weights, features, quads, argument.batch, first);
      if (share.likelihood.general) {
        score_with_facts(argument, first, 4 * quads);
      } else {
        score(share, first, 4 * quads);
      }
      if (share.gradient) share.network.backward(share.weights, features, quads, share.gradient);
    }
  }

  static SALTUS_FORMULA void post(const Share& share, Index k, float fit, float scale_slope) {
    double* sums = share.warp_sums + thread_index() / warp_size * share.slots;
    fit = sum_over_lanes(fit);
    scale_slope = sum_over_lanes(scale_slope);
    if (thread_index() % warp_size == 0) {
      sums[k] += fit;
      sums[share.likelihood.targets + k] += scale_slope;
    }
  }

  static SALTUS_OUT_OF_LINE void score_with_facts(const Share& share, Index first, int rows) {
    const Likelihood& likelihood = share.likelihood;
    const Index targets = likelihood.targets, start = share.size - likelihood.extras;
    const Index stride = share.network.outputs(0).stride;
    for (Index k = 0; k < targets; ++k) {
      float fit = 0, scale_slope = 0;
      for (int r = thread_index(); r < rows; r += block_threads) {
        const Row<float> row{observed(share.data, targets, share.batch, first + r, k),
                             facts_at(share.data, targets, share.batch, first + r, k)};
        const Score<float> own = score_general<float>({likelihood,
                                                       k,
                                                       share.targets[k].noise,
                                                       share.weights + start,
                                                       share.network.outputs(r),
                                                       {share.spare + r, stride}},
                                                      row);
        fit += row.weight * own.fit;
        scale_slope += row.weight * own.scale_slope;
      }
      post(share, k, fit, scale_slope);
    }
    sync_block();
    for (Index e = thread_index(); share.gradient && e < likelihood.extras; e += block_threads) {
      share.gradient[start + e] += float(add_up(share.spare + e * stride, rows, 1));
    }
    sync_block();
  }

  // One thread for each row.
  static SALTUS_FORMULA void score(const Share& share, Index first, int rows) {
    const Index targets = share.likelihood.targets;
    for (Index k = 0; k < targets; ++k) {
      const TargetNoise target = share.targets[k];
      float fit = 0, scale_slope = 0;
      for (int row = thread_index(); row < rows; row += block_threads) {
        const Observed<float> seen = observed(share.data, targets, share.batch, first + row, k);
        const float weight = seen.weight;
        const Score<float> own = with_likelihood(share.likelihood, [&](auto formula) {
          return formula.score(share.network.outputs(row), k,
                               {seen.y, weight * target.relative_precision, seen.known},
                               target.noise);
        });
        fit += weight * own.fit;
        scale_slope += weight * own.scale_slope;
      }
      post(share, k, fit, scale_slope);
    }
    sync_block();
  }

  const Likelihood& likelihood_;
  const Data& data_;
  BlockGroup& block_group_;
  GpuTeam& team_;
  const std::int32_t* cancel_;
  Index size_;
  int tile_rows_, turn_ = 0;
  Index slots_;
  double* warp_sums_;
  float *spare_, *own_gradient_;
  double* posted_sums_;
  float* posted_gradients_;
};

}  // namespace saltus::cuda
