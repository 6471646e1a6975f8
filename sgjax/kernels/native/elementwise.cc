// Norms, dropout and the optimiser's update.
#include "call.h"

namespace sgjax {

// What both passes of a norm are given. Without a bias it is the RMS norm.
struct Norm {
  explicit Norm(Call& call)
      : x(call.argument(kAnyShape)),
        width(width_of(x)),
        rows(x.size() / width),
        scale(call.argument({width})),
        bias(call.optional_argument({width})),
        epsilon(call.option()) {}

  static Size width_of(const Array& x) {
    require(x.shape.rank > 0 && x.shape.last() > 0, "x needs a last axis that is not empty");
    return x.shape.last();
  }

  Array x;  // [..., width]
  Size width, rows;
  Array scale, bias;
  float epsilon;
};

constexpr Size kNormBlock = 32;

// It saves each row's mean and 1 / deviation.
KERNEL(norm) {
  const Norm given(call);
  const Size width = given.width, rows = given.rows;
  const float *x = given.x.data, *scale = given.scale.data, *bias = given.bias.data;
  float* y = call.result(given.x.shape).data;
  float* saved = call.optional_result({2, rows}).data;
  const float epsilon = given.epsilon, share = 1.f / width;
  Scratch<> unsaved(saved ? 0 : 2 * rows);
  float *means = saved ? saved : unsaved, *factors = means + rows;
  // In separate passes, so that no row waits for its own sums. A block stays in the cache.
  for (Size first = 0; first < rows; first += kNormBlock) {
    const Size end = min(first + kNormBlock, rows);
    for (Size i = first; i < end; i++) {
      Vec total = {};
      if (bias) {
        each_vector(width, [&](Size at, Size count) ALWAYS_INLINE {
          total += load(x + i * width + at, count);
        });
      }
      means[i] = sum(total) * share;
    }
    for (Size i = first; i < end; i++) {
      Vec squares = {};
      each_vector(width, [&](Size at, Size count) ALWAYS_INLINE {
        Vec centred = load(x + i * width + at, count) - means[i];
        if (count < LANES) centred = (Ints)lane_numbers() < int32_t(count) ? centred : Vec{};
        squares += centred * centred;
      });
      factors[i] = sum(squares) * share + epsilon;
    }
    float* of_block = factors + first;
    each_vector(end - first, [&](Size at, Size count) ALWAYS_INLINE {
      store(of_block + at, inverse_sqrt(load(of_block + at, count)), count);
    });
    for (Size i = first; i < end; i++) {
      const float mean = means[i], factor = factors[i];
      each_vector(width, [&](Size at, Size count) ALWAYS_INLINE {
        Vec scaled = (load(x + i * width + at, count) - mean) * factor * load(scale + at, count);
        store(y + i * width + at, bias ? scaled + load(bias + at, count) : scaled, count);
      });
    }
  }
}

KERNEL(norm_backward) {
  const Norm given(call);
  const Size width = given.width, rows = given.rows;
  const float *x = given.x.data, *scale = given.scale.data, *bias = given.bias.data;
  const float* saved = call.argument({2, rows}).data;
  const float* g = call.argument(given.x.shape).data;
  float* d_x = call.result(given.x.shape).data;
  float* d_scale = call.result(given.scale.shape).zeroed();
  float* d_bias = call.result(given.bias.shape).zeroed();
  const float share = 1.f / width;
  for (Size i = 0; i < rows; i++) {
    const float mean = saved[i], factor = saved[rows + i];
    Vec total = {}, along = {};
    each_vector(width, [&](Size at, Size count) ALWAYS_INLINE {
      Vec y = (load(x + at, count) - mean) * factor;
      Vec d_out = load(g + at, count);
      Vec d_y = d_out * load(scale + at, count);
      total += d_y;
      along += d_y * y;
      store(d_scale + at, load(d_scale + at, count) + d_out * y, count);
      if (bias) store(d_bias + at, load(d_bias + at, count) + d_out, count);
    });
    const float d_mean = bias ? sum(total) * share : 0, d_spread = sum(along) * share;
    each_vector(width, [&](Size at, Size count) ALWAYS_INLINE {
      Vec y = (load(x + at, count) - mean) * factor;
      Vec d_y = load(g + at, count) * load(scale + at, count);
      store(d_x + at, factor * (d_y - d_mean - y * d_spread), count);
    });
    x += width;
    g += width;
    d_x += width;
  }
}

// residual + dropout(x). It is its own backward pass, without the residual.
KERNEL(dropout) {
  const Array inputs = call.argument({kAny, kAny});
  const Size tokens = inputs.shape[0], width = inputs.shape[1];
  const float* x = inputs.data;
  const float* residual = call.optional_argument(inputs.shape).data;
  const Dropout drop(call, tokens);
  float* y = call.result(inputs.shape).data;
  for (Size token = 0; token < tokens; token++) {
    const Size start = token * width, counter = drop.first_counter(token, width);
    each_vector(width, [&](Size channel, Size count) ALWAYS_INLINE {
      const Size at = start + channel;
      Vec dropped = drop(load(x + at, count), counter + channel);
      store(y + at, residual ? load(residual + at, count) + dropped : dropped, count);
    });
  }
}

KERNEL(global_norm) {
  double squares = 0;
  const Size arrays = call.option();
  for (Size n = 0; n < arrays; n++) {
    const Array array = call.argument(kAnyShape);
    const float* x = array.data;
    Vec parts[4] = {};
    Size size = array.size(), first = 0;
    for (; first + 4 * LANES <= size; first += 4 * LANES)
      for (int i = 0; i < 4; i++)
        parts[i] += load(x + first + i * LANES) * load(x + first + i * LANES);
    each_vector(size - first, [&](Size at, Size count) ALWAYS_INLINE {
      parts[0] += load(x + first + at, count) * load(x + first + at, count);
    });
    squares += sum(parts[0] + parts[1] + parts[2] + parts[3]);
  }
  *call.result({}).data = __builtin_sqrtf(squares);
}

// Takes the result that updates an argument, and copies that unless they share their memory.
static float* updated(Call& call, const Array& argument) {
  float* result = call.result(argument.shape).data;
  if (result != argument.data) copy(result, argument.data, argument.size());
  return result;
}

// For each array: its values, two moments and gradient. The first three are updated in place.
KERNEL(adamw) {
  const float* given = call.argument({6}).data;
  const float rate = given[0], decay = given[1], clipping = given[2], unbias1 = given[3],
              unbias2 = given[4];
  const bool is_due = given[5];
  const double b1 = call.option();
  const double b2 = call.option();
  const float epsilon = call.option();
  const float keep1 = b1, keep2 = b2, take1 = 1 - b1, take2 = 1 - b2;
  const Size arrays = call.option();
  for (Size n = 0; n < arrays; n++) {
    const Array params = call.argument(kAnyShape);
    float* values = updated(call, params);
    float* first = updated(call, call.argument(params.shape));
    float* second = updated(call, call.argument(params.shape));
    const float* gradient = call.argument(params.shape).data;
    if (!is_due) continue;
    each_vector(params.size(), [&](Size at, Size count) ALWAYS_INLINE {
      Vec g = load(gradient + at, count) * clipping;
      Vec value = load(values + at, count);
      Vec mean = keep1 * load(first + at, count) + take1 * g;
      Vec square = keep2 * load(second + at, count) + take2 * g * g;
      Vec unbiased = square * unbias2;
      Vec step = mean * unbias1 / (unbiased * inverse_sqrt(unbiased) + epsilon) + decay * value;
      store(values + at, value - rate * step, count);
      store(first + at, mean, count);
      store(second + at, square, count);
    });
  }
}

}  // namespace sgjax
