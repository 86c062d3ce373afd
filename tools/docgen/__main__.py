"""`make docs`: writes every generated file, and names those that changed."""

from tools import ROOT
from tools.docgen.generated import generated_files

for path, text in generated_files().items():
    if not path.exists() or path.read_text(encoding="utf-8") != text:
        path.write_text(text, encoding="utf-8")
        print(path.relative_to(ROOT))
