"""XGrammar's part. It is imported only when a call has a grammar."""

import weakref
from itertools import takewhile
from typing import Any

import torch

# Reading a vocabulary takes about a second, and a compiler also remembers the schemas that it has compiled.
_compilers: "weakref.WeakKeyDictionary[Any, dict[tuple[int, int], Any]]" = weakref.WeakKeyDictionary()
_COMPILED_BYTES = 256 << 20


def compile_schema(schema: Any, tokenizer: Any, vocab_size: int) -> Any:
    """The JSON is spaced as json.dumps spaces it. With free whitespace little is forced, and a model may never end."""
    import xgrammar

    if tokenizer is None:
        raise ValueError("json_schema is given without tokenizer, expected both")
    compilers = _compilers.setdefault(tokenizer, {})
    sizes = (len(tokenizer), vocab_size)
    if sizes not in compilers:
        info = xgrammar.TokenizerInfo.from_huggingface(tokenizer, vocab_size=vocab_size)
        compilers[sizes] = xgrammar.GrammarCompiler(info, cache_limit_bytes=_COMPILED_BYTES)
    try:
        return compilers[sizes].compile_json_schema(schema, any_whitespace=False)
    except RuntimeError as error:
        raise ValueError(f"json_schema cannot be compiled: {error}") from error


class Matcher:
    """Where one sequence stands in a grammar. Drafts are accepted on trial, until `drop_drafts`."""

    def __init__(self, grammar: Any, stop_tokens: list[int]) -> None:
        import xgrammar

        if not isinstance(grammar, xgrammar.CompiledGrammar):
            raise ValueError(f"grammar is a {type(grammar).__name__}, expected an xgrammar.CompiledGrammar")
        if not stop_tokens:
            raise ValueError("eos_token_id is not set, expected a token to end the grammar's text with")
        self._matcher = xgrammar.GrammarMatcher(grammar, override_stop_tokens=stop_tokens)
        self._drafts = 0
        self.mask_words: int = xgrammar.get_bitmask_shape(1, grammar.tokenizer_info.vocab_size)[1]

    @property
    def is_complete(self) -> bool:
        return bool(self._matcher.is_terminated() or self._matcher.is_completed())

    def accept(self, tokens: list[int]) -> None:
        for token in tokens:
            if not self._matcher.accept_token(token):
                raise RuntimeError(f"the grammar refuses token {token}, which its mask allowed")

    def accept_draft(self, token: int) -> bool:
        is_accepted = not self._matcher.is_terminated() and bool(self._matcher.accept_token(token))
        self._drafts += is_accepted
        return is_accepted

    def drop_drafts(self) -> None:
        if self._drafts:
            self._matcher.rollback(self._drafts)
        self._drafts = 0

    def allowed_prefix(self, tokens: list[int]) -> list[int]:
        allowed = list(takewhile(self.accept_draft, tokens))
        self.drop_drafts()
        return allowed

    def fill_mask(self, masks: torch.Tensor, row: int) -> None:
        if not self._matcher.is_terminated():
            self._matcher.fill_next_token_bitmask(masks, row)

    def forced_tokens(self) -> list[int]:
        """Return one spelling of the text that must come next. The model may prefer another, so these are drafts."""
        tokens: list[int] = self._matcher.find_jump_forward_tokens()
        return tokens
