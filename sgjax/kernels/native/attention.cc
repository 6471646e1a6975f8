// Attention, example by example at its true length. Scores lie [key, query], so that the softmax
// and the dropout run along the lanes, and a chunk of kPanel queries is done at a time.
// The backward pass computes the weights again, so memory grows linearly with the length.
#include "matmul.h"

namespace sgjax {

constexpr float kHidden = -1e30f;
constexpr Size kFewQueries = LANES / 4;  // So few would leave most lanes of a matmul idle.

// What both passes are given, and their walk over examples, heads and chunks.
struct Attention {
  explicit Attention(Call& call)
      : query(call.argument({kAny, kAny, kAny, kAny})),
        rows(query.shape[0]),
        queries(query.shape[1]),
        heads(query.shape[2]),
        channels(query.shape[3]),
        key(call.argument({rows, kAny, kAny, channels})),
        value(call.argument(key.shape)),
        keys(key.shape[1]),
        bias(call.optional_argument({rows, heads, queries, keys})),
        query_segments(call.optional_argument<int32_t>({rows, queries}).data),
        key_segments(call.optional_argument<int32_t>({rows, keys}).data),
        query_positions(call.optional_argument<int32_t>({rows, queries}).data),
        key_positions(call.optional_argument<int32_t>({rows, keys}).data),
        visible(call.optional_argument<bool>({rows, queries, keys}).data),
        dropout(call, rows * queries),
        key_places(call.optional_argument<int32_t>({rows, keys}).data),
        scale(call.option()) {
    require(query.data && key.data, "the queries and keys cannot be empty");
    require(heads % key.shape[2] == 0, "the query's heads must be a multiple of the key's");
    require(visible || (query_segments && key_segments), "it needs both segments, or `visible`");
    require(!query_positions || key_positions, "the queries' positions need those of the keys");
    require(!dropout.token_seeds == !key_places, "token seeds go with the keys' places");
    sharing = heads / key.shape[2];
  }

  Array query;  // [row, query, head, channel]
  Size rows, queries, heads, channels;
  Array key, value;  // [row, key, head, channel]
  Size keys;
  Array bias;  // [row, head, query, key]
  const int32_t *query_segments, *key_segments, *query_positions, *key_positions;
  const bool* visible;  // [row, query, key], in place of segments and positions.
  Dropout dropout;
  const int32_t* key_places;  // [row, key]: with the dropout's token seeds.
  float scale;
  Size sharing;  // The query's heads for each of the key's.

  // The example at hand: its row, and the columns of its queries and keys.
  Size row = 0, query_count = 0, key_count = 0;
  Scratch<int32_t> query_columns{queries}, key_columns{keys};
  ScratchMatrix sees{visible ? keys : 0, queries};  // [key, query]: `visible` as 0 and 1.

  // Each row of the `results` is first set to zero, and so is in the cache when `body` needs it.
  template <class Body>
  void each_example(std::initializer_list<Array> results, Body body) {
    for (row = 0; row < rows; row++) {
      for (const Array& array : {key, value})
        prefetch(array.data + row * array.size() / rows, array.size() / rows);
      for (const Array& array : results)
        memset(array.data + row * array.size() / rows, 0, array.size() / rows * sizeof(float));
      if (visible) {
        take_visible();
        if (key_count) body();
        continue;
      }
      const int32_t* own = query_segments + row * queries;
      for (Size q = 0; q < queries; q++) {
        if (!own[q] || (q && own[q - 1] == own[q])) continue;
        query_count = columns_of(own[q], own, queries, query_columns);
        if (query_columns[0] < q) continue;  // A later part of an example that is done.
        key_count = columns_of(own[q], key_segments + row * keys, keys, key_columns);
        if (key_count) body();
      }
    }
  }
  // The row is one example, without the keys that no query sees.
  void take_visible() {
    const bool* of_row = visible + row * queries * keys;
    for (query_count = 0; query_count < queries; query_count++)
      query_columns[query_count] = query_count;
    key_count = 0;
    for (Size k = 0; k < keys; k++) {
      float* flags = sees[key_count];
      bool seen = false;
      store(flags + (queries - 1) / LANES * LANES, Vec{});
      for (Size q = 0; q < queries; q++) {
        flags[q] = of_row[q * keys + k];
        seen |= of_row[q * keys + k];
      }
      key_columns[key_count] = k;
      key_count += seen;
    }
  }
  bool any_sees(Size k, Size first, Size count) const {
    for (Size q = first; q < first + count; q++)
      if (sees[k][q]) return true;
    return false;
  }
  static Size columns_of(int32_t segment, const int32_t* segments, Size size, int32_t* columns) {
    Size count = 0;
    for (Size column = 0; column < size; column++) {
      columns[count] = column;
      count += segments[column] == segment;
    }
    return count;
  }

  // Calls body(first query, queries, keys). It leaves out the last keys, if the chunk sees none.
  template <class Body>
  void each_chunk(Body body) const {
    for (Size first = 0; first < query_count; first += kPanel) {
      Size count = min(kPanel, query_count - first), reach = key_count;
      int32_t last = 0;
      for (Size q = first; query_positions && q < first + count; q++)
        if (query_position(q) > last) last = query_position(q);
      while (query_positions && reach > 1 && key_position(reach - 1) > last) reach--;
      while (visible && reach > 1 && !any_sees(reach - 1, first, count)) reach--;
      body(first, count, reach);
    }
  }
  int32_t query_position(Size q) const { return query_positions[row * queries + query_columns[q]]; }
  int32_t key_position(Size k) const { return key_positions[row * keys + key_columns[k]]; }
  // In [row, head, query, key].
  Size element(Size head, Size q) const {
    return ((row * heads + head) * queries + query_columns[q]) * keys;
  }

  // One head of an array like `query` or `key`, as [column, channel].
  Matrix head_of(const Array& array, Size head) const {
    Size stride = array.shape[2] * channels;
    return {array.data + row * array.shape[1] * stride + head * channels, stride};
  }
  // The example's rows of it. They are copied unless they are neighbours, and whole vectors.
  Matrix rows_of(Matrix all, const int32_t* columns, Size count, Matrix spare) const {
    if (columns[count - 1] - columns[0] == count - 1 && channels % LANES == 0)
      return all.from(columns[0]);
    for (Size i = 0; i < count; i++) {
      each_vector(channels, [&](Size at, Size lanes) ALWAYS_INLINE {
        store(spare[i] + at, load(all[columns[i]] + at, lanes));
      });
    }
    return spare;
  }
  // Where the two saved numbers of a query lie: its largest score, and 1 / its weights' sum.
  Size saved_at(Size head, Size q) const {
    return 2 * ((row * heads + head) * queries + query_columns[q]);
  }

  // across [width, query] = chunk [query, width], with zeros in the spare lanes.
  static void lay_across(Matrix across, Matrix chunk, Size count, Size width) {
    for (Size c = 0; c < width && count % LANES; c++)
      store(across[c] + count / LANES * LANES, Vec{});
    transpose(across, chunk, count, width);
  }

  ScratchMatrix across{channels, kPanel}, scores{keys, kPanel};
  ScratchMatrix bias_rows{bias.data ? kPanel : 0, keys};  // [query, key]

  // sums [key, query] = factor × of_keys · of_queries, or that added to them. Spare lanes get 0.
  void multiply(Matrix sums, bool adds, Matrix of_keys, Size reach, Matrix of_queries, Size count,
                float factor) const {
    if (count <= kFewQueries) {
      for (Size k = 0; k < reach; k++) {
        Vec products = adds ? load(sums[k]) : Vec{};
        for (Size q = 0; q < count; q++) {
          const float product = factor * dot(of_keys[k], of_queries[q], channels);
          products += lane_numbers() == uint32_t(q) ? splat(product) : Vec{};
        }
        store(sums[k], products);
      }
      return;
    }
    const Size lanes = round_up(count, LANES);
    lay_across(across, of_queries, count, channels);
    for (Size c = 0; c < channels && factor != 1; c++)
      for (Size at = 0; at < lanes; at += LANES)
        store(across[c] + at, load(across[c] + at) * factor);
    matmul(reach, lanes, channels, of_keys, across, sums, adds ? sums : Matrix{});
  }

  // Fills `scores` [key, query] for a chunk of queries, before any is hidden.
  void score(Size head, Size first, Size count, Size reach, Matrix query_rows, Matrix key_rows) {
    if (bias.data) {
      for (Size q = 0; q < count; q++) {
        const float* own = bias.data + element(head, first + q);
        for (Size k = 0; k < reach; k++) bias_rows[q][k] = own[key_columns[k]];
      }
      lay_across(scores, bias_rows, count, reach);
    }
    multiply(scores, bias.data, key_rows, reach, query_rows, count, scale);
  }
};

static Panels panels(Matrix whole_vectors) { return {whole_vectors.data, whole_vectors.row}; }

// One vector of queries: the keys that each sees, and the weights that its dropout keeps.
struct Queries {
  Queries(const Attention& a, Size head, Size first)
      : key_columns(a.key_columns),
        key_positions(a.query_positions ? a.key_positions + a.row * a.keys : nullptr),
        key_places(a.key_places ? a.key_places + a.row * a.keys : nullptr),
        sees(a.visible ? a.sees.from(0, first) : Matrix{}),
        dropout(a.dropout) {
    int32_t own_positions[LANES] = {};
    uint32_t first_counters[LANES] = {};
    for (Size lane = 0; lane < min(LANES, a.query_count - first); lane++) {
      const Size q = first + lane;
      if (key_positions) own_positions[lane] = a.query_position(q);
      if (!dropout.threshold) continue;
      first_counters[lane] =
          key_places ? dropout.token_seeds[a.row * a.queries + a.query_columns[q]] + (head << 16)
                     : a.element(head, q);
    }
    positions = load<Ints>(own_positions);
    counters = load<Bits>(first_counters);
  }

  INLINE Vec unless_hidden(Size k, Vec score) const {
    if (key_positions) return positions >= key_positions[key_columns[k]] ? score : splat(kHidden);
    return sees.data ? (load(sees[k]) != 0.f ? score : splat(kHidden)) : score;
  }
  // Dropout, without its gain.
  INLINE Vec if_kept(Size k, Vec weight) const {
    if (!dropout.threshold) return weight;
    const uint32_t place = key_places ? key_places[key_columns[k]] : key_columns[k];
    return dropout.kept(counters + place) ? weight : Vec{};
  }
  // Calls body(key, exp(score - top)) for the keys within reach.
  template <class Body>
  INLINE void each_weight(Matrix scores, Size reach, Vec top, Body body) const {
    for (Size k = 0; k < reach; k += kGroup) {
      Vec weights[kGroup];
      UNROLLED(int i = 0; i < kGroup; i++) {
        const Size key = min(k + i, reach - 1);
        weights[i] = (unless_hidden(key, load(scores[key])) - top) * kLog2E;
      }
      exp2<kGroup>(weights);
      UNROLLED(int i = 0; i < kGroup; i++) {
        if (k + i < reach) body(k + i, weights[i]);
      }
    }
  }

  const int32_t *key_columns, *key_positions, *key_places;
  Matrix sees;
  Dropout dropout;
  Ints positions;
  Bits counters;
};

KERNEL(attention) {
  Attention a(call);
  const Array output = call.result(a.query.shape);
  float* saved = call.optional_result({a.rows, a.heads, a.queries, 2}).data;
  const Size channels = a.channels;
  ScratchMatrix keys(a.keys, channels), values(a.keys, channels), queries(kPanel, channels),
      read(kPanel, channels);
  a.each_example({output}, [&] {
    for (Size head = 0; head < a.heads; head++) {
      Matrix key = a.rows_of(a.head_of(a.key, head / a.sharing), a.key_columns, a.key_count, keys);
      Matrix value =
          a.rows_of(a.head_of(a.value, head / a.sharing), a.key_columns, a.key_count, values);
      a.each_chunk([&](Size first, Size count, Size reach) {
        const int32_t* columns = a.query_columns + first;
        Matrix query = a.rows_of(a.head_of(a.query, head), columns, count, queries);
        a.score(head, first, count, reach, query, key);
        float tops[kPanel], shares[kPanel];
        for (Size at = 0; at < count; at += LANES) {
          const Queries own(a, head, first + at);
          const Matrix scores = a.scores.from(0, at);
          Vec top = splat(kHidden), total = {};
          for (Size k = 0; k < reach; k++) {
            const Vec score = own.unless_hidden(k, load(scores[k]));
            top = top > score ? top : score;
          }
          // The weights stay unnormalised, since dividing what they read is less work.
          own.each_weight(scores, reach, top, [&](Size k, Vec weight) ALWAYS_INLINE {
            total += weight;
            store(scores[k], own.if_kept(k, weight));
          });
          store(tops + at, top);
          store(shares + at, 1.f / total);
        }
        matmul(count, channels, reach, a.scores.transposed(), panels(value), read);
        Matrix out = a.head_of(output, head);
        for (Size q = 0; q < count; q++) {
          const float factor = shares[q] * a.dropout.gain;
          each_vector(channels, [&](Size at, Size lanes) ALWAYS_INLINE {
            store(out[columns[q]] + at, load(read[q] + at, lanes) * factor, lanes);
          });
          if (!saved) continue;
          saved[a.saved_at(head, first + q)] = tops[q];
          saved[a.saved_at(head, first + q) + 1] = shares[q];
        }
      });
    }
  });
}

KERNEL(attention_backward) {
  Attention a(call);
  const Array output = call.argument(a.query.shape);
  const float* saved = call.argument({a.rows, a.heads, a.queries, 2}).data;
  const Array g = call.argument(a.query.shape);
  const Array d_query = call.result(a.query.shape);
  const Array d_key = call.result(a.key.shape);
  const Array d_value = call.result(a.value.shape);
  float* d_bias = call.result(a.bias.shape).zeroed();
  const Size channels = a.channels;
  ScratchMatrix keys(a.keys, channels), values(a.keys, channels), d_keys(a.keys, channels),
      d_values(a.keys, channels);
  ScratchMatrix queries(kPanel, channels), d_reads(kPanel, channels), d_queries(kPanel, channels);
  ScratchMatrix d_scores(a.keys, kPanel);
  const float gain = a.dropout.gain, scale = a.scale;
  a.each_example({d_query, d_key, d_value}, [&] {
    for (Size head = 0; head < a.heads; head++) {
      Matrix key = a.rows_of(a.head_of(a.key, head / a.sharing), a.key_columns, a.key_count, keys);
      Matrix value =
          a.rows_of(a.head_of(a.value, head / a.sharing), a.key_columns, a.key_count, values);
      a.each_chunk([&](Size first, Size count, Size reach) {
        const int32_t* columns = a.query_columns + first;
        Matrix query = a.rows_of(a.head_of(a.query, head), columns, count, queries);
        Matrix d_read = a.rows_of(a.head_of(g, head), columns, count, d_reads);
        a.score(head, first, count, reach, query, key);
        a.multiply(d_scores, false, value, reach, d_read, count, 1);
        // The softmax subtracts the weighted mean of the weights' gradients, which is read ·
        // d_read.
        float tops[kPanel] = {}, shares[kPanel] = {}, means[kPanel] = {};
        for (Size q = 0; q < count; q++) {
          means[q] = dot(a.head_of(output, head)[columns[q]], d_read[q], channels);
          tops[q] = saved[a.saved_at(head, first + q)];
          shares[q] = saved[a.saved_at(head, first + q) + 1];
        }
        for (Size at = 0; at < count; at += LANES) {
          const Queries own(a, head, first + at);
          const Matrix scores = a.scores.from(0, at), d_own = d_scores.from(0, at);
          const Vec share = load(shares + at), mean = load(means + at);
          own.each_weight(scores, reach, load(tops + at), [&](Size k, Vec weight) ALWAYS_INLINE {
            weight *= share;
            const Vec used = own.if_kept(k, weight) * gain;
            store(scores[k], used);
            store(d_own[k], used * load(d_own[k]) - weight * mean);
          });
        }
        if (d_bias) {
          transpose(a.bias_rows, d_scores, reach, count);
          for (Size q = 0; q < count; q++) {
            float* own = d_bias + a.element(head, first + q);
            for (Size k = 0; k < reach; k++) own[a.key_columns[k]] = a.bias_rows[q][k];
          }
        }
        auto accumulate = [&](Matrix sums, Matrix weights, Matrix rows) {
          if (!first) memset(sums[reach], 0, (a.key_count - reach) * sums.row * sizeof(float));
          matmul(reach, channels, count, weights, panels(rows), sums, first ? sums : Matrix{});
        };
        accumulate(d_values, a.scores, d_read);
        accumulate(d_keys, d_scores, query);
        matmul(count, channels, reach, d_scores.transposed(), panels(key), d_queries);
        Matrix out = a.head_of(d_query, head);
        for (Size q = 0; q < count; q++) add_to(out[columns[q]], d_queries[q], channels, scale);
      });
      Matrix to_key = a.head_of(d_key, head / a.sharing);
      Matrix to_value = a.head_of(d_value, head / a.sharing);
      for (Size k = 0; k < a.key_count; k++) {
        add_to(to_key[a.key_columns[k]], d_keys[k], channels, scale);
        add_to(to_value[a.key_columns[k]], d_values[k], channels);
      }
    }
  });
}

}  // namespace sgjax
