"""Writes src/text/tokenizer/unicode_tables.inc, from the `tokenizers` package and Unicode's DerivedAge.txt.

usage: write_unicode_tables.py /usr/share/unicode/DerivedAge.txt
"""

import struct
import sys
import textwrap
from collections.abc import Iterable
from pathlib import Path

from tokenizers import Regex, normalizers, pre_tokenizers

TARGET = Path(__file__).resolve().parent.parent / "src/text/tokenizer/unicode_tables.inc"
OLDEST_LIBRARY = 14
"""The version of Unicode that the oldest supported PCRE2 and utf8proc both know."""
_TRIE = [256 << 10 if place == 0 else 0 for place in range(768)]
_TRIE[256 ^ ord("a")], _TRIE[512] = ord("a") | 1 << 8 | (256 ^ ord("a") ^ 512) << 10, 1 << 31
DROPS_A = normalizers.Precompiled(struct.pack("<769I", 4 * 768, *_TRIE) + b"\0")
"""Its one key is "a", which it replaces by nothing."""


def read_ages(file: Path) -> dict[int, float]:
    ages = {}
    for line in file.read_text().splitlines():
        if entry := line.partition("#")[0].strip():
            codes, age = entry.split(";")
            first, _, last = codes.strip().partition("..")
            ages.update(dict.fromkeys(range(int(first, 16), int(last or first, 16) + 1), float(age)))
    return ages


def table(name: str, pairs: Iterable[tuple[int, int]]) -> str:
    items = " ".join(f"{{{a:#x},{b:#x}}}," for a, b in pairs)
    return f"constexpr CodePair {name}[] = {{\n{textwrap.fill(items, 120)}\n}};\n"


def ranges(name: str, codes: Iterable[int]) -> str:
    members = set(codes)
    firsts, lasts = (sorted(code for code in members if code + step not in members) for step in (-1, 1))
    return table(name, zip(firsts, lasts, strict=True))


def joins_grapheme(code: int) -> bool:
    """A precompiled normalizer replaces a short grapheme whole if it starts with a key."""
    return bool(DROPS_A.normalize_str(f"a{chr(code)}") == "")


def main(derived_age: str) -> None:
    ages = read_ages(Path(derived_age))
    young = [code for code in range(0x40000) if ages.get(code, 99) > OLDEST_LIBRARY]

    def matching(pattern: str) -> list[int]:
        remover = pre_tokenizers.Split(Regex(pattern), "removed")
        return [code for code in young if not remover.pre_tokenize_str(chr(code))]

    digits, lowercase = pre_tokenizers.Digits(individual_digits=True), normalizers.Lowercase()
    # An old capital may have got its small letter only lately.
    lowered = {code: lowercase.normalize_str(chr(code)) for code in range(0x20000) if not 0xD800 <= code < 0xE000}
    pairs = [(code, ord(small)) for code, small in lowered.items() if len(small) == 1 and small != chr(code)]
    tables = [
        ranges("kInUnicode8", (code for code, age in ages.items() if age <= 8)),
        ranges("kNewInUnicode9", (code for code, age in ages.items() if age == 9)),
        ranges("kYoungLetters", matching(r"\p{L}")),
        ranges("kYoungNumbers", matching(r"\p{N}")),
        ranges("kYoungDigits", (code for code in young if len(digits.pre_tokenize_str(f"a{chr(code)}a")) == 3)),
        ranges("kYoungExtenders", filter(joins_grapheme, young)),
        table("kYoungLowercase", (pair for pair in pairs if max(ages.get(code, 99) for code in pair) > OLDEST_LIBRARY)),
    ]
    TARGET.write_text(f"// Written by scripts/{Path(__file__).name}.\n" + "".join(tables))


if __name__ == "__main__":
    main(*sys.argv[1:])
