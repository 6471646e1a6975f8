// The LSTM, with the projection of its inputs. Arrays are [row, step, ...], and states [row, ...].
#include "matmul.h"

namespace sgjax {

// The rows that go through all steps together. If they are few, the matmuls that need no order
// take several steps at once, up to so many rows in all.
constexpr Size kRowsAtOnce = 96;
// Added to a saved row, since rows at a stride of 2ⁿ would share lines of the cache.
constexpr Size kSpread = 16;

// What both passes are given.
struct Lstm {
  explicit Lstm(Call& call)
      : precision(precision_of(call)),
        x(call.argument({kAny, kAny})),
        first_output(call.argument({kAny, kAny})),
        rows(first_output.shape[0]),
        width(first_output.shape[1]),
        gates(4 * width),
        first_cell(call.argument({rows, width})),
        input_kernel(call.optional_argument({x.shape[1], gates})),
        inputs(input_kernel.data ? x.shape[1] : 0),
        kernel(call.argument({width, gates})),
        bias(call.argument({gates})),
        ids(call.argument<int32_t>({rows, kAny})),
        steps(ids.shape[1]),
        starts(call.optional_argument<bool>({rows, steps}).data),
        saved_width(6 * width + kSpread) {
    require(x.data && width > 0, "the inputs and the state cannot be empty");
    require(inputs || x.shape[1] == gates, "inputs without a kernel must hold the four gates");
  }

  Precision precision;
  Array x;  // [id, channel]
  Array first_output;
  Size rows, width, gates;
  Array first_cell;
  Array input_kernel;  // None if x is projected already.
  Size inputs;         // Of that kernel.
  Array kernel, bias;
  ArrayOf<int32_t> ids;  // [row, step]: which row of x each reads.
  Size steps;
  const bool* starts;  // [row, step], or null if each row is one sequence.
  Size saved_width;

  // Where one row and step start in an array [row, step, width].
  Size place(Size row, Size step) const { return (row * steps + step) * width; }

  // Calls body(n, place in an array like x) for some steps of some rows, step by step. An id is
  // clipped, as JAX does.
  template <class Body>
  void each_input(Size first_step, Size count, Size first_row, Size size, Body body) const {
    for (Size t = 0; t < count; t++) {
      for (Size i = 0; i < size; i++) {
        const Size id = ids.data[(first_row + i) * steps + first_step + t];
        body(t * size + i, (id < 0 ? 0 : min(id, x.shape[0] - 1)) * x.shape[1]);
      }
    }
  }
  void gather(Matrix block, Size first_step, Size count, Size first_row, Size size) const {
    each_input(first_step, count, first_row, size, [&](Size n, Size at) {
      copy(block[n], x.data + at, x.shape[1]);
    });
  }

  // Zeroes both arrays [row, width] in those of some rows in which a sequence starts at this step.
  void reset(Size step, Size first, Size size, Matrix output, Matrix cell) const {
    for (Size i = first; starts && i < first + size; i++) {
      if (!starts[i * steps + step]) continue;
      memset(output[i], 0, width * sizeof(float));
      memset(cell[i], 0, width * sizeof(float));
    }
  }
};

// Takes one row a step on, but for the tanh of its output. `saved` may be null, or gets the four
// gates, and then the output and the cell that the step started from.
static void open_gates(Size width, const float* sums, const float* bias, float* output, float* cell,
                       float* saved) {
  each_vector(width, [&](Size at, Size count) ALWAYS_INLINE {
    Vec parts[6];
    UNROLLED(int n = 0; n < 4; n++)
      parts[n] = load(sums + n * width + at, count) + load(bias + n * width + at, count);
    parts[2] *= 2.f;  // Its tanh is a stretched sigmoid.
    sigmoid<4>(parts);
    parts[2] = 2.f * parts[2] - 1.f;
    parts[4] = load(output + at, count);
    parts[5] = load(cell + at, count);
    if (saved) {
      UNROLLED(int n = 0; n < 6; n++) store(saved + n * width + at, parts[n], count);
    }
    store(cell + at, parts[1] * parts[5] + parts[0] * parts[2], count);
    store(output + at, parts[3], count);
  });
}

// Saved rows lie in the order in which they are computed: by block, step and row.
KERNEL(lstm) {
  const Lstm given(call);
  const Size rows = given.rows, steps = given.steps, width = given.width, gates = given.gates;
  float* outputs = call.result({rows, steps, width}).data;
  float* cells = call.optional_result({rows, steps, width}).data;
  const Matrix output = {call.result({rows, width}).data, width};
  const Matrix cell = {call.result({rows, width}).data, width};
  float* saved = call.optional_result({rows * steps, given.saved_width}).data;
  copy(output.data, given.first_output.data, rows * width);
  copy(cell.data, given.first_cell.data, rows * width);
  const Size uses = rows * steps;
  Packed from_output({given.kernel.data, gates}, width, gates, uses, given.precision);
  Packed from_input({given.input_kernel.data, gates}, given.inputs, gates, uses, given.precision);
  ScratchMatrix x(kRowsAtOnce, given.inputs), sums(kRowsAtOnce, gates);
  each_block(rows, kRowsAtOnce, [&](Size first, Size size) {
    const Size steps_at_once = kRowsAtOnce / size;
    for (Size t = 0; t < steps; t++) {
      if (t % steps_at_once == 0) {
        const Size count = min(steps_at_once, steps - t);
        given.gather(given.inputs ? x : sums, t, count, first, size);
        if (given.inputs) matmul(count * size, gates, given.inputs, x, from_input, sums);
      }
      const Matrix own = sums.from(t % steps_at_once * size);
      given.reset(t, first, size, output, cell);
      matmul(size, gates, width, output.from(first), from_output, own, own);
      for (Size i = 0; i < size; i++) {
        open_gates(width, own[i], given.bias.data, output[first + i], cell[first + i], saved);
        if (saved) saved += given.saved_width;
      }
      each_vector(size * width, [&](Size at, Size count) ALWAYS_INLINE {
        Vec squashed = tanh(load(cell[first] + at, count));
        store(output[first] + at, load(output[first] + at, count) * squashed, count);
      });
      for (Size i = first; i < first + size; i++) {
        copy(outputs + given.place(i, t), output[i], width);
        if (cells) copy(cells + given.place(i, t), cell[i], width);
      }
    }
  });
}

// Takes one row a step back. It gives the gradient of the gates' sums, and updates the cell's.
static void gate_gradients(Size width, const float* saved, const float* d_output, float* d_cell,
                           float* d_sums) {
  each_vector(width, [&](Size at, Size count) ALWAYS_INLINE {
    auto part = [&](int n) ALWAYS_INLINE {
      return load(saved + n * width + at, count);
    };
    Vec write = part(0), keep = part(1), fresh = part(2), show = part(3), before = part(5);
    Vec squashed = tanh(keep * before + write * fresh);
    Vec d_shown = load(d_output + at, count);
    Vec d_next = load(d_cell + at, count) + d_shown * show * (1.f - squashed * squashed);
    Vec d_gates[] = {d_next * fresh * write * (1.f - write), d_next * before * keep * (1.f - keep),
                     d_next * write * (1.f - fresh * fresh),
                     d_shown * squashed * show * (1.f - show)};
    UNROLLED(int n = 0; n < 4; n++) store(d_sums + n * width + at, d_gates[n], count);
    store(d_cell + at, d_next * keep, count);
  });
}

KERNEL(lstm_backward) {
  const Lstm given(call);
  const Size rows = given.rows, steps = given.steps, width = given.width, gates = given.gates;
  const Size inputs = given.inputs, uses = rows * steps;
  const Matrix saved = {call.argument({rows * steps, given.saved_width}).data, given.saved_width};
  const float* g = call.argument({rows, steps, width}).data;
  const float* g_cells = call.optional_argument({rows, steps, width}).data;
  float* d_x = call.result(given.x.shape).zeroed();
  const Matrix d_output = {call.result({rows, width}).data, width};
  const Matrix d_cell = {call.result({rows, width}).data, width};
  const Matrix d_input_kernel = {call.result(given.input_kernel.shape).zeroed(), gates};
  const Matrix d_kernel = {call.result(given.kernel.shape).zeroed(), gates};
  float* d_bias = call.result(given.bias.shape).zeroed();
  copy(d_output.data, call.argument({rows, width}).data, rows * width);
  copy(d_cell.data, call.argument({rows, width}).data, rows * width);
  Packed to_output({given.kernel.data, 1, gates}, gates, width, uses, given.precision);
  Packed to_input({given.input_kernel.data, 1, gates}, gates, inputs, uses, given.precision);
  ScratchMatrix x(kRowsAtOnce, inputs), d_sums(kRowsAtOnce, gates);
  each_block(rows, kRowsAtOnce, [&](Size first, Size size) {
    const Size steps_at_once = kRowsAtOnce / size;
    for (Size t = steps - 1; t >= 0; t--) {
      const Matrix step = saved.from(first * steps + t * size);
      const Matrix own = d_sums.from(t % steps_at_once * size);
      for (Size i = first; i < first + size; i++) {
        add_to(d_output[i], g + given.place(i, t), width);
        if (g_cells) add_to(d_cell[i], g_cells + given.place(i, t), width);
        gate_gradients(width, step[i - first], d_output[i], d_cell[i], own[i - first]);
      }
      matmul(size, width, gates, own, to_output, d_output.from(first));
      given.reset(t, first, size, d_output, d_cell);
      if (t % steps_at_once) continue;
      const Size count = min(steps_at_once, steps - t), waiting = count * size;
      const Packed d_waiting(d_sums, waiting, gates, width, given.precision);
      matmul(width, gates, waiting, step.from(0, gates).transposed(), d_waiting, d_kernel,
             d_kernel);
      add_rows(d_bias, d_sums, waiting, gates);
      if (inputs) {
        given.gather(x, t, count, first, size);
        matmul(inputs, gates, waiting, x.transposed(), d_waiting, d_input_kernel, d_input_kernel);
        matmul(waiting, inputs, gates, d_sums, to_input, x);
      }
      const Matrix d_inputs = inputs ? x : d_sums;
      given.each_input(t, count, first, size, [&](Size n, Size at) {
        add_to(d_x + at, d_inputs[n], given.x.shape[1]);
      });
    }
  });
}

}  // namespace sgjax
