// Turns a round's drafts into a checked tree of nodes, as plan.Round does. Thread i makes node i.
#pragma once

#include "../common/philox.cuh"
#include "block.cuh"
#include "round.cuh"

// load_slot starts to copy a slot into shared memory. It is there after the next barrier.
INLINE void load_slot(const Slot* from) {
  if (threadIdx.x < sizeof(Slot) / 8) reinterpret_cast<u64*>(&slot)[threadIdx.x] = reinterpret_cast<const u64*>(from)[threadIdx.x];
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

// depth_of returns how many drafts lead to a row, or Dropped if it or one of them is dropped.
INLINE u32 depth_of(u32 row) {
  u32 depth = 0;
  ROLLED for (; row != 0; depth++) {
    row = node_at(row).parent;
    if (row == Dropped) return Dropped;
  }
  return depth;
}

// A sibling may repeat an earlier one only where q is not read.
INLINE Code code_of(Fault fault, bool parent_stands, bool reads_q) {
  if (fault == Fault::BadParent) return BadShape;
  if (fault == Fault::BadToken && parent_stands) return BadValue;
  return fault == Fault::Repeat && parent_stands && reads_q ? BadShape : OK;
}

// Tree is the same in every thread.
struct Tree {
  Code code;
  u32 node_count, depth;
  bool is_chain;
};

// grow_tree takes nodes that have a token and a parent. It drops those that are never taken, and links the others.
INLINE Tree grow_tree(u32 rows, u32 padded_width, bool reads_q, bool has_parents) {
  const u32 row = threadIdx.x;
  const bool is_draft = row > 0 && row < rows;
  const Fault fault = is_draft ? fault_of(row, padded_width) : Fault::None;
  const u32 parent = is_draft ? node_at(row).parent : Dropped;
  __syncthreads();
  if (fault != Fault::None) node_at(row).parent = Dropped;
  __syncthreads();
  const u32 parent_depth = parent == Dropped ? Dropped : depth_of(parent);
  const bool stands = fault == Fault::None && parent_depth != Dropped;
  const Code code = code_of(fault, parent_depth != Dropped, reads_q);

  Tree tree = {};
  if (__syncthreads_or(code != OK)) {
    // The first draft that is wrong names the error.
    tree.code = Code(u32(block_max(code == OK ? 0 : u64(Threads - row) << 32 | code)));
    return tree;
  }
  if (is_draft && !stands) node_at(row).parent = Dropped;
  if (has_parents) {
    tree.node_count = 1 + u32(block_max(stands ? row : 0));
    tree.depth = u32(block_max(stands ? parent_depth + 1 : 0));
  } else {
    tree.depth = __syncthreads_count(stands);
    tree.node_count = 1 + tree.depth;
  }
  tree.is_chain = tree.node_count == 1 + tree.depth;
  if (row != 0 && !stands) return tree;

  Node& node = node_at(row);
  if (stands) {
    node.depth = parent_depth + 1;
    node.sibling = tree.is_chain ? 0 : next_child(parent, row, tree.node_count);
    node.finish = finish_after(node.token, node.depth);
  } else {
    node.finish = slot.finish == NotFinished && slot.length >= slot.max_tokens ? FinishLength : slot.finish;
  }
  // The drafts that lie past the end of the output are cut off.
  node.first_child = node.finish == NotFinished ? next_child(row, row, tree.node_count) : 0;
  node.next_child = node.first_child;
  node.bans_stops = is_early(node.depth);
  return tree;
}
