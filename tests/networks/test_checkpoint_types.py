"""A checkpoint that another tool saved again, in another type of number."""

import json

import pytest
import torch
from conftest import ROOT

import unmasklab as ul
from unmasklab.networks.checkpoint import Checkpoint, read_checkpoint

SAMPLE = ROOT / "tests/samples/checkpoint_v2.safetensors"


def saved_as(dtype, path):
    sample = read_checkpoint(SAMPLE)
    Checkpoint(path, sample.header, {name: tensor.to(dtype) for name, tensor in sample.tensors.items()}).save()
    return path


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_any_float_is_read(tmp_path, dtype):
    read = read_checkpoint(saved_as(dtype, tmp_path / "net.safetensors")).network().state_dict()
    for name, weights in read_checkpoint(SAMPLE).network().state_dict().items():
        assert torch.equal(read[name], weights.to(dtype).float())


@pytest.mark.parametrize("name", ["I8", "BOOL", "F8_E8M0", "F7"])
def test_another_type_is_refused_by_its_name(tmp_path, name):
    path = saved_as(torch.int8, tmp_path / "net.safetensors")
    content = path.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    index = json.dumps(json.loads(content[8:end])).replace('"I8"', f'"{name}"').encode()
    path.write_bytes(len(index).to_bytes(8, "little") + index + content[end:])
    with pytest.raises(ul.InputError, match=rf"(?i)net\.safetensors has .*of the type .*({name}|int8)"):
        ul.load_checkpoint(path)
