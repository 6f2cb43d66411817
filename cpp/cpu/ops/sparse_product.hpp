// A dense layer's products with sparse inputs. The rows stay sparse, and meet the weights one at a
// time, with the units along the lanes.
#pragma once

#include "cpu/source.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

class SparseProduct {
 public:
  SparseProduct(const Source& source, Index inputs, Index units, HeapArena& arena)
      : source_(source),
        offsets_(source.offsets()),
        inputs_(inputs),
        units_(units),
        folded_bias_(arena.take<float>(units)),
        totals_(arena.take<float>(units)),
        staging_(arena.take<float>(units)) {}

  // The offsets of sparse columns are the same in every row, so they belong in the bias.
  const float* fold_offsets(const float* weights, const float* bias) const {
    if (!offsets_) return bias;
    for (Index u = 0; u < units_; ++u) folded_bias_[u] = bias ? bias[u] : 0.0f;
    for (Index i = 0; i < inputs_; ++i) add(-offsets_[i], weights + i * units_, folded_bias_);
    return folded_bias_;
  }

  // The counterpart, once for a whole sum of tiles' gradients.
  void unfold_offsets(float* gradient) const {
    for (Index i = 0; offsets_ && i < inputs_; ++i)
      add(-offsets_[i], totals_, gradient + i * units_);
    std::fill_n(totals_, units_, 0.0f);
  }

  void multiply(const Matrix& matrix, Index panel, float* out) const {
    for (Index r = 0; r < vectors_in(source_.rows(), panel) * lanes; ++r) {
      for (Index u = 0; u < units_; ++u) staging_[u] = matrix.bias ? matrix.bias[u] : 0.0f;
      source_.each_entry(panel * panel_rows + r, [&](float entry, Index column) {
        add(entry, matrix.values + column * units_, staging_);
      });
      for (Index u = 0; u < units_; ++u) out[u * panel_rows + r] = staging_[u];
    }
  }

  void add_gradient(Tile deltas, bool bias, float* gradient) const {
    for (Index row = 0; row < source_.rows(); ++row) {
      const float* own = deltas.values + row / panel_rows * deltas.panel_stride + row % panel_rows;
      for (Index u = 0; u < units_; ++u) staging_[u] = own[u * panel_rows];
      source_.each_entry(row, [&](float entry, Index column) {
        add(entry, staging_, gradient + column * units_);
      });
      if (bias) add(1, staging_, gradient + inputs_ * units_);
      if (offsets_) add(1, staging_, totals_);
    }
  }

 private:
  SALTUS_FORMULA void add(float times, const float* __restrict from, float* __restrict to) const {
    for (Index u = 0; u < units_; ++u) to[u] += times * from[u];
  }

  const Source& source_;
  const float* offsets_;
  Index inputs_, units_;
  float *folded_bias_, *totals_, *staging_;
};

}  // namespace SALTUS_ISA
}  // namespace saltus
