import ast
import re

from tests.support.environments import ROOT

# Each imports only from its own row and those above it, as docs/architecture.md has it.
LAYERS = [
    {"_native", "_version", "errors", "proto", "stats"},
    {"_util"},
    {"_formats"},
    {"_io"},
    {"_core"},
    {"_summaries"},
    {"idx", "recordio", "tfrecord"},
    {"logged", "_reading"},
    {"config", "meta", "_events", "writer", "sync_writer", "summary_writer"},
    {"metrics", "_metrics", "sweeps", "_commands"},
    {"integrations"},
    {"__init__", "__main__"},
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names}


def imports():
    """(the importing layer, the imported module), imports inside functions included."""
    for path in (ROOT / "asynclog").rglob("*.py"):
        layer = path.relative_to(ROOT).parts[1].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((layer, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"a relative import in {path}"
                yield from ((layer, f"{node.module}.{alias.name}") for alias in node.names)


def test_a_layer_imports_only_those_above_it():
    edges = {(layer, name.split(".")[1]) for layer, name in imports() if name[:9] == "asynclog."}
    assert ("_events", "_core") in edges
    assert {(a, b) for a, b in edges if a != b and RANK[a] < RANK[b]} == set()


def test_formats_and_summaries_start_no_thread_and_use_no_loop():
    for layer in ("_formats", "_summaries"):
        source = "".join(path.read_text() for path in (ROOT / "asynclog" / layer).rglob("*.py"))
        assert source and not re.search(r"asyncio|concurrent\.|Thread\(", source)
