"""Files from the real writers read back bit for bit, and each bad one gets one line."""

import io
import json
import os
import pickle
import zipfile

import numpy as np
import pytest

from conformance import tensor_files
from conformance.errors import UsageError
from conformance.references.formats import DTYPES, FORMATS
from conformance.tensor_files import open_tensor

VALUES = np.array([[0.5, 1.5, 3], [6, 0, 14]])  # every format holds these
UNRECORDED = ["bfloat16", "float8_e4m3fn", "float8_e5m2"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def refusal(text, *rest):
    with pytest.raises(UsageError) as caught:
        open_tensor(text, *rest)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def write(name, content):
    with open(name, "wb") as file:
        file.write(content)
    return name


def npy_bytes(array, save=np.save):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


def safetensors_bytes(header, data):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


@pytest.mark.parametrize("name", DTYPES)
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_every_dtype_reads_back_in_both_layouts_and_byte_orders(name, save):
    for layout in "CF":
        for order in "<>":
            array = VALUES.astype(DTYPES[name]).astype(DTYPES[name].newbyteorder(order), order=layout)
            file = write(f"{layout}{ord(order)}", npy_bytes(array, save))
            read = open_tensor(f"{file}@{name}" if name in UNRECORDED else file)
            assert read.dtype == DTYPES[name]
            assert read.tolist() == VALUES.astype(DTYPES[name]).tolist()


def test_safetensors_from_torch():
    torch = pytest.importorskip("torch")
    writer = pytest.importorskip("safetensors.torch")
    tensors = {name: torch.tensor(VALUES).to(getattr(torch, name)) for name in DTYPES}
    writer.save_file(tensors | {"scalar": torch.tensor(2.0), "none": torch.ones(0, 3)}, "a", {"by": "me"})
    read = {key: open_tensor(f"a:{key}") for key in (*tensors, "scalar", "none")}
    assert (read.pop("scalar").tolist(), read.pop("none").shape) == (2.0, (0, 3))
    assert {name: (each.dtype.name, each.tolist()) for name, each in read.items()} == {
        name: (name, each.tolist()) for name, each in tensors.items()
    }
    writer.save_file({"x": torch.ones(2).to(torch.float8_e4m3fnuz)}, "b")
    assert "F8_E4M3FNUZ" in refusal("b")
    for zipped in (True, False):
        torch.save(tensors["float32"], "x.pt", _use_new_zipfile_serialization=zipped)
        assert "x.pt is a pickle" in refusal("x.pt")


def test_unaligned_offsets():
    header = {
        "a": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]},
        "b": {"dtype": "F64", "shape": [2, 3], "data_offsets": [1, 49]},
    }
    read = open_tensor(write("f", safetensors_bytes(header, b"\7" + VALUES.tobytes())) + ":b")
    assert read.tolist() == VALUES.tolist()


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_files_are_mapped_and_read_only(save):
    content = npy_bytes(VALUES, save)
    read = open_tensor(write("f", content))
    with open("f", "r+b") as file:
        file.seek(content.index(VALUES.tobytes()))
        file.write(np.float64(42).tobytes())
    assert read[0, 0] == 42 and not read.flags.writeable


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_versions(version):
    content = npy_bytes(VALUES, lambda file, array: np.lib.format.write_array(file, array, version))
    assert open_tensor(write("f", content)).tolist() == VALUES.tolist()


def test_data_that_look_like_a_header_stay_as_they_are():
    array = np.frombuffer(b"'<V2'}", np.uint8)
    assert open_tensor(write("f", npy_bytes(array))).tobytes() == array.tobytes()


def test_names_may_hold_colons_and_at_signs():
    np.savez("12:30@a.npz", **{"dense/kernel:0": VALUES, "b@c": -VALUES})
    assert open_tensor("12:30@a.npz:dense/kernel:0")[0, 0] == 0.5
    assert open_tensor("12:30@a.npz:b@c@float64")[0, 0] == -0.5
    assert "holds 2 tensors ('dense/kernel:0', 'b@c')" in refusal("12:30@a.npz")
    assert "Did you mean 'dense/kernel:0'?" in refusal("12:30@a.npz:dense/kernel")


@pytest.mark.parametrize("name", UNRECORDED)
def test_a_dtype_that_is_not_recorded_is_asked_for(name):
    np.save("x", VALUES.astype(DTYPES[name]))
    assert "does not record its dtype" in refusal("x.npy") and f"x.npy@{name}" in refusal("x.npy")
    assert "does not record its dtype" in refusal("x.npy", DTYPES["float32"])
    assert open_tensor("x.npy", DTYPES[name]).tolist() == VALUES.tolist()


def test_a_given_dtype_renames_bits():
    bfloat16 = DTYPES["bfloat16"]
    np.savez("f", bits=VALUES.astype(bfloat16).view("u2").astype(">u2"), half=VALUES.astype("f2"), n=[1])
    assert open_tensor("f.npz:bits").dtype == np.uint16
    assert open_tensor("f.npz:bits@bfloat16").tolist() == VALUES.tolist()
    assert [open_tensor(f"f.npz:{key}", bfloat16).dtype for key in ("bits", "half", "n")] == [
        bfloat16,
        "f2",
        "i8",
    ]
    assert open_tensor("f.npz:bits@float32", bfloat16).tolist() == VALUES.tolist()
    assert open_tensor("f.npz:bits@int64", bfloat16).tolist() == open_tensor("f.npz:bits").tolist()
    assert "holds float16, not bfloat16" in refusal("f.npz:half@bfloat16")
    assert "holds uint16, not float32" in refusal("f.npz:bits@float32")


def test_widened_floats_narrow_only_if_no_value_changes():
    np.savez("f", wide=np.float32([1.5, np.nan, np.inf]), fine=np.float32([1.5, 1 + 2**-8]))
    read = open_tensor("f.npz:wide@bfloat16")
    assert (read.dtype.name, str(read.tolist())) == ("bfloat16", "[1.5, nan, inf]")
    assert "not bfloat16 values" in refusal("f.npz:fine@bfloat16")
    assert "not float8_e4m3fn values" in refusal("f.npz:wide@float8_e4m3fn")  # which has no infinity


@pytest.mark.parametrize("held", FORMATS, ids=str)
def test_floats_convert_to_any_other_width(held):
    np.save("x", VALUES.astype(held))
    for dtype in (each for each in FORMATS if each.itemsize != held.itemsize):
        read = open_tensor(f"x.npy@{dtype}", held)
        assert (read.dtype, read.tolist()) == (dtype, VALUES.tolist())


def test_integers_convert_only_if_no_value_changes():
    np.save("x", np.int32([-1, 5]))
    assert open_tensor("x.npy@int64").tolist() == [-1, 5]
    assert "not uint64 values" in refusal("x.npy@uint64")


def halves(*offsets):
    header = {
        str(at): {"dtype": "F64", "shape": [3], "data_offsets": each} for at, each in enumerate(offsets)
    }
    return safetensors_bytes(header, VALUES.tobytes())


WHOLE = {
    "npy": npy_bytes(VALUES),
    "npz": npy_bytes(VALUES, np.savez),
    "compressed": npy_bytes(VALUES, np.savez_compressed),
    "safetensors": safetensors_bytes(
        {"x": {"dtype": "F64", "shape": [2, 3], "data_offsets": [0, 48]}}, VALUES.tobytes()
    ),
}


@pytest.mark.parametrize("kind", WHOLE)
def test_a_file_cut_anywhere_is_called_truncated(kind):
    for length in range(9, len(WHOLE[kind])):
        assert "truncated" in refusal(write(f"f{length}", WHOLE[kind][:length]))


@pytest.mark.parametrize("kind", WHOLE)
@pytest.mark.filterwarnings("ignore")  # NumPy's, on odd headers
def test_no_damaged_byte_gives_a_traceback(kind):
    for position in range(len(WHOLE[kind])):
        content = bytearray(WHOLE[kind])
        content[position] ^= 1 << position % 8
        try:
            assert open_tensor(write(f"f{position}", content)).size == 6
        except UsageError as error:
            assert "\n" not in str(error)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "f is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "git lfs pull"),
        (b"0.5,1.5\n", "is not a .npy, .npz or safetensors file"),
        (pickle.dumps(VALUES), "is a pickle"),
        (npy_bytes(np.array([{}])), "never unpickled"),
        (npy_bytes(np.array([{}]), np.savez), "never unpickled"),
        (npy_bytes(np.array(["a"])), "has dtype <U1"),
        (npy_bytes(np.zeros(2, "f4,i4")), "plain array"),
        (
            WHOLE["npy"].replace(b"(2, 3), }" + b" " * 12, b"(2, 3000000000000), }"),
            "needs 48,000,000,000,000",
        ),
        (WHOLE["npy"].replace(b"<f8", b"<f4"), "holds more than its header says"),
        (WHOLE["npy"].replace(b"(2, 3), }  ", b"(-2, -3), }"), "is not a shape"),
        ((2**40).to_bytes(8, "little") + b"{}", "header itself needs"),
        (WHOLE["safetensors"].replace(b"[2, 3]", b"[9, 3]"), "needs 216 bytes, and there are 48"),
        (halves([8, 32], [24, 48]), "0 is said to lie from byte 8 to 32, but must start at 0"),
        (halves([0, 24], [0, 24], [24, 48]), "must start at 24"),
        (halves([0, 24], [24]), "is damaged"),
        (WHOLE["safetensors"].replace(b"dtype", b"dtypo"), "its header lacks 'dtype'"),
        (safetensors_bytes({}, b""), "holds no tensors"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_bad_content(content, words):
    assert words in refusal(write("f", content))


def test_bad_names():
    np.save("x", VALUES)
    os.mkfifo("pipe")
    assert "is a folder" in refusal(".")
    assert "is a pipe" in refusal("pipe")
    assert "no file 'y.npy'" in refusal("y.npy")
    assert "has no key" in refusal("x.npy:x")
    assert "Did you mean 'bfloat16'?" in refusal("x.npy@bfloat")
    np.savez("f", x=VALUES)
    assert refusal("f.npz:x@bfloat") == "No dtype is named 'bfloat'. Did you mean 'bfloat16'?"


def test_a_large_compressed_member_is_refused_unread(monkeypatch):
    np.savez_compressed("f", x=np.zeros(100))
    monkeypatch.setattr(tensor_files, "MOST_UNPACKED", 800)
    monkeypatch.delattr(zipfile.ZipFile, "open")
    assert "unpacks to 928 bytes" in refusal("f.npz")
