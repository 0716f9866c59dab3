// Turns a round's drafts into a checked tree of nodes, as plan.Round does. Thread i makes node i.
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

// new_node clears all of a node but its rows, which other warps fill in.
INLINE Node& new_node(u32 row) {
  Node& node = node_at(row);
#pragma unroll
  for (u32 i = RowMatrices; i < sizeof(Node) / 16; i++) reinterpret_cast<uint4*>(&node)[i] = {0, 0, 0, 0};
  node.weight = 1;
  return node;
}

// narrow_token keeps an id of 64 bits from passing for a token by its low half.
INLINE int narrow_token(i64 id) { return id == int(id) ? int(id) : -2; }

// parent_row takes a draft's entry of the parents. It returns Dropped unless that is -1 or an earlier draft.
INLINE u32 parent_row(i64 parent, u32 draft) { return parent >= -1 && parent < draft ? u32(parent + 1) : Dropped; }

// span_children sets each node's first_child and last_child, which are 0, from the threads whose nodes count as children.
// It ends with a barrier.
INLINE void span_children(bool is_child) {
  const u32 row = threadIdx.x;
  Node& parent = node_at(is_child ? node_at(row).parent : 0);
  if (is_child && atomicMax(&parent.last_child, row) == 0) parent.first_child = row;
  __syncthreads();
  if (is_child) atomicMin(&parent.first_child, row);
  __syncthreads();
}

// repeats_sibling follows span_children.
INLINE bool repeats_sibling(u32 row) {
  const Node& node = node_at(row);
  bool repeats = false;
  ROLLED for (u32 other = node_at(node.parent).first_child; other < row; other++) {
    repeats |= node_at(other).parent == node.parent && node_at(other).token == node.token;
  }
  return repeats;
}

// link_children takes the threads whose nodes are kept as children, and drops the other threads' children.
// It ends without a barrier.
INLINE void link_children(bool is_child, bool is_kept, u32 rows) {
  const u32 row = threadIdx.x;
  if (__syncthreads_or(is_child && !is_kept)) {
    if (is_child && !is_kept) node_at(row).parent = Dropped;
    if (row < rows) {
      node_at(row).first_child = 0;
      node_at(row).last_child = 0;
    }
    __syncthreads();
    span_children(is_kept);
  }
  if (!is_kept) return;
  const u32 parent = node_at(row).parent;
  if (row == node_at(parent).last_child) return;
  u32 sibling = row + 1;
  while (node_at(sibling).parent != parent) sibling++;
  node_at(row).sibling = sibling;
}

// Fault is what is wrong with a draft, whatever its ancestors are. Any fault drops it.
enum class Fault { None, NotMade, BadParent, BadToken, Repeat };

// Ids from the vocabulary up to padded_width are columns of the rows' padding.
INLINE Fault fault_of_token(int token, u32 padded_width) {
  const Fault beyond = (token == NoToken) | (u32(token) < padded_width) ? Fault::NotMade : Fault::BadToken;
  return u32(token) < slot().vocab ? Fault::None : beyond;
}

INLINE Fault fault_of(u32 row, u32 padded_width) {
  const Node& node = node_at(row);
  if (node.parent == Dropped && node.token != NoToken) return Fault::BadParent;
  const Fault fault = fault_of_token(node.token, padded_width);
  return fault == Fault::None && repeats_sibling(row) ? Fault::Repeat : fault;
}

// depth_of returns how many drafts lead to a row, or Dropped if it or one of them has a fault.
INLINE u32 depth_of(u32 row) {
  u32 depth = 0;
  for (; row != 0; row = node_at(row).parent) {
    if (row == Dropped || node_at(row).is_faulty) return Dropped;
    depth++;
  }
  return depth;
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

// grow_tree takes nodes that have a token and a parent. It drops those that are never taken, and links the others.
// It fills in grown, and ends with a barrier.
OUTLINE void grow_tree(u32 rows, u32 padded_width, bool reads_q) {
  const u32 row = threadIdx.x;
  const bool is_draft = row > 0 && row < rows;
  const bool is_child = is_draft && node_at(row).parent != Dropped;
  span_children(is_child);
  const Fault fault = is_draft ? fault_of(row, padded_width) : Fault::None;
  if (fault != Fault::None) node_at(row).is_faulty = true;
  __syncthreads();
  const u32 parent_depth = is_draft ? depth_of(node_at(row).parent) : Dropped;
  const Code code = code_of(fault, parent_depth != Dropped, reads_q);
  if (code != OK) atomicMin(&grown().first_error, row << 16 | code);
  const bool stands = fault == Fault::None && parent_depth != Dropped;
  if (stands) {
    atomicMax(&grown().last_row, row);
    atomicMax(&grown().depth, parent_depth + 1);
  }
  link_children(is_child, stands, rows);
  if (stands || row == 0) settle_node(node_at(row), row == 0 ? 0 : parent_depth + 1, node_at(row).first_child);
  __syncthreads();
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
