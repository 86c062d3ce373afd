import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_page_lists_exactly_the_codes_that_the_source_raises():
    sources = [file for folder in ("lib", "services", "operator") for file in (ROOT / folder).rglob("*.py")]
    calls = [node for file in sources for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Call)]
    problems = [call.args for call in calls if getattr(call.func, "id", "") == "Problem" and len(call.args) >= 3]
    raised = {args[1].value for args in problems if isinstance(args[1], ast.Constant)}
    assert set(re.findall(r"^\| `([a-z-]+)` \| \d", (ROOT / "docs/problems.md").read_text(), re.MULTILINE)) == raised
