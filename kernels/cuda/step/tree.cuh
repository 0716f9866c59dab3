// Turns a round's drafts into a checked tree of nodes, as plan.Round does. Thread i makes node i.
#pragma once

#include "../common/philox.cuh"
#include "block.cuh"
#include "seen.cuh"

// load_slot starts to copy a slot into shared memory. It is there after the next barrier.
INLINE void load_slot(const Slot* from) {
  const u32 word = Threads - 1 - threadIdx.x;
  if (word < sizeof(Slot) / 8) reinterpret_cast<u64*>(&slot)[word] = reinterpret_cast<const u64*>(from)[word];
}

// fits_map reports whether a draft row has the columns of the slot's draft_id_map, if there is one.
INLINE bool fits_map(const Row& row) { return slot.columns.at == nullptr || row.width == slot.mapped_columns; }

INLINE Node new_node(int token, u32 parent) {
  Node node = {};
  node.token = token;
  node.parent = parent;
  node.weight = 1;
  return node;
}

// narrow_token keeps an id of 64 bits from passing for a token by its low half.
INLINE int narrow_token(i64 id) { return id == int(id) ? int(id) : -2; }

// parent_row takes a draft's entry of the parents. It returns Dropped unless that is -1 or an earlier draft.
INLINE u32 parent_row(i64 parent, u32 draft) { return parent >= -1 && parent < draft ? u32(parent + 1) : Dropped; }

INLINE bool repeats_sibling(u32 row) {
  const Node& node = node_at(row);
  bool repeats = false;
  for (u32 other = node.parent + 1; other < row; other++) {
    repeats |= node_at(other).parent == node.parent && node_at(other).token == node.token;
  }
  return repeats;
}

// next_child returns the first child of a parent that comes after a row, or 0.
INLINE u32 next_child(u32 parent, u32 after, u32 rows) {
  ROLLED for (u32 row = after + 1; row < rows; row++) {
    if (node_at(row).parent == parent) return row;
  }
  return 0;
}

// Fault is what is wrong with a draft, whatever its ancestors are. Any fault drops it.
enum class Fault { None, NotMade, BadParent, BadToken, Repeat };

// Ids from the vocabulary up to padded_width are columns of the rows' padding.
INLINE Fault fault_of(u32 row, u32 padded_width) {
  const Node& node = node_at(row);
  if (node.token == NoToken) return Fault::NotMade;
  if (node.parent == Dropped) return Fault::BadParent;
  if (u32(node.token) >= slot.vocab) return u32(node.token) < padded_width ? Fault::NotMade : Fault::BadToken;
  return repeats_sibling(row) ? Fault::Repeat : Fault::None;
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
struct Tree {
  // first_error has the row of the first draft that is wrong in its high half, and the code in its low half.
  u32 first_error, first_faulty_row;
  u32 last_row, depth;

  INLINE Code code() const { return Code(first_error & 0xffff); }
  INLINE bool is_chain() const { return last_row == depth; }
};

__shared__ Tree tree;

// clear_tree is for one thread, before the barrier that grow_tree follows.
INLINE void clear_tree() { tree = {0xffff0000 | OK, MaxNodes, 0, 0}; }

// link is for a node that stands.
INLINE void link(u32 row) {
  Node& node = node_at(row);
  const u32 rows = tree.last_row + 1;
  if (row == 0) {
    node.finish = slot.finish == NotFinished && slot.length >= slot.max_tokens ? FinishLength : slot.finish;
  } else {
    node.sibling = tree.is_chain() ? 0 : next_child(node.parent, row, rows);
    node.finish = finish_after(node.token, node.depth);
  }
  // The drafts that lie past the end of the output are cut off.
  node.first_child = node.finish == NotFinished ? next_child(row, row, rows) : 0;
  node.next_child = node.first_child;
  node.bans_stops = is_early(node.depth);
}

// grow_tree takes nodes that have a token and a parent. It drops those that are never taken, and links the others.
// It ends without a barrier.
INLINE void grow_tree(u32 rows, u32 padded_width, bool reads_q, bool has_parents) {
  const u32 row = threadIdx.x;
  const bool is_draft = row > 0 && row < rows;
  const Fault fault = is_draft ? fault_of(row, padded_width) : Fault::None;
  if (fault != Fault::None) {
    node_at(row).is_faulty = true;
    atomicMin(&tree.first_faulty_row, row);
  }
  __syncthreads();
  bool stands = row == 0;
  if (is_draft) {
    const u32 in_chain = row <= tree.first_faulty_row ? row - 1 : Dropped;
    const u32 parent_depth = has_parents ? depth_of(node_at(row).parent) : in_chain;
    const Code code = code_of(fault, parent_depth != Dropped, reads_q);
    if (code != OK) atomicMin(&tree.first_error, row << 16 | code);
    stands = fault == Fault::None && parent_depth != Dropped;
    if (stands) {
      node_at(row).depth = parent_depth + 1;
      atomicMax(&tree.last_row, row);
      atomicMax(&tree.depth, parent_depth + 1);
    }
  }
  __syncthreads();
  if (is_draft && !stands) node_at(row).parent = Dropped;
  __syncthreads();
  if (stands) link(row);
}
