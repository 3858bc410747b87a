import json

import numpy as np
import pytest

from conformance.cli import main

MODELS = """
import torch
from torch import nn

def sound():
    print("loading")
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh()), torch.randn(3, 4)

def hooked():
    model = nn.Sequential()
    model.add_module("<script>x</script>", nn.Tanh())
    model[0].register_forward_hook(lambda module, inputs, y: y * 1.01)
    return model

number = 3
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models.py").write_text(MODELS)
    np.save("x.npy", np.asfortranarray(np.linspace(-1, 1, 8, dtype=">f4").reshape(2, 4)))
    np.save("narrow.npy", np.ones((2, 3), np.float32))
    return tmp_path


def test_a_sound_model_exits_0_with_its_results(folder, capsys):
    assert (
        main(["audit", "models.py:sound", "input=x.npy", "--backward", "--dtype", "bfloat16", "--json"]) == 0
    )
    printed = json.loads(capsys.readouterr().out)
    assert (printed["dtype"], printed["judged"], printed["calls"]) == ("bfloat16", 5, 5)
    assert json.loads((folder / "conformance-audit/results.json").read_text())["layers"] == printed["layers"]


def test_a_fault_exits_1_and_names_stay_text(folder, capsys):
    assert main(["audit", "models.py:hooked", "x.npy", "--out", "there"]) == 1
    assert "CONVENTION  <script>x</script>  forward hook" in capsys.readouterr().out
    page = (folder / "there/index.html").read_text()
    assert "&lt;script&gt;x" in page and "<script>x" not in page


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["models.py:number"], "gives int"),
        (["models.py:sound", "narrow.npy"], "The model failed: RuntimeError: mat1 and mat2 shapes"),
        (["models.py:hooked"], "The model failed: TypeError"),
        (["models.py:sound", "absent.npy"], "absent.npy"),
        (["models.py:sound", "--dtype", "int8"], "--dtype takes"),
    ],
)
def test_bad_input_exits_2(words, message, capsys):
    assert main(["audit", *words]) == 2
    assert message in capsys.readouterr().err
