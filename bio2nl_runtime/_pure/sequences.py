"""Noticing a sequence that is not written as a protein model knows it: bare capital letters."""

import re
from enum import Enum

# The two ends of a long text tell enough.
_SAMPLE = 300
_FEWEST_RESIDUES = 10
# In lower case, a shorter run of letters is more likely a word.
_FEWEST_LOWER_CASE = 20

_HEADER = re.compile(r"\s*>[^\r\n]*[\r\n]+[A-Za-z]{8}")
_RESIDUE_NAMES = "Ala Arg Asn Asp Cys Gln Glu Gly His Ile Leu Lys Met Phe Pro Ser Thr Trp Tyr Val"
_THREE_LETTER_CODES = re.compile(f"(?:(?:{_RESIDUE_NAMES.replace(' ', '|')})[ -]?){{5}}", re.I)
_SEQUENCE_CHARACTERS = re.compile(r"[A-Za-z\s\d*.,-]+")
_GAPS_AND_STOPS = re.compile(r"[*.-]")


class Oddity(Enum):
    """The end of a warning that begins with how many inputs "look like"."""

    PASTED = (
        "pasted FASTA, or residues that are not bare capital letters. Headers, spaces, line "
        "breaks, gaps, stop marks and lower case are scored as text; read_fasta, fasta_pairs and "
        "--fasta clean a FASTA file"
    )
    NUCLEOTIDES = (
        "DNA or RNA. A model of proteins gives those confident scores that mean nothing; "
        "translate them first, unless yours was trained on nucleotides"
    )


def oddity(text: str) -> Oddity | None:
    """What is odd about a sequence. Prose and clean proteins have nothing."""
    if len(text) > 2 * _SAMPLE:
        text = text[:_SAMPLE] + text[-_SAMPLE:]
    if _HEADER.match(text) or _THREE_LETTER_CODES.match(text):
        return Oddity.PASTED
    if not _SEQUENCE_CHARACTERS.fullmatch(text):
        return None
    blocks = re.findall("[A-Za-z]+", _GAPS_AND_STOPS.sub("", text))
    letters = "".join(blocks)
    if len(letters) < _FEWEST_RESIDUES:
        return None
    sizes = set(map(len, blocks[:-1] or blocks))
    is_in_blocks = min(sizes) >= _FEWEST_RESIDUES or (len(blocks) > 2 and sizes == {1})
    if (is_in_blocks or sizes == {3}) and _share(letters, "ACGTUN") >= 0.95:
        return Oddity.NUCLEOTIDES
    # No common residue is written B, J, O, U or Z, and long words seldom do without them.
    is_lower_case_protein = len(letters) >= _FEWEST_LOWER_CASE and _share(letters, "BJOUZ") < 0.02
    if is_in_blocks and (letters != text if letters.isupper() else is_lower_case_protein):
        return Oddity.PASTED
    return None


def _share(letters: str, alphabet: str) -> float:
    return sum(map(letters.upper().count, alphabet)) / len(letters)
