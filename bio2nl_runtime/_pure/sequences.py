"""Protein models read bare capital letters: making those, and noticing what cannot be made so."""

import re

from _pinrun.checks import short_repr
from _pinrun.errors import InputError

# The start of a long text tells enough.
_SAMPLE = 600
_FEWEST_RESIDUES = 10
_LONGER_THAN_WORDS = 25
# Roughly the log of how much commoner each letter is in proteins than in English.
_LOG_ODDS = {
    letter: odds
    for letters, odds in {
        "QKV": 1.8, "GLP": 1.0, "DFM": 0.3, "AIRSXY": 0.0, "CENTW": -0.6, "H": -1.0, "BJOUZ": -4.0
    }.items()
    for letter in letters
}  # fmt: skip

_HEADER = re.compile(r"\s*>[^\r\n]*+[\r\n]++(?=\s*[A-Za-z]{3})")
_SEQUENCE_CHARACTERS = re.compile(r"[A-Za-z\s\d*.>-]+")
_RESIDUE_NAMES = "Ala Arg Asn Asp Cys Gln Glu Gly His Ile Leu Lys Met Phe Pro Ser Thr Trp Tyr Val"
_THREE_LETTER_CODES = re.compile(f"(?:(?:{_RESIDUE_NAMES.replace(' ', '|')})[ -]?){{5}}", re.I)
_FILE = re.compile(
    r"(\S+|([.~]*/|[A-Z]:\\).+)"
    r"\.(fa|faa|fas|fasta|fna|pep|pdb|m8|csv|tsv|txt|jsonl?|parquet|xlsx)(\.gz)?",
    re.I,
)
_ACCESSION = re.compile(
    r"([OPQ]\d[A-Z\d]{3}\d|[A-NR-Z]\d([A-Z][A-Z\d]{2}\d){1,2})(-\d+)?"  # UniProt
    r"|([A-Z]P_\d{6,}|[A-Z]{3}\d{5,}|ENS[A-Z]+\d{11})(\.\d+)?"  # RefSeq, GenBank, Ensembl
    r"|(sp|tr|gi|gb|ref|pdb)\|\S+|UniRef\d+_\w+"
)


def bare_residues(sequence: str) -> str:
    """In capitals, with no white space and no final stop. Any other mark is an error."""
    letters = re.sub(r"[*.]-*$", "", "".join(sequence.split()))
    if not letters:
        raise InputError("there are no residues")
    if ">" in letters:
        raise InputError(
            "a '>' stands inside a line; give each record a line, or a cell, of its own"
        )
    if stray := re.search("[^A-Za-z]", letters):
        raise InputError(
            f"residue {stray.start() + 1} is {stray[0]!r}; remove gaps, stops and numbering"
        )
    return letters.upper()


def cleaned(text: str) -> str:
    """A sequence as a FASTA file would give it, and prose as it is."""
    if _THREE_LETTER_CODES.match(text):
        raise InputError("residues are written in three-letter codes; use one letter for each")
    if len(text) < _SAMPLE and _FILE.fullmatch(text.strip()):
        raise InputError(f"{short_repr(text)} names a file; pass what it holds, or it alone")
    if len(text) < _SAMPLE and _ACCESSION.fullmatch(text.strip()):
        raise InputError(f"{short_repr(text)} is an accession number; pass its sequence")
    body = text[header.end() :] if (header := _HEADER.match(text)) else text
    return bare_residues(body) if is_sequence(body.partition("\n>")[0]) else text


def is_name(text: str) -> bool:
    """Whether it is neither bare residues nor prose: an id, `V11A`, or a short untidy peptide."""
    if re.fullmatch(r"[A-Za-z.*-]{4,}|nan|N/A|\s*[AC-IK-NP-TV-Y][AC-IK-NP-TV-Y\s*.]*", text):
        return not (text.isalpha() and text.isupper())
    words = text.split(maxsplit=20)
    return bool(words) and all(re.search(r"[\d|_]", word) for word in words)


def is_sequence(text: str) -> bool:
    """Whether it spells residues or bases, however it is cased, spaced, numbered or gapped."""
    blocks = _blocks(text)
    letters, sizes = "".join(blocks), list(map(len, blocks))
    if len(letters) < _FEWEST_RESIDUES or len(set(letters.upper())) < 3:
        return False
    is_one_case = letters.isupper() or letters.islower()
    is_evenly_spaced = len(set(blocks)) > 3 and len(set(sizes[:-1])) == 1
    is_wrapped = min(sizes[:-1] or sizes) >= _FEWEST_RESIDUES
    if not (is_wrapped or is_evenly_spaced or (is_one_case and len(letters) >= 7 * len(blocks))):
        return False
    if _share(letters, "ACGTUN") >= 0.9:
        return letters.isupper() or len(letters) >= 12  # longer than "accountant"
    # No common residue is B, J, O, U or Z. In a short text that is too little evidence.
    if max(sizes) >= _LONGER_THAN_WORDS or len(letters) >= 2 * _LONGER_THAN_WORDS:
        return _share(letters, "BJOUZ") < (0.07 if max(sizes) >= _LONGER_THAN_WORDS else 0.01)
    odds = sum(_LOG_ODDS[letter] for letter in letters.upper())
    if len(blocks) == 1:
        return odds >= 0 if len(letters) >= 20 else odds >= 4 and not letters.istitle()
    return odds >= (4 if is_evenly_spaced or letters.isupper() else 7)


def is_nucleotides(text: str) -> bool:
    return _share(text[:_SAMPLE], "ACGTUN") >= 0.9 and is_sequence(text)


def _blocks(text: str) -> list[str]:
    """The runs of letters, gaps aside; none if the text has a character that no sequence has."""
    text = text[:_SAMPLE]
    if not _SEQUENCE_CHARACTERS.fullmatch(text):
        return []
    return re.findall("[A-Za-z]+", re.sub("[*.-]", "", text))


def _share(letters: str, alphabet: str) -> float:
    return sum(map(letters.upper().count, alphabet)) / len(letters)
