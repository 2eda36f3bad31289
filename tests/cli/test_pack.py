import unicodedata

import pytest

from asynclog import recordio
from tests.cli.datasets import picture, shades, snapshot

LIST = "7\t1.000000\tdogs/é 2.png\n3\t0.000000\tcats/1.png\n"


@pytest.fixture(autouse=True)
def images(tmp_path):
    for path, shade in {"cats/1.png": 1, "dogs/é 2.png": 2, "dogs/über/3.PNG": 3}.items():
        (tmp_path / "pets" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "pets" / path).write_bytes(picture(shade))


def test_class_folders_are_numbered_in_order(cli, tmp_path):
    (tmp_path / "pets/cats/._1.png").write_text("a resource fork")
    (tmp_path / "pets/cats/Thumbs.db").write_text("not an image")
    shown = cli("pack", "pets", "out")
    assert shown.out == "packed 3 images of 2 classes into out\n"
    assert "left out 1 file" in shown.err
    assert shades("out") == {0: (1, 0), 1: (2, 1), 2: (3, 1)}
    assert (tmp_path / "out/classes.txt").read_text() == "cats\ndogs\n"


def test_unreadable_images_are_named_and_the_rest_is_packed(cli, tmp_path):
    bad = {"cut.png": picture(9)[:45], "empty.jpg": b"", "page.jpg": b"<html>"}
    for name, data in bad.items():
        (tmp_path / "pets/cats" / name).write_bytes(data)
    shown = cli("pack", "pets", "out.rec", status=1)
    assert [line.split()[3] for line in shown.err.splitlines()] == [f"cats/{name}:" for name in bad]
    assert list(shades("out.rec").values()) == [(1, 0), (2, 1), (3, 1)]


@pytest.mark.parametrize(
    "data",
    [
        LIST.encode(),
        LIST.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        LIST.replace("\n", "\r").encode(),
        LIST.replace("\t", "  ").rstrip().encode(),
        LIST.replace("/", "\\").replace("\n", "\t\n").encode(),
        LIST.replace("cats/1.png", '"cats/1.png"').encode(),
        unicodedata.normalize("NFD", LIST).encode(),
    ],
)
def test_a_list_gives_keys_labels_and_order_however_it_was_saved(cli, tmp_path, data):
    (tmp_path / "pets/all.lst").write_bytes(data)
    cli("pack", "pets/all.lst", "out")
    assert list(shades("out").items()) == [(7, (2, 1)), (3, (1, 0))]


def test_every_label_and_the_files_own_bytes_are_kept(cli, tmp_path):
    (tmp_path / "a.lst").write_text("5\t1\t0.5\tcats/1.png\n6\t1\tgone.png\n")
    assert "--root" in cli("pack", "a.lst", "out.rec", status=2).err
    assert "gone.png: no such" in cli("pack", "a.lst", "out.rec", "--root", "pets", status=1).err
    with recordio.MXIndexedRecordIO("out.idx", "out.rec", "r") as reader:
        header, body = recordio.unpack(reader.read_idx(5))
    assert (header.id, header.label.tolist(), body) == (5, [1, 0.5], picture(1))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"8\t1,0\tcats/1.png", "expected a whole-number id"),
        (b"8\tcats/1.png", "expected a whole-number id"),
        (b"1\tcats/1.png\t0", "expected a whole-number id"),
        (b"3\t0\tcats/1.png", "id 3 is on line 2 too"),
        (b"8\t0\t\xe9.png", "expected UTF-8"),
        (b"8 0 1 a.png", "may be '1 a.png' or 'a.png'"),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_written(cli, tmp_path, line, cause):
    (tmp_path / "pets/all.lst").write_bytes(LIST.encode() + line)
    for name in ("1 a.png", "a.png"):
        (tmp_path / "pets" / name).write_bytes(picture(0))
    error = cli("pack", "pets/all.lst", "out", status=1).err
    assert "all.lst: line 3: " in error
    assert cause in error
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("out", ["out", "out.rec"])
def test_an_existing_dataset_is_kept(cli, tmp_path, out):
    cli("pack", "pets", out)
    before = snapshot(tmp_path)
    assert "exists" in cli("pack", "pets", out, status=2).err
    assert snapshot(tmp_path) == before


def test_a_folder_without_classes_is_explained(cli):
    assert "no class folders" in cli("pack", "pets/cats", "out", status=2).err


@pytest.mark.parametrize(
    "text",
    [
        "7,1.0,dogs/é 2.png\n3,0.0,cats/1.png\n",
        "id\tlabel\tpath\n" + LIST,
        '"image id","label","path"\r\n"7.0","1","dogs/é 2.png"\r\n,,\r\n3.0, 0, cats/1.png,,\r\n',
        "sep=;\nId;Klasse;Datei\n7,0;1,0;dogs/é 2.png\n3;0;cats/1.png\n",
        "My pets,,\n\nimage id,label,path\n7,1,dogs/é 2.png\n3,0,cats/1.png\n",
        '7 1 "dogs/é 2.png"\n3 0 cats/1.png\n',
        # From pandas, with its row numbers, its numbered columns, or the ids for an index.
        ",id,label,path\n0,7,1.0,dogs/é 2.png\n1,3,0.0,cats/1.png\n",
        "\t0\t1\t2\n0\t7\t1.0\tdogs/é 2.png\n1\t3\t0.0\tcats/1.png\n",
        "0,1,2\n7,1.0,dogs/é 2.png\n3,0.0,cats/1.png\n",
        ",Unnamed: 0,id,label,path\n0,0,7,1,dogs/é 2.png\n1,1,3,0,cats/1.png\n",
        ",label,path\n7,1,dogs/é 2.png\n3,0,cats/1.png\n",
        "id,path,class,class_name\n7,dogs/é 2.png,1,dog\n3,cats/1.png,0,cat\n",
        "label,id,path\n1,7,dogs/é 2.png\n0,3,cats/1.png\n",
        "filename,class_id,id\ndogs/é 2.png,1,7\ncats/1.png,0,3\n",
    ],
)
def test_a_table_gives_the_same_dataset_as_tabs(cli, tmp_path, text):
    for name, content in {"tabs": LIST, "table": text}.items():
        (tmp_path / "pets" / name).write_bytes(content.encode())
        cli("pack", f"pets/{name}", name)
    assert snapshot(tmp_path / "table") == snapshot(tmp_path / "tabs")


@pytest.mark.parametrize("row", ['5,1,"a, b;c.png"', '5;1;"a, b;c.png"', "5 1 a, b;c.png"])
def test_a_path_may_hold_the_separators(cli, tmp_path, row):
    (tmp_path / "a, b;c.png").write_bytes(picture(4))
    (tmp_path / "all.csv").write_text(row)
    cli("pack", "all.csv", "out")
    assert shades("out") == {5: (4, 1)}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (",a,b,path\n0,7,1,cats/1.png", "which column is the id"),
        ("path,label\ncats/1.png,", "expected a"),
        ("path;label\ncats/1.png;1.250", "decimals or thousands"),
        ("id,label,path\n0.5,1,cats/1.png", "expected a whole-number id"),
        ("id,label,path\n7,,cats/1.png", "expected a whole-number id"),
        ("\nx,1,cats/1.png\n7,1,cats/1.png", "expected a whole-number id"),
    ],
)
def test_an_unclear_table_is_refused(cli, tmp_path, text, cause):
    (tmp_path / "pets/all.csv").write_text(text)
    error = cli("pack", "pets/all.csv", "out", status=1).err
    assert "line 2: " in error
    assert cause in error


@pytest.mark.parametrize(
    "text",
    [
        "path,label\ndogs/é 2.png,1\ncats/1.png,0\n",
        "label;file\r\n1;dogs/é 2.png\r\n0;cats/1.png\r\n",
        "My pets\nimage\tanimal\ndogs/é 2.png\t1\ncats/1.png\t0\n",
        "id,label\ndogs/é 2.png,1\ncats/1.png,0\n",
        "0,1\ndogs/é 2.png,1\ncats/1.png,0\n",
        "dogs/é 2.png,1\ncats/1.png,0\n",
        "dogs/é 2.png 1\ncats/1.png 0\n",
        "path,label\n/dogs/é 2.png,1\n\\cats\\1.png,0\n",
        "0\t1\t/dogs/é 2.png\n1\t0\t/cats/1.png\n",
    ],
)
def test_rows_without_ids_are_numbered_and_a_slash_is_the_root(cli, tmp_path, text):
    (tmp_path / "all.csv").write_bytes(text.encode())
    assert cli("pack", "all.csv", "out", "--root", "pets").err == ""
    assert shades("out") == {0: (2, 1), 1: (1, 0)}


def test_labels_that_are_names_become_classes(cli, tmp_path):
    (tmp_path / "pets/all.csv").write_text(
        "path,label\ndogs/é 2.png,dog\ncats/1.png,cat\n", "utf-8"
    )
    assert cli("pack", "pets/all.csv", "out").out == "packed 2 images of 2 classes into out\n"
    assert shades("out") == {0: (2, 1), 1: (1, 0)}
    assert (tmp_path / "out/classes.txt").read_text() == "cat\ndog\n"


def test_a_list_in_utf_16_is_refused_by_that_name(cli, tmp_path):
    (tmp_path / "pets/all.lst").write_text(LIST, "utf-16")
    assert "UTF-16" in cli("pack", "pets/all.lst", "out", status=1).err


def test_class_names_that_look_alike_are_joined_or_named(cli, tmp_path):
    rows = (f"cats/1.png,{name}" for name in ["\u00e9", "e\u0301", "cat", "Cat"])
    (tmp_path / "pets/all.csv").write_text("\n".join(["file,class", *rows]), "utf-8")
    assert "'Cat' and 'cat' look alike" in cli("pack", "pets/all.csv", "out").err
    assert [label for _, label in shades("out").values()] == [2, 2, 1, 0]
