"""The `.pt2` files that `make_fixtures.py` has made, PyTorch's results, and edited copies."""

import json
from pathlib import Path

from archives import members_of, zipped

import embervm

FOLDER = Path(__file__).parents[1] / "frontend" / "archive" / "exported"
NAMES = sorted(path.stem for path in FOLDER.glob("*.pt2"))
PROGRAM = "archive/models/model.json"


def path(name):
    return FOLDER / f"{name}.pt2"


def calls(name):
    """Each has arguments, keywords, the result, and the arguments and state dict afterwards."""
    return embervm.load(FOLDER / "calls.pt")[name]


def members(name):
    return members_of(path(name).read_bytes())


def edited(name, change, member=PROGRAM):
    """`change` gets the member's JSON to alter."""
    found = members(name)
    change(content := json.loads(found[member]))
    return zipped(found | {member: json.dumps(content)})


def replaced(name, old, new, member=PROGRAM):
    found = members(name)
    assert old.encode() in found[member]
    return zipped(
        found | {member: found[member].replace(old.encode(), json.dumps(new)[1:-1].encode())}
    )
