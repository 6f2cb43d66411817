// Takes one tile of rows through all layers and back, by one block, on chip where it fits.
#pragma once

#include "core/activation.hpp"
#include "core/likelihood.hpp"
#include "cuda/products.hpp"

namespace saltus::cuda {

// What sets the size of a tile. The host works it out, since only it can read the layers there.
struct TileShape {
  int rows;       // a multiple of `panel_rows`
  Index columns;  // of all layers but the inputs, each with a last column of ones
  bool own_memos;

  // The padding moves each column four banks of shared memory along.
  SALTUS_FUNCTION int column_stride() const { return rows + 4; }
  SALTUS_FUNCTION Index floats() const { return columns * column_stride() * (own_memos ? 2 : 1); }
};

// As on the CPU, a layer's buffer holds its values on the way forward and its deltas on the way
// back.
class TileNetwork {
 public:
  SALTUS_FUNCTION TileNetwork(const Network& network, TileShape shape, TieredArena& arena)
      : network_(network),
        stride_(shape.column_stride()),
        columns_(shape.columns),
        memo_offset_(shape.own_memos ? shape.floats() / 2 : 0),
        buffer_(arena.take<float>(shape.floats())) {}

  // Writes the columns of ones. It must come before anything else.
  SALTUS_FUNCTION void prepare() const {
    Index column = 0;
    for (Index l = 0; l < network_.depth; ++l, ++column) {
      column += network_.layers[l].outputs;
      for (int row = thread_index(); row < stride_; row += block_threads) {
        buffer_[column * stride_ + row] = 1;
      }
    }
    sync_block();
  }

  // The rows from `first_panel` on, read in place.
  SALTUS_FORMULA Tile features(const Data& data, Index first_panel) const {
    const Index inputs = network_.layers[0].inputs, stride = (inputs + 1) * panel_rows;
    float* values = const_cast<float*>(data.features) + first_panel * stride;
    return {values, int(inputs + network_.bias), panel_rows, stride};
  }

  SALTUS_FORMULA Columns<float> outputs(int row) const {
    const Index width = network_.layers[network_.depth - 1].outputs;
    return {buffer_ + (columns_ - width - 1) * stride_ + row, stride_};
  }

  SALTUS_FORMULA void forward(const float* weights, Tile in, int quads) const {
    Index column = 0;
    for (Index l = 0; l < network_.depth; ++l) {
      const Layer layer = network_.layers[l];
      const int inputs = int(layer.inputs), width = int(layer.outputs);
      const float* matrix = weights + layer.start;
      const float* bias = network_.bias ? matrix + layer.inputs * layer.outputs : nullptr;
      const Tile out = buffer(column, width);
      const bool hidden = l + 1 < network_.depth;
      const Activation activation = network_.activation;
      const Index memo_offset = memo_offset_ / 4;
      multiply({matrix, width, inputs, 1, width, bias}, in, quads, [=](int unit, int row, Rows4 x) {
        Rows4* to = out.at(unit, row);
        if (hidden) {
          with_activation(activation, [&](auto formula) {
            Rows4 memo;
            for (int r = 0; r < 4; ++r) {
              const Unit<float> result = formula.apply(x.value[r]);
              x.value[r] = result.value;
              memo.value[r] = result.memo;
            }
            if (memo_offset) to[memo_offset] = memo;
          });
        }
        *to = x;
      });
      sync_block();
      in = out;
      column += width + 1;
    }
  }

  // Adds the tile's gradient, once its outputs have been overwritten with their deltas.
  SALTUS_FORMULA void backward(const float* weights, Tile features, int quads,
                               float* gradient) const {
    Index column = columns_;
    for (Index l = network_.depth - 1;; --l) {
      const Layer layer = network_.layers[l];
      const int inputs = int(layer.inputs), width = int(layer.outputs);
      column -= width + 1;
      const Tile deltas = buffer(column, width);
      const Tile in = l ? buffer(column - inputs - 1, inputs + network_.bias) : features;
      add_gradient(in, deltas, quads, gradient + layer.start);
      sync_block();
      if (l == 0) return;

      const Activation activation = network_.activation;
      const Index memo_offset = memo_offset_ / 4;
      const Matrix transposed{weights + layer.start, inputs, width, width, 1, nullptr};
      multiply(transposed, deltas, quads, [=](int unit, int row, Rows4 x) {
        Rows4* to = in.at(unit, row);
        const Rows4 memo = to[memo_offset];
        with_activation(activation, [&](auto formula) {
          for (int r = 0; r < 4; ++r) x.value[r] = formula.chain(x.value[r], memo.value[r]);
        });
        *to = x;
      });
      sync_block();
    }
  }

 private:
  SALTUS_FORMULA Tile buffer(Index first_column, int columns) const {
    return {buffer_ + first_column * stride_, columns, stride_, panel_rows};
  }

  Network network_;
  int stride_;
  Index columns_, memo_offset_;
  float* buffer_;
};

// Target k of a row, or the row's weight for k = targets.
SALTUS_FORMULA float target_at(const Data& data, Index targets, Index row, Index k) {
  return data.targets[(row / panel_rows * (targets + 1) + k) * panel_rows + row % panel_rows];
}

}  // namespace saltus::cuda
