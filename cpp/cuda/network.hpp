// Takes one tile of rows through all layers and back, by one block, on chip where it fits.
#pragma once

#include "cuda/perceptron.hpp"
#include "cuda/source.hpp"

namespace saltus::cuda {

// What sets the size of a tile. The host works it out, since only it can read the layers there.
struct TileShape {
  int rows;       // a multiple of `panel_rows`
  Index columns;  // of all layers but the inputs, each with a last column of ones
  Index inputs;
  bool saves_slopes, drops, gathers;

  // The padding moves each column four banks of shared memory along.
  SALTUS_FUNCTION int column_stride() const { return rows + 4; }
  SALTUS_FUNCTION Index floats() const {
    return columns * column_stride() * (saves_slopes ? 2 : 1);
  }
};

// As on the CPU, a layer's buffer holds its values on the way forward and its deltas on the way
// back.
class TileNetwork {
 public:
  SALTUS_FUNCTION TileNetwork(const Perceptron& network, TileShape shape, TieredArena& arena)
      : source(shape.inputs, network.bias, shape.gathers, shape.column_stride(), arena),
        network_(network),
        drops_(shape.drops),
        stride_(shape.column_stride()),
        columns_(shape.columns),
        saved_offset_(shape.saves_slopes ? shape.floats() / 2 : 0),
        buffer_(arena.take<float>(shape.floats())) {}

  Source source;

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

  SALTUS_FORMULA Columns<float> outputs(int row) const {
    const Index width = network_.layers[network_.depth - 1].outputs;
    return {buffer_ + (columns_ - width - 1) * stride_ + row, stride_};
  }

  // `first` is the tile's place in the batch, whose uniforms drop units if the shape says so.
  SALTUS_FORMULA void forward(const float* weights, Tile in, int quads, const Batch& batch = {},
                              Index first = 0) const {
    Index column = 0;
    for (Index l = 0; l < network_.depth; ++l) {
      const Layer layer = network_.layers[l];
      const int inputs = int(layer.inputs), width = int(layer.outputs);
      const float* matrix = weights + layer.start;
      const float* bias = network_.bias ? matrix + layer.inputs * layer.outputs : nullptr;
      const Tile out = buffer(column, width);
      const bool hidden = l + 1 < network_.depth;
      const Activation activation = network_.activation;
      const Index saved_offset = saved_offset_ / 4;
      multiply({matrix, width, inputs, 1, width, bias}, in, quads, [=](int unit, int row, Rows4 x) {
        Rows4* to = out.at(unit, row);
        if (hidden) {
          with_activation(activation, [&](auto formula) {
            Rows4 saved;
            for (int r = 0; r < 4; ++r) {
              const Unit<float> result = formula.apply(x.value[r]);
              x.value[r] = result.value;
              saved.value[r] = result.saved;
            }
            if (saved_offset) to[saved_offset] = saved;
          });
        }
        *to = x;
      });
      sync_block();
      if (hidden && drops_) drop(out, column - l, 4 * quads, batch, first);
      in = out;
      column += width + 1;
    }
  }

  // The outputs, to first order, of a network at `center + deviation`. `base` has just taken the
  // same tile forward at `center`.
  SALTUS_OUT_OF_LINE void forward_linearised(const TileNetwork& base, const float* center,
                                             const float* deviation, Tile in, int quads) const {
    Index column = 0;
    for (Index l = 0; l < network_.depth; ++l) {
      const Layer layer = network_.layers[l];
      const int inputs = int(layer.inputs), width = int(layer.outputs);
      const Tile out = buffer(column, width), at_center = base.buffer(column, width);
      const float* bias = network_.bias ? deviation + layer.start + Index(inputs) * width : nullptr;
      for (int term = 0; term < (l ? 2 : 1); ++term) {
        const Matrix matrix{(term ? center : deviation) + layer.start,
                            width,
                            inputs,
                            1,
                            width,
                            term ? nullptr : bias};
        multiply(matrix, term ? buffer(column - inputs - 1, inputs) : in, quads,
                 [=](int unit, int row, Rows4 x) {
                   Rows4* to = out.at(unit, row);
                   for (int r = 0; term && r < 4; ++r) x.value[r] += to->value[r];
                   *to = x;
                 });
        sync_block();
      }
      each_entry(width, 4 * quads, [&](Index, Index, Index at) {
        float& x = out.values[at];
        if (l + 1 == network_.depth) return void(x += at_center.values[at]);
        const float saved = at_center.values[at + base.saved_offset_];
        x = with_activation(network_.activation, [&](auto f) { return f.chain(x, saved); });
      });
      in = at_center;
      column += width + 1;
    }
  }

  // Copies the hidden layers' buffers to `out[first + row, hidden unit]`, unless that is null.
  SALTUS_OUT_OF_LINE void write_units(float* out, Index first, int rows) const {
    for (Index l = 0, column = 0; out && l + 1 < network_.depth; ++l) {
      each_entry(network_.layers[l].outputs, rows, [&](Index unit, Index row, Index at) {
        out[(first + row) * network_.hidden_units + column - l + unit] =
            buffer_[column * stride_ + at];
      });
      column += network_.layers[l].outputs + 1;
    }
  }

  // Adds the tile's gradient, once its outputs have been overwritten with their deltas. A null
  // gradient asks for the deltas alone.
  SALTUS_FORMULA void backward(const float* weights, Tile features, int quads,
                               float* gradient) const {
    Index column = columns_;
    for (Index l = network_.depth - 1;; --l) {
      const Layer layer = network_.layers[l];
      const int inputs = int(layer.inputs), width = int(layer.outputs);
      column -= width + 1;
      const Tile deltas = buffer(column, width);
      const Tile in = l ? buffer(column - inputs - 1, inputs + network_.bias) : features;
      if (gradient) add_gradient(in, deltas, quads, gradient + layer.start);
      sync_block();
      if (l == 0) return;

      // Any activation that saves its slope serves for dropout.
      const Activation activation = drops_ ? Activation::silu : network_.activation;
      const Index saved_offset = saved_offset_ / 4;
      const Matrix transposed{weights + layer.start, inputs, width, width, 1, nullptr};
      multiply(transposed, deltas, quads, [=](int unit, int row, Rows4 x) {
        Rows4* to = in.at(unit, row);
        const Rows4 saved = to[saved_offset];
        with_activation(activation, [&](auto formula) {
          for (int r = 0; r < 4; ++r) x.value[r] = formula.chain(x.value[r], saved.value[r]);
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

  // Calls visit(unit, row, offset in the layer's buffer), and waits for the block.
  template <class Visitor>
  SALTUS_FORMULA void each_entry(Index units, int rows, Visitor visit) const {
    for (Index task = thread_index(); task < units * rows; task += block_threads) {
      visit(task / rows, task % rows, task / rows * stride_ + task % rows);
    }
    sync_block();
  }

  SALTUS_OUT_OF_LINE void drop(Tile layer, Index first_unit, int rows, const Batch& batch,
                               Index first) const {
    each_entry(layer.columns, rows, [&](Index unit, Index row, Index at) {
      const auto uniform =
          batch.uniforms[in_panels(network_.hidden_units, first + row, first_unit + unit)];
      const float factor = uniform < batch.threshold ? 0.0f : batch.keep_scale();
      float& saved = layer.values[at + saved_offset_];
      saved = with_activation(network_.activation, [&](auto f) { return f.chain(factor, saved); });
      layer.values[at] *= factor;
    });
  }

  Perceptron network_;
  bool drops_;
  int stride_;
  Index columns_, saved_offset_;
  float* buffer_;
};

}  // namespace saltus::cuda
