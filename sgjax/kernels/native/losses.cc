// The cross-entropy. A row of logits stays in the cache for all of its passes.
#include "call.h"

namespace sgjax {

constexpr float kBarred = -1e9f;  // As in losses.py.

// What both passes are given.
struct CrossEntropy {
  explicit CrossEntropy(Call& call)
      : logits(call.argument({kAny, kAny})),
        rows(logits.shape[0]),
        words(logits.shape[1]),
        labels(call.argument<int32_t>({rows}).data),
        allowed(call.argument<int32_t>({words}).data),
        spread(call.argument({words}).data),
        on_label(*call.argument({}).data) {}

  // Lanes beyond the row are barred too.
  INLINE Vec barred(const float* row, Size at, Size count) const {
    return load<Ints>(allowed + at, count) != 0 ? load(row + at, count) : splat(kBarred);
  }
  bool has_label(Size i) const { return labels[i] >= 0 && labels[i] < words; }

  Array logits;
  Size rows, words;
  const int32_t *labels, *allowed;
  const float* spread;  // The target's share of each word, besides `on_label`.
  float on_label;
};

// It saves each row's largest logit, and the sum of the exponentials below that.
KERNEL(cross_entropy) {
  const CrossEntropy given(call);
  float* losses = call.result({given.rows}).data;
  float* saved = call.optional_result({given.rows, 2}).data;
  for (Size i = 0; i < given.rows; i++) {
    const float* row = given.logits.data + i * given.words;
    Vec tops = splat(kBarred), wanted = {}, totals = {};
    each_vector(given.words, [&](Size at, Size count) ALWAYS_INLINE {
      const Vec x = given.barred(row, at, count);
      tops = x > tops ? x : tops;
      wanted += load(given.spread + at, count) * x;
    });
    const float top = largest(tops);
    each_vector(given.words, [&](Size at, Size count) ALWAYS_INLINE {
      totals += exp(given.barred(row, at, count) - top);
    });
    const Size label = given.labels[i];
    const float chosen = !given.has_label(i) ? 0 : given.allowed[label] ? row[label] : kBarred;
    const float total = sum(totals);
    losses[i] = (top - given.on_label * chosen - sum(wanted)) + __builtin_logf(total);
    if (!saved) continue;
    saved[2 * i] = top;
    saved[2 * i + 1] = total;
  }
}

KERNEL(cross_entropy_backward) {
  const CrossEntropy given(call);
  const float* saved = call.argument({given.rows, 2}).data;
  const float* g = call.argument({given.rows}).data;
  float* d_logits = call.result(given.logits.shape).data;
  for (Size i = 0; i < given.rows; i++) {
    const float* row = given.logits.data + i * given.words;
    float* d_row = d_logits + i * given.words;
    const float top = saved[2 * i], share = 1 / saved[2 * i + 1], d_loss = g[i];
    each_vector(given.words, [&](Size at, Size count) ALWAYS_INLINE {
      const Vec slope =
          exp(given.barred(row, at, count) - top) * share - load(given.spread + at, count);
      const Ints is_allowed = load<Ints>(given.allowed + at, count) != 0;
      store(d_row + at, is_allowed ? slope * d_loss : Vec{}, count);
    });
    const Size label = given.labels[i];
    if (given.has_label(i) && given.allowed[label]) d_row[label] -= given.on_label * d_loss;
  }
}

}  // namespace sgjax
