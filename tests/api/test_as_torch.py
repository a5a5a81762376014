"""`install_as_torch` cannot be undone, so each test has a process of its own."""

import importlib.util
import subprocess
import sys
import textwrap

import pytest


def run(tmp_path, code):
    (script := tmp_path / "program.py").write_text(textwrap.dedent(code), encoding="utf-8")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


def needs(package):
    absent = importlib.util.find_spec(package) is None
    return pytest.mark.skipif(absent, reason=f"{package} is not installed")


def test_torchs_names_are_embervms_and_the_rest_raise_when_used(tmp_path):
    code = """
        import abc, sys, types, typing
        import pytest
        import embervm

        sys.modules["torch"] = types.ModuleType("torch")
        with pytest.raises(RuntimeError, match="already imported"):
            embervm.install_as_torch()
        del sys.modules["torch"]
        embervm.install_as_torch()
        embervm.install_as_torch()

        import torch.linalg, torch.nn.functional as F, torch.nn.modules.batchnorm
        from torch.cuda.amp import autocast
        from torch.jit.annotations import BroadcastingList2, List
        from torch.nn.modules.sparse import Embedding
        from torch.nn.modules.utils import _pair
        from torch.utils._pytree import tree_map

        assert torch is embervm and F is embervm.nn.functional
        assert (F.__name__, torch.linalg.__name__) == ("embervm.nn.functional", "embervm.linalg")
        assert "2.4" < torch.__version__ < (3, 0) and "embervm" in torch.__version__
        assert tree_map(abs, {"a": [-1, (-2,)]}) == {"a": [1, (2,)]}

        @torch.jit.script
        def area(size: BroadcastingList2[int]) -> int:
            return _pair(size)[0] * _pair(size)[1]

        assert (area(3), area([2, 5]), _pair(3)) == (9, 10, (3, 3))

        import torch.fx, torch.onnx.operators
        from torch.utils.data import DataLoader, Dataset

        class Images(abc.ABC, Dataset[int]):
            graph: typing.Optional[torch.fx.Graph]

        assert not isinstance(1, torch.fx.Proxy) and not torch.distributed.is_available()
        for use in (Images, DataLoader, torch.hub.load, torch.onnx.operators.shape_as_tensor):
            with pytest.raises(NotImplementedError, match=r"embervm does not have torch\\."):
                use()
        assert not hasattr(Images, "anything") and not hasattr(torch, "compile")
        with pytest.raises(ModuleNotFoundError, match="torch.nothing"):
            import torch.nothing
    """
    run(tmp_path, code)


@needs("safetensors")
def test_safetensors_saves_and_loads(tmp_path):
    code = """
        import embervm

        embervm.install_as_torch()
        import pytest, torch
        from safetensors.torch import load, load_file, save, save_file

        saved = {"a": torch.randn(3, 4), "b": torch.randn(5).bfloat16(), "c": torch.tensor(True)}
        save_file(saved, path := __file__ + ".safetensors")
        for loaded in (load_file(path), load(save(saved))):
            assert all(repr(loaded[name]) == repr(tensor) for name, tensor in saved.items())
            loaded["a"].zero_()
        assert load_file(path)["a"].any()
        with pytest.raises(RuntimeError, match="share memory"):
            save({"a": saved["a"], "row": saved["a"][1]})
    """
    run(tmp_path, code)


@needs("torchvision")
def test_torchvision_builds_runs_and_scripts(tmp_path):
    code = """
        import embervm

        embervm.install_as_torch()
        import torch, torchvision
        from torchvision.transforms import v2

        pixels = torch.rand(1, 3, 9, 9)
        image = v2.Compose([v2.Resize([32, 32]), v2.Normalize([0.5], [0.2])])(pixels)
        model = torchvision.models.squeezenet1_1().eval()
        assert torch.allclose(model(image), torch.jit.script(model)(image), atol=1e-5)
        boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 3.9], [5, 5, 6, 6]])
        assert torchvision.ops.nms(boxes, torch.tensor([1.0, 3, 2]), 0.5).tolist() == [1, 2]
    """
    run(tmp_path, code)
