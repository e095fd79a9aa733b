"""Writes shunt.h as Rust: its declarations, and a Python form of each function whose parameters have one.

In that form a handle is a Handle, options are a dict, an array is a list, and a callback is a callable. User data,
counts and buffers are left out, outputs are returned, and a status is raised.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

SCALARS = {"int": "c_int", "char": "c_char", "void": "c_void", "size_t": "usize", "double": "f64", "bool": "bool"}
SCALARS |= {"int32_t": "i32", "int64_t": "i64", "uint8_t": "u8", "uint16_t": "u16"}
SCALARS |= {"uint32_t": "u32", "uint64_t": "u64"}
NOT_FOR_PYTHON = re.compile(r".*_(retain|release|detach)|shunt_(demand_run|thread_on_wait|agent_on|type_register.*)")
# These block only through the wait hook, and run no handlers.
KEEPS_GIL = re.compile(r"shunt_(message|state|await|task|timer|type|mchain)_")
USER, PAYLOAD, TEXT = "*mut c_void", "*const c_void", "*const c_char"


class Member(NamedTuple):
    """A parameter or a field, with its Rust type."""

    name: str
    type: str


class Signature(NamedTuple):
    parameters: list[Member]
    result: str

    def __str__(self) -> str:
        parameters = ", ".join(f"r#{name}: {kind}" for name, kind in self.parameters)
        return f"({parameters})" + ("" if self.result == "c_void" else f" -> {self.result}")


def rust_type(c_type: str) -> str:
    base, *pointers = c_type.replace("struct ", "").split("*")
    name = base.replace("const", "", 1).strip() if base.startswith("const ") else base.strip()
    kind, is_const = SCALARS.get(name, name), base.startswith("const ")
    for qualifier in pointers:
        kind, is_const = f"*{'const' if is_const else 'mut'} {kind}", "const" in qualifier
    return kind


def members(text: str, separator: str) -> list[Member]:
    found = [re.fullmatch(r"(.*[ *])(\w+)(?:\[(\d+)\])?", part.strip()) for part in text.split(separator)]
    return [Member(m[2], f"[{rust_type(m[1])}; {m[3]}]" if m[3] else rust_type(m[1])) for m in found if m]


def pointee(kind: str) -> str:
    return kind.split(" ", 1)[1] if kind.startswith("*") else ""


class Header:
    def __init__(self, text: str) -> None:
        text = re.sub(r"/\*.*?\*/|//[^\n]*", "", text, flags=re.DOTALL)
        self.constants = dict(re.findall(r"#define (SHUNT_\w+) (\d+)", text))
        text = " ".join(re.sub(r'#.*|extern "C" \{', "", text).split())
        pointer = r"(\w+) \(\*(\w+)\)\(([^)]*)\)"
        self.callbacks = {
            name if name.startswith("shunt_") else f"shunt_{name}_fn": Signature(members(inside, ","), rust_type(kind))
            for kind, name, inside in re.findall(pointer, text)
        }
        text = re.sub(pointer, r"shunt_\2_fn \2", re.sub(f"typedef {pointer};", "", text))
        self.handles = re.findall(r"typedef struct (\w+) \1;", text)
        self.aliases = {name: rust_type(kind) for kind, name in re.findall(r"typedef (\w+) (\w+);", text)}
        self.structs = {name: members(body, ";") for name, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", text)}
        self.functions = {
            name: Signature(members(inside, ","), rust_type(result.strip()))
            for result, name, inside in re.findall(r"([\w *]+?)\b(shunt_\w+)\(([^)]*)\);", text)
        }
        self.options = [
            name for name, fields in self.structs.items() if {"struct_size", "user"} & {field.name for field in fields}
        ]
        self.trampolines: dict[str, str] = {}

    def is_number(self, kind: str) -> bool:
        return kind in self.aliases or (kind in SCALARS.values() and kind not in ("c_char", "c_void"))

    def is_value(self, kind: str) -> bool:
        """Whether it is converted on its own."""
        return self.is_number(kind) or kind == TEXT or pointee(kind) in [*self.handles, *self.structs]

    def is_array(self, kind: str) -> bool:
        return kind.startswith("*const") and not self.is_value(kind) and self.is_value(pointee(kind))

    def is_output(self, kind: str) -> bool:
        return kind.startswith("*mut") and (self.is_value(pointee(kind)) or pointee(kind) in self.structs)

    def trampoline(self, member: Member) -> str:
        """A C function that calls the entry of its user data that is named like the member."""
        name, signature = f"{member.name}_{member.type}", self.callbacks[member.type]
        has_message = any("shunt_message" in kind for _, kind in signature.parameters)
        arguments, outcome = [], "Ok(())"
        for parameter, kind in signature.parameters[1:]:
            if self.is_output(kind):
                outcome = f"r#{parameter}.write(Outcome::of(&_result)?); Ok(())"
            elif "c_void" in kind and has_message:
                continue
            elif self.is_array(kind):
                arguments.append(f"loans.show_all(r#{parameter}, r#count)?")
            elif self.is_value(kind) or kind == PAYLOAD:
                arguments.append(f"r#{parameter}.show(loans)?")
            else:
                raise NotImplementedError
        # A refusal behind a forwarding callback is a dead letter, and no failure.
        passes = "SHUNT_FULL" if member.type == "shunt_forward_fn" else "SHUNT_CLOSED"
        self.trampolines[name] = (
            f'unsafe extern "C" fn {name}{signature} {{ call_back(user, {passes} as i32, |loans, user| {{'
            f' let arguments = [{", ".join(arguments)}]; let name = pyo3::intern!(user.py(), "{member.name}");'
            f" let _result = invoke(user, name, &arguments)?; {outcome} }}) }}"
        )
        return name

    def conversions(self, group: list[Member], source: str, is_struct: bool) -> Iterator[str]:
        """Statements that give each member a variable. `source` makes the expression for its Python value."""
        late = []
        for before, member in zip([Member("", ""), *group], group, strict=False):
            (name, kind), value = member, source.format(member.name)
            let = f"let mut r#{name}: {kind} ="
            if name == "struct_size":
                yield f"{let} size_of::<Self>();"
            elif name.endswith("count") and self.is_array(before.type):
                yield f"{let} length;"
            elif kind == USER and name == "user":
                late.append(f"{let} scope.user();")
            elif kind == "shunt_destroy_fn":
                late.append(f"{let} scope.destructor({value if is_struct else 'None'})?;")
            elif kind in self.callbacks:
                yield f"let given_{name} = {value};"
                is_set = f'scope.add_callback("{name}", given_{name})?'
                late.insert(0, f"{let} if {is_set} {{ Some({self.trampoline(member)}) }} else {{ None }};")
            elif self.is_output(kind):
                yield f"let mut out_{name}: {pointee(kind)} = zeroed(); {let} &raw mut out_{name};"
            elif self.is_array(kind):
                yield f"let (r#{name}, length) = scope.array::<{pointee(kind)}>({value})?;"
            elif self.is_value(kind) and (pointee(kind) not in self.structs or pointee(kind) in self.options):
                yield f"let given = {value}; {let} scope.convert(given)?;"
            else:
                raise NotImplementedError
        # A function's callbacks share the user data of its struct, if that has any.
        inner = [field for _, kind in group for field in self.structs.get(pointee(kind), [])]
        if late and (is_struct or all(field.name != "destroy" for field in inner)):
            yield "scope.new_user();"
        yield from late

    def python_form(self, name: str, signature: Signature) -> str:
        has_buffer = [each.name for each in signature.parameters[-2:]] == ["buf", "cap"]
        parameters = signature.parameters[: -2 if has_buffer else None]
        body = " ".join(self.conversions(parameters, "arguments.next()", is_struct=False))
        call = f"{name}({', '.join(f'r#{each.name}' for each in signature.parameters)})"
        keeps_gil = str(bool(KEEPS_GIL.match(name)) or signature.result not in ("shunt_status", "c_void")).lower()
        outputs = [f"out_{each.name}.adopt(py)?" for each in parameters if self.is_output(each.type)]
        if has_buffer:
            body += f" let text = read_text(|buf, cap| {call}); text.into_bound_py_any(py)"
        else:
            body += f" scope.hand_over(); let result = call(py, {keeps_gil}, || {call});"
            if signature.result == "shunt_status":
                body += f" conclude(py, result, {f'Some({outputs[0]})' if outputs else 'None'})"
            elif signature.result == "c_void":
                body += " result.map(|()| py.None().into_bound(py))"
            elif self.is_value(signature.result) and not outputs:
                body += " result?.show(&mut Loans::new(py))"
            else:
                raise NotImplementedError
        return f'("{name}", |scope, arguments| {{ let py = scope.py; let mut arguments = arguments.iter(); {body} }}),'

    def struct_forms(self, name: str, fields: list[Member]) -> Iterator[str]:
        if name in self.options:
            body = " ".join(self.conversions(fields, 'given_fields.get_item("{}")?', is_struct=True))
            built = f"Ok(Self {{ {', '.join(f'r#{field.name}' for field in fields)} }})"
            yield f"impl Options for {name} {{ unsafe fn read<'py>(scope: &mut Scope<'py>,"
            yield f" given_fields: &Bound<'py, PyDict>) -> PyResult<Self> {{ {body} {built} }} }}"
            yield f"options!({name});"
            return
        # A pointer in a payload may dangle.
        shown = [field for field, kind in fields if not (f"{name}_type" in self.functions and pointee(kind))]
        entries = " ".join(f'fields.set_item("{field}", self.r#{field}.show(loans)?)?;' for field in shown)
        yield f"impl Record for {name} {{ unsafe fn fields<'py>(&self, loans: &mut Loans<'py>)"
        yield f" -> PyResult<Bound<'py, PyDict>> {{ let fields = PyDict::new(loans.py); {entries} Ok(fields) }} }}"
        yield f"record!({name});"

    def declarations(self) -> Iterator[str]:
        yield from (f"pub const {name}: u64 = {value};" for name, value in self.constants.items())
        yield from (f"pub type {name} = {kind};" for name, kind in self.aliases.items())
        yield from (f'pub type {name} = Option<unsafe extern "C" fn{kind}>;' for name, kind in self.callbacks.items())
        yield from (f"#[repr(C)] pub struct {name}([u8; 0]);" for name in self.handles)
        for name, fields in self.structs.items():
            inside = ", ".join(f"pub r#{field}: {kind}" for field, kind in fields)
            yield f"#[repr(C)] #[derive(Clone, Copy)] pub struct {name} {{ {inside} }}"
        yield from (f'unsafe extern "C" {{ pub fn {name}{kind}; }}' for name, kind in self.functions.items())

    def python_forms(self) -> Iterator[str]:
        def first_of(*names: str) -> str:
            return next((f"Some(|raw| {{ {name}(raw.cast()); }})" for name in names if name in self.functions), "None")

        for name in self.handles:
            # The garbage collector must neither cancel a timer nor wait for an environment.
            yield f"handle!({name}, {first_of(f'{name}_retain')}, {first_of(f'{name}_detach', f'{name}_release')});"
        for name, fields in self.structs.items():
            yield from self.struct_forms(name, fields)
        yield "pub static FUNCTIONS: &[(&str, PythonForm)] = unsafe { &["
        for name, signature in self.functions.items():
            try:
                if not NOT_FOR_PYTHON.fullmatch(name):
                    yield self.python_form(name, signature)
            except NotImplementedError:
                yield f"// {name} takes raw memory."
        yield "] };"
        yield from self.trampolines.values()
        constants = "".join(f'("{name}", {name}),' for name in self.constants)
        yield f"pub static CONSTANTS: &[(&str, u64)] = &[{constants}];"
        payloads = [name for name in self.structs if f"{name}_type" in self.functions]
        readers = "".join(f'("{name}", read_record::<{name}>),' for name in payloads)
        yield f"pub static PAYLOADS: &[(&str, RecordReader)] = &[{readers}];"


if __name__ == "__main__":
    header = Header(Path(sys.argv[1]).read_text(encoding="utf-8"))
    Path(sys.argv[2]).write_text("\n".join([*header.declarations(), *header.python_forms()]), encoding="utf-8")
