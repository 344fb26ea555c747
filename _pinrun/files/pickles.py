"""Reading a pickle as data. Nothing that it names is imported, and nothing is called.

`pickle.Unpickler` can be restricted, but it still calls and mutates what it is allowed to find,
and sizes its memory by numbers in the file.
"""

import pickletools
from collections.abc import Callable, Mapping
from typing import TypeAlias, TypeVar

import attrs

_T = TypeVar("_T")

Builder: TypeAlias = Callable[..., object]

_LITERALS = frozenset({
    "INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT",
    "STRING", "BINSTRING", "SHORT_BINSTRING", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8",
    "UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BYTEARRAY8",
})  # fmt: skip
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


@attrs.frozen(repr=False)
class Skipped:
    """Stands for a class or function that a pickle names, and for whatever that would have made."""

    name: str

    def __repr__(self) -> str:
        return f"<{self.name}>"


def read_pickle(
    data: bytes, builders: Mapping[str, Builder], persistent: Callable[[object], object]
) -> object:
    """Plain values, with `Skipped` for all else. A malformed pickle is a `ValueError`.

    Args:
        data: A pickle of any protocol.
        builders: Functions of ours that stand in for those of these dotted names.
        persistent: What to put in the place of a reference to data outside the pickle.
    """
    machine = _Machine({"collections.OrderedDict": _ordered_dict, **builders}, persistent)
    try:
        for opcode, argument, _ in pickletools.genops(data):
            machine.step(opcode.name, argument)
        return machine.stack.pop()
    except (LookupError, TypeError) as error:
        raise ValueError(f"its pickle is malformed ({error})") from None


@attrs.define
class _Machine:
    builders: Mapping[str, Builder]
    persistent: Callable[[object], object]
    stack: list[object] = attrs.Factory(list)
    marks: list[int] = attrs.Factory(list)
    memo: dict[object, object] = attrs.Factory(dict)

    def step(self, opcode: str, argument: object) -> None:
        push = self.stack.append
        match opcode:
            case _ if opcode in _LITERALS:
                push(argument)
            case _ if opcode in _CONSTANTS:
                push(_CONSTANTS[opcode])
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                self.marks.append(len(self.stack))
            case "POP" | "BUILD":  # an object's attributes are not needed
                self.stack.pop()
            case "POP_MARK" | "ADDITEMS":
                self._marked()
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self.memo[len(self.memo) if argument is None else argument] = self.stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                push(self.memo[argument])
            case "TUPLE":
                push(tuple(self._marked()))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                push(tuple(self._last(int(opcode[-1]))))
            case "EMPTY_LIST" | "LIST":
                push(self._marked() if opcode == "LIST" else [])
            case "APPEND" | "APPENDS":
                items = self._marked() if opcode == "APPENDS" else self._last(1)
                self._top(list[object]()).extend(items)
            case "EMPTY_DICT" | "DICT":
                push(_pairs(self._marked() if opcode == "DICT" else []))
            case "SETITEM" | "SETITEMS":
                items = self._marked() if opcode == "SETITEMS" else self._last(2)
                self._top(dict[object, object]()).update(_pairs(items))
            case "EMPTY_SET":
                push(Skipped("builtins.set"))
            case "FROZENSET":
                self._marked()
                push(Skipped("builtins.frozenset"))
            case "GLOBAL":
                push(Skipped(str(argument).replace(" ", ".")))
            case "STACK_GLOBAL":
                push(Skipped(".".join(_typed(part, str) for part in self._last(2))))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                maker, arguments, *_ = self._last(3 if opcode == "NEWOBJ_EX" else 2)
                push(self._make(maker, _typed(arguments, tuple)))
            case "BINPERSID":
                push(self.persistent(self.stack.pop()))
            case _:
                raise ValueError(f"its pickle uses the unsupported opcode {opcode}")

    def _make(self, maker: object, arguments: tuple[object, ...]) -> object:
        builder = self.builders.get(_typed(maker, Skipped).name)
        return builder(*arguments) if builder else maker

    def _last(self, count: int) -> list[object]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _marked(self) -> list[object]:
        return self._last(len(self.stack) - self.marks.pop())

    def _top(self, spare: _T) -> _T:
        """The container being filled. What goes into a skipped one goes into `spare`."""
        top = self.stack[-1]
        return spare if isinstance(top, Skipped) else _typed(top, type(spare))


def _typed(value: object, kind: type[_T]) -> _T:
    if not isinstance(value, kind):
        raise TypeError(f"{type(value).__name__} in the place of {kind.__name__}")
    return value


def _pairs(items: list[object]) -> dict[object, object]:
    """Entries with other keys are dropped: hashing nested tuples can take without end."""
    pairs = zip(items[::2], items[1::2], strict=True)
    return {key: value for key, value in pairs if isinstance(key, str | int | float | None)}


def _ordered_dict() -> dict[object, object]:
    return {}
