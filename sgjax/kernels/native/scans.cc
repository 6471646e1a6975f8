// The recurrences of the LSTM and of Mamba. Arrays are [row, step, ...], and states [row, ...].
#include "matmul.h"

namespace sgjax {

// [row, width] at one step.
static Matrix at_step(const Array& array, Size step) {
  return {array.data + step * array.shape[2], array.shape[1] * array.shape[2]};
}

// What both passes are given.
struct Lstm {
  explicit Lstm(Call& call)
      : projected(call.argument({kAny, kAny, kAny})),
        rows(projected.shape[0]),
        steps(projected.shape[1]),
        width(projected.shape[2] / 4),
        kernel(call.argument({width, 4 * width})),
        bias(call.argument({4 * width})),
        first_output(call.argument({rows, width})),
        first_cell(call.argument({rows, width})),
        starts(call.optional_argument<bool>({rows, steps}).data) {
    require(projected.shape[2] == 4 * width, "the projected inputs must hold four gates");
  }

  Array projected;  // [row, step, 4 * width]
  Size rows, steps, width;
  Array kernel, bias, first_output, first_cell;
  const bool* starts;  // [row, step], or null if each row is one sequence.

  // Zeroes the rows of both arrays [row, width] in which a sequence starts at this step.
  void reset(Size step, Matrix output, Matrix cell) const {
    if (!starts) return;
    for (Size i = 0; i < rows; i++) {
      if (!starts[i * steps + step]) continue;
      memset(output[i], 0, width * sizeof(float));
      memset(cell[i], 0, width * sizeof(float));
    }
  }
};

// A saved step is the four gates, and then the output and the cell that it started from.
KERNEL(lstm) {
  const Lstm given(call);
  const Size rows = given.rows, steps = given.steps, width = given.width;
  const float* bias = given.bias.data;
  const Array outputs = call.result({rows, steps, width});
  const Array cells = call.optional_result({rows, steps, width});
  Matrix output = {call.result({rows, width}).data, width};
  Matrix cell = {call.result({rows, width}).data, width};
  float* saved = call.optional_result({steps, rows, 6 * width}).data;
  copy(output.data, given.first_output.data, rows * width);
  copy(cell.data, given.first_cell.data, rows * width);
  Packed weights({given.kernel.data, 4 * width}, width, 4 * width, rows * steps);
  ScratchMatrix sums(rows, 4 * width);
  for (Size t = 0; t < steps; t++) {
    given.reset(t, output, cell);
    matmul(rows, 4 * width, width, output, weights, sums, at_step(given.projected, t));
    Matrix out = at_step(outputs, t);
    for (Size i = 0; i < rows; i++) {
      each_vector(width, [&](Size at, Size count) ALWAYS_INLINE {
        Vec parts[6];
        UNROLLED(int n = 0; n < 4; n++)
          parts[n] = load(sums[i] + n * width + at, count) + load(bias + n * width + at, count);
        parts[2] *= 2.f;  // Its tanh is a stretched sigmoid.
        sigmoid<4>(parts);
        parts[2] = 2.f * parts[2] - 1.f;
        parts[4] = load(output[i] + at, count);
        parts[5] = load(cell[i] + at, count);
        if (saved) {
UNROLLED(int n = 0; n < 6; n++)
            store(saved + ((t * rows + i) * 6 + n) * width + at, parts[n], count);
        }
        store(cell[i] + at, parts[1] * parts[5] + parts[0] * parts[2], count);
        store(output[i] + at, parts[3], count);
      });
    }
    each_vector(rows * width, [&](Size at, Size count) ALWAYS_INLINE {
      store(output.data + at, load(output.data + at, count) * tanh(load(cell.data + at, count)),
            count);
    });
    for (Size i = 0; i < rows; i++) copy(out[i], output[i], width);
    if (cells.data) {
      for (Size i = 0; i < rows; i++) copy(at_step(cells, t)[i], cell[i], width);
    }
  }
}

KERNEL(lstm_backward) {
  const Lstm given(call);
  const Size rows = given.rows, steps = given.steps, width = given.width;
  Matrix saved = {call.argument({steps, rows, 6 * width}).data, 6 * width};
  const Array g = call.argument({rows, steps, width});
  const Array g_cells = call.optional_argument({rows, steps, width});
  const Array d_projected = call.result(given.projected.shape);
  Matrix d_kernel = {call.result(given.kernel.shape).zeroed(), 4 * width};
  float* d_bias = call.result(given.bias.shape).zeroed();
  Matrix d_output = {call.result({rows, width}).data, width};
  Matrix d_cell = {call.result({rows, width}).data, width};
  copy(d_output.data, call.argument({rows, width}).data, rows * width);
  copy(d_cell.data, call.argument({rows, width}).data, rows * width);
  Packed weights({given.kernel.data, 1, 4 * width}, 4 * width, width, rows * steps);
  ScratchMatrix d_sums(rows, 4 * width);
  memset(d_sums.data, 0, rows * d_sums.row * sizeof(float));
  for (Size t = steps - 1; t >= 0; t--) {
    Matrix step = saved.from(t * rows), d_out = at_step(g, t), d_in = at_step(d_projected, t);
    for (Size i = 0; i < rows; i++) {
      each_vector(width, [&](Size at, Size count) ALWAYS_INLINE {
        auto part = [&](int n) {
          return load(step[i] + n * width + at, count);
        };
        Vec write = part(0), keep = part(1), fresh = part(2), show = part(3), before = part(5);
        Vec squashed = tanh(keep * before + write * fresh);
        Vec d_shown = load(d_output[i] + at, count) + load(d_out[i] + at, count);
        Vec d_next = load(d_cell[i] + at, count) + d_shown * show * (1.f - squashed * squashed);
        if (g_cells.data) d_next += load(at_step(g_cells, t)[i] + at, count);
        Vec d_gates[] = {
            d_next * fresh * write * (1.f - write), d_next * before * keep * (1.f - keep),
            d_next * write * (1.f - fresh * fresh), d_shown * squashed * show * (1.f - show)};
        UNROLLED(int n = 0; n < 4; n++) store(d_sums[i] + n * width + at, d_gates[n], count);
        store(d_cell[i] + at, d_next * keep, count);
      });
      copy(d_in[i], d_sums[i], 4 * width);
    }
    matmul(rows, width, 4 * width, d_sums, weights, d_output);
    matmul(width, 4 * width, rows, step.from(0, 4 * width).transposed(), d_sums, d_kernel,
           d_kernel);
    add_rows(d_bias, d_sums, rows, 4 * width);
    given.reset(t, d_output, d_cell);
  }
}

// Channels are independent, so one vector of them is taken through all steps at a time.
struct SelectiveScan {
  explicit SelectiveScan(Call& call)
      : inputs(call.argument({kAny, kAny, kAny})),
        rows(inputs.shape[0]),
        steps(inputs.shape[1]),
        channels(inputs.shape[2]),
        delta(call.argument(inputs.shape).data),
        write(call.argument({rows, steps, kAny})),
        read(call.argument(write.shape)),
        states(write.shape[2]),
        all_rates(call.argument({states, channels})),
        initial(call.argument({rows, states, channels})) {}

  Array inputs;  // [row, step, channel], as is `delta`.
  Size rows, steps, channels;
  const float* delta;
  Array write, read;  // [row, step, state]
  Size states;
  Array all_rates;  // [state, channel]
  Array initial;    // [row, state, channel]
  const float* u = inputs.data;

  void load_states(Vec* to, const float* from, Size count) const {
    for (Size s = 0; s < states; s++) to[s] = load(from + s * channels, count);
  }
  void store_states(float* to, const Vec* from, Size count) const {
    for (Size s = 0; s < states; s++) store(to + s * channels, from[s], count);
  }
};

KERNEL(selective_scan) {
  const SelectiveScan a(call);
  float* y = call.result(a.inputs.shape).data;
  float* last = call.result(a.initial.shape).data;
  const float *write = a.write.data, *read = a.read.data;
  const Size states = a.states, channels = a.channels;
  Scratch<Vec> rates(states), state(states);
  for (Size at = 0; at < channels; at += LANES) {
    Size count = channels - at;
    a.load_states(rates, a.all_rates.data + at, count);
    for (Size row = 0; row < a.rows; row++) {
      a.load_states(state, a.initial.data + row * states * channels + at, count);
      for (Size t = row * a.steps; t < (row + 1) * a.steps; t++) {
        Vec delta = load(a.delta + t * channels + at, count);
        Vec input = delta * load(a.u + t * channels + at, count);
        Vec total = {};
        for (Size s = 0; s < states; s++) {
          state[s] = exp(-delta * rates[s]) * state[s] + write[t * states + s] * input;
          total += state[s] * read[t * states + s];
        }
        store(y + t * channels + at, total, count);
      }
      a.store_states(last + row * states * channels + at, state, count);
    }
  }
}

// It computes a row's states again, which is quicker than saving those of all rows.
KERNEL(selective_scan_backward) {
  const SelectiveScan a(call);
  const float* g = call.argument(a.inputs.shape).data;
  const float* d_last = call.argument(a.initial.shape).data;
  float* d_u = call.result(a.inputs.shape).data;
  float* d_delta = call.result(a.inputs.shape).data;
  float* d_write = call.result(a.write.shape).data;
  float* d_read = call.result(a.read.shape).data;
  float* d_rates = call.result(a.all_rates.shape).zeroed();
  float* d_initial = call.result(a.initial.shape).data;
  const Size states = a.states, channels = a.channels, steps = a.steps, cells = steps * states;
  Scratch<Vec> rates(states), d_state(states), d_rate(states), history(cells + states),
      decays(cells);
  // The gradients of `write` and `read`, before their lanes are summed.
  Scratch<Vec> unsummed(2 * cells);
  for (Size row = 0; row < a.rows; row++) {
    const float *write = a.write.data + row * cells, *read = a.read.data + row * cells;
    memset(unsummed, 0, 2 * cells * sizeof(Vec));
    for (Size at = 0; at < channels; at += LANES) {
      Size count = channels - at;
      Size of_state = row * states * channels + at;
      Size first = row * steps * channels + at;
      a.load_states(rates, a.all_rates.data + at, count);
      a.load_states(d_rate, d_rates + at, count);
      a.load_states(history, a.initial.data + of_state, count);
      a.load_states(d_state, d_last + of_state, count);
      for (Size t = 0; t < steps; t++) {
        Vec delta = load(a.delta + first + t * channels, count);
        Vec input = delta * load(a.u + first + t * channels, count);
        for (Size s = 0; s < states; s++) {
          Size cell = t * states + s;
          decays[cell] = exp(-delta * rates[s]);
          history[cell + states] = decays[cell] * history[cell] + write[cell] * input;
        }
      }
      for (Size t = steps - 1; t >= 0; t--) {
        Size place = first + t * channels;
        Vec delta = load(a.delta + place, count);
        Vec u = load(a.u + place, count);
        Vec d_y = load(g + place, count);
        Vec d_input = {}, d_step = {};
        for (Size s = 0; s < states; s++) {
          Size cell = t * states + s;
          Vec d_new = d_state[s] + d_y * read[cell];
          Vec d_old = d_new * decays[cell];
          Vec d_exponent = d_old * history[cell];
          unsummed[cell] += d_new * (delta * u);
          unsummed[cells + cell] += d_y * history[cell + states];
          d_input += d_new * write[cell];
          d_step -= d_exponent * rates[s];
          d_rate[s] -= d_exponent * delta;
          d_state[s] = d_old;
        }
        store(d_u + place, d_input * delta, count);
        store(d_delta + place, d_step + d_input * u, count);
      }
      a.store_states(d_rates + at, d_rate, count);
      a.store_states(d_initial + of_state, d_state, count);
    }
    for (Size cell = 0; cell < cells; cell++) {
      d_write[row * cells + cell] = sum(unsummed[cell]);
      d_read[row * cells + cell] = sum(unsummed[cells + cell]);
    }
  }
}

}  // namespace sgjax
