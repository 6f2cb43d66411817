// One tile's inputs. Panels are read in place. Strided and sparse rows are written out, one tile at
// a time, so the first layer is always a dense product.
#pragma once

#include "core/rows.hpp"
#include "cuda/products.hpp"

namespace saltus::cuda {

class Source {
 public:
  SALTUS_FUNCTION Source(Index inputs, bool bias, bool gathers, int column_stride,
                         TieredArena& arena)
      : inputs_(inputs),
        columns_(int(inputs + bias)),
        stride_(column_stride),
        buffer_(arena.take<float>(gathers ? (inputs + 1) * column_stride : 0)) {}

  // `4 * quads` places of the batch, from the start of one of its panels. Called by the whole
  // block.
  SALTUS_FORMULA Tile select(const Data& data, const Batch& batch, Index first, int quads) const {
    if (data.features) {
      const Index stride = (inputs_ + 1) * panel_rows;
      float* values = const_cast<float*>(data.features) + first / panel_rows * stride;
      return {values, columns_, panel_rows, stride};
    }
    gather(data, batch, first, 4 * quads);
    return {buffer_, columns_, stride_, panel_rows};
  }

 private:
  SALTUS_OUT_OF_LINE void gather(const Data& data, const Batch& batch, Index first,
                                 int rows) const {
    const auto row_at = [&](Index r) { return batch.row(at_most(first + r, batch.rows - 1)); };
    const Strided& strided = data.strided;
    const Sparse& sparse = data.sparse;
    // Neighbouring threads read neighbouring columns.
    for (Index task = thread_index(); task < rows * (inputs_ + 1); task += block_threads) {
      const Index r = task / (inputs_ + 1), i = task % (inputs_ + 1);
      float& to = buffer_[i * stride_ + r];
      if (i == inputs_) {
        to = 1;
      } else if (sparse.starts) {
        to = sparse.offsets ? -sparse.offsets[i] : 0.0f;
      } else {
        with_elements(strided, [&](auto* values) {
          const auto value = values[row_at(r) * strided.row_stride + i * strided.column_stride];
          to = standardised(double(value), strided.center[i], strided.inverse_sd[i]);
        });
      }
    }
    sync_block();
    for (int r = thread_index(); sparse.starts && r < rows; r += block_threads) {
      const Index* range = sparse.starts + row_at(r);
      for (Index e = range[0]; e < range[1]; ++e) {
        buffer_[Index(sparse.columns[e]) * stride_ + r] += sparse.entries[e];
      }
    }
    sync_block();
  }

  Index inputs_;
  int columns_, stride_;
  float* buffer_;
};

}  // namespace saltus::cuda
