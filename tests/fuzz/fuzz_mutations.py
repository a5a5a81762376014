"""Ways to damage bytes, code, pickles and archives. Each takes bytes and a `Random`."""

import ast
import itertools
import json
import pickle
import pickletools
import re
import warnings
import zipfile
from functools import cache, lru_cache

import fuzz_seeds
from archives import members_of, zipped

_TOKEN = re.compile(rb"""[\w\x80-\xff]+|"[^"\n]*"|'[^'\n]*'|[-+*/<>=!:]+|\S""")
_ODD_EXPRESSIONS = [
    *(b"0", b"-1", b"9223372036854775807", b"-9223372036854775808", b"9" * 30, b"1e999", b"2j"),
    *(b"None", b"True", b"...", b"''", b"b'a'", b"()", b"[]", b"{}", b"*[]", b"[[]]", b"(0,)"),
    *(b"int", b"len", b"torch", b"List", b"self", b"ValueError", b"lambda: 0", b"range(2)"),
]
_ODD_TOKENS = [b"\0", b"\\", b"\t", b"\r", b"\xff", b"\xef\xbb\xbf", b"'''", b"f'{", b"# type: "]
_WRAPPERS = [(b"[", b"]"), (b"(", b",)"), (b"-", b""), (b"", b".a"), (b"", b"[0]"), (b"", b"()")]
_WRAPPERS += [(b"List[", b"]"), (b"not ", b""), (b"", b"+1"), (b"", b"[]"), (b"(", b")")]
_ODD_VALUES = [None, True, 0, -1, 2**31, 2**62, -(2**63), 2**70, 0.5, "", "0", b"", (), [], {}]
_ODD_OPCODES = [pickle.dumps(value, 3)[2:-1] for value in _ODD_VALUES]
_ODD_OPCODES += [opcode.code.encode("latin-1") for opcode in pickletools.opcodes]


def _spliced(pieces, random, others):
    """Drop, repeat, swap, replace or insert a piece."""
    pieces = list(pieces) or [b""]
    at, other = (random.randrange(len(pieces)) for _ in range(2))
    match random.randrange(6):
        case 0:
            del pieces[at : at + random.choice([1, 1, 2, 5])]
        case 1:
            pieces.insert(at, pieces[other])
        case 2:
            pieces[at], pieces[other] = pieces[other], pieces[at]
        case 3:
            pieces[at] = pieces[other]
        case 4:
            pieces[at] = random.choice(others)
        case 5:
            pieces.insert(at, random.choice(others))
    return b"".join(pieces)


def cut(data, random):
    return data[: random.randrange(len(data) + 1)]


def flip(data, random):
    data = bytearray(data or b"\0")
    data[random.randrange(len(data))] ^= 1 << random.randrange(8)
    return bytes(data)


def overwrite(data, random):
    at, size = random.randrange(len(data) + 1), random.choice([1, 2, 4, 8])
    filler = random.choice([bytes(size), b"\xff" * size, random.randbytes(size), b""])
    return data[:at] + filler + data[at + size :]


def damaged(data, random):
    return random.choice([cut, flip, flip, overwrite, overwrite])(data, random)


# Code and schemas. `donor` is another text of the same kind.


def _token(text, random, donor):
    """Mostly a word for a word, or a symbol for a symbol, so that the text still parses."""
    old = random.choice(list(_TOKEN.finditer(text + b"?")))
    tokens = _TOKEN.findall(random.choice([text, donor]))
    alike = [token for token in tokens if token[:1].isalpha() == old[0][:1].isalpha()]
    new = random.choice(alike if alike and random.randrange(4) else [b"", *tokens, *_ODD_TOKENS])
    return text[: old.start()] + new + text[old.end() :]


def _line(text, random, donor):
    return _spliced(text.splitlines(True), random, donor.splitlines(True) or [b""])


@lru_cache(4096)
def _spans(text, kind):
    """Where Python's own parser finds the nodes of a kind."""
    starts = [0, 0, *itertools.accumulate(map(len, text.splitlines(True)))]
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = [node for node in ast.walk(ast.parse(text)) if isinstance(node, kind)]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return [found.span() for found in _TOKEN.finditer(text)] or [(0, 0)]
    spans = [
        (starts[n.lineno] + n.col_offset, starts[n.end_lineno] + n.end_col_offset) for n in nodes
    ]
    return spans or [(0, 0)]


def _part(text, random, kind):
    return text[slice(*random.choice(_spans(text, kind)))]


def _expression(text, random, donor):
    start, end = random.choice(_spans(text, ast.expr))
    old, (before, after) = text[start:end], random.choice(_WRAPPERS)
    count = random.choice([1, 1, 1, 1, 1, 2, 45, 190, 3000] if random.randrange(8) == 0 else [1])
    own, foreign = _part(text, random, ast.expr), _part(donor, random, ast.expr)
    odd, wrapped = random.choice(_ODD_EXPRESSIONS), before * count + old + after * count
    new = random.choice([own, own, foreign, odd, odd, wrapped, old + b", " + own, b""])
    return text[:start] + new + text[end:]


def _statement(text, random, donor):
    start, end = random.choice(_spans(text, ast.stmt))
    origin = random.choice([text, donor])
    first, last = random.choice(_spans(origin, ast.stmt))
    old, new = (
        b"\n" + t[t.rfind(b"\n", 0, at) + 1 : at] for t, at in ((origin, first), (text, start))
    )
    moved = origin[first:last].replace(old, new)
    return text[:start] + moved + random.choice([text[end:], new + text[start:]])


@cache
def _callees():
    """What the seeds call: `len`, `torch.add`, and of a method `.append`."""
    text = b"\n".join([*fuzz_seeds.sources(), *_donors(".py")])
    found = re.findall(
        rb"(?<!def )(?<![\w.])((?:torch|ops|jit|\w{5,})\.[\w.]+|\w+)\(|(\.\w+)\(", text
    )
    return sorted({function or method for function, method in found})


def _call(text, random, donor):
    """Call anything with anything. Each built-in has its own code to check its arguments."""

    def operand():
        kind = random.choice([ast.Name, ast.Name, ast.expr, None])
        return _part(text, random, kind) if kind else random.choice(_ODD_EXPRESSIONS)

    start, end = random.choice(_spans(text, random.choice([ast.Call, ast.Call, ast.expr])))
    marks = [*[b""] * 12, b"*", b"**", b"key="]
    given = [
        random.choice(marks) + operand() for _ in range(random.choice([0, 1, 1, 1, 2, 2, 3, 4]))
    ]
    callee = random.choice(_callees())
    owner = b"(%b)" % operand() if callee.startswith(b".") else b""
    return b"%b%b%b(%b)%b" % (text[:start], owner, callee, b", ".join(given), text[end:])


def _code(text, random, donor):
    changes = [*[_expression] * 6, *[_call] * 5, *[_token] * 2, *[_statement] * 2, _line, None]
    change = random.choice(changes)
    return change(text, random, donor) if change else damaged(text, random)


def source(text, random):
    return _code(text, random, random.choice(fuzz_seeds.sources()))


def schema(text, random):
    donor = random.choice(fuzz_seeds.schemas())
    pieces = re.findall(rb"\w+|\W", text)
    match random.randrange(8):
        case 0:
            return damaged(text, random)
        case 1:
            at = random.randrange(len(pieces) + 1)
            run = b"".join(pieces[at : at + random.randint(1, 2)]) * random.choice([40, 5000])
            return b"".join([*pieces[:at], run, *pieces[at:]])
        case 2 | 3 | 4:
            return _spliced(pieces, random, [*re.findall(rb"\w+|\W", donor), *_ODD_EXPRESSIONS])
    return _token(text, random, donor)


# Archives


def _opcodes(data):
    try:
        starts = [start for _, _, start in pickletools.genops(data)]
    except (ValueError, MemoryError, OverflowError):
        starts = [0]
    return [data[start:end] for start, end in itertools.pairwise([*starts, len(data)])]


def _pickle(data, random, donor):
    opcodes = _opcodes(data)
    match random.randrange(6):
        case 0:
            return damaged(data, random)
        case 1 | 2:  # one value for another, which leaves the stack as it was
            values = [at for at, opcode in enumerate(opcodes) if opcode[:1] in b"KMJGXN\x88\x89)ch"]
            others = [*_ODD_OPCODES[: len(_ODD_VALUES)], *(opcodes[at] for at in values)]
            opcodes[random.choice(values or [0])] = random.choice(others)
            return b"".join(opcodes)
    return _spliced(opcodes, random, random.choice([_ODD_OPCODES, _opcodes(donor)]))


@cache
def _donors(suffix):
    found = [*fuzz_seeds.archives(8), *fuzz_seeds.checkpoints()]
    seeds = (members_of(seed.content) for seed in found if seed.is_zip)
    return [data for members in seeds for name, data in members.items() if name.endswith(suffix)]


_ODD_JSON = [value for value in _ODD_VALUES if value != b""] + [
    1,
    2,
    7,
    1e999,
    "NaN",
    "a.b",
    "\ud800",
]


def _places(value, found):
    """Each place in some JSON, as its holder and key."""
    for key in value if isinstance(value, dict) else range(len(value)):
        found.append((value, key))
        if isinstance(value[key], dict | list):
            _places(value[key], found)
    return found


@cache
def _programs():
    seeds = (members_of(seed.content) for seed in fuzz_seeds.exporteds())
    return [data for members in seeds for name, data in members.items() if "models/" in name]


def _json(data, random):
    """Mostly a value for one that has its key elsewhere, so that reading gets far."""
    try:
        root = [json.loads(data)]
    except (ValueError, RecursionError):
        return damaged(data, random)
    places = _places(root, [])
    donors = _places(
        json.loads(random.choice([data, random.choice(_programs())]).join([b"[", b"]"])), []
    )
    wanted = random.choice([None, None, "target", "arg", "name", "expr_str", "in_spec", "out_spec"])
    holder, key = random.choice([place for place in places if place[1] == wanted] or places)
    old, choice = holder[key], random.randrange(8)
    if choice == 0 and holder is not root:
        del holder[key]
    elif choice == 1:
        holder[key] = random.choice(_ODD_JSON)
    elif isinstance(old, str) and choice < 6 and key != "name":
        text = old.encode(errors="replace")
        if old.startswith("["):
            text = _json(text, random)
        elif key == "target":
            name, _, overload = random.choice(fuzz_seeds.schemas()).split(b"(")[0].partition(b".")
            text = b"torch.ops.%b.%b" % (name.replace(b"::", b"."), overload or b"default")
        else:
            text = random.choice([_expression, _token])(text, random, b"max(L['x'], Pow(s0, -1))")
        holder[key] = text.decode("latin-1")
    else:
        alike = [h[k] for h, k in donors if k == key and type(h[k]) is type(old)]
        holder[key] = random.choice(alike or _ODD_JSON)
    return json.dumps(root[0]).encode()


def _weight(name):
    if name.endswith(".json"):
        return 60 if "models/" in name else 6
    return 10 if name.endswith(".py") else 6 if name.endswith("data.pkl") else 1


def archive(content, random):
    """Change one member and zip again, since a wrong checksum would hide all else."""
    try:
        members = members_of(content)
        (name,) = random.choices(list(members), list(map(_weight, members)))
    except Exception:  # it never was a zip file, or an earlier mutation has broken it
        return damaged(content, random)
    data = members.pop(name)
    if random.randrange(25) == 0:
        other = name[0] + _token(name[1:].encode(), random, b"../").decode("latin-1")
        members |= random.choice([{}, {}, {other: data}])
    elif name.endswith(".py"):
        donors = random.choice([_donors(".py"), _donors(".py"), fuzz_seeds.sources()])
        members[name] = _code(data, random, random.choice(donors))
    elif name.endswith(".pkl"):
        members[name] = _pickle(data, random, random.choice(_donors(".pkl")))
    elif name.endswith(".json"):
        members[name] = _json(data, random)
    elif name.endswith("version"):
        members[name] = random.choice([b"%d\n" % random.randrange(12), *_ODD_EXPRESSIONS[:6]])
    else:
        members[name] = damaged(data, random)
    return zipped(members, random.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])).read()


checkpoint = exported = archive
