"""A speculative decode whose rounds are rows of draftgate's input."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
import xgrammar
from numpy.typing import NDArray
from transformers import AutoTokenizer

import models

Row = dict[str, Any]
Floats = NDArray[np.float32]


def chain(drafts: int) -> list[int]:
    return list(range(-1, drafts - 1))


def bfloat16_bits(values: Floats) -> NDArray[np.uint16]:
    return (values.view(np.uint32) >> 16).astype(np.uint16)


@dataclass
class Plan:
    """What one request asks for, and how its drafter works."""

    name: str
    prompt: str
    rounds: int
    settings: Row
    parents: list[int] = field(default_factory=lambda: chain(3))
    # "best" drafts the likeliest tokens and sends no q. The others sample, and send q in that form.
    drafter: Literal["best", "logits", "probs"] = "best"
    schema: Row | None = None
    # Keeps only this many entries of each row, as sparse rows.
    sparse: int | None = None
    # Rounds without drafts. Engines have one after the prompt, and whenever the drafter has nothing to offer.
    undrafted: tuple[int, ...] = (0,)
    # Rounds without logits either, as in a chunked prefill.
    empty: tuple[int, ...] = ()


class Engine:
    """The two models, their tokenizer and the grammar compiler."""

    def __init__(self) -> None:
        self.target = models.load(models.TARGET)
        self.drafter = models.load(models.DRAFTER)
        self.tokenizer = AutoTokenizer.from_pretrained(models.TARGET)
        info = xgrammar.TokenizerInfo.from_huggingface(self.tokenizer, vocab_size=models.VOCAB)
        self.compiler = xgrammar.GrammarCompiler(info)


class Decode:
    """One request: call next_round, verify it, and pass the verdict to commit."""

    def __init__(self, engine: Engine, plan: Plan) -> None:
        self.plan = plan
        self.prompt: list[int] = engine.tokenizer.encode(plan.prompt)
        self.text = list(self.prompt)
        self.round = 0
        self.done = False
        self._target = models.Scorer(engine.target)
        self._drafter = models.Scorer(engine.drafter)
        self._random = np.random.default_rng(plan.settings["seed"])
        self._matcher = None
        if plan.schema is not None:
            grammar = engine.compiler.compile_json_schema(json.dumps(plan.schema), any_whitespace=False)
            self._matcher = xgrammar.GrammarMatcher(grammar)

    def next_round(self) -> Row:
        plan = self.plan
        row: Row = {"request_id": plan.name, "round": self.round, "masked": plan.schema is not None}
        row["last"] = self.round == plan.rounds - 1
        if self.round == 0:
            row |= plan.settings
            if "repetition_penalty" in row:
                row["prompt_tokens"] = self.prompt
        if self.round in plan.empty:
            return row | {"draft_tokens": [], "logits": []}
        parents = [] if self.round in plan.undrafted else plan.parents
        drafts, laws = self._draft(parents)
        row["draft_tokens"] = drafts
        if parents != chain(len(parents)):
            row["draft_parents"] = parents
        if drafts and plan.drafter != "best":
            rows = [laws.get(i) for i in range(max(laws) + 1)]
            row |= self._columns(f"draft_{plan.drafter}", "draft_ids", rows)
        row |= self._columns("logits", "logit_ids", list(self._target.rounded_rows(self.text, drafts, parents)))
        if plan.schema is not None:
            row["mask"] = [self._mask(drafts, parents, i) for i in range(len(drafts) + 1)]
        return row

    def commit(self, verdict: Row) -> None:
        if verdict["error"] is not None:
            raise RuntimeError(f"{self.plan.name}, round {self.round}: {verdict['error']}")
        for token in verdict["tokens"]:
            if self._matcher is not None and not self._matcher.accept_token(token):
                raise RuntimeError(f"{self.plan.name}: token {token} breaks the grammar")
        self.text += verdict["tokens"]
        self.round += 1
        self.done = verdict["finish"] is not None or self.round == self.plan.rounds

    def _draft(self, parents: list[int]) -> tuple[list[int], dict[int, Floats]]:
        """Return the drafts, and the row that is sent as q for each row that has children."""
        drafts: list[int] = []
        laws: dict[int, Floats] = {}
        scored = np.empty((0, models.VOCAB), np.float32)
        for parent in parents:
            at = parent + 1
            if at >= len(scored):
                scored = self._drafter.rounded_rows(self.text, drafts, parents)
            if at not in laws:
                laws[at] = self._law(scored[at], self._mask(drafts, parents, at))
            chance = self._chances(laws[at])
            siblings = [token for token, its_parent in zip(drafts, parents, strict=False) if its_parent == parent]
            chance[siblings] = 0
            if self.plan.drafter == "best":
                drafts.append(int(chance.argmax()))
            else:
                drafts.append(int(self._random.choice(models.VOCAB, p=chance / chance.sum())))
        return drafts, laws

    def _law(self, logits: Floats, mask: NDArray[np.int32] | None) -> Floats:
        """Return q exactly as it is sent, since the drafts must be sampled from just that."""
        law = logits.copy()
        if self.plan.sparse is not None:
            law[np.argsort(-law, kind="stable")[self.plan.sparse :]] = -np.inf
        if self.plan.drafter != "probs":
            return law
        # This drafter follows the grammar. The others leave that to the verifier.
        if mask is not None:
            law[np.unpackbits(mask.view(np.uint8), bitorder="little")[: models.VOCAB] == 0] = -np.inf
        probs: Floats = torch.from_numpy(law / self._temperature()).softmax(-1).bfloat16().float().numpy()
        return probs

    def _temperature(self) -> float:
        return float(self.plan.settings.get("temperature", 1)) or 1

    def _chances(self, law: Floats) -> NDArray[np.float64]:
        wide = law.astype(np.float64)
        return wide if self.plan.drafter == "probs" else np.exp(wide / self._temperature())

    def _mask(self, drafts: list[int], parents: list[int], at: int) -> NDArray[np.int32] | None:
        """Return the grammar's bits for a row, or None past an illegal draft or the end of the text."""
        if self._matcher is None:
            return None
        path: list[int] = []
        while at > 0:
            path.insert(0, drafts[at - 1])
            at = parents[at - 1] + 1
        matcher = self._matcher.fork()
        for token in path:
            if matcher.is_terminated() or not matcher.accept_token(token):
                return None
        if matcher.is_terminated():
            return None
        bits = xgrammar.allocate_token_bitmask(1, models.VOCAB)
        matcher.fill_next_token_bitmask(bits)
        words: NDArray[np.int32] = bits[0].numpy()
        return words

    def _columns(self, values: str, ids: str, rows: list[Floats | None]) -> Row:
        if self.plan.sparse is None:
            return {values: [None if row is None else bfloat16_bits(row) for row in rows]}
        kept = [None if row is None else np.argsort(-row, kind="stable")[: self.plan.sparse] for row in rows]
        pairs = zip(rows, kept, strict=True)
        return {values: [None if row is None else bfloat16_bits(row[at]) for row, at in pairs], ids: kept}
