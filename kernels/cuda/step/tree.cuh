// Turns a round's drafts into a checked tree of nodes, as plan.Round does.
#pragma once

#include "../common/philox.cuh"
#include "block.cuh"
#include "seen.cuh"

// load_slot is for the last two warps. It starts to copy a slot into shared memory, where it is after the next barrier.
// A number that is no slot's gives one that was never started.
INLINE void load_slot(const Grid& given, int number) {
  const u32 vector = thread_from_last();
  if (vector >= sizeof(Slot) / 16) return;
  const uint4* from = reinterpret_cast<const uint4*>(given.slots + number);
  reinterpret_cast<uint4*>(&slot())[vector] = u32(number) < given.slot_count ? from[vector] : uint4{0, 0, 0, 0};
}

// fits_map reports whether a draft row has the columns of the slot's draft_id_map, if there is one.
INLINE bool fits_map(const Row& row) { return (slot().columns.at == nullptr) | (row.width == slot().mapped_columns); }

// clear_node clears all of a node but its rows, its token and its parent, which other warps may be filling in.
INLINE void clear_node(u32 row) {
  Node& node = node_at(row);
  node.first_child = 0;
  node.last_child = 0;
#pragma unroll
  for (u32 i = RowMatrices + 1; i < sizeof(Node) / 16; i++) reinterpret_cast<uint4*>(&node)[i] = {0, 0, 0, 0};
  node.weight = 1;
}

// narrow_token keeps an id of 64 bits from passing for a token by its low half.
INLINE int narrow_token(i64 id) { return id == int(id) ? int(id) : -2; }

// parent_row takes a draft's entry of the parents. It returns Dropped unless that is -1 or an earlier draft.
INLINE u32 parent_row(i64 parent, u32 draft) { return parent >= -1 && parent < draft ? u32(parent + 1) : Dropped; }

// Fault is what is wrong with a draft, whatever its ancestors are. Any fault drops it.
enum class Fault { None, NotMade, BadParent, BadToken, Repeat };

// Ids from the vocabulary up to padded_width are columns of the rows' padding.
INLINE Fault fault_of_token(int token, u32 padded_width) {
  const Fault beyond = (token == NoToken) | (u32(token) < padded_width) ? Fault::NotMade : Fault::BadToken;
  return u32(token) < slot().vocab ? Fault::None : beyond;
}

// fault_of follows link_sibling, which marks the repeats.
INLINE Fault fault_of(const Node& node, u32 padded_width) {
  if (node.parent == Dropped && node.token != NoToken) return Fault::BadParent;
  const Fault fault = fault_of_token(node.token, padded_width);
  return fault == Fault::None && node.is_faulty ? Fault::Repeat : fault;
}

// stands reports whether neither a row nor any that leads to it is faulty.
INLINE bool stands(u32 row) {
  while (row != 0 && row != Dropped && !node_at(row).is_faulty) row = node_at(row).parent;
  return row == 0;
}

// A sibling may repeat an earlier one only where q is not read.
INLINE Code code_of(Fault fault, bool parent_stands, bool reads_q) {
  if (fault == Fault::BadParent) return BadShape;
  if (fault == Fault::BadToken && parent_stands) return BadValue;
  return fault == Fault::Repeat && parent_stands && reads_q ? BadShape : OK;
}

// Tree is what the threads find out together.
struct alignas(16) Tree {
  // first_error has a row in its high half, and that draft's code in its low half. It is the first that has an error.
  u32 first_error;
  u32 last_row, depth;

  INLINE Code code() const { return Code(first_error & 0xffff); }
  INLINE bool is_chain() const { return last_row == depth; }
};

SHARED(grown, Tree)

// clear_tree is for one thread, before the barrier that growing follows.
INLINE void clear_tree() { grown() = {0xffff0000 | OK, 0, 0}; }

INLINE Finish root_finish() {
  return (slot().finish == NotFinished) & (slot().length >= slot().max_tokens) ? FinishLength : slot().finish;
}

// settle_node is for a node that stands.
INLINE void settle_node(Node& node, u32 depth, u32 first_child) {
  const Finish of_root = root_finish();
  const Finish of_draft = finish_after(node.token, depth);
  const Finish finish = depth == 0 ? of_root : of_draft;
  node.depth = depth;
  node.finish = finish;
  // The drafts that lie past the end of the output are cut off.
  const u32 child = finish == NotFinished ? first_child : 0;
  node.first_child = child;
  node.next_child = child;
  node.bans_stops = is_early(depth);
}

// link_sibling is for a child, once its parent has its last_child. It marks the next sibling that repeats its token, and
// reports whether there is one.
INLINE bool link_sibling(u32 row) {
  Node& node = node_at(row);
  u32 sibling = 0;
  u32 repeat = 0;
  ROLLED for (u32 other = node_at(node.parent).last_child; other > row; other--) {
    const bool is_sibling = node_at(other).parent == node.parent;
    sibling = is_sibling ? other : sibling;
    repeat = is_sibling & (node_at(other).token == node.token) ? other : repeat;
  }
  node.sibling = sibling;
  if (repeat != 0) node_at(repeat).is_faulty = true;
  return repeat != 0;
}

// While children are being linked, first_child counts back from MaxNodes. The first then has the largest number, and 0 is
// still none.
INLINE u32 counted_back(u32 row) { return row == 0 ? 0 : MaxNodes - row; }

INLINE void settle_in_tree(u32 row) {
  u32 depth = 0;
  for (u32 above = row; above != 0 && above != Dropped; above = node_at(above).parent) depth++;
  atomicMax(&grown().last_row, row);
  atomicMax(&grown().depth, depth);
  settle_node(node_at(row), depth, counted_back(node_at(row).first_child));
}

// link_nodes is for a whole block. It takes every node that has a parent to stand, and reports whether a draft has a
// fault. It ends with a barrier.
INLINE bool link_nodes(u32 rows) {
  // Each draft has a thread in each half of the block.
  constexpr u32 Half = Threads / 2;
  static_assert(MaxNodes == Half + 1);
  const u32 row = threadIdx.x % Half + 1;
  const bool settles = threadIdx.x >= Half;
  const u32 parent = row < rows ? node_at(row).parent : Dropped;
  const bool is_child = parent != Dropped;
  if (is_child & settles) atomicMax(&node_at(parent).first_child, counted_back(row));
  if (is_child & !settles) atomicMax(&node_at(parent).last_child, row);
  __syncthreads();

  bool has_fault = false;
  if (!settles & is_child) {
    has_fault = (u32(node_at(row).token) >= slot().vocab) | (node_at(parent).parent == Dropped);
    has_fault |= link_sibling(row);
  } else if (!settles & (row < rows)) {
    has_fault = node_at(row).token != NoToken;
  }
  const bool has_root = threadIdx.x == Half - 1;
  if ((settles & is_child) | has_root) settle_in_tree(has_root ? 0 : row);
  return __syncthreads_or(has_fault);
}

// drop_faults is for a whole block. It makes padding of each draft that has a fault or follows one, and undoes link_nodes.
// It ends with a barrier.
OUTLINE void drop_faults(u32 rows, u32 padded_width, bool reads_q) {
  const u32 row = threadIdx.x;
  const bool is_draft = row > 0 && row < rows;
  Node& node = node_at(is_draft ? row : 0);
  const Fault fault = is_draft ? fault_of(node, padded_width) : Fault::None;
  if (fault != Fault::None) node.is_faulty = true;
  __syncthreads();
  const bool parent_stands = is_draft && stands(node.parent);
  const Code code = code_of(fault, parent_stands, reads_q);
  if (code != OK) atomicMin(&grown().first_error, row << 16 | code);
  __syncthreads();
  if (is_draft & (node.is_faulty | !parent_stands)) {
    node.parent = Dropped;
    node.token = NoToken;
  }
  if (row < rows) {
    node.first_child = 0;
    node.last_child = 0;
  }
  if (row == 0) grown() = {grown().first_error, 0, 0};
  __syncthreads();
}

// grow_tree takes nodes that have a token and a parent. It drops those that are never taken, and links the others.
// It fills in grown, and ends with a barrier.
OUTLINE void grow_tree(u32 rows, u32 padded_width, bool reads_q) {
  while (link_nodes(rows)) drop_faults(rows, padded_width, reads_q);
}

// short_chain is for one warp. It returns what grow_tree would find of drafts that each follow the one before, which the
// first fault ends.
INLINE Tree short_chain(u32 rows, u32 padded_width) {
  const u32 row = lane();
  const Fault fault = fault_of_token(node_at(min(row, rows - 1)).token, padded_width);
  const u32 last_row = leading_lanes((row == 0) | ((row < rows) & (fault == Fault::None))) - 1;
  const bool is_bad = __any_sync(AllLanes, (row == last_row + 1) & (row < rows) & (fault == Fault::BadToken));
  return {is_bad ? BadValue : OK, last_row, last_row};
}

// link_short_chain is for one warp.
INLINE void link_short_chain(u32 last_row) {
  if (lane() <= last_row) settle_node(node_at(lane()), lane(), lane() < last_row ? lane() + 1 : 0);
  __syncwarp();
}
