"""A sampler on an accelerator's card beside one on the CPU, and whole steps for both."""

import numpy as np

from draftgate import Sampler
from sampler_steps import FAVOURITES, VOCAB, random_settings

SLOTS = 8
DRAFTS = 3


class Twins:
    """Two samplers that hold the same requests."""

    def __init__(self, seed, device):
        self.random = np.random.default_rng(seed)
        self.host = Sampler(SLOTS, VOCAB)
        self.card = Sampler(SLOTS, VOCAB, device)
        for slot in range(SLOTS):
            self.restart(slot)

    def restart(self, slot=None):
        slot = self.random.integers(SLOTS) if slot is None else slot
        self.start(slot, random_settings(self.random))

    def start(self, slot, settings):
        self.host.start(slot, settings)
        self.card.start(slot, settings)


def whole_step(sampler, slots, q, logits, drafts, out):
    for depth in range(DRAFTS):
        sampler.draft(slots, q[:, depth], drafts[:, :depth], out=drafts[:, depth])
    return sampler.verify(slots, drafts, DRAFTS, logits, draft_logits=q, out=out)


def random_inputs(random):
    slots = random.permutation(SLOTS)
    slots[random.integers(SLOTS)] = -1
    logits = random.standard_normal((SLOTS, DRAFTS + 1, VOCAB), np.float32)
    logits[..., FAVOURITES] += 7
    q = logits[:, :DRAFTS] + random.standard_normal((SLOTS, DRAFTS, VOCAB), np.float32)
    return slots, q, logits, np.zeros((SLOTS, DRAFTS), np.int64)
