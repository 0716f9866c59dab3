// The rules of kernels/rules, decision for decision. This is plain scalar C++, which each block runs for itself.
//
// A rule that needs work on a whole row writes a request and returns false. Once the team has done that work, the
// rule is entered again from the top, so it keeps its place in the Decision and in the nodes.
#pragma once

#include "law.cuh"

enum class Request : u32 {
  // The rule waits for the summaries of its row, or for the total of its row's residual.
  Summarize,
  Weigh,
  // The rule has ended at its row. The last token is to be drawn from the residual, is known, or there is none.
  Draw,
  Emit,
  Keep,
  Fail,
};

// saturate is rowop.Saturate.
INLINE float saturate(double x) { return x < LeastNormal ? LeastNormal : x > MaxFloat ? MaxFloat : float(x); }

// odds returns min(1, weight · p/q) for a child of a row, with p and q as the failed children left them.
INLINE double odds(const Node& node, const Node& child) {
  u32 p = child.target_weight;
  const u32 q = child.draft_weight;
  if (node.beta > 0) p = residual_weight(float(p), float(q), saturate(node.beta));
  if (p == 0 || node.weight == 0) return 0;
  if (q == 0) return 1;
  const double ratio = node.weight * (double(p) / double(node.left_total)) / (double(q) / double(node.draft_total));
  return ratio < 1 ? ratio : 1;
}

// stands_narrowly decides what cannot be told at a glance. The divisions are slow.
OUTLINE bool stands_narrowly(const Node& node) {
  const Node& child = node_at(node.first_child);
  return child.uniform < odds(node, child);
}

// first_child_if_kept is the token rule's first try at a row. It returns the draft if that stands, or else 0.
INLINE u32 first_child_if_kept(const Node& node) {
  const Node& child = node_at(node.first_child);
  const double drawn = child.uniform * double(child.draft_weight) * double(node.p.total);
  const double limit = double(child.target_weight) * double(node.q.total);
  const bool is_clear = (fabs(drawn - limit) >= limit * 0x1p-10) | (node.first_child == 0);
  return (is_clear ? drawn < limit : stands_narrowly(node)) ? node.first_child : 0;
}

// CloseCall stands for a draft that may or may not be taken, as far as an estimated total can tell.
constexpr u32 CloseCall = 0xffff;

// sibling_with returns the draft that has a token, among one and its later siblings, or 0.
INLINE u32 sibling_with(u32 child, int token) {
  while ((child != 0) & (node_at(child).token != token)) child = node_at(child).sibling;
  return child;
}

// passes_narrowly decides what cannot be told at a glance. The division is slow.
OUTLINE bool passes_narrowly(double uniform, double running, double total) { return uniform < running / total; }

// passes reports whether a running sum passes a draw.
INLINE bool passes(double uniform, double running, double total) {
  const double point = uniform * total;
  return fabs(point - running) > 1 ? point < running : passes_narrowly(uniform, running, total);
}

// passing_child is for drafts that have no law. It returns the first at which the running sum of p passes one draw, or 0.
INLINE u32 passing_child(const Node& node) {
  const double total = double(node.p.total);
  const double point = node.uniform * total;
  const bool is_rough = node.totalled == Totalled::Roughly;
  const double doubt = is_rough ? node.uniform * double(estimate_slack(node.p.total, slot().vocab)) : 0;
  double running = 0;
  u32 child = node.first_child;
  for (; child != 0; child = node_at(child).sibling) {
    running += double(node_at(child).target_weight);
    if (is_rough & (fabs(point - running) <= doubt)) return CloseCall;
    if (passes(node.uniform, running, total)) break;
  }
  return child;
}

// prepare follows a row's summaries, and returns its taken. It needs no other row, so a thread for each row of a window
// runs it at once. The rules that read no q need no more than that row to take one of its drafts.
INLINE u32 prepare(Node& node) {
  // A row that is valid already was read again.
  if (node.is_valid | !has_summaries(node)) return node.taken;
  const Method method = current().method;
  const Summary p = node.p;
  const u64 q_total = node.q.total;
  // A sampled law without mass has the total 0, and so may one whose row changed while it was read.
  const bool is_p_valid = method == Method::Greedy ? has_mass(p.top, false) : p.total != 0;
  if (!is_p_valid | ((node.q_job != 0) & (q_total == 0))) return 0;
  node.left_total = p.total;
  node.draft_total = q_total;
  u32 taken = 0;
  if (method == Method::TargetOnly) {
    taken = passing_child(node);
  } else if (!current().reads_q) {
    taken = sibling_with(node.first_child, node.winner);
  } else if (method == Method::Rejection) {
    taken = first_child_if_kept(node);
  }
  if (taken == CloseCall) {
    node.is_close_call = true;
    node.p_job = 0;
    return 0;
  }
  node.is_valid = true;
  node.taken = taken;
  return taken;
}

struct Decision {
  Request request;
  // row is the node that the rule stands on.
  u32 row;
  // residual_beta, if above 0, names a residual: what is left of the row's p without that multiple of the weights of q.
  double residual_beta;
  int token;
  Code code;
  // These three are the answer to the last Weigh.
  u32 weighed_row;
  double weighed_beta;
  u64 weighed_total;
  // has_weights is set once the block rule has been down its chain.
  bool has_weights;

  // decide_with_q is for the rules that read q.
  INLINE void decide_with_q() {
    if (current().method == Method::Rejection) {
      rejection();
    } else if (current().method == Method::Block) {
      block();
    } else {
      traversal();
    }
  }

  INLINE void answer(u64 total) {
    weighed_row = row;
    weighed_beta = residual_beta;
    weighed_total = total;
  }

  INLINE Node& here() const { return node_at(row); }

  INLINE bool ask(Request next) {
    request = next;
    return false;
  }

  INLINE bool fail(Code reason) {
    code = reason;
    return ask(Request::Fail);
  }

  // has_laws reports whether this row's p and q are summarised and valid. A row fails the round only here, so one
  // that was read ahead in vain never does.
  INLINE bool has_laws() {
    Node& node = here();
    if (node.is_valid) return true;
    if (!has_summaries(node)) return ask(Request::Summarize);
    if (node.p.top != Absent) return fail(BadValue);
    if (!node.bans_stops || node.rows[Masks].at == nullptr) return fail(NoTokenAllowed);
    // The grammar wins over min_tokens.
    node.bans_stops = false;
    node.p_job = 0;
    return ask(Request::Summarize);
  }

  // has_total reports whether weighed_total is that of this row's residual with this beta.
  INLINE bool has_total(double beta) {
    if (beta == 0) {
      weighed_beta = 0;
      weighed_total = here().p.total;
      return true;
    }
    if (weighed_row == row && weighed_beta == beta) return true;
    residual_beta = beta;
    return ask(Request::Weigh);
  }

  // conclude ends the round at this row, with a draw from (p − beta · q)₊, or from p if that is nothing.
  INLINE bool conclude(double beta) {
    if (here().finish != NotFinished) return ask(Request::Keep);
    if (!has_laws() || !has_total(beta)) return false;
    residual_beta = weighed_total > 0 ? beta : 0;
    return ask(Request::Draw);
  }

  // follow is the greedy, invariant and target-only rules, each of whose steps needs only one row. See prepare.
  INLINE bool follow() {
    for (; here().finish == NotFinished; row = here().taken) {
      if (!has_laws()) return false;
      if (here().taken != 0) continue;
      token = here().winner;
      // Target-only leaves out the children. They weigh less than the total, or one of them would have been taken.
      return ask(current().method == Method::TargetOnly ? Request::Draw : Request::Emit);
    }
    return ask(Request::Keep);
  }

  // rejection is the token rule. It keeps a draft with probability min(1, p/q), and tries its next sibling against the residual.
  INLINE bool rejection() {
    while (here().next_child != 0) {
      if (!has_laws()) return false;
      const u32 child = here().next_child;
      const bool is_first = child == here().first_child;
      if (is_first ? here().taken != 0 : node_at(child).uniform < odds(here(), node_at(child))) {
        row = child;
      } else if (!drop_child()) {
        return false;
      }
    }
    return conclude(here().beta);
  }

  // block is the block verification of Sun et al. (2024).
  //
  // It follows the links, though row i follows row i − 1 in a chain: ptxas 12.9 and 13.0 turn a loop that steps the
  // row into one that reads the wrong node.
  INLINE bool block() {
    while (!has_weights && here().first_child != 0) {
      if (!has_laws()) return false;
      Node& child = node_at(here().first_child);
      child.weight = odds(here(), child);
      if (child.weight == 0) break;
      row = here().first_child;
    }
    has_weights = true;
    for (;; row = here().parent) {
      // The chance to stop here is at most the weight, so most rows are passed without their residual.
      if (!may_stop()) continue;
      if (here().first_child == 0) return conclude(0);
      const double beta = next_beta();
      if (!has_total(beta)) return false;
      if (here().uniform < keep_chance()) return conclude(beta);
    }
  }

  // traversal is the traversal verification of Weng et al. (2025): depth first, from the leaves up.
  INLINE bool traversal() {
    for (;;) {
      Node& node = here();
      if (node.next_child == 0 || node.weight == 0) {
        if (may_stop()) return conclude(node.beta);
        node.deleted = true;
        row = node.parent;
        continue;
      }
      if (!has_laws()) return false;
      Node& child = node_at(node.next_child);
      if (!child.deleted) {
        child.weight = odds(here(), child);
        row = node.next_child;
      } else if (!drop_child()) {
        return false;
      }
    }
  }

  INLINE bool may_stop() const { return here().uniform < here().weight; }

  // drop_child takes this row's next child out of its p and q, and updates its weight.
  INLINE bool drop_child() {
    Node& node = here();
    const Node& child = node_at(node.next_child);
    const double beta = next_beta();
    if (!has_total(beta)) return false;
    node.weight = keep_chance();
    node.next_child = child.sibling;
    node.draft_total -= child.draft_weight;
    if (weighed_total > 0) {
      node.beta = beta;
      node.left_total = weighed_total;
    }
    return true;
  }

  // next_beta names (weight · p − q)₊, with p and q as the failed children left them. However deep they nest, such
  // residuals differ from the first only in beta.
  INLINE double next_beta() const {
    const Node& node = here();
    if (node.draft_total == 0) return node.beta;
    return node.beta + double(node.left_total) / (node.weight * double(node.draft_total));
  }

  // keep_chance returns S/(S + 1 − weight), with 0/0 as 1, where S is the mass of the residual just weighed.
  INLINE double keep_chance() const {
    const Node& node = here();
    if (node.weight == 1) return 1;
    const double mass = node.weight * (double(weighed_total) / double(node.left_total));
    return mass / (mass + (1 - node.weight));
  }
};

SHARED(decision, Decision)

OUTLINE void decide_with_q() {
  Decision in_registers = decision();
  in_registers.decide_with_q();
  decision() = in_registers;
}

// decide runs the rule until it asks for something. It is for one thread.
INLINE void decide() {
  if (current().reads_q) {
    decide_with_q();
  } else {
    decision().follow();
  }
}
