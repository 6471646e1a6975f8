// Attention, example by example at its true length. Scores lie [key, query], so that the softmax
// and the dropout run along the lanes, and a chunk of kPanel queries is done at a time.
#include "matmul.h"

namespace sgjax {

constexpr float kHidden = -1e30f;
constexpr Size kMostLanes = 16;  // Of any build. Python sizes the saved weights by it.
static_assert(LANES <= kMostLanes);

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
  // across [channel, query] = chunk [query, channel], with zeros in the spare lanes.
  void lay_across(Matrix across, Matrix chunk, Size count) const {
    for (Size c = 0; c < channels && count % LANES; c++)
      store(across[c] + count / LANES * LANES, Vec{});
    transpose(across, chunk, count, channels);
  }
};

static Panels panels(Matrix whole_vectors) { return {whole_vectors.data, whole_vectors.row}; }

// Turns scores [key, query] into weights, for one vector of queries. `saved` gets them without
// dropout, and negative where that drops them.
static void softmax(const Attention& a, Size head, Size first, Size reach, Matrix scores,
                    Matrix saved) {
  int32_t columns[LANES];  // Spare lanes repeat the last query.
  for (int lane = 0; lane < LANES; lane++)
    columns[lane] = a.query_columns[min(first + lane, a.query_count - 1)];
  const Size keys = a.keys, origin = (a.row * a.heads + head) * a.queries * keys;
  Bits counters = load<Bits>(columns) * uint32_t(keys) + uint32_t(origin);
  const int32_t* places = a.key_places ? a.key_places + a.row * keys : nullptr;
  if (places)
    counters = by_lane<Bits>([&](int lane) {
      return a.dropout.token_seeds[a.row * a.queries + columns[lane]] + uint32_t(head << 16);
    });
  const int32_t *key_columns = a.key_columns, *own = a.query_positions;
  Ints positions = {};
  if (own)
    positions = by_lane<Ints>([&](int lane) {
      return own[a.row * a.queries + columns[lane]];
    });
  const float* bias = a.bias.data;
  const float scale = a.scale;
  const Dropout dropout = a.dropout;
  Vec top = splat(kHidden), total = {};
  for (Size k = 0; k < reach; k++) {
    Vec score = load(scores[k]) * scale;
    Size column = key_columns[k];
    if (bias)
      score += by_lane<Vec>([&](int lane) {
        return bias[origin + columns[lane] * keys + column];
      });
    if (own) score = positions >= a.key_position(k) ? score : splat(kHidden);
    if (a.visible) score = load(a.sees[k] + first) != 0.f ? score : splat(kHidden);
    top = top > score ? top : score;
    store(scores[k], score);
  }
  for (Size k = reach; k % kGroup; k++) store(scores[k], splat(-__builtin_inff()));
  for (Size k = 0; k < reach; k += kGroup) {
    Vec weights[kGroup];
    UNROLLED(int i = 0; i < kGroup; i++) weights[i] = (load(scores[k + i]) - top) * kLog2E;
    exp2<kGroup>(weights);
    UNROLLED(int i = 0; i < kGroup; i++) {
      total += weights[i];
      store(scores[k + i], weights[i]);
    }
  }
  Vec share = 1.f / total;
  for (Size k = 0; k < reach; k++) {
    Vec weight = load(scores[k]) * share;
    const uint32_t place = places ? places[key_columns[k]] : key_columns[k];
    Ints kept = dropout.threshold ? dropout.kept(counters + place) : ~Ints{};
    if (saved.data) store(saved[k], kept ? weight : -weight);
    store(scores[k], kept ? weight * dropout.gain : Vec{});
  }
}

KERNEL(attention) {
  Attention a(call);
  const Array output = call.result(a.query.shape);
  float* saved = call.optional_result({a.rows, a.heads, a.keys, a.queries + kMostLanes - 1}).data;
  Size channels = a.channels;
  ScratchMatrix keys(a.keys, channels), values(a.keys, channels), queries(kPanel, channels),
      read(kPanel, channels);
  ScratchMatrix across(channels, kPanel), scores(a.keys + kGroup, kPanel);
  a.each_example({output}, [&] {
    for (Size head = 0; head < a.heads; head++) {
      Matrix key = a.rows_of(a.head_of(a.key, head / a.sharing), a.key_columns, a.key_count, keys);
      Matrix value =
          a.rows_of(a.head_of(a.value, head / a.sharing), a.key_columns, a.key_count, values);
      a.each_chunk([&](Size first, Size count, Size reach) {
        Size lanes = round_up(count, LANES);
        const int32_t* columns = a.query_columns + first;
        a.lay_across(across, a.rows_of(a.head_of(a.query, head), columns, count, queries), count);
        matmul(reach, lanes, channels, key, across, scores);
        for (Size at = 0; at < lanes; at += LANES)
          softmax(a, head, first + at, reach, scores.from(0, at),
                  {saved ? saved + at : nullptr, lanes});
        if (saved) saved += reach * lanes;
        matmul(count, round_up(channels, LANES), reach, scores.transposed(), panels(value), read);
        Matrix out = a.head_of(output, head);
        for (Size q = 0; q < count; q++) copy(out[columns[q]], read[q], channels);
      });
    }
  });
}

KERNEL(attention_backward) {
  Attention a(call);
  const float* saved = call.argument({a.rows, a.heads, a.keys, a.queries + kMostLanes - 1}).data;
  const Array g = call.argument(a.query.shape);
  const Array d_query = call.result(a.query.shape);
  const Array d_key = call.result(a.key.shape);
  const Array d_value = call.result(a.value.shape);
  float* d_bias = call.result(a.bias.shape).zeroed();
  Size channels = a.channels, padded = round_up(channels, LANES);
  ScratchMatrix keys(a.keys, channels), values(a.keys, channels), d_keys(a.keys, channels),
      d_values(a.keys, channels);
  ScratchMatrix queries(kPanel, channels), d_reads(kPanel, channels), d_queries(kPanel, channels);
  ScratchMatrix across(channels, kPanel), used(a.keys, kPanel), d_scores(a.keys, kPanel);
  const float gain = a.dropout.gain, scale = a.scale;
  a.each_example({d_query, d_key, d_value}, [&] {
    for (Size head = 0; head < a.heads; head++) {
      Matrix key = a.rows_of(a.head_of(a.key, head / a.sharing), a.key_columns, a.key_count, keys);
      Matrix value =
          a.rows_of(a.head_of(a.value, head / a.sharing), a.key_columns, a.key_count, values);
      a.each_chunk([&](Size first, Size count, Size reach) {
        Size lanes = round_up(count, LANES);
        const int32_t* columns = a.query_columns + first;
        Matrix query = a.rows_of(a.head_of(a.query, head), columns, count, queries);
        Matrix d_read = a.rows_of(a.head_of(g, head), columns, count, d_reads);
        a.lay_across(across, d_read, count);
        matmul(reach, lanes, channels, value, across, d_scores);
        for (Size at = 0; at < lanes; at += LANES) {
          Vec mean = {};
          for (Size k = 0; k < reach; k++) {
            Vec weight = load(saved + k * lanes + at);
            weight = weight < 0.f ? Vec{} : weight * gain;
            Vec product = weight * load(d_scores[k] + at);
            store(used[k] + at, weight);
            store(d_scores[k] + at, product);
            mean += product;
          }
          for (Size k = 0; k < reach; k++) {
            Vec d_score = load(d_scores[k] + at) - abs(load(saved + k * lanes + at)) * mean;
            store(d_scores[k] + at, d_score * scale);
            for (Size lane = 0; d_bias && lane < min(LANES, count - at); lane++)
              d_bias[a.element(head, first + at + lane) + a.key_columns[k]] = d_score[lane];
          }
        }
        saved += reach * lanes;
        auto accumulate = [&](Matrix sums, Matrix weights, Matrix rows) {
          if (!first) memset(sums[reach], 0, (a.key_count - reach) * sums.row * sizeof(float));
          matmul(reach, padded, count, weights, panels(rows), sums, first ? sums : Matrix{});
        };
        accumulate(d_values, used, d_read);
        accumulate(d_keys, d_scores, query);
        matmul(count, padded, reach, d_scores.transposed(), panels(key), d_queries);
        Matrix out = a.head_of(d_query, head);
        for (Size q = 0; q < count; q++) copy(out[columns[q]], d_queries[q], channels);
      });
      Matrix to_key = a.head_of(d_key, head / a.sharing);
      Matrix to_value = a.head_of(d_value, head / a.sharing);
      for (Size k = 0; k < a.key_count; k++) {
        add_to(to_key[a.key_columns[k]], d_keys[k], channels);
        add_to(to_value[a.key_columns[k]], d_values[k], channels);
      }
    }
  });
}

}  // namespace sgjax
