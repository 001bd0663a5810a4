import functools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Regex, pre_tokenizers, processors
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from flametune.engine.model import tokenizer as module
from flametune.engine.model.shape import SMALL_MODEL
from flametune.engine.model.tokenizer import Text, Tokenizer

FRAGMENTS = [
    "the",
    " cat",
    " ",
    "  ",
    "\n",
    "\n\n",
    "'s",
    "12",
    ",",
    "é",
    "e\u0301",
    "<|im_end|>",
    "字",
    "。",
    " слово",
    "\t",
    "😀",
    " a",
]
texts = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=4), max_size=60).map("".join)
# A split in the manner of Llama 3 and Qwen, and one that lets merges cross spaces.
SPLITS = {
    "words": r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    "lines": r"[^\n]+",
}


@pytest.fixture(scope="module", params=[SMALL_MODEL, "google-t5/t5-small", *SPLITS])
def name(request, tmp_path_factory):
    if request.param not in SPLITS:
        return request.param
    core = AutoTokenizer.from_pretrained(SMALL_MODEL).backend_tokenizer
    split = pre_tokenizers.Split(Regex(SPLITS[request.param]), "isolated")
    core.pre_tokenizer = pre_tokenizers.Sequence(
        [split, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)]
    )
    core.post_processor = processors.TemplateProcessing(single="<|im_start|> $A", special_tokens=[("<|im_start|>", 1)])
    PreTrainedTokenizerFast(tokenizer_object=core).save_pretrained(folder := tmp_path_factory.mktemp("tokenizer"))
    return str(folder)


@functools.cache
def both(name):
    return Tokenizer(name), AutoTokenizer.from_pretrained(name)


@given(prefix=texts, tails=st.lists(texts, min_size=1, max_size=3), special=st.booleans())
def test_pieces_give_the_ids_of_the_whole_text(name, prefix, tails, special):
    ours, reference = both(name)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "PIECE_CHARS", 1)
        patch.setattr(module, "CACHE_BYTES", 5000)
        for tail in tails:
            [ids] = ours.encode([Text(prefix + tail, special)])
            assert ids.tolist() == reference.encode(prefix + tail, add_special_tokens=special)


def test_a_shared_prefix_is_tokenized_once_for_each_salt(tokenizer, monkeypatch):
    sizes, encode = [], tokenizer._encode
    monkeypatch.setattr(tokenizer, "_encode", lambda texts: sizes.append(sum(map(len, texts))) or encode(texts))
    document = " ".join(f"word{n} and more" for n in range(3000))
    for text in (Text(f"{document} why?"), Text(f"{document} how?"), Text(f"{document} how?", salt="other")):
        tokenizer.encode([text])
    assert sizes[1] < 2 * module.PIECE_CHARS < len(document) < min(sizes[0], sizes[2])
