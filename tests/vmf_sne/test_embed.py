"""The `embed` command and its file readers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import sparse

from ana_jax import VMFSNE, UserError
from ana_jax.cli import embed
from ana_jax.vmf_sne.vectors import read_vectors

VALUES = [[0.5, -1.25, 2.0], [1.5, 0.25, -3.5], [-0.75, 4.0, 0.125]]
ROWS = ["0.5,-1.25,2", "1.5,0.25,-3.5", "-0.75,4,0.125"]


def format_table(header="", prefixes=("",) * 3, suffixes=("",) * 3):
    lines = ["".join(parts) for parts in zip(prefixes, ROWS, suffixes, strict=True)]
    return "\n".join([header] * bool(header) + lines) + "\n"


@pytest.fixture
def write_file(tmp_path):
    def write_contents(text, name="vectors.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write_contents


def run_command(*args):
    embed.main([str(arg) for arg in args])


TABLES = {
    "no header": format_table(),
    "header": format_table("a,b,c"),
    "numbers as header": format_table("0,1,2"),
    "pandas": format_table(",0,1,2", ["0,", "1,", "2,"]),
    "R": format_table('"a","b","c"', ['"1",', '"2",', '"3",']),
    "id column": format_table("id,a,b,c", ["17,", "4,", "99,"]),
    "ids without a header": format_table("", ["17,", "4,", "99,"]),
    "word2vec": "3 3\n" + format_table("", ["1990,", "the,", "of,"]).replace(",", " "),
    "GloVe": format_table("", ['",', "the,", "'s,"]).replace(",", " "),
    "unescaped quotes": format_table("", suffixes=[',"so', ",it", ',"goes" on']).replace(",", "\t"),
    "line break in a cell": format_table(
        "a,b,c,text", suffixes=[',"one\n1,2,3,""two"""', ",x", ",y"]
    ),
    "tabs": format_table("a,b,c").replace(",", "\t"),
    "semicolons": format_table("a,b,c").replace(",", ";"),
    "decimal commas": format_table("a,b,c").replace(",", ";").replace(".", ","),
    "spreadsheet": "\ufeffMy vectors,,\r\n,,\r\n"
    + format_table("a,b,c").replace("\n", "\r\n")
    + ",,\r\n",
    "trailing commas": format_table("a,b,c,", suffixes=",,,"),
}


@pytest.mark.parametrize("table_format", TABLES)
def test_common_table_formats_are_read(table_format, write_file):
    assert read_vectors(write_file(TABLES[table_format])).values.tolist() == VALUES


@given(st.integers(0, 999), st.sampled_from(",;\t "), st.sampled_from(["", "a b c d"]))
def test_savetxt_output_round_trips(tmp_path_factory, seed, delimiter, header):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("table") / "x.txt"
    x = rng.normal(size=(rng.integers(2, 9), 4))
    np.savetxt(path, x, delimiter=delimiter, header=header.replace(" ", delimiter))
    np.testing.assert_array_equal(read_vectors(path).values, x)


def test_line_may_exceed_csv_field_size_limit(tmp_path):
    x = np.random.default_rng(0).normal(size=(3, 6000))
    np.savetxt(tmp_path / "x.csv", x, delimiter=",")
    np.testing.assert_array_equal(read_vectors(tmp_path / "x.csv").values, x)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no vectors"),
        (format_table("a,b,c").replace("0.25", ""), "line 3, column 'b': '' is not a valid number"),
        (format_table("a,b,c").replace("0.25", "25%"), "line 3, column 'b': '25%'"),
        (format_table("a,b,c") + "1.5,2.5\n", "line 5: 2 cells, but other rows have 3"),
        (
            format_table("a,b,c,kind", suffixes=[",1", ",2", ",1"]),
            "--labels=kind, --ignore=kind or --keep",
        ),
        (
            format_table("id,a,b,c", ["p,", "q,", "r,"]) + "Total,1.25,3,-1.375",
            "line 5: this is the total",
        ),
        ("a;b\n1,234;5,678\n2,345;6,789\n", "a decimal or a thousands separator"),
        (format_table("é,b,c").encode("utf-16"), "is not UTF-8"),
    ],
)
def test_malformed_and_ambiguous_tables_raise_user_error(text, message, write_file):
    with pytest.raises(UserError, match=message):
        read_vectors(write_file(text))


def test_labels_are_read_from_column_or_file(write_file, tmp_path):
    path = write_file(format_table("id,a,b,c,label", ["p,", "q,", "r,"], [",7", ',"x, y"', ",7"]))
    actual = read_vectors(path)
    assert (list(actual.labels), list(actual.names)) == (["7", "x, y", "7"], ["p", "q", "r"])
    np.save(tmp_path / "labels.npy", ["u", "v", "w"])
    for file in (
        tmp_path / "labels.npy",
        write_file("u\r\nv\r\nw\r\n\r\n", "labels.txt"),
        write_file("id;kind\nr;w\np;u\nq;v\n", "labels.csv"),
        write_file("kind,id\nw,r\nz,other\nu,p\nv,q\n", "reversed.csv"),
        write_file("Title,,\nname,label,id\nR,w,r\nP,u,p\nQ,v,q\n", "wide.csv"),
    ):
        assert list(read_vectors(path, labels=str(file)).labels) == ["u", "v", "w"]
    assert list(read_vectors(path, names=str(tmp_path / "wide.csv")).names) == ["P", "Q", "R"]
    assert read_vectors(path, labels=str(write_file("u\nv, too\nw", "c.csv"))).labels[1] == "v, too"
    with pytest.raises(UserError, match="no entry for 'q'"):
        read_vectors(path, labels=str(write_file("id,label\nr,w\np,u\nQ,v\n", "typo.csv")))
    with pytest.raises(UserError, match="2 entries for 3 vectors"):
        read_vectors(path, labels=str(write_file("label\nu\n\nw\n", "gap.txt")))
    with pytest.raises(UserError, match=r"'kind' is neither a file nor a column .* 'id', 'label'"):
        read_vectors(path, labels="kind")


def test_numpy_files_are_read_without_unpickling(tmp_path):
    path = tmp_path / "x.npz"
    np.savez(path, x=VALUES, labels=[1, 0, 1], label_names=["no", "yes"], other=np.eye(3))
    with pytest.raises(UserError, match="Choose one with --array"):
        read_vectors(path)
    actual = read_vectors(path, array="x")
    assert (actual.values.tolist(), list(actual.labels)) == (VALUES, ["yes", "no", "yes"])
    sparse.save_npz(path, sparse.csc_array(VALUES))
    assert read_vectors(path).values.toarray().tolist() == VALUES
    np.save(tmp_path / "x.npy", np.array(VALUES, object))
    with pytest.raises(UserError, match="not safe to load"):
        read_vectors(tmp_path / "x.npy")


@pytest.mark.filterwarnings("error:Glyph")
def test_command_writes_embedding_image_and_globe(write_file, tmp_path):
    x, out = np.random.default_rng(0).normal(size=(100, 10)), tmp_path / "new" / "out"
    np.save(tmp_path / "x.npy", x)
    labels = write_file("cat\n<b>dog\n犬\n犬\n" * 25, "labels.txt")
    flags = "--kernel=vmf", "--kappa=3", "--max-iter=20", "--seed=4", f"--labels={labels}"
    run_command(tmp_path / "x.npy", f"--out={out}", *flags)
    expected = VMFSNE(kernel="vmf", kappa=3, max_iter=20, random_state=4).fit_transform(x)
    np.testing.assert_array_equal(np.load(out / "embedding.npy"), expected)
    assert np.asarray(Image.open(out / "map.png")).std() > 5
    page = (out / "globe.html").read_text("utf-8")
    assert "dog" in page
    assert "<b>dog" not in page


def test_every_estimator_parameter_has_a_flag():
    flags = {action.dest for action in embed._create_parser()._actions}
    assert set(VMFSNE().get_params()) - flags == {"verbose"}


def test_command_reports_invalid_input_without_overwriting_files(write_file, tmp_path):
    with pytest.raises(SystemExit, match=r"^error: .*only zeros.* row 3 .*\.$"):
        run_command(write_file(format_table() + "0,0,0\n"), "--out", tmp_path)
    with pytest.raises(SystemExit, match=r"^error: .*missing\.npy is not a file"):
        run_command(tmp_path / "missing.npy", "--out", tmp_path)
    np.save(tmp_path / "embedding.npy", VALUES)
    with pytest.raises(SystemExit, match="would overwrite"):
        run_command(tmp_path / "embedding.npy", "--out", tmp_path)
    assert np.load(tmp_path / "embedding.npy").tolist() == VALUES
