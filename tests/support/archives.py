"""Small archives made by hand, and round trips through `save`."""

import io
import warnings
import zipfile

import embervm

ROOT = b"\x80\x02c__torch__\nM\n)\x81}b."  # an instance of M, without attributes
EMPTY_TUPLE = b"\x80\x02)."


def zipped(members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    stream.seek(0)
    return stream


def members_of(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def code_of(content):
    return "".join(text.decode() for name, text in members_of(content).items() if ".py" in name)


def handmade(code, data=ROOT, version=3, **others):
    """An archive whose one file of code defines the class M."""
    members = {"code/__torch__.py": code, "data.pkl": data, "constants.pkl": EMPTY_TUPLE}
    members |= {"version": f"{version}\n", **others}
    return zipped({f"m/{name}": content for name, content in members.items()})


def with_forward(parameters, result, *lines, version=3):
    heading = f"class M(Module):\n  def forward(self: __torch__.M, {parameters}) -> {result}:\n"
    return handmade(heading + "".join(f"    {line}\n" for line in lines), version=version)


def portable(scripted):
    """The archive's bytes. Saving must not warn."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return scripted.save_to_buffer()


def reloaded(scripted):
    return embervm.jit.load(io.BytesIO(portable(scripted)))


def plain(value):
    """A result of either library, in a form that `==` compares."""
    if hasattr(value, "requires_grad"):
        return str(value.dtype), value.requires_grad, repr(value.tolist())
    if isinstance(value, list | tuple):
        return isinstance(value, list), [plain(item) for item in value]
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return repr(value)
