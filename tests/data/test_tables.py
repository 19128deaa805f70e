"""Files as people save them."""

import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest

import ppjax as pp

CLEAN = "income,Late Payments,default\n1200.5,0,0\n-0.25,3,1\n3.125,1,1\n40,2,0\n"
X, Y = np.array([[1200.5, 0], [-0.25, 3], [3.125, 1], [40, 2]]), [0, 1, 1, 0]
LINES = CLEAN.splitlines()


def agents(data, **settings):
    settings = {"label": "default", "standardize": False, "intercept": False} | settings
    return pp.presets.table(data=data, **settings).problem.agents


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "table.csv"

    return save


def labels(no, yes):
    return CLEAN.replace(",0\n", f",{no}\n").replace(",1\n", f",{yes}\n")


VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "grouped thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "spaced thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1\u00a0200"),
    "quoted thousands": CLEAN.replace("1200.5", '"1,200.5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "unnamed index": "\n".join(f"{i or ''},{line}" for i, line in enumerate(LINES)),
    "row names with no heading": "\n".join([LINES[0], *(f'"{i}",{line}' for i, line in enumerate(LINES[1:]))]),
    "trailing separators": "\n".join([LINES[0], *(f"{line}," for line in LINES[1:])]),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "title": "Loans, by default risk\nlabel,default\n\n" + CLEAN,
    "case and spaces": CLEAN.replace("default", " DEFAULT ").replace("Late P", "late  p").replace(",", " , "),
    "plus and minus one": labels("-1", "+1"),
    "true and false": labels("FALSE", "True"),
    "yes and no": labels("No", "yes"),
    "a comma and a space": CLEAN.replace(",", ", "),
    "spaces": CLEAN.replace("Late Payments", '"Late Payments"').replace(",", "   ").replace("\n", " \n  "),
    "spaces under a title": "Loans by default\n" + CLEAN.replace("Late Payments", '"Late Payments"').replace(",", " "),
    "spaces and decimal commas": CLEAN.replace("Late Payments", '"Late Payments"').replace(",", " ").replace(".", ","),
    "CR line ends": CLEAN.replace("\n", "\r"),
    "Windows-1252": ("Größe – €\n" + CLEAN).encode("cp1252"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "currency": CLEAN.replace("1200.5", '"$1,200.50"').replace("-0.25", "-$0.25"),
    "percent signs": CLEAN.replace("1200.5", "120050%").replace("40,", "4000 %,"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_file_reads_the_same_however_it_was_saved(variant, saved):
    read = agents(saved(VARIANTS[variant]), strategic="late payments")
    assert np.array_equal(read.features.rows, X)
    assert read.labels.rows.tolist() == Y
    assert read.strategic == (1,)


def test_archives_parquet_frames_and_arrays(tmp_path, saved):
    frame = pd.read_csv(saved(CLEAN))
    frame.to_parquet(tmp_path / "t.parquet")
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(VARIANTS["title"].encode()))
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.csv", VARIANTS["decimal commas"])
    sources = [agents(tmp_path / name) for name in ("t.parquet", "t.csv.gz", "t.zip")]
    for read in [*sources, agents(frame), agents((X, Y), label=None), agents(X, label=np.array(Y, bool))]:
        assert np.array_equal(read.features.rows, X)
        assert read.labels.rows.tolist() == Y


def test_standardising_and_the_unpenalised_intercept(saved):
    problem = pp.presets.table(data=saved(CLEAN), label="default", l2=0.5).problem
    np.testing.assert_allclose(problem.agents.features.rows, np.column_stack([(X - X.mean(0)) / X.std(0), np.ones(4)]))
    assert problem.loss.l2.tolist() == [0.5, 0.5, 0]
    assert problem.agents.strategic == (0, 1)


def test_dropped_rows_are_counted_and_a_constant_column_is_named(saved):
    with pytest.warns(pp.PPJaxWarning, match="dropped 3 of 7 rows"):
        assert np.array_equal(agents(saved(CLEAN + "NA,1,1\n\n2,?,0\n5,5,\n")).features.rows, X)
    with pytest.warns(pp.PPJaxWarning, match="column '1' is constant"):
        problem = pp.presets.table(data=(np.column_stack([X[:, 0], np.full(4, 0.1)]), Y)).problem
    assert not problem.agents.features.rows[:, 1].any()


def test_a_workbook_is_read_from_the_sheet_that_holds_the_table(tmp_path, saved):
    frame, path = pd.read_csv(saved(CLEAN)), tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Notes": ["on default"]}).to_excel(book, sheet_name="About")
        frame.to_excel(book, sheet_name="Loans", startrow=3, startcol=1, index=False)
    assert np.array_equal(agents(path).features.rows, X)
    with pd.ExcelWriter(path, mode="a") as book:
        frame.assign(income=2 * frame.income).to_excel(book, sheet_name="Later")
    with pytest.raises(pp.PPJaxError, match="'Loans', 'Later' all have a column 'default'; set sheet"):
        agents(path)
    assert [agents(path, sheet=sheet).features.rows[0, 0] for sheet in ("loans", 3, "3")] == [1200.5, 2401, 2401]
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(pp.PPJaxError, match="cannot read"):
        agents(path)


@pytest.mark.parametrize("separator", [",", ", ", ";", "\t", " ", "   "])
@pytest.mark.parametrize("above", ["", "|1x3 Cross-validation note below\n\n"])
def test_a_file_with_no_header_keeps_its_first_row_or_is_refused(separator, above, saved):
    path = saved(above + labels("low", "high").partition("\n")[2].replace(",", separator).replace("3.125", "3.1250"))
    read = agents(path, header=False, label="c3", positive="high")
    assert (read.features.rows.tolist(), read.labels.rows.tolist()) == (X.tolist(), Y)
    for label in "c3", "low", "high", "0", "1200.5":
        with pytest.raises(pp.PPJaxError, match="set header=false"):
            agents(path, label=label)


def test_a_header_of_numbers_is_one_if_it_counts_the_columns_or_is_declared(saved):
    assert np.array_equal(agents(saved(CLEAN.replace(LINES[0], "0,1,2")), label="2").features.rows, X)
    path = saved(CLEAN.replace(LINES[0], "2019,2020,2021"))
    with pytest.raises(pp.PPJaxError, match=r"line 1 has '2021', but looks like a row.*header=true"):
        agents(path, label="2021")
    assert np.array_equal(agents(path, label="2021", header=True).features.rows, X)
    with pytest.raises(pp.PPJaxError, match="line 1, column 'c1', has 'income'"):
        agents(saved(CLEAN), label="c3", header=False)


def test_a_mark_that_may_be_decimal_or_thousands_must_be_settled(saved):
    path = saved("a;default\n1.200;0\n7;1\n")
    with pytest.raises(pp.PPJaxError, match=r"line 2, column 'a', has '1\.200'.*set decimal"):
        agents(path)
    assert [agents(path, decimal=mark).features.rows[0, 0] for mark in ".,"] == [1.2, 1200]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("3.125", "inf"), "line 4, column 'income', has 'inf', which is infinite"),
        (labels(1, 1), "only one class"),
        (labels("1.0", 2), "holds '1', '2'; set positive"),
        (labels("good", "bad"), "holds 'bad', 'good'; set positive"),
        (CLEAN + "1,1,2\n", "holds 0, 1, 2; set task"),
        (CLEAN.replace("3.125", "3.l25"), "line 4, column 'income', has '3.l25', which is not a number"),
        (
            CLEAN.replace("3.125", "$3").replace("40,", "€40,"),
            r"line 5, column 'income', has '€40', but other cells there are in \$",
        ),
        ("a b default\n1 2 0\n3 1\n4 5 1\n5 6 1\n", "line 3 has too few cells"),
        (CLEAN.encode("utf-16-le"), "this is not text"),
        (CLEAN.replace("default", "defualt"), "did you mean 'defualt'"),
        (CLEAN.replace("Late Payments", "INCOME"), "two columns are named"),
        (CLEAN.replace("3.125", "3,125"), "line 4 has 4 cells, but the table has 3"),
        (CLEAN.replace(".", ",").replace("40", "40,5"), "has 4 cells, but the header has 3"),
        (CLEAN.replace(",", ";").replace("-0.25", "-0,25"), "commas and points are mixed"),
        (LINES[0], "no rows below the header"),
        ("", "no header"),
    ],
)
def test_what_cannot_be_read_is_named(text, message, saved):
    with pytest.raises(pp.PPJaxError, match=message):
        agents(saved(text))


def test_a_row_that_holds_the_labels_name_is_not_taken_for_the_header(saved):
    lines = [f"{i},{line}" for i, line in enumerate(labels("n", "y").splitlines()[1:])]
    for header in ",a,b,y", "a,b,y":
        assert np.array_equal(agents(saved("\n".join([header, *lines])), label="y").features.rows, X)


def test_an_identifier_is_left_out_unless_it_is_strategic():
    values, y = np.arange(12.0) ** 2 % 7, np.arange(12) % 2
    frame = pd.DataFrame(
        {"n": range(1, 13), "a": values, "clientID": 50 - 3 * np.arange(12), "paid": range(5, 17), "default": y}
    )
    with pytest.warns(pp.PPJaxWarning, match="identifier") as caught:
        assert np.array_equal(agents(frame).features.rows, frame[["a", "paid"]])
    assert [str(note.message).split("'")[1] for note in caught] == ["n", "clientID"]
    assert agents(frame, strategic="n", ignore="clientID").features.rows.shape == (12, 3)


def test_names_and_row_numbers_with_gaps_are_identifiers_and_a_sorted_feature_is_not():
    frame = pd.DataFrame(
        {"case": 3 * np.arange(60) + 7, "who": [f"p{i}" for i in range(60)], "age": np.arange(60) // 2}
    )
    with pytest.warns(pp.PPJaxWarning, match="identifier") as caught:
        assert np.array_equal(agents(frame, label=np.arange(60) % 2).features.rows, frame[["age"]])
    assert [str(note.message).split("'")[1] for note in caught] == ["case", "who"]
