"""What can be told of a function from its bytecode: live variables, enclosing loops, and where a statement begins."""

import dis
from functools import cached_property, lru_cache
from itertools import pairwise
from types import CodeType

_ENDS = "RETURN_", "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD"
_JUMPS = frozenset(dis.hasjrel)
_LOGS = frozenset({"debug", "info", "warning", "warn", "error"})


class Flow:
    """The control flow of one code object. Instructions go by their places in `instructions`."""

    def __init__(self, code: CodeType) -> None:
        listing = dis.Bytecode(code)
        self.code, self.instructions = code, list(listing)
        self._place = {instruction.offset: place for place, instruction in enumerate(self.instructions)}
        self._handlers = listing.exception_entries  # type: ignore[attr-defined]

    def place(self, offset: int) -> int:
        """The instruction that a frame's `f_lasti` is in. That may point into its cache."""
        while offset not in self._place:
            offset -= 1
        return self._place[offset]

    def _next(self, place: int) -> list[tuple[int, bool]]:
        """The instructions that can follow, each with whether a jump leads there."""
        this = self.instructions[place]
        falls = place + 1 < len(self.instructions) and (
            not this.opname.startswith(_ENDS) or this.opname == "RETURN_GENERATOR"
        )
        return [(place + 1, False)] * falls + ([(self._place[this.argval], True)] if this.opcode in _JUMPS else [])

    @cached_property
    def _depths(self) -> dict[int, int]:
        """The height of the value stack before each instruction, outside exception handlers."""
        depths, pending = {0: 0}, [0]
        while pending:
            this = self.instructions[place := pending.pop()]
            for after, jump in self._next(place):
                if after not in depths:
                    resumes = this.opname == "RETURN_GENERATOR"
                    depths[after] = depths[place] + (resumes or dis.stack_effect(this.opcode, this.arg, jump=jump))
                    pending.append(after)
        return depths

    @cached_property
    def _live(self) -> list[frozenset[str]]:
        """The local variables that may be read from each instruction on, before they are assigned."""
        live = [frozenset[str]()] * len(self.instructions)
        changed = True
        while changed:
            changed = False
            for place, this in reversed(list(enumerate(self.instructions))):
                names = frozenset[str]().union(*(live[after] for after, _ in self._next(place)))
                for reads, name in reversed(_accesses(this)):
                    names = names | {name} if reads else names - {name}
                caught = (entry.target for entry in self._handlers if entry.start <= this.offset < entry.end)
                names = names.union(*(live[self._place[target]] for target in caught))
                changed, live[place] = changed or names != live[place], names
        return live

    def loops(self, place: int) -> frozenset[int]:
        """The offsets of the `for` loops that an instruction is in. Each keeps an iterator that cannot be seen."""
        offset = self.instructions[place].offset
        return frozenset(i.offset for i in self.instructions if i.opname == "FOR_ITER" and i.offset < offset < i.argval)

    def statement(self, place: int) -> int:
        """The last instruction up to this one before which the stack holds nothing but iterators."""
        while place and self._depths.get(place) != self._iterators(place):
            place -= 1
        return place

    def _iterators(self, place: int) -> int | None:
        """The height of the stack at the head of the innermost `for`. Each takes two entries."""
        return self._depths.get(self._place[max(loops)]) if (loops := self.loops(place)) else 0

    def live(self, place: int) -> list[str]:
        """The variables on which the rest of the call can depend, from the start of an instruction's statement."""
        code = self.code
        if not {"locals", "vars", "eval"}.isdisjoint(code.co_names):
            return sorted({*code.co_varnames, *code.co_cellvars, *code.co_freevars})
        return sorted({*code.co_cellvars, *code.co_freevars}.union(*self._live[self.statement(place) : place + 1]))

    def only_logs(self, place: int) -> bool:
        """Whether an instruction's statement is a call of `print`, or of a logger, and calls nothing else."""
        first = self.statement(place)
        last = next((p for p in range(place + 1, len(self.instructions)) if self.statement(p) == p), first)
        body = self.instructions[first:last]
        names = [i.argval for i in body if i.opname.startswith("LOAD_") and i.opname != "LOAD_CONST"]
        calls = sum(i.opname.startswith("CALL") for i in body)
        logs = names[:1] == ["print"] or not _LOGS.isdisjoint(names[1:3])
        return logs and calls == 1 and body[-1].opname == "POP_TOP" and not any(i.opcode in _JUMPS for i in body)

    @cached_property
    def catches(self) -> bool:
        """Whether it has `try` or `with`."""
        return any(instruction.opname == "PUSH_EXC_INFO" for instruction in self.instructions)

    def calls_again(self, name: str) -> bool:
        """Whether it has several calls of a method of this name, or one in a loop."""
        calls = [this.offset for this in self.instructions if this.argval == name]
        jumps = [this for this in self.instructions if "JUMP_BACKWARD" in this.opname]
        return len(calls) > 1 or any(jump.argval <= at < jump.offset for at in calls for jump in jumps)

    def discards(self, place: int) -> bool:
        """Whether what an instruction gives is dropped."""
        return self.instructions[place + 1].opname == "POP_TOP"

    @cached_property
    def asks_identity(self) -> bool:
        """Whether it has `is True` or `is False`, to which no stand-in can answer."""
        return any(after.opname == "IS_OP" and type(this.argval) is bool for this, after in pairwise(self.instructions))

    @cached_property
    def reflection(self) -> set[str] | None:
        """The attributes that it looks for with `"name" in x.__dict__`, or None if it can see any without asking."""
        names, listing = set[str](), self.instructions
        for place, this in enumerate(listing):
            if this.opname == "LOAD_ATTR" and this.argval in ("__dict__", "getmembers"):
                if listing[place + 1].opname != "CONTAINS_OP" or listing[place - 2].opname != "LOAD_CONST":
                    return None
                names.add(listing[place - 2].argval)
        return names if {"vars", "dir", "pickle", "getmembers"}.isdisjoint(self.globals) else None

    @cached_property
    def imports(self) -> list[str]:
        """The modules that it imports as it runs."""
        return [instruction.argval for instruction in self.instructions if instruction.opname == "IMPORT_NAME"]

    @cached_property
    def globals(self) -> list[str]:
        """The global names that it reads or assigns."""
        return [i.argval for i in self.instructions if i.opname.endswith(("_GLOBAL", "LOAD_NAME"))]


def _accesses(instruction: dis.Instruction) -> list[tuple[bool, str]]:
    """Whether it reads or assigns each local variable, in order. One instruction can do both."""
    if "_FAST" not in instruction.opname:
        return []
    names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
    verbs = [word for word in instruction.opname.split("_") if word in ("LOAD", "STORE", "DELETE")]
    return [(verb == "LOAD", name) for verb, name in zip(verbs, names, strict=True)]


flow_of = lru_cache(4096)(Flow)
