"""Refuses an older transformers by name, before an import of something that it lacks would fail."""

from transformers.utils.versions import require_version

require_version("transformers>=5.27", "Upgrade it to use draftgate.transformers.")
