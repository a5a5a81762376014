import io
import json
import zipfile

import exports
import pytest
from archives import plain, zipped

import embervm
from embervm.frontend.archive.container.writer import write_zip
from embervm.jit import ArchiveError

WEIGHTS = "archive/data/weights/model_weights_config.json"
X = embervm.ones(3, 3)


def result(file, **options):
    return plain(embervm.export.load(file, **options).module()(X))


def checkpoint(value):
    embervm.save(value, stream := io.BytesIO())
    return stream.getvalue()


def test_the_older_layouts_load():
    program, text = (
        embervm.export.load(exports.path("layers")),
        exports.members("layers")[exports.PROGRAM],
    )
    state, constants = checkpoint(program.state_dict), checkpoint(program.constants)
    of_2_6 = {
        "serialized_exported_program.json": text,
        "serialized_state_dict.pt": state,
        "serialized_constants.pt": constants,
        "extra_files/note": "old",
    }
    of_2_8 = {
        "m/archive_format": "pt2",
        "m/archive_version": "0",
        "m/models/model.json": text,
        "m/data/weights/model.pt": state,
        "m/data/constants/model.pt": constants,
    }
    expected, extra = result(exports.path("layers")), {}
    assert result(zipped(of_2_6), extra_files=extra) == result(zipped(of_2_8)) == expected
    assert extra == {"note": "old"}


def test_weights_can_be_mapped(tmp_path):
    members = {name.partition("/")[2]: data for name, data in exports.members("layers").items()}
    with (path := tmp_path / "m.pt2").open("wb") as file:
        write_zip(file, members)
    module = embervm.load(path, mmap=True, _extra_files=(extra := {"note": ""}))
    with path.open("r+b") as file:
        file.seek(path.read_bytes().index(embervm.arange(6.0).numpy().tobytes()))
        file.write(bytes(24))
    assert module.shift.tolist() == [0, 0, 0] and extra == {"note": "né".encode()}


def test_a_wrong_checksum_is_noticed():
    content = zipped(exports.members("layers")).read()
    with pytest.raises(ArchiveError, match="CRC"):
        embervm.load(io.BytesIO(content.replace(b"aten.relu", b"aten.gelu")))


@pytest.mark.parametrize(
    ("file", "what"),
    [
        (
            exports.edited("layers", lambda p: p["schema_version"].update(major=7)),
            "before PyTorch 2.6",
        ),
        (exports.edited("layers", lambda p: p.update(schema_version=2)), "before PyTorch 2.6"),
        (exports.edited("layers", lambda p: p["schema_version"].update(major=9)), "version 9"),
        (exports.edited("layers", lambda p: p.pop("graph_module")), "'graph_module' is missing"),
        (
            exports.edited("layers", lambda c: c["config"].pop("shift"), WEIGHTS),
            "'shift' is missing",
        ),
        (exports.replaced("layers", ": 2}", ": 200}", WEIGHTS), "does not fit its storage"),
        (exports.replaced("layers", "weight_0", "../../x", WEIGHTS), "is missing"),
        (exports.replaced("layers", "0", "1", "archive/archive_version"), "archive version"),
        (
            zipped(
                {"archive_format": "pt2", "archive_version": "0", "data/aotinductor/m/m.so": ""}
            ),
            "AOTInductor",
        ),
        (exports.edited("layers", lambda p: p.update(guards_code=["1+" * 9000 + "1"])), "too long"),
        (io.BytesIO(checkpoint([1])), "it is a checkpoint"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_load_is_told_why(file, what):
    with pytest.raises(ArchiveError, match=what):
        embervm.export.load(file)


def test_an_opset_can_be_demanded():
    with pytest.raises(ArchiveError, match="of aten, not 1"):
        embervm.export.load(exports.path("layers"), expected_opset_version={"aten": 1})


def test_it_is_named_at_the_wrong_door():
    with pytest.raises(ArchiveError, match=r"\.pt2 file"):
        embervm.jit.load(exports.path("layers"))
    with pytest.raises(ArchiveError, match="weights_only"):
        embervm.load(exports.path("layers"), weights_only=True)


@pytest.mark.parametrize(
    "target", ["torch.os.mkdir", "torch.load", "_operator.call", "torch.ops.a.b.c.d"]
)
def test_a_target_must_be_an_operator(target):
    with pytest.raises(ArchiveError, match="which is no operator"):
        embervm.load(exports.replaced("layers", "torch.ops.aten.relu.default", target))


@pytest.mark.parametrize(
    "text", ["__import__('os').mkdir('made')", "L.__class__", "L['x'].numpy()", "1; 2", "(", "s0"]
)
def test_a_size_or_a_guard_must_be_arithmetic(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ArchiveError, match="no arithmetic"):
        embervm.load(exports.edited("layers", lambda p: p.update(guards_code=[text])))
    if text not in ("s0", "L.__class__"):  # a size of unknown symbols is left to the nodes
        with pytest.raises(ArchiveError, match="no arithmetic"):
            embervm.load(exports.edited("layers", lambda p: first_size(p).update(expr_str=text)))
    assert not any(tmp_path.iterdir())


def first_size(program):
    return program["graph_module"]["graph"]["tensor_values"]["x"]["sizes"][0]["as_expr"]


def test_names_stay_text(engine):
    odd = "x = 1\nimport os # {} '"
    module = embervm.load(exports.edited("layers", lambda p: rename(p, odd)))
    expected = result(exports.path("layers"))
    assert (
        plain(module(X)) == expected == plain(embervm.load(io.BytesIO(module.save_to_buffer()))(X))
    )
    with pytest.raises(AssertionError) as caught:
        module(X[0])
    assert odd in str(caught.value)


def rename(program, name):
    text = (
        json.dumps(program).replace('"x"', json.dumps(name)).replace('"relu"', json.dumps(name * 2))
    )
    program.update(json.loads(text), guards_code=[])


def test_a_pickled_weight_imports_nothing(tmp_path):
    call = zipped({"c/data.pkl": f"cos\nmkdir\n(V{tmp_path / 'made'}\ntR."}).read()
    members = exports.members("layers") | {"archive/data/weights/model.pt": call}
    with pytest.raises(ArchiveError):
        embervm.load(zipped(members))
    members = exports.members("layers") | {"archive/data/sample_inputs/model.pt": call}
    assert embervm.export.load(zipped(members)).example_inputs._name == "os.mkdir"
    assert not any(tmp_path.iterdir())


def test_graphs_nest_only_so_deep():
    def nest(program):
        for _ in range(40):
            inner = {"name": "", "arg": {"as_graph": {"graph": program["graph_module"]["graph"]}}}
            node = {"target": "torch.ops.higher_order.wrap", "inputs": [inner], "outputs": []}
            program["graph_module"]["graph"] = {"inputs": [], "nodes": [node], "outputs": []}

    with pytest.raises(ArchiveError, match="nested too deeply"):
        embervm.load(exports.edited("layers", nest))


def test_a_load_and_a_loop_are_within_limits():
    members = exports.members("layers") | {exports.PROGRAM: b"[" + b"[]," * 20_000_000 + b"0]"}
    with pytest.raises(embervm.LimitError):
        embervm.load(zipped(members, zipfile.ZIP_DEFLATED))
    bomb = zipped({"c/data.pkl": bytes(300 << 20)}, zipfile.ZIP_DEFLATED).read()
    members = exports.members("layers") | {"archive/data/sample_inputs/model.pt": bomb}
    with pytest.raises(embervm.LimitError):
        embervm.export.load(zipped(members)).example_inputs  # noqa: B018
    endless = embervm.load(exports.path("control"))
    with pytest.raises(embervm.LimitError), embervm.limits(seconds=0.05):
        endless(embervm.full([3, 2], embervm.inf))
