"""Rebuild the built-in language data from URIEL's WALS layer and the ISO 639-3 tables.

pip install python-iso639 langcodes && pip download --no-deps lang2vec==1.1.2
python -m experiments.extract_typology lang2vec-1.1.2-py3-none-any.whl
"""

import argparse
import io
import json
import lzma
import zipfile
from pathlib import Path

import iso639
import numpy as np
from langcodes.data_dicts import NORMALIZED_MACROLANGUAGES

from fastparse.storage import write_atomically
from fastparse.typology import tables
from fastparse.typology.languages import normalize_name

# Names that Universal Dependencies or common usage has, where ISO 639-3 has another or several.
COMMON_NAMES = {
    "Abkhaz": "abk", "Ancient Hebrew": "hbo", "Apurina": "apu", "Archaic Irish": "pgl",
    "Assyrian": "aii", "Babungo": "bav", "Balatipone": "umo", "Balochi": "bal", "Bangla": "ben",
    "Bodo": "brx", "Bokmaal": "nob", "Bokmal": "nob", "Bokota": "sab", "Buryat": "bxr",
    "Cantonese": "yue", "Cappadocian": "cpg", "Central Romani": "rmc", "Chikunda": "kdn",
    "Chinese": "cmn", "Chintang": "ctn", "Chukchi": "ckt", "Classical Chinese": "lzh",
    "Cuicatec": "cux", "Egyptian": "egy", "Farsi": "fas", "Frisian": "fry", "Ga": "gqa",
    "Gheg": "aln", "Gorani": "hac", "Greek": "ell", "Guarani": "gug", "Gwichin": "gwi",
    "Huave": "huv", "Ika": "arh", "Kaapor": "urb", "Kangri": "xnr", "Karo": "arr",
    "Khunsari": "kfm", "Kiche": "quc", "Kiga": "cgg", "Kullvi": "kfx", "Kurmanji": "kmr",
    "Lango": "laj", "Laz": "lzz", "Lezgian": "lez", "Ligurian": "lij", "Low Saxon": "nds",
    "Madi": "jaa", "Makurap": "mpu", "Mandarin": "cmn", "Mandyali": "mjl", "Matigsalug": "mbt",
    "Mauka": "mxx", "Megrelian": "xmf", "Middle Persian": "pal", "Mizo": "lus", "Mojave": "mov",
    "Naga": "nmf", "Naija": "pcm", "Ndengeleko": "ndg", "Nheengatu": "yrl", "Nkore": "nyn",
    "North Sami": "sme", "Nynorsk": "nno", "Odia": "ori", "Old East Slavic": "orv", "Pashto": "pst",
    "Pesh": "pay", "Prakrit": "pka", "Purki": "prx", "Shanghainese": "wuu", "Shipibo Konibo": "shp",
    "Slovene": "slv", "Soi": "soj", "Sorani": "ckb", "South Levantine Arabic": "ajp", "Teko": "eme",
    "Tetun": "tdt", "Uspanteko": "usp", "Western Sierra Puebla Nahuatl": "nhi", "Xavante": "xav",
    "Yukulta": "gcd", "Yupik": "ess", "Zaar": "say",
}  # fmt: skip
# ISO 639-3 merged it into Levantine Arabic, and Universal Dependencies still distinguishes it.
RETAINED_CODES = {"ajp"}
# Beyond CLDR's.
STANDARD_VARIETIES = {"nor": "nob", "ajp": "apc"}
# WALS has standard Malay's orders under Indonesian, the other standard of Malay.
MALAY_TO_INDONESIAN = dict.fromkeys(("msa", "zsm", "zlm"), "ind")
# The members that their macrolanguage's entry describes: WALS 2020 files that entry under their
# code, or they are a standard form of the language that the entry names.
DESCRIBED_MEMBERS = [
    "aln", "ayc", "azj", "ckb", "cnr", "cqd", "ekk", "fat", "gno", "gso", "hax", "hrv", "lvs",
    "nno", "npi", "ory", "otw", "srp", "thv", "twi", "uzs", "xsl",
]  # fmt: skip
# WALS has no order of article and noun. These languages have a definite article before the noun,
# which Universal Dependencies tags DET, and may have their demonstratives after it.
ARTICLE_FIRST_LANGUAGES = [
    "bre",
    "cop",
    "cor",
    "cym",
    "gla",
    "gle",
    "glv",
    "hbo",
    "heb",
    "mri",
    "plt",
]


def read_uriel(wheel: Path) -> tuple[list[str], dict[str, str]]:
    """The names of the syntactic features that WALS has, and each language's 0, 1 or ? for them."""
    with zipfile.ZipFile(wheel) as archive:
        arrays = np.load(io.BytesIO(archive.read("lang2vec/data/features.npz")))
    layer = arrays["data"][:, :, arrays["sources"].tolist().index("WALS")].astype(int)
    is_selected = np.char.startswith(arrays["feats"], "S_") & (layer >= 0).any(axis=0)
    rows = zip(arrays["langs"].tolist(), layer[:, is_selected], strict=True)
    return [name.removeprefix("S_") for name in arrays["feats"][is_selected].tolist()], {
        code: "".join("01?"[value] for value in row) for code, row in rows if row.max() >= 0
    }


def build_table(wheel: Path) -> dict[str, object]:
    features, values = read_uriel(wheel)
    names, aliases, macro = {}, {}, {}
    for language in sorted(iso639.ALL_LANGUAGES, key=lambda language: language.part3):
        code = language.part3
        is_active = language.status == "A" or code in RETAINED_CODES
        if successor := not is_active and language.retire_change_to:
            aliases[code] = successor
        elif is_active or code in values:
            others = [name.print for name in language.other_names or ()]
            names[code] = list(dict.fromkeys([language.name, *others]))
            if language.macrolanguage:
                macro[code] = language.macrolanguage
    aliases = {alias: code for alias, code in aliases.items() if code in names}
    for retired in sorted(values.keys() - names.keys()):
        row = values.pop(retired)
        if retired in aliases:
            values.setdefault(aliases[retired], row)
    standard = {macro[code]: code for code in NORMALIZED_MACROLANGUAGES if code in macro}
    return {
        "version": tables.FORMAT_VERSION,
        "names": names,
        "common": {normalize_name(name): code for name, code in COMMON_NAMES.items()},
        "aliases": aliases,
        "macro": macro,
        "standard": standard | STANDARD_VARIETIES | MALAY_TO_INDONESIAN,
        "described_members": DESCRIBED_MEMBERS,
        "borrowers": sorted({*standard.values(), *MALAY_TO_INDONESIAN} - {*DESCRIBED_MEMBERS}),
        "article_first": ARTICLE_FIRST_LANGUAGES,
        "features": features,
        "values": values,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("wheel", type=Path, help="the wheel of lang2vec 1.1.2")
    parser.add_argument("-o", "--output", type=Path, default=tables.LANGUAGE_TABLE_PATH)
    arguments = parser.parse_args()
    table = build_table(arguments.wheel)
    with write_atomically(arguments.output) as temporary_path:
        temporary_path.write_bytes(lzma.compress(json.dumps(table, sort_keys=True).encode()))
    print(f"{len(table['features'])} features of {len(table['values'])} languages")


if __name__ == "__main__":
    main()
