// How any token or chunk is read. Nearly all chunks are plain, and reader.cuh is enough for them. The others are special:
// they have edits, lie at the row's edge, are mapped, or hold a value that needs a second look.
#pragma once

#include "reader.cuh"

// column_of returns where a token's element lies in the row, or -1.
INLINE int column_of(const Law& law, u32 token) {
  if (token >= law.width) return -1;
  return law.columns == nullptr ? int(token) : __ldg(law.columns + token);
}

// element_at returns the bits of a float32, or of a 16-bit float in their low half. Column -1 gives 0.
INLINE u32 element_at(const u8* values, Type type, int column) {
  if (column < 0) return 0;
  if (type == Float32) return __ldg(reinterpret_cast<const u32*>(values) + column);
  return __ldg(reinterpret_cast<const u16*>(values) + column);
}

INLINE float widen_element(Type type, u32 element) { return type == Float32 ? __uint_as_float(element) : widen(type, element); }

// Validity turns a value that a law may not hold into +∞, or in a lenient law into an absent one.
struct Validity {
  float least, otherwise;

  static INLINE Validity of(const Law& law) { return {law.probs ? 0 : Absent, law.lenient ? Absent : Infinity}; }

  INLINE float checked(float value) const { return value >= least && value < Infinity ? value : otherwise; }

  // Probabilities have no masks, so no value that a mask made absent is taken for a negative one.
  INLINE Values checked(Values values) const {
#pragma unroll
    for (float& value : values.of) value = checked(value);
    return values;
  }
};

// checked_logits is Validity::checked for logits that are not lenient.
INLINE Values checked_logits(Values values) {
#pragma unroll
  for (float& value : values.of) value = nan_to_infinity(value);
  return values;
}

OUTLINE float edited_value(const Law& law, u32 token, float value) {
  if (bans_in(law, token / ChunkTokens) >> token % ChunkTokens & 1) return Absent;
  return law.has_edits ? changed(law, token, value, seen_count(token)) : value;
}

// value_of_token is rowop.Law.ValueAt, for the main law.
OUTLINE float value_of_token(u32 token) {
  const Law& law = main_law();
  const int column = column_of(law, token);
  if (column < 0) return Absent;
  const u32 element = element_at(law.values, law.type, column);
  const bool is_allowed = allowed_bits(law, token / ChunkTokens) >> token % ChunkTokens & 1;
  const float value = is_allowed ? Validity::of(law).checked(widen_element(law.type, element)) : Absent;
  return flush(is_edited(law) ? edited_value(law, token, value) : value);
}

// kept_values takes a chunk's elements, of which those whose bit is clear are absent. An invalid value becomes +∞.
INLINE Values kept_values(const Law& law, const u32 (&elements)[ChunkTokens], u32 kept) {
  Values values;
#pragma unroll
  for (u32 i = 0; i < ChunkTokens; i++) values.of[i] = widen_element(law.type, elements[i]);
  values = law.probs | law.lenient ? Validity::of(law).checked(values) : checked_logits(values);
  values.set(~kept, Absent);
  return values;
}

// mapped_values reads a chunk of a mapped row, without its edits.
OUTLINE Values mapped_values(const Law& described, u32 chunk) {
  const Law law = described;
  u32 kept = allowed_bits(law, chunk);
  // Each loop's loads are independent, so they wait for memory together.
  int columns[ChunkTokens];
#pragma unroll
  for (u32 i = 0; i < ChunkTokens; i++) columns[i] = column_of(law, chunk * ChunkTokens + i);
  u32 elements[ChunkTokens];
#pragma unroll
  for (u32 i = 0; i < ChunkTokens; i++) {
    elements[i] = element_at(law.values, law.type, columns[i]);
    kept &= ~(u32(columns[i] < 0) << i);
  }
  return kept_values(law, elements, kept);
}

// load_elements loads the first few of a chunk's elements. The others are 0.
template <class Element>
INLINE void load_elements(const u8* values, u32 chunk, u32 count, u32 (&elements)[ChunkTokens]) {
  const Element* first = reinterpret_cast<const Element*>(values) + chunk * ChunkTokens;
#pragma unroll
  for (u32 i = 0; i < ChunkTokens; i++) elements[i] = i < count ? __ldg(first + i) : 0;
}

// elementwise_values reads any chunk of the row, without its edits.
OUTLINE Values elementwise_values(const Law& law, u32 chunk) {
  if (law.columns != nullptr) return mapped_values(law, chunk);
  const u32 count = min(law.width - chunk * ChunkTokens, ChunkTokens);
  u32 elements[ChunkTokens];
  if (law.type == Float32) {
    load_elements<u32>(law.values, chunk, count, elements);
  } else {
    load_elements<u16>(law.values, chunk, count, elements);
  }
  return kept_values(law, elements, allowed_bits(law, chunk) & ((1 << count) - 1));
}

INLINE void prefetch_chunk(const Law& law, u32 chunk) {
  if (law.plain.holds(chunk)) prefetch(law.values + (chunk * ChunkTokens << element_shift(law.type)));
}

// special_values is value_of_token for all of any chunk.
OUTLINE Values special_values(const Law& law, u32 chunk) {
  if (chunk >= chunks_in(law.width)) return absent_values();
  if (!is_edited(law)) return elementwise_values(law, chunk);
  prefetch_chunk(law, chunk);
  const List<TokenCount> seen = law.has_edits && slot().penalizes ? seen_from(chunk * ChunkTokens) : List<TokenCount>{nullptr, 0};
  const u32 bans = bans_in(law, chunk);
  u32 places = law.has_edits ? changed_places(law, chunk) : 0;
  Values values = law.plain.holds(chunk) ? checked_logits(Reader(law).plain_values(law, chunk)) : elementwise_values(law, chunk);
  if (bans != 0) values.set(bans, Absent);
  // The seen tokens go first, as they have their counts.
  ROLLED for (u32 i = 0;; i++) {
    TokenCount entry = i < seen.count ? seen.at[i] : TokenCount{NoToken, Unseen};
    if (u32(entry.token) / ChunkTokens != chunk) {
      if (places == 0) return values;
      entry = {int(chunk * ChunkTokens) + __ffs(places) - 1, Unseen};
    }
    const u32 place = 1 << entry.token % ChunkTokens;
    values.set(place, changed(law, entry.token, values.at(place), entry.count));
    places &= ~place;
  }
}

// values_of may give subnormals and -0. Arithmetic and comparisons take them for 0, and whatever makes a key must flush.
INLINE Values values_of(const Law& law, const Reader& reader, u32 chunk, bool special) {
  return special ? special_values(law, chunk) : reader.plain_values(law, chunk);
}
