import re

import pytest

from vmcsr.errors import InputError
from vmcsr.jobs.reading.bonds import read_bonds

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
        "0 1 1\n1 2 5D-1\n2 0 \u22121.25",
        "0.0e+00 1.0e+00 1.0e+00\n1.0 2.0 0.5\n2.0 0.0 -1.25",
        "A ring of 3 sites\nTable 1,,\n\ni,j,J\n-,-,meV\n" + CLEAN,
        "sep=;\nSite 1;Site 2;Coupling\n" + CLEAN.replace(",", ";"),
        "# 3 3\n0,1,1 # first\n\n,,\n1,2,0.5,,\n% skipped\n2,0,-1.25\n\n",
        ",i,j,J\n0,0,1,1\n1,1,2,0.5\n2,2,0,-1.25",
        ",i,j,J\n,0,1,1\n,1,2,0.5\n,2,0,-1.25",
        "J,i,j\n1,0,1\n0.5,1,2\n-1.25,2,0",
        "i,j,J,remark\n0,1,1,strong\n1,2,0.5\n2,0,-1.25,ferro",
        "(0, 1, 1),\n(1, 2, 0.5),\n[2, 0, -1.25]",
        *(
            f"{header}\n1,0,1\n0.5,1,2\n-1.25,2,0"
            for header in ("t,i,j", "Weight,u,v", "J (meV),Site A,Site B", "# J,i,j")
        ),
        *(f"{header}\n0,1,1\n1,0.5,2\n2,-1.25,0" for header in ("i,J,j", "from,hopping,to")),
        *(
            f"{header}\n{CLEAN}"
            for header in ("I,J,J", "i,j,j", "i,j", "p,q,r", "a,b,c", "i,k,J", "i,j,V", "i,j,J_ij [K]", "# sites i j")
        ),
        *(f"{title}\n{CLEAN}".replace(",", " ") for title in ("Couplings of kagome", "Bonds i j of the ring", "#N 3")),
        *(f"{header}\n1,0,1,1\n2,1,2,0.5\n3,2,0,-1.25" for header in ("n,i,j,J", "#,i,j,J", "i,site1,site2,J")),
        "type,j,i,J,distance\nnearest,1,0,1,1.0\nnearest,2,1,0.5,1.0\nsecond,0,2,-1.25,1.4",
        "J   site i   site j\n1 0 1\n0.5 1 2\n-1.25 2 0",
        "i\t\tj\tJ\n0\t\t1\t1\n1\t2\t0.5\n\t2\t0\t\t-1.25",
        "\ti\tj\tJ\n0\t0\t1\t1\n1\t1\t2\t0.5\n2\t2\t0\t-1.25",
        "0;1;1,000\n1;2;0,500\n2;0;-1,250",
        "0.000 1.000 1.000\n1.000 2.000 0.500\n2.000 0.000 -1.250",
        "### 3 ###\n#NOTE!\n#0,3,1\n" + CLEAN.replace("0.5", "0.5 #WEAK!"),
        ("# Néel\n" + CLEAN).encode("cp1252"),
        ("# 結合、リスト\n" + CLEAN).encode("shift_jis"),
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
        ("0,1,#DIV/0!\n1,2,#DIV/0!", "line 1 ('0,1,#DIV/0!'): #DIV/0! is a spreadsheet's error"),
        *(
            (f"0,2,1\n{cell},1,0.5\n1,2,1", f"{cell} is a spreadsheet's")
            for cell in ("#REF!", "#N/A", "#BEZUG!", "####")
        ),
        ("0 2\n#REF! #REF!\n1 2", "line 2"),
        ("n,i,j,J\n1,0,1,#VALUE!\n2,1,2,#VALUE!", "line 2"),
        ("0,1,\n1,2,0.5", "line 1 ('0,1,'): a cell is empty"),
        ("0 1 0.5\n1 2", "line 2 ('1 2'): a cell is empty or missing"),
        ("0\t\t2\n1\t2\t.5", "a cell is empty"),
        ("0\t\t2\n1\t2\t", "a cell is empty"),
        ("label,i,j,J\nstrong,,,2\nweak,0,1,1", "line 2"),
        ("i,j,J,remark\n0,1,,strong\n1,2,0.5", "line 2"),
        ("i,j,J,remark\n0,1,0,5\n1,2,1", "With decimal commas"),
        ("i j\n1 0 1\n2 1 2", "more numbers than the header in line 1"),
        ("4 3\n0 1\n1 2\n2 3", "line 1 ('4 3'): this could be a bond, or the numbers of sites and bonds"),
        ("3 3\n0 1 1\n1 2 1\n2 0 2", "the numbers of sites and bonds"),
        ("i,j,type\n0,1,0\n1,2,1", "the column 'type' may or may not be the coupling"),
        ("# i j distance\n0 1 1.0\n1 2 1.4", "the column 'distance'"),
        ("n,i,j\n2,0,1\n2,1,2", "the column 'n'"),
        ("i,j,Jx,Jz\n0,1,1,2", "both 'Jx' and 'Jz'"),
        ("weight p q\n2 0 1\n3 1 2", "cannot tell which columns hold the sites"),
        ("weight,p,q\n2,0,1\n3,1,2", "cannot tell which columns hold the sites"),
        ("0\t1\t1,200\n1\t2\t800", "Write 1200, or 1,2000"),
        ("0;1;800\n1;2;1.200", "line 2"),
        ("998;999\n999;1.000", "site 1.000 could have decimals or thousands"),
    ],
)
def test_what_is_ambiguous_is_refused(bonds_from, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        bonds_from(text)


@pytest.mark.parametrize(
    ("text", "bonds"),
    [
        ("n,i,j\n1,2,3\n2,3,4\n3,4,1", [(0, 3, 1), (1, 2, 1), (2, 3, 1)]),
        ("1 2\n2 3", [(0, 1, 1), (1, 2, 1)]),
        ("t,i,j\n2,0,1\n3,1,2", [(0, 1, 2), (1, 2, 3)]),
        ("i j\n4 3\n0 1\n1 2\n2 3", [(0, 1, 1), (1, 2, 1), (2, 3, 1), (3, 4, 1)]),
        ("0\t1\t1.125\n1\t2\t1", [(0, 1, 1.125), (1, 2, 1)]),
        ("0\t1\t1,2000\n1\t2\t800", [(0, 1, 1.2), (1, 2, 800)]),
    ],
)
def test_a_header_or_the_digits_settle_a_doubt(bonds_from, text, bonds):
    assert bonds_from(text) == bonds
