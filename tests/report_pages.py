"""Reading a report back."""

import base64
import re
from html import unescape
from unittest import mock

from contirt.output.report import page as page_module

CODE = re.compile(
    r"\w*[a-z]_\w+|\w+\(\)|\w=\S|\bct\.\w+|Python|Warning|\b(?:theta|nan|inf|None|True|False|chi2|pvalue)\b"
)


def written(fit, folder, **options):
    fit.report(folder / "report.html", **options)
    return (folder / "report.html").read_text(encoding="utf-8")


def undrawn(fit, folder, **options):
    """The page without its pictures, which take most of the time."""
    with mock.patch.object(page_module, "image_address", lambda picture: ""):
        return written(fit, folder, **options)


def pictures(page):
    return [base64.b64decode(data).decode() for data in re.findall(r"svg\+xml;base64,([^\"]+)", page)]


def prose(page):
    text = unescape(re.sub(r"<[^>]+>", " ", page.partition("<body>")[2] or page))
    return " ".join(text.replace("−", "-").split())


def findings(page):
    return prose(page[page.index('<h2 id="findings">') : page.index("<nav>")])
