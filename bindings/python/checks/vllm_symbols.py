"""Holds the vLLM preset against the source in a vLLM wheel, which is read and not run.

Each symbol must exist, with the parameters that its handler reads by name. Each attribute in `vllm_types.py` must be
defined by the real class, and a handler's types must be those that vLLM declares for the object, the parameter or the
result. Get the wheel with `pip download --no-deps vllm`.
"""

import argparse
import ast
import re
from collections.abc import Iterator
from pathlib import Path
from zipfile import ZipFile

import yaml

PRESETS = Path(__file__).parents[1] / "python/tickline/hooks/presets"
Definition = ast.FunctionDef | ast.AsyncFunctionDef
Finding = tuple[str, bool]


def child(parent: ast.Module | ast.ClassDef | None, name: str) -> ast.stmt | None:
    """The last of that name, which comes after any overloads."""
    return next((it for it in reversed(parent.body if parent else []) if getattr(it, "name", None) == name), None)


def find_class(wheel: ZipFile, module: str, name: str) -> ast.ClassDef | None:
    stem = module.replace(".", "/")
    for path in {f"{stem}.py", f"{stem}/__init__.py"}.intersection(wheel.namelist()):
        if isinstance(found := child(ast.parse(wheel.read(path)), name), ast.ClassDef):
            return found
    return None


def members(owner: ast.ClassDef | None) -> set[str]:
    """Its methods, its fields, and what it assigns to `self`."""
    if owner is None:
        return set()
    names = {it.name for it in owner.body if isinstance(it, Definition)}
    names |= {ast.unparse(it.target) for it in owner.body if isinstance(it, ast.AnnAssign)}
    stores = (it for it in ast.walk(owner) if isinstance(it, ast.Attribute) and isinstance(it.ctx, ast.Store))
    return names | {it.attr for it in stores if ast.unparse(it.value) == "self"}


def declared_types(owner: ast.ClassDef, method: Definition) -> dict[str, str]:
    """By the expression with which a handler reads each."""
    parameters = (*method.args.posonlyargs, *method.args.args, *method.args.kwonlyargs)
    annotations = {f"call.arguments[{it.arg!r}]": it.annotation for it in parameters}
    annotations["call.return_value"] = method.returns
    return {key: ast.unparse(it).strip("'") if it else "" for key, it in annotations.items()} | {
        "call.this": owner.name
    }


def check_hooks(wheel: ZipFile) -> Iterator[Finding]:
    handlers = ast.parse((PRESETS / "vllm.py").read_bytes())
    for entry in yaml.safe_load((PRESETS / "vllm.yaml").read_bytes()):
        symbol = entry["symbol"]
        module, class_name, method_name = re.split(r":|\.(?=\w+$)", symbol)
        owner = find_class(wheel, module, class_name)
        method = child(owner, method_name)
        yield symbol, isinstance(method, Definition)
        if not (owner and isinstance(method, Definition) and "handler" in entry):
            continue
        handler = child(handlers, entry["handler"].partition(":")[2])
        yield entry["handler"], handler is not None
        declared = declared_types(owner, method)
        for node in ast.walk(handler) if handler else ():
            if isinstance(node, ast.Subscript) and ast.unparse(node.value) == "call.arguments":
                yield f"{symbol}: the parameter {ast.unparse(node.slice)}", ast.unparse(node) in declared
            elif isinstance(node, ast.AnnAssign) and node.value and (read := ast.unparse(node.value)) in declared:
                expected = ast.unparse(node.annotation).replace("vllm.", "")
                yield f"{symbol}: {read} as {expected}", declared[read] == expected


def check_attributes(wheel: ZipFile) -> Iterator[Finding]:
    for protocol in ast.parse((PRESETS / "vllm_types.py").read_bytes()).body:
        if isinstance(protocol, ast.ClassDef):
            module = str(ast.get_docstring(protocol))
            real = members(find_class(wheel, module, protocol.name))
            yield from ((f"{module}:{protocol.name}.{name}", name in real) for name in sorted(members(protocol)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    with ZipFile(parser.parse_args().wheel) as wheel:
        hooks, attributes = dict(check_hooks(wheel)), dict(check_attributes(wheel))
    if missing := [what for what, is_there in (hooks | attributes).items() if not is_there]:
        raise SystemExit("\n".join(f"missing: {what}" for what in missing))
    print(f"found {len(hooks)} symbols, handlers, parameters and types, and {len(attributes)} attributes")


if __name__ == "__main__":
    main()
