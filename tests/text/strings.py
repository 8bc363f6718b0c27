"""Seeded strings that are hard for a tokenizer."""

import random

SENTENCES = [
    "The whimbrel isn't a curlew; it's smaller, and it'll fly 4,000 km non-stop (I've checked).",
    "Où est la gare ? Ça coûte 12,50 € à Besançon, naïve Ångström İstanbul STRAßE.",
    "Средний кроншнеп зимует на побережьях Африки.",
    "Ο σιγλίγουρος ΠΕΤΆ ΠΆΝΩ ΑΠΌ ΤΙΣ ΘΆΛΑΣΣΕΣ.",  # noqa: RUF001
    "中杓鹬是一种候鸟。チュウシャクシギは旅鳥です。ｶﾞｷﾞ 중부리도요는 나그네새이다.",
    "كروان الماء الصغير طائر مُهاجِر. חַרְמְשׁוֹן קטן.",
    "छोटा गुलिंदा एक प्रवासी पक्षी है। นกอีก๋อยเล็กเป็นนกอพยพ Chim choắt mỏ cong bé.",
    "def f(x):\n\treturn x ** 2  # http://example.com/a_b?c=1&d=%20\r\n",
]
WORDS = " ".join(SENTENCES).split(" ")
ODDITIES = [
    *("👍🏽", "👨‍👩‍👧", "🇳🇴", "❤️", "1️⃣", "🫠", "ﬁ", "ﷺ", "½", "²", "Ⅷ", "㍿", "™", "…", "e\u0301", "a\u0323\u0307"),
    *("\0", "\x01", "\x7f", "\x85", "\x1c", "\x0b", "\xad", "\u200b", "\u200d", "\u180e", "\ufeff", "\ufffd", "\ue000"),
    *("'s", "'LL", "##", "▁", "Ġ", "<0x41>", "\u1100\u1161\u11a8", "\uac00\u11a7", "ª\u0300", "\u0344", "\u0958"),
]
SPACES = [" "] * 12 + ["", "", "", "  ", "   ", "\t", "\n", "\r\n", "\n\n ", "\xa0", "\u3000", "\u2028"]


def _characters(generator):
    """Some neighbours, which are then mostly of one script. They may be unassigned."""
    limit = generator.choice([0x80, 0x250, 0x3400, 0x3400, 0x10000, 0x20000, 0x20000, 0x34000, 0x110000])
    start = generator.randrange(limit)
    codes = (start + generator.randrange(40) for _ in range(generator.randint(1, 6)))
    return "".join(chr(code) for code in codes if code < 0x110000 and not 0xD800 <= code < 0xE000)


def hard_strings(count, special_tokens=(), seed=0):
    generator = random.Random(seed)
    specials = [*special_tokens, "[MASK]"]
    makers = [
        *[lambda: generator.choice(WORDS)] * 3,
        *[lambda: _characters(generator)] * 3,
        lambda: generator.choice(ODDITIES),
        lambda: generator.choice(specials)[: generator.choice([None, None, None, -1])],
        lambda: generator.choice("a0.-=!の") * generator.choice([2, 3, 5, 7, 20, 101]),
        lambda: str(generator.randrange(10**9)),
    ]
    for _ in range(count):
        parts = (generator.choice(makers)() + generator.choice(SPACES) for _ in range(generator.randrange(12)))
        yield generator.choice(["", "", " "]) + "".join(parts)
