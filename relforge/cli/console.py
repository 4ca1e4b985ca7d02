"""Where the command line writes: results to stdout, progress to stderr, and users' text never as markup."""

import re

from rich.console import Console

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def plain(text: object) -> str:
    """Text without the control characters through which a cell or a name could drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", str(text))
