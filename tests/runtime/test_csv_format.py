"""Our tables, after a spreadsheet or a person has saved them again."""

import pytest

from unmasklab.core.errors import InputError
from unmasklab.runtime.csv_format import CsvFormat

FORMAT = CsvFormat(
    name="test", version=1, columns={"name": str, "nfe": float, "format_version": int}, never_empty=["format_version"]
)
ROWS = [{"name": "a\nb", "nfe": 6.675, "format_version": 1}, {"name": None, "nfe": 2.5e-16, "format_version": 1}]
HEADER = "name;nfe;format_version\n"


@pytest.mark.parametrize(
    "text",
    [
        HEADER + '"a\nb";6,675;1\n;2.5e-16;1\n',
        'My runs, May\n\nNFE\tName\tformat_version\n6.675\t"a\nb"\t1\n2.5e-16\t\t1\n',
        f'\ufeff{HEADER}"a\nb";6,675;1\n\ufeff{HEADER};2,5E-16;1\n',
    ],
)
def test_a_table_that_was_saved_again_or_joined(tmp_path, text):
    (path := tmp_path / "t.csv").write_bytes(text.encode())
    assert FORMAT.read(path) == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + '"a\nb";1;1\nc;many;1\n', "line 4: nfe is 'many'"),
        (HEADER + "a;0,5;1\nb;1.250;1\n", "line 3: nfe is '1.250', which can be read in two ways"),
        ("name,nfe,format_version\na,1,1,1\n", "line 2 has 4 cells"),
        ("name;nfe;NFE;format_version\n", "two columns are named 'nfe'"),
        ("a;1;1\n" + HEADER, "is not a test table"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, text, message):
    (path := tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        FORMAT.read(path)


@pytest.mark.parametrize("text", [f"My runs\n{HEADER}a;1;1\n", f";{HEADER}0;a;1;1\n", f"{HEADER}a;1;1;note\n"])
def test_what_a_user_added_is_never_written_over(tmp_path, text):
    (path := tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match="left as it is"):
        FORMAT.write(path, ROWS)
    assert path.read_text() == text
