// Passes over a row. Each block of the cluster takes a slice. Most tokens come in chunks of eight,
// by aligned vector loads. The rest come singly: the few before the first chunk and after the last,
// and the edited ones, whose bits are cleared in the window that governs the chunks.
#pragma once

#include "cluster.cuh"
#include "token.cuh"

constexpr u32 WindowChunks = WindowWords * 4;

// Slice is one block's share of a row.
struct Slice {
  u32 head, tail;  // The row's chunks hold the tokens from head up to tail.
  u32 begin, end;  // the block's chunks
  u32 from, to;    // the block's tokens

  INLINE u32 token(u32 chunk) const { return head + chunk * 8; }
};

INLINE Slice slice_of(const Law& law, Team team = whole_cluster()) {
  u32 head = min(law.width, u32(-u64(law.values) & 15) >> element_shift(law.type));
  u32 chunks = (law.width - head) / 8, rank = team.rank(), blocks = team.blocks;
  u32 share = ((chunks + blocks - 1) >> (__ffs(blocks) - 1)) + 31 & ~31u;  // Clusters are powers of two.
  u32 begin = min(chunks, rank * share), end = min(chunks, begin + share);
  return {head, head + chunks * 8, begin, end, rank == 0 ? 0 : head + begin * 8, rank == blocks - 1 ? law.width : head + end * 8};
}

// FixedList holds the tokens whose weight a draw is given. A sweep passes over them.
struct FixedList {
  const TokenWeight* entries;
  u32 count;
};

// mask_bits returns the bits of the 32 tokens from this one on.
INLINE u32 mask_bits(const u32* mask, u32 words, u32 token) {
  u32 next = token & 31 ? mask_word(mask, words, token / 32 + 1) : 0;
  return __funnelshift_r(mask_word(mask, words, token / 32), next, token);
}

template <class Entry>
INLINE void clear_listed(const Entry* list, u32 count, u32 first, u32 tokens) {
#pragma unroll 1
  for (u32 i = threadIdx.x; i < count; i += blockDim.x) {
    if (u32 bit = list[i].token - first; bit < tokens) atomicAnd(&shared.window[bit / 32], ~(1u << (bit & 31)));
  }
}

// fill_window sets the bits of the tokens from first on that the masks allow, and no list holds.
__device__ __noinline__ void fill_window(u32 first, u32 tokens, FixedList fixed) {
  const Law& law = shared.job.p;
  const u32* mask = law.mask;
  u32 mask_words = law.mask_words, words = (tokens + 31) / 32;
  __syncthreads();
#pragma unroll 1
  for (u32 i = threadIdx.x; i < words; i += 5 * blockDim.x) {
    u32 low[5], high[5];  // All the loads are under way before the first is used.
#pragma unroll
    for (u32 j = 0; j < 5; j++) {
      u32 at = i + j * blockDim.x, word = first / 32 + at;
      low[j] = high[j] = mask_words == AnyWords ? ~0u : 0;
      bool wanted = mask_words != AnyWords && at < words;
      if (wanted && word < mask_words) low[j] = __ldg(mask + word);
      if (wanted && (first & 31) && word + 1 < mask_words) high[j] = __ldg(mask + word + 1);
    }
#pragma unroll
    for (u32 j = 0; j < 5; j++) {
      if (u32 at = i + j * blockDim.x; at < words) shared.window[at] = __funnelshift_r(low[j], high[j], first);
    }
  }
  __syncthreads();
  if (!law.extras && fixed.count == 0) return;
  if (law.extras) {
    const Extras& e = shared.extras[0];
#pragma unroll 1
    for (u32 i = threadIdx.x; e.allowed_words != AnyWords && i < words; i += blockDim.x) {
      atomicAnd(&shared.window[i], mask_bits(e.allowed, e.allowed_words, first + i * 32));
    }
    clear_listed(e.seen, e.seen_count, first, tokens);
    clear_listed(e.own, e.own_count, first, tokens);
  }
  clear_listed(fixed.entries, fixed.count, first, tokens);
  __syncthreads();
}

// wanted_from returns a byte for each of a run of chunks, whose bits name the tokens that a sweep visits, or null for all.
// It uses the mask as it lies if it can, and otherwise the window.
INLINE const u8* wanted_from(u32 first, u32 chunks, FixedList fixed) {
  const Law& law = shared.job.p;
  if (!law.extras && fixed.count == 0) {
    if (law.mask_words == AnyWords) return nullptr;
    if (first % 8 == 0 && first / 8 + chunks <= 4 * law.mask_words) return reinterpret_cast<const u8*>(law.mask) + first / 8;
  }
  fill_window(first, chunks * 8, fixed);
  return reinterpret_cast<const u8*>(shared.window);
}

// all_wanted stands in for a missing mask, which spares the passes a test for one.
__device__ const struct Ones {
  u8 bytes[256];
  constexpr Ones() : bytes() {
    for (u8& byte : bytes) byte = 255;
  }
} all_wanted;

// A row has up to 7 single tokens at each end.
constexpr u32 EdgeSingles = 16;

struct Single {
  float value;
  u32 token;
};

// single returns the i-th of the edge tokens, the history and the row's own edits. It is absent if
// it is fixed, or another block's, or also comes under another number.
__device__ __noinline__ Single single(u32 i, FixedList fixed) {
  const Law& law = shared.job.p;
  const Extras& e = shared.extras[0];
  Slice slice = slice_of(law);
  const TokenCount* seen = nullptr;
  u32 token = ~0u;
  if (i < EdgeSingles) {
    if (i >= 8 || i < slice.head) token = i < 8 ? i : slice.tail + i - 8;
  } else if (law.extras) {
    if (i -= EdgeSingles; i < e.seen_count) {
      seen = e.seen + i, token = seen->token;
    } else if (i - e.seen_count < e.own_count) {
      token = e.own[i - e.seen_count].token;
    }
    if (token < slice.token(slice.begin) || token >= slice.token(slice.end)) return {Absent, 0};
    if (seen && find(e.own, e.own_count, token)) return {Absent, 0};
  }
  if (token < slice.from || token >= slice.to || find(fixed.entries, fixed.count, token)) return {Absent, 0};
  return {value_at(law, token, seen), token};
}

INLINE bool has_single_tokens(const Slice& slice) { return shared.job.p.extras || slice.tail - slice.head != shared.job.p.width; }

// sweep_singles calls visit(value, token) from whole warps.
template <class Visit>
INLINE void sweep_singles(const Slice& slice, FixedList fixed, Visit visit) {
  const Law& law = shared.job.p;
  if (!has_single_tokens(slice)) return;
  u32 count = EdgeSingles + (law.extras ? shared.extras[0].seen_count + shared.extras[0].own_count : 0);
#pragma unroll 1
  for (u32 i = threadIdx.x; i - lane() < count; i += blockDim.x) {
    Single s = single(i, fixed);
    visit(s.value, s.token);
  }
}

// Elements are a chunk as it lies in memory. Only float32 fills the second vector.
struct Elements {
  uint4 low, high;
};

INLINE void load_chunk(Elements& e, const u8* at, Type type, bool wanted) {
  if (wanted) e.low = load_vector(at);
  if (wanted && type == Float32) e.high = load_vector(at + 16);
}

// Chunk is eight values.
struct Chunk {
  float x[8];

  INLINE float peak() const {
    return fmaxf(fmaxf(fmaxf(x[0], x[1]), fmaxf(x[2], x[3])), fmaxf(fmaxf(x[4], x[5]), fmaxf(x[6], x[7])));
  }

  INLINE u32 first_of(float value) const {
    u32 index = 7;
#pragma unroll
    for (int i = 6; i >= 0; i--) index = x[i] == value ? i : index;
    return index;
  }
};

#define EACH_OF_CHUNK(i) _Pragma("unroll") for (u32 i = 0; i < 8; i++)

INLINE Chunk decode(const Elements& e, Type type, bool probs, bool lenient) {
  const u32 words[8] = {e.low.x, e.low.y, e.low.z, e.low.w, e.high.x, e.high.y, e.high.z, e.high.w};
  Chunk c;
  if (type == BFloat16) {
    EACH_OF_CHUNK(i) c.x[i] = __uint_as_float(i & 1 ? words[i / 2] & 0xffff0000 : words[i / 2] << 16);
  } else if (type == Float16) {
    EACH_OF_CHUNK(i) c.x[i] = widen_half(words[i / 2] >> 16 * (i & 1));
  } else {
    EACH_OF_CHUNK(i) c.x[i] = __uint_as_float(words[i]);
  }
  EACH_OF_CHUNK(i) c.x[i] = nan_to_infinity(c.x[i]);
  if (probs || lenient) {
    EACH_OF_CHUNK(i) c.x[i] = screened(c.x[i], probs, lenient);
  }
  return c;
}

// DeepStream is the depth of the passes that have registers to spare.
constexpr u32 DeepStream = 5;

// stream calls visit(elements, bits, first token) from whole warps, each on 256 tokens in a row. Elements whose bit is
// clear hold anything. A thread loads Depth chunks at a time, and only the first time before their bits are known.
// What bounds a pass is the count of instructions, so a warp's chunks lie together, at constant offsets.
template <u32 Depth, class Visit>
INLINE void stream(const Slice& slice, FixedList fixed, Type type, Visit visit) {
  static_assert(32 * Depth <= sizeof all_wanted);
  const u32 shift = element_shift(type), stride = Depth * blockDim.x, own = warp() * 32 * Depth + lane();
  for (u32 start = slice.begin; start < slice.end; start += WindowChunks) {
    const u32 chunks = min(WindowChunks, slice.end - start);
    const u8* wanted = wanted_from(slice.token(start), chunks, fixed);
    const u32 wanted_stride = wanted ? stride : 0;
    wanted = wanted ? wanted + own : reinterpret_cast<const u8*>(&all_wanted) + lane();
    u32 token = slice.token(start + own), bits[Depth], next_bits[Depth];
    const u8* at = shared.job.p.values + (token << shift);
    Elements held[Depth] = {};
    auto load_bits = [&](u32* to, int left) {
#pragma unroll
      for (int j = 0; j < Depth; j++) to[j] = j * 32 < left ? wanted[j * 32] : 0;
      wanted += wanted_stride;
    };

    int left = chunks - own;
#pragma unroll
    for (int j = 0; j < Depth; j++) load_chunk(held[j], at + (j * 256 << shift), type, j * 32 < left);
    load_bits(bits, left);
#pragma unroll 1
    for (; left + int(lane()) > 0; left -= stride, token += stride * 8) {
      load_bits(next_bits, left - stride);
      u32 any = 0;
#pragma unroll
      for (int j = 0; j < Depth; j++) any |= bits[j];
      if (__any_sync(AllLanes, any)) {
#pragma unroll
        for (int j = 0; j < Depth; j++) visit(held[j], bits[j], token + j * 256);
      }
      at += stride * 8 << shift;
#pragma unroll
      for (int j = 0; j < Depth; j++) load_chunk(held[j], at + (j * 256 << shift), type, bits[j] = next_bits[j]);
    }
  }
}

// sweep_chunks calls visit(chunk, first token) from whole warps. It leaves out a warp's tokens if all are below least.
template <class Visit>
INLINE void sweep_chunks(const Slice& slice, FixedList fixed, float least, Visit visit) {
  const Law& law = shared.job.p;
  const Type type = law.type;
  const bool probs = law.kind == Probs, lenient = law.lenient;
  stream<1>(slice, fixed, type, [&](const Elements& elements, u32 bits, u32 token) {
    Chunk c = decode(elements, type, probs, lenient);
    EACH_OF_CHUNK(j) c.x[j] = bits >> j & 1 ? c.x[j] : Absent;
    if (__any_sync(AllLanes, c.peak() >= least)) visit(c, token);
  });
}

// sweep calls visit(value, token) from whole warps, for every value from least up and for some others.
template <class Visit>
INLINE void sweep(float least, Visit visit) {
  const Slice slice = slice_of(shared.job.p);
  sweep_chunks(slice, {}, least, [&](const Chunk& c, u32 token) { EACH_OF_CHUNK(i) visit(c.x[i], token + i); });
  sweep_singles(slice, {}, visit);
}

INLINE bool has_pairs(const Law& law) { return law.type != Float32 && law.kind != Probs && !law.lenient; }

INLINE float peak_of_pairs(uint4 v, Type type) {
  auto larger = [&](u32 a, u32 b) { return type == Float16 ? max_half_pair(a, b) : max_bfloat_pair(a, b); };
  const u32 pair = larger(larger(v.x, v.y), larger(v.z, v.w));
  return nan_to_infinity(widen(type, larger(pair, pair >> 16)));
}

// sweep_pairs calls visit(pairs, first token) from whole warps, on the chunks of a 16-bit row, masked but not
// widened. It serves the passes that do little with most values.
template <u32 Depth, class Visit>
INLINE void sweep_pairs(const Slice& slice, FixedList fixed, Type type, Visit visit) {
  const u32 absent = absent_word(type);
  stream<Depth>(slice, fixed, BFloat16, [&](const Elements& e, u32 bits, u32 token) { visit(keep_pairs(e.low, bits, absent), token); });
}

// prefetch_bytes asks for a range to be brought into the cache.
INLINE void prefetch_bytes(const void* base, u32 from, u32 to) {
#pragma unroll 1
  for (u32 at = from + threadIdx.x * 128; at < to; at += blockDim.x * 128) prefetch(static_cast<const u8*>(base) + at);
}

// prefetch_slice asks for this block's tokens of a row.
INLINE void prefetch_slice(const Law& law, const Slice& slice) {
  const u32 shift = element_shift(law.type);
  prefetch_bytes(law.values, slice.from << shift, min(slice.to, law.width) << shift);
}
