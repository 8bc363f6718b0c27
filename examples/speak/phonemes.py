"""Text to sentences of IPA phonemes, by the espeak-ng program."""

import re
import shutil
import subprocess


class SpeechError(Exception):
    """A fault that the user can mend."""


def sentences(text: str) -> list[str]:
    """Those with something to say."""
    parts = re.split(r"(?<=[.!?])\s+|(?<=[.!?][\"')])\s+|\n\s*\n", text)
    return [" ".join(part.split()) for part in parts if re.search(r"\w", part)]


def phonemes(sentence: str, language: str) -> str:
    """espeak-ng drops punctuation, which tells a model where to pause, so each clause goes alone and keeps its mark."""
    if shutil.which("espeak-ng") is None:
        raise SpeechError("the program espeak-ng is missing; on Debian: apt install espeak-ng")
    clauses = []
    for words, mark in re.findall(r"(.+?)(?:([,;:.!?])[.!?\"')]*(?:\s+|$)|$)", sentence):
        command = ["espeak-ng", "-q", "--ipa", "-b", "1", "-v", language, "--stdin"]
        result = subprocess.run(command, input=words, capture_output=True, encoding="utf-8", errors="replace")
        if result.returncode != 0:
            raise SpeechError(f"espeak-ng fails for the language {language!r}: {result.stderr.strip()}")
        # It marks a change of language as in "(fr)".
        clauses.append(" ".join(re.sub(r"\([a-z-]+\)", "", result.stdout).split()) + mark)
    return " ".join(clauses)


def pieces(sounds: str, longest: int) -> list[str]:
    """Cuts a sentence that is too long for a model, between words where it can."""
    cut = []
    while len(sounds) > longest:
        end = sounds.rfind(" ", 1, longest + 1)
        end = end if end > 0 else longest
        cut.append(sounds[:end])
        sounds = sounds[end:].lstrip()
    return [*cut, sounds] if sounds else cut
