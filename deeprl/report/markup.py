"""Tables for a document. The first row is the header, and the text in a cell stays text."""

import re
from collections.abc import Sequence

Table = Sequence[Sequence[object]]
LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
LATEX |= {c: f"\\{c}" for c in "&%$#_{}"} | {c: f"${c}$" for c in "<>|"} | {"[": "{[}", "]": "{]}"}


def markdown(table: Table) -> str:
    header, *rows = ([re.sub(r"[\\|*`<$]|(?<=\])\(", r"\\\g<0>", str(x)) for x in row] for row in table)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def latex(table: Table) -> str:
    """It needs the `booktabs` package."""

    def cell(text: object) -> str:
        return re.sub(r"(?<![\w.])-(?=\d)", "$-$", str(text).translate(str.maketrans(LATEX)))

    header, *rows = (" & ".join(map(cell, row)) + r" \\" for row in table)
    begin = rf"\begin{{tabular}}{{{'l' * len(table[0])}}}"
    return "\n".join([begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"])
