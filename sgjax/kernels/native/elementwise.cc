// Norms, dropout and the optimiser's update.
#include "call.h"

namespace sgjax {

// x [..., width]. Without a bias it is the RMS norm. It saves each row's mean and 1 / deviation.
KERNEL(norm) {
  const Array& inputs = call.argument();
  const float *x = inputs.values(), *scale = call.argument().values(),
              *bias = call.argument().values();
  float *y = call.result().values(), *saved = call.result().values();
  const Size width = inputs.shape[inputs.rank - 1], rows = inputs.size() / width;
  const float epsilon = call.option(), share = 1.f / width;
  Scratch<> unsaved(saved ? 0 : 2 * rows);
  float *means = saved ? saved : unsaved, *factors = means + rows;
  // In separate passes, so that no row waits for its own sums. A block stays in the cache.
  for (Size first = 0, end; (end = min(first + 32, rows)) > first; first = end) {
    for (Size i = first; i < end; i++) {
      Vec total = {};
      if (bias)
        each_vector(width, [&] VECTOR_BODY { total += load(x + i * width + at, count); });
      means[i] = sum(total) * share;
    }
    for (Size i = first; i < end; i++) {
      Vec squares = {};
      each_vector(width, [&] VECTOR_BODY {
        Vec centred = load(x + i * width + at, count) - means[i];
        if (count < LANES) centred = (Ints)lane_numbers() < int32_t(count) ? centred : Vec{};
        squares += centred * centred;
      });
      factors[i] = sum(squares) * share + epsilon;
    }
    float* of_block = factors + first;
    each_vector(end - first, [&] VECTOR_BODY {
      store(of_block + at, inverse_sqrt(load(of_block + at, count)), count);
    });
    for (Size i = first; i < end; i++) {
      const float mean = means[i], factor = factors[i];
      each_vector(width, [&] VECTOR_BODY {
        Vec scaled = (load(x + i * width + at, count) - mean) * factor * load(scale + at, count);
        store(y + i * width + at, bias ? scaled + load(bias + at, count) : scaled, count);
      });
    }
  }
}

KERNEL(norm_backward) {
  const Array& inputs = call.argument();
  const float *x = inputs.values(), *scale = call.argument().values(),
              *bias = call.argument().values();
  const float *saved = call.argument().values(), *g = call.argument().values();
  float *d_x = call.result().values(), *d_scale = call.result().zeroed(),
        *d_bias = call.result().zeroed();
  const Size width = inputs.shape[inputs.rank - 1], rows = inputs.size() / width;
  const float share = 1.f / width;
  for (Size i = 0; i < rows; i++, x += width, g += width, d_x += width) {
    const float mean = saved[i], factor = saved[rows + i];
    Vec total = {}, along = {};
    each_vector(width, [&] VECTOR_BODY {
      Vec y = (load(x + at, count) - mean) * factor, d_out = load(g + at, count);
      Vec d_y = d_out * load(scale + at, count);
      total += d_y, along += d_y * y;
      store(d_scale + at, load(d_scale + at, count) + d_out * y, count);
      if (bias) store(d_bias + at, load(d_bias + at, count) + d_out, count);
    });
    const float d_mean = bias ? sum(total) * share : 0, d_spread = sum(along) * share;
    each_vector(width, [&] VECTOR_BODY {
      Vec y = (load(x + at, count) - mean) * factor,
          d_y = load(g + at, count) * load(scale + at, count);
      store(d_x + at, factor * (d_y - d_mean - y * d_spread), count);
    });
  }
}

// residual + dropout(x). It is its own backward pass, without the residual.
KERNEL(dropout) {
  const Array& inputs = call.argument();
  const float *x = inputs.values(), *residual = call.argument().values();
  const Dropout drop(call);
  float* y = call.result().values();
  each_vector(inputs.size(), [&] VECTOR_BODY {
    Vec dropped = drop(load(x + at, count), at);
    store(y + at, residual ? load(residual + at, count) + dropped : dropped, count);
  });
}

KERNEL(global_norm) {
  double squares = 0;
  for (Size arrays = call.option(); arrays--;) {
    const Array& array = call.argument();
    const float* x = array.values();
    Vec parts[4] = {};
    Size size = array.size(), first = 0;
    for (; first + 4 * LANES <= size; first += 4 * LANES)
      for (int i = 0; i < 4; i++)
        parts[i] += load(x + first + i * LANES) * load(x + first + i * LANES);
    each_vector(size - first, [&] VECTOR_BODY {
      parts[0] += load(x + first + at, count) * load(x + first + at, count);
    });
    squares += sum(parts[0] + parts[1] + parts[2] + parts[3]);
  }
  *call.result().values() = __builtin_sqrtf(squares);
}

// For each array: its values, two moments and gradient. The first three are updated in place.
KERNEL(adamw) {
  const float* given = call.argument().values();
  const float rate = given[0], decay = given[1], clipping = given[2], unbias1 = given[3],
              unbias2 = given[4];
  const bool is_due = given[5];
  const double b1 = call.option(), b2 = call.option();
  const float epsilon = call.option(), keep1 = b1, keep2 = b2, take1 = 1 - b1, take2 = 1 - b2;
  for (Size arrays = call.option(); arrays--;) {
    const Size size = call.arguments->size();
    float* updated[3];
    for (float*& to : updated) {
      const float* from = call.argument().values();
      if ((to = call.result().values()) != from) copy(to, from, size);
    }
    float *values = updated[0], *first = updated[1], *second = updated[2];
    const float* gradient = call.argument().values();
    each_vector(is_due ? size : 0, [&] VECTOR_BODY {
      Vec g = load(gradient + at, count) * clipping, value = load(values + at, count);
      Vec mean = keep1 * load(first + at, count) + take1 * g;
      Vec square = keep2 * load(second + at, count) + take2 * g * g, unbiased = square * unbias2;
      Vec step = mean * unbias1 / (unbiased * inverse_sqrt(unbiased) + epsilon) + decay * value;
      store(values + at, value - rate * step, count);
      store(first + at, mean, count), store(second + at, square, count);
    });
  }
}

}  // namespace sgjax
