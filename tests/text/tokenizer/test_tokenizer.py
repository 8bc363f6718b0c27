"""Each component of tokenizer.json gives the ids that the `tokenizers` package gives."""

import base64
import json
import struct

import pytest
import tokenizers
from tokenizers import AddedToken, Regex, models, normalizers, pre_tokenizers, processors, trainers

import whimbrel
from text.strings import SENTENCES, hard_strings

SPECIALS = ["[UNK]", "[CLS]", "[SEP]", "[MASK]"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
TEXTS = list(hard_strings(1500, [*SPECIALS, "<left>", "<right>", "Whim", "<both>"]))
LLAMA_3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]


def spelling_bytes(normalizer=None, pre_tokenizer=None):
    """Its ids show every byte of every word, and where each word ends."""
    spellings = [*BYTES, "</w>"]
    model = models.BPE({name: i for i, name in enumerate(spellings)}, [], byte_fallback=True, end_of_word_suffix="\1")
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    return tokenizer


def trained(model, trainer, pre_tokenizer, **settings):
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.train_from_iterator(SENTENCES * 3 + TEXTS[:60], trainer(vocab_size=1500, show_progress=False, **settings))
    return tokenizer


def word_piece():
    model, splitter = models.WordPiece(unk_token="[UNK]"), pre_tokenizers.BertPreTokenizer()
    return trained(model, trainers.WordPieceTrainer, splitter, special_tokens=SPECIALS)


def charsmap(replacements):
    """SentencePiece's table, as a double array in which every node has a block of its own."""
    units, texts, blocks = [256 << 10] + [0] * 511, b"", {b"": 256}
    for key, text in replacements.items():
        for end, byte in enumerate(key.encode(), 1):
            place = blocks[key.encode()[: end - 1]] ^ byte
            if key.encode()[:end] not in blocks:
                blocks[key.encode()[:end]] = len(units)
                units[place] = byte | (place ^ len(units)) << 10
                units += [0] * 256
        units[place] |= 1 << 8
        units[blocks[key.encode()]] = 1 << 31 | len(texts)
        texts += text.encode() + b"\0"
    return struct.pack(f"<I{len(units)}I", 4 * len(units), *units) + texts


@pytest.fixture
def load(tmp_path):
    def from_text(content):
        (tmp_path / "tokenizer.json").write_bytes(content if isinstance(content, bytes) else content.encode())
        return whimbrel.Tokenizer(tmp_path / "tokenizer.json")

    return from_text


@pytest.fixture
def compare(load):
    def on_texts(reference, texts=TEXTS):
        ours, theirs = load(reference.to_str()), tokenizers.Tokenizer.from_str(reference.to_str())
        for text, expected in zip(texts, theirs.encode_batch(texts), strict=True):
            assert ours.encode(text) == (expected.ids, expected.type_ids), ascii(text)

    return on_texts


NORMALIZERS = {
    "bert": normalizers.BertNormalizer(),
    "bert, cased": normalizers.BertNormalizer(lowercase=False),
    "bert, accents alone": normalizers.BertNormalizer(False, False, True, False),
    **{
        name: getattr(normalizers, name)()
        for name in ("NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Nmt")
    },
    "bytes": normalizers.ByteLevel(),
    "strip": normalizers.Strip(),
    "strip right": normalizers.Strip(left=False),
    "spaces": normalizers.Replace(Regex(" {2,}"), " "),
    "llama": normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]),
    "charsmap": normalizers.Precompiled(
        charsmap({"ﬁ": "fi", "\r": " ", "ª": "a", "\x01": "", "e\u0301": "é", "ｶ": "カ"})
    ),
}
PRE_TOKENIZERS = {
    "bert": pre_tokenizers.BertPreTokenizer(),
    "whitespace": pre_tokenizers.Whitespace(),
    "bytes": pre_tokenizers.ByteLevel(add_prefix_space=False),
    "bytes, prefixed": pre_tokenizers.ByteLevel(use_regex=False),
    "digits": pre_tokenizers.Digits(),
    "each digit": pre_tokenizers.Digits(True),
    "delimiter": pre_tokenizers.CharDelimiterSplit("a"),
    "llama 3": pre_tokenizers.Split(Regex(LLAMA_3), "isolated"),
    "lookahead": pre_tokenizers.Split(Regex(r"(?=\d\d\d)"), "isolated"),
    "words": pre_tokenizers.Split(Regex(r"[\u4e00-\u9fff]|[a-z]+"), "removed", invert=True),
    **{f"punctuation, {behavior}": pre_tokenizers.Punctuation(behavior) for behavior in BEHAVIORS},
    **{f"inverted, {behavior}": pre_tokenizers.Split(" ", behavior, invert=True) for behavior in BEHAVIORS},
    **{
        f"metaspace, {scheme}, {split}": pre_tokenizers.Sequence(
            [pre_tokenizers.Digits(), pre_tokenizers.Metaspace(prepend_scheme=scheme, split=split)]
        )
        for scheme in ("always", "first", "never")
        for split in (True, False)
    },
}


@pytest.mark.parametrize("name", NORMALIZERS)
def test_normalizers(compare, name):
    compare(spelling_bytes(NORMALIZERS[name]))


@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_pre_tokenizers(compare, name):
    compare(spelling_bytes(None, PRE_TOKENIZERS[name]))


@pytest.mark.parametrize(
    ("normalizer", "pre_tokenizer"),
    [("bert", "bert"), ("NFKC", "each digit"), ("StripAccents", "bytes"), ("Lowercase", "llama 3")],
)
def test_every_character_has_the_references_class(compare, normalizer, pre_tokenizer):
    codes = [
        code
        for code in [*range(0x4000), *range(0x9F00, 0x20100), *range(0x2EB00, 0x33500, 3)]
        if not 0xD800 <= code < 0xF800
    ]
    texts = ["a".join(map(chr, codes[start : start + 64])) for start in range(0, len(codes), 64)]
    compare(spelling_bytes(NORMALIZERS[normalizer], PRE_TOKENIZERS[pre_tokenizer]), texts)


def test_word_piece(compare):
    compare(word_piece())


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"unk_token": "[UNK]"},
        {"unk_token": "[UNK]", "fuse_unk": True},
        {"byte_fallback": True},
        {"ignore_merges": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("affixes", [{}, {"continuing_subword_prefix": "##", "end_of_word_suffix": "</w>"}], ids=len)
def test_bpe(compare, settings, affixes):
    model, splitter = models.BPE(**settings, **affixes), pre_tokenizers.Metaspace(split=bool(affixes))
    compare(trained(model, trainers.BpeTrainer, splitter, special_tokens=SPECIALS + BYTES, **affixes))


@pytest.mark.parametrize("byte_fallback", [False, True])
def test_unigram(compare, byte_fallback):
    settings = {"special_tokens": SPECIALS + BYTES, "unk_token": "[UNK]"}
    file = json.loads(
        trained(models.Unigram(), trainers.UnigramTrainer, pre_tokenizers.Metaspace(), **settings).to_str()
    )
    file["model"]["byte_fallback"] = byte_fallback
    compare(tokenizers.Tokenizer.from_str(json.dumps(file)))


@pytest.mark.parametrize("normalized", [False, True])
def test_added_tokens(compare, normalized):
    reference = spelling_bytes(normalizers.Lowercase(), pre_tokenizers.Metaspace(prepend_scheme="first"))
    sides = {"<left>": (True, False), "<right>": (False, True), "<both>": (True, True), "<both": (False, False)}
    reference.add_tokens(
        [AddedToken(name, lstrip=a, rstrip=b, normalized=normalized) for name, (a, b) in sides.items()]
    )
    reference.add_tokens([AddedToken("Whim", single_word=True, normalized=normalized)])
    compare(reference)


@pytest.mark.parametrize(
    "processor",
    [
        None,
        processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1)),
        processors.RobertaProcessing(("[SEP]", 2), ("[CLS]", 1)),
        processors.Sequence(
            [
                processors.ByteLevel(),
                processors.TemplateProcessing("$A [SEP]:1", "[CLS] $B:1 [SEP] $A:2", [("[CLS]", 1), ("[SEP]", 2)]),
            ]
        ),
    ],
    ids=["none", "bert", "roberta", "template"],
)
@pytest.mark.parametrize("side", ["left", "right"])
def test_templates_and_truncation(load, processor, side):
    reference = word_piece()
    reference.post_processor = processor
    ours = load(reference.to_str())
    for index, (text, other) in enumerate(zip(TEXTS[:300], TEXTS[300:], strict=False)):
        length, pair, specials = 6 + index % 13, other if index % 3 else None, index % 5 != 0
        reference.enable_truncation(length, direction=side)
        expected = reference.encode(text, pair, add_special_tokens=specials)
        actual = ours.encode(text, pair, add_special_tokens=specials, max_length=length, truncation=side)
        assert actual == (expected.ids, expected.type_ids)


def test_a_word_of_a_million_letters_is_cut_as_a_short_one_is(compare):
    splitter = pre_tokenizers.ByteLevel()
    reference = trained(models.BPE(), trainers.BpeTrainer, splitter, initial_alphabet=splitter.alphabet())
    compare(reference, ["a" * 10**6, " " * 10**5 + "x"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            {"normalizer": {"type": "Sequence", "normalizers": [{"type": "Rot13"}]}},
            "normalizer 'Rot13' is not supported",
        ),
        ({"pre_tokenizer": {"type": "UnicodeScripts"}}, "pre-tokenizer 'UnicodeScripts' is not supported"),
        ({"post_processor": {"type": "Other"}}, "post-processor 'Other' is not supported"),
        ({"model": {"type": "WordLevel", "vocab": {}}}, "model 'WordLevel' is not supported"),
        ({"model": {"type": "BPE", "vocab": {}, "merges": [], "dropout": 0.1}}, "'dropout' is not supported"),
        ({"model": {"type": "BPE", "vocab": {"a": 0}, "merges": ["a a"]}}, "lacks 'aa'"),
        ({"model": {"type": "BPE", "vocab": {"a": -1}, "merges": []}}, "'a' must be a whole number"),
        ({"model": None}, "'model' is missing"),
        ({"normalizer": {"type": "Replace", "pattern": {"Regex": "("}, "content": ""}}, r"expression '\(' is not"),
        (
            {"normalizer": {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(b"abcdef").decode()}},
            "broken",
        ),
    ],
)
def test_what_is_lacking_or_broken_is_refused_by_name(load, change, cause):
    with pytest.raises(whimbrel.InvalidModel, match=f"tokenizer.json: .*{cause}"):
        load(json.dumps(json.loads(spelling_bytes().to_str()) | change))


def test_a_file_as_editors_save_it_is_the_same_or_is_explained(load):
    content = word_piece().to_str(pretty=True)
    expected = load(content).encode(SENTENCES[1])
    assert load("\ufeff" + content.replace("\n", "\r\n")).encode(SENTENCES[1]) == expected
    for broken, cause in [
        (content.encode("utf-16"), "UTF-16"),
        (content[:900], "not valid JSON"),
        ("version https://git-lfs", "LFS"),
    ]:
        with pytest.raises(whimbrel.InvalidModel, match=cause):
            load(broken)


def test_bad_text_is_refused(load):
    tokenizer = load(spelling_bytes().to_str())
    with pytest.raises(whimbrel.InvalidArgument, match="not UTF-8 at byte 2"):
        tokenizer.encode("ab\udcff")
    with pytest.raises(whimbrel.LimitExceeded, match="16777217 bytes"):
        tokenizer.encode("a" * (2**24 + 1))
    with pytest.raises(whimbrel.InvalidArgument, match="5 tokens, but the limit is 4"):
        tokenizer.encode("abcd", max_length=4, truncation="refuse")
    doubling = normalizers.Sequence([normalizers.Replace("a", "aa")] * 40)
    with pytest.raises(whimbrel.LimitExceeded, match="64 times as long"):
        load(spelling_bytes(doubling).to_str()).encode("a")
