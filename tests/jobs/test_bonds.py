import re

import pytest

from vmcsr.errors import InputError
from vmcsr.jobs.bonds import read_bonds

CLEAN = "0,1,1\n1,2,0.5\n2,0,-1.25\n"


@pytest.fixture
def bonds_from(tmp_path):
    def read(text):
        (tmp_path / "bonds.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_bonds(tmp_path / "bonds.csv")

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        *(CLEAN.replace(",", delimiter) for delimiter in (";", "\t", " ", "   ", ", ", " ; ")),
        *(CLEAN.replace(",", delimiter).replace(".", ",") for delimiter in ";\t "),
        '"0","1","1"\n"1","2","0,5"\n"2","0","-1,25"',
        "1,2,1\n2,3,0.5\n3,1,-1.25",
        "0 1\n1 2 5D-1\n2 0 \u22121.25",
        "0.0e+00 1.0e+00 1.0e+00\n1.0 2.0 0.5\n2.0 0.0 -1.25",
        "A ring of 3 sites\nTable 1,,\n\ni,j,J\n-,-,meV\n" + CLEAN,
        "sep=;\nSite 1;Site 2;Coupling\n" + CLEAN.replace(",", ";"),
        "# 3 3\n0,1,1 # first\n\n,,\n1,2,0.5,,\n% skipped\n2,0,-1.25\n\n",
        ",i,j,J\n0,0,1,1\n1,1,2,0.5\n2,2,0,-1.25",
        ",i,j,J\n,0,1,1\n,1,2,0.5\n,2,0,-1.25",
        "J,i,j\n1,0,1\n0.5,1,2\n-1.25,2,0",
        "i,j,J,remark\n0,1,,strong\n1,2,0.5\n2,0,-1.25,ferro",
        "(0, 1),\n(1, 2, 0.5),\n[2, 0, -1.25]",
    ],
)
def test_other_spellings_give_the_same_bonds(bonds_from, text):
    assert bonds_from(text) == [(0, 1, 1.0), (0, 2, -1.25), (1, 2, 0.5)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("i,j\n", "holds no bonds"),
        ("0,1,0,5\n1,2,0,5", "With decimal commas, separate the columns by semicolons"),
        ("0;1;1,000\n1;2;0.5", "could mark thousands"),
        ("0,1\n1,2\n1,0", "line 1 already joins sites 0 and 1"),
        ("0,1\n1,1", "two different sites"),
        ("0,1\n1,3", "no bond touches site 2"),
        ("2,3\n3,4", "no bond touches site 1"),
        ("0,1\n-1,0", "site -1 is not a whole number"),
        ("0,1.5", "site 1.5 is not a whole number"),
        ("0,1\n1,99999999", "from 0 to 65536"),
        ("O,1\n1,2", "line 1"),
        ("0,l,0.5\n1,2,0.5", "line 1"),
        ("0,1,nan\n1,2,1", "line 1"),
        ("3\n0,1\n1,2", "line 1"),
        ("0,1,1\n,2,1", "line 2"),
        ("0,1,1\n1,2,(0.5)", "line 2"),
        ("0,1\ntotal\n1,2", "line 2"),
    ],
)
def test_what_is_ambiguous_is_refused(bonds_from, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        bonds_from(text)
