// Mamba's recurrence. Arrays are [row, step, ...], and states [row, ...].
#include "matmul.h"

namespace sgjax {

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
