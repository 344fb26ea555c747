"""What people sort text with today, each in float32 with batches of like lengths."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from benchmarks.routing_tasks import Rows
from jevstyle._pure.prompts import Prompt

Array = NDArray[np.float32]


@torch.inference_mode()
def by_length(items: Sequence[Any], size: int, run: Callable[[list[Any]], torch.Tensor]) -> Array:
    order = np.argsort([len(item) for item in items])
    batches = (order[start : start + size] for start in range(0, len(order), size))
    found = torch.cat([run([items[index] for index in batch]) for batch in batches])
    return np.asarray(found.float())[np.argsort(order)]


class SameModel:
    """The same prompts through transformers, with the question's KV cache made once."""

    def __init__(self, name: str, prompts: Sequence[Prompt]) -> None:
        self._model = AutoModel.from_pretrained(name, dtype=torch.float32)
        prefix = [token for block in prompts[0].prefix for token in block.tokens]
        with torch.inference_mode():
            self._cache = self._model(torch.tensor([prefix]), use_cache=True).past_key_values
        self._suffixes = [list(prompt.suffix[0].tokens) for prompt in prompts]

    def hidden(self, batch_size: int) -> Array:
        return by_length(self._suffixes, batch_size, self._run)

    def _run(self, batch: list[list[int]]) -> torch.Tensor:
        cache = copy.deepcopy(self._cache)
        cache.batch_repeat_interleave(len(batch))
        ids = torch.tensor([row + [0] * (len(batch[-1]) - len(row)) for row in batch])
        hidden: torch.Tensor = self._model(ids, past_key_values=cache).last_hidden_state
        return hidden[range(len(batch)), [len(row) - 1 for row in batch]]


class Entailment:
    """What transformers' zero-shot pipeline does: one pass for each text and option."""

    name = "facebook/bart-large-mnli"

    def __init__(self) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(self.name)
        self._model = AutoModelForSequenceClassification.from_pretrained(self.name)

    def choose(self, texts: Sequence[str], options: Sequence[str]) -> list[str]:
        claims = [f"This example is {option.replace('_', ' ')}." for option in options]
        logits = self._logits([(text, claim) for text in texts for claim in claims])
        return [options[best] for best in logits[:, 2].reshape(len(texts), -1).argmax(1)]

    def same(self, texts: Sequence[str]) -> list[str]:
        """Whether the first line of each text entails its second."""
        pairs = [tuple(line[3:] for line in text.split("\n")) for text in texts]
        return ["true" if best == 2 else "false" for best in self._logits(pairs).argmax(1)]

    def _logits(self, pairs: Sequence[tuple[str, ...]]) -> Array:
        def run(batch: list[list[int]]) -> Any:
            padded = self._tokenizer.pad({"input_ids": batch}, return_tensors="pt")
            return self._model(**padded).logits

        return by_length(self._tokenizer(list(pairs)).input_ids, 32, run)


class Embeddings:
    name = "sentence-transformers/all-MiniLM-L6-v2"

    def __init__(self) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(self.name)
        self._model = AutoModel.from_pretrained(self.name)

    def embed(self, texts: Sequence[str]) -> Array:
        def run(batch: list[list[int]]) -> torch.Tensor:
            padded = self._tokenizer.pad({"input_ids": batch}, return_tensors="pt")
            hidden = self._model(**padded).last_hidden_state * padded.attention_mask[..., None]
            return torch.nn.functional.normalize(hidden.sum(1))

        return by_length(self._tokenizer(list(texts)).input_ids, 64, run)

    def nearest(self, embedded: Array, options: Sequence[str]) -> list[str]:
        names = self.embed([option.replace("_", " ") for option in options])
        return [options[best] for best in (embedded @ names.T).argmax(1)]

    def linear_head(self, embedded: Array, train: Rows) -> list[str]:
        texts, labels = zip(*train, strict=True)
        return list(
            LogisticRegression(C=100, max_iter=1000)
            .fit(self.embed(texts), labels)
            .predict(embedded)
        )
