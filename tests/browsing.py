"""Reading our pages in Chromium, on screen and on paper."""

import io
import unicodedata

from pypdf import PdfReader

ATTACK = "<MID> <script>window.attacked = 1</script> <img src=x> a|b"


def visit(browser, path, *, javascript=True, width=390, scheme="light"):
    """Opens a page, and checks what must be true of every page."""
    path = path.absolute()
    page = browser.new_page(
        java_script_enabled=javascript,
        viewport={"width": width, "height": 900},
        color_scheme=scheme,
    )
    complaints, requests = [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
    assert complaints == []
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(
        "[...document.querySelectorAll('main img')].every(i => i.naturalWidth && i.alt)"
    )
    assert page.evaluate("window.attacked") is None
    assert (
        page.evaluate(
            """[...document.querySelectorAll('a[href^="#"]')]
           .filter(a => !document.getElementById(decodeURIComponent(a.hash.slice(1))))
           .map(a => a.hash)"""
        )
        == []
    )
    return page


def squeezed(text):
    """Without the spaces, line breaks and ligatures that printing moves about."""
    return "".join(unicodedata.normalize("NFKC", text).split())


def sheets(browser, path):
    """The page as a PDF, with nothing opened by hand."""
    page = browser.new_page(java_script_enabled=False)
    page.goto(path.absolute().as_uri())
    return PdfReader(io.BytesIO(page.pdf(format="A4", prefer_css_page_size=True))).pages


def printed(browser, path):
    return squeezed("".join(sheet.extract_text() for sheet in sheets(browser, path)))


def smallest_print(browser, path):
    """In points."""
    sizes = []

    def note(text, page_matrix, text_matrix, font, size):
        if text.strip() and text_matrix[0]:
            sizes.append(abs(size * page_matrix[0] * text_matrix[0]))

    for sheet in sheets(browser, path):
        sheet.extract_text(visitor_text=note)
    return min(sizes)
