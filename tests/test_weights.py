"""Class weights, and the files that they are counted from."""

import numpy as np
import pytest
from PIL import Image

from harness.errors import UsageError
from harness.labels import counting
from harness.labels.tables import from_table
from lossbench import class_weights

PETS = ["cat"] * 6 + ["dog"] * 3 + ["eel"]
ROWS = "".join(f"{index}.jpg,{pet}\n" for index, pet in enumerate(PETS))


def counted(tmp_path, text, column=None, header=None, classes=None, ignored=None):
    (tmp_path / "labels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return counting.in_order(from_table(tmp_path / "labels.csv", column, header), classes, ignored)


def test_schemes():
    counts = [900, 90, 10]
    assert class_weights(counts) == pytest.approx([0.37037, 3.7037, 33.333], rel=1e-4)
    assert class_weights(counts, "linear") == pytest.approx([0.1, 0.91, 0.99])
    assert class_weights([5] * 1000, "linear", cutoff=0.003) == pytest.approx([2 / 3] * 1000)
    raw = np.array([0.001 / (1 - 0.999**count) for count in counts])
    assert class_weights(counts, "effective") == pytest.approx(3 * raw / raw.sum())
    with pytest.raises(ValueError, match=r"class 0 the negative weight -299; .* works is 0.9$"):
        class_weights(counts, "linear", cutoff=0.003)


@pytest.mark.parametrize("scheme", ["inverse", "effective", "linear"])
def test_a_class_without_examples_is_named_and_finite(scheme):
    with pytest.warns(UserWarning, match="no examples of class 1"):
        assert np.isfinite(class_weights({0: 5, 2: 3}, scheme)).tolist() == [True] * 3


@pytest.mark.parametrize(
    "text",
    [
        "file,label\n" + ROWS,
        "\ufeffFile;LABEL\r\n" + ROWS.replace(",", ";").replace("\n", "\r\n"),
        "Pets, as of May\n\nfile\t Label \n" + ROWS.replace(",", "\t").replace("\n", "\n\t\n"),
        "sep=;\nClass list;;\n;;\nfile;class;\n" + ROWS.replace(",", ";").replace("\n", ";\n"),
        '"file","label"\r' + ROWS.replace("cat", '"cat"').replace("\n", "\r"),
        "\n".join(PETS),
        "Our pets\nlabel\n" + "\n\n".join(PETS),
        "class,count\ndog,3\ncat,0.6E+01\neel,1\nTotal,10\n",
        "Census\npet;Count\neel;1\ncat;6\ndog;3\n",
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, text):
    assert counted(tmp_path, text) == (["cat", "dog", "eel"], [6, 3, 1])


def test_numbers_index_the_weights(tmp_path):
    assert counted(tmp_path, "digit\n2\n0\n2.0\n-100\n", classes=4) == ([0, 1, 2, 3], [1, 0, 2, 0])
    assert counted(tmp_path, "0\n1\n255\n", ignored=255) == ([0, 1], [1, 1])
    assert counted(tmp_path, 'class,count\n1,"1,234"\n0,90\n') == ([0, 1], [90, 1234])
    assert counted(tmp_path, "cat,900\ndog,90\n") == (["cat", "dog"], [900, 90])
    assert counted(tmp_path, "a,b\n7,1\n8,1\n", column="B") == ([0, 1], [0, 2])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,pet\n" + ROWS, "say which column has the labels"),
        ("label,target\n0,1\n", "say which column has the labels"),
        ("pet\n" + "\n".join(PETS), "pass --header"),
        ("0\n1\n255\n", "--ignore-index 255"),
        ("0\n-1\n", "--ignore-index -1"),
        ("0\n1\nNA\n", "except for 'NA'"),
        ("0\n0.5\n", "'0.5' is neither"),
        ("cat\ncat\nCat\n", "only in letter case"),
        ("caf\u00e9\ncaf\u00e9\ncafe\u0301\n", "letter case or form"),
        ("```\nclass,count\ncat,9\n```\n", "Markdown"),
        ("class,count\ncat,9\ndog,1\nSource: us\n", "Source: us"),
        ("label\ncat\nlabel\ncat\n", "comes again"),
        ("class,count\ncat,2.5\n", "'2.5' of 'cat'"),
        ("0\n99999999999\n", "the most is"),
        ("label\ncafé\n".encode("cp1252"), "not UTF-8"),
        ("label\ncat\n".encode("utf-16"), "not UTF-8"),
        ("\n\n", "is empty"),
    ],
)
def test_what_is_ambiguous_gets_a_message(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        counted(tmp_path, text)


def test_arrays_folders_and_masks(project):
    np.save(project.folder / "labels.npy", np.repeat([0, 1, 2], [900, 90, 10]))
    assert project.result("weights", "labels.npy")["weights"] == pytest.approx(
        [10 / 27, 100 / 27, 100 / 3]
    )
    assert "alpha = [0.37037, 3.7037, 33.3333]" in project.text and "1,000 rows" in project.text

    for name in (
        "10/a.jpg",
        "10/deep/b.jpg",
        "10/.DS_Store",
        "9/a.jpg",
        "[red]B/a.jpg",
        "a/Thumbs.db",
    ):
        project.write(f"images/{name}", "")
    result = project.result("weights", "images")
    assert (result["classes"], result["counts"]) == (["10", "9", "[red]B", "a"], [2, 1, 1, 0])
    assert "no examples of class 'a'" in project.text and "[red]B" in project.text

    (project.folder / "masks").mkdir()
    mask = Image.fromarray(np.array([[0, 0, 1], [2, 255, 0]], np.uint8))
    mask.save(project.folder / "masks/gray.png")
    mask.putpalette(list(range(256))[::-1] * 3)
    mask.save(project.folder / "masks/palette.PNG")
    assert project.result("weights", "--masks", "masks", "--ignore-index", 255)["counts"] == [
        6,
        2,
        2,
    ]
    Image.new("RGB", (2, 2), (1, 2, 3)).save(project.folder / "masks/colour.png")
    assert "holds colours" in project.run("weights", "--masks", "masks", status=2)
