"""Every page of the built book, in Chromium. Run by `make site-test`."""

import re
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urldefrag

import nbformat
import pytest
import yaml
from gestures import swipe
from playwright.sync_api import expect

ROOT = Path(__file__).parents[2]
SITE = ROOT / "_build" / "html"
TOC = yaml.safe_load((ROOT / "_toc.yml").read_bytes())
PAGES = [TOC["root"], *re.findall(r"file: (\S+)", (ROOT / "_toc.yml").read_text())]
API = [name for name in PAGES if name.startswith("book/api/")]
SOURCES = list(ROOT.glob("uom_lib/**/*.py"))
PHONE = {"width": 390, "has_touch": True, "is_mobile": True}
WIDTHS = {"desktop": 1280, "phone": 360}


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


@pytest.fixture(scope="session")
def address():
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=SITE)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture
def visit(browser, address):
    """Opens a page; any console error or request to another host fails the test."""
    faults, contexts = [], []

    def refuse(route):
        faults.append(f"request to {route.request.url}")
        route.abort()

    def visit(name, width=1280, **options):
        contexts.append(browser.new_context(viewport={"width": width, "height": 800}, **options))
        contexts[-1].route(lambda url: not url.startswith(address), refuse)
        page = contexts[-1].new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.goto(address + name)
        page.evaluate("window.MathJax?.startup?.promise")
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not faults


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("name", PAGES)
def test_page_renders(visit, name, width):
    page = visit(f"{name}.html", WIDTHS[width])
    assert page.locator("article .math:not(:has(mjx-container)), mjx-merror").count() == 0
    assert page.locator("mjx-mtext[style*='color: red']").count() == 0  # an unknown command
    for frame in page.frames:
        assert frame.evaluate("document.documentElement.scrollWidth <= innerWidth")
    prose = " ".join(page.locator("article section > p:not(:has(code))").all_inner_texts())
    assert not [mark for mark in ("$", ":::", "{glue", "{cite", "`", "†", "](") if mark in prose]
    assert width == "phone" or page.locator("p > .scroll-sign").count() == 0
    images = "[...document.querySelectorAll('article img')]"
    assert page.evaluate(f"{images}.every(i => i.naturalWidth && i.alt && !i.alt.endsWith('png'))")


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(visit, address, name):
    page = visit(f"{name}.html")
    for link in set(page.eval_on_selector_all("a[href]", "links => links.map(a => a.href)")):
        assert "executablebooks" not in link and "example.com" not in link
        if link.startswith(address):
            file, anchor = urldefrag(unquote(link.removeprefix(address)))
            content = (SITE / file).read_bytes()
            assert not anchor or f'id="{anchor}"'.encode() in content, link
    if name.startswith("notebooks/"):
        assert page.locator(f"a[href$='_sources/{name}.ipynb']").count() == 1
        nbformat.validate(nbformat.read(SITE / "_sources" / f"{name}.ipynb", 4))


@pytest.mark.parametrize("name", PAGES)
def test_a_numbered_link_lands_on_its_number(visit, address, name):
    links = visit(f"{name}.html").eval_on_selector_all(
        "article a[href*='#']", "links => links.map(a => [a.href, a.textContent])"
    )
    for link, words in links:
        if re.search(r"#(thm|prop|lem|alg|def|ex|eq)-", link) and re.search(r"\d\)?$", words):
            file, anchor = urldefrag(link.removeprefix(address))
            target = (SITE / file).read_text(encoding="utf-8").split(f'id="{anchor}"')[1]
            assert re.sub("<.*?>", "", target).lstrip(">\n").startswith(words), link


@pytest.mark.parametrize("name", PAGES)
def test_no_equation_is_cut_at_the_top(visit, name):
    overhang = """boxes => boxes.map(box => box.getBoundingClientRect().top - Math.min(
        ...[...box.querySelectorAll('mjx-c')].map(mark => mark.getBoundingClientRect().top)))"""
    page = visit(f"{name}.html")
    assert max([*page.eval_on_selector_all("div.math mjx-container:visible", overhang), -1]) <= -1


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize(
    ("query", "wanted"),
    [
        ("Figure 1c", "report"),
        ("terminated", "logs"),
        ("successor", "16-successor-features"),
        ("read_transitions", "#uom_lib.read_transitions"),
        ("TD solution", "03-linear-features"),
    ],
)
def test_search_ranks_the_page_high_and_shows_no_latex(visit, width, query, wanted):
    page = visit(f"search.html?q={query}", WIDTHS[width])
    expect(page.locator(f"#search-results li:nth-child(-n+3) a[href*='{wanted}']")).to_have_count(1)
    assert not re.search(r"\\[a-z(\[]", page.locator("#search-results").inner_text())


def test_a_search_stays_text(visit):
    page = visit("search.html?q=<img src=x>(*")
    expect(page.locator("#search-results")).to_contain_text("match")
    assert page.locator("#search-results img").count() == 0


@pytest.mark.parametrize("name", API)
def test_copied_examples_run(visit, name, tmp_path):
    page = visit(f"{name}.html", permissions=["clipboard-read", "clipboard-write"])
    examples = []
    for button in page.locator("button.copybtn").all():
        button.dispatch_event("click")
        examples.append(page.evaluate("navigator.clipboard.readText()"))
    assert len(set(examples)) >= page.locator("section > dl.function").count() / 2
    script = f"import matplotlib; matplotlib.use('Agg')\nfor code in {examples}: exec(code, {{}})"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert examples and done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize("name", API)
def test_entries_give_their_return_types_and_link_our_own(visit, name):
    page = visit(f"{name}.html")
    assert page.locator("dl:is(.function, .method) > dt:not(:has(.sig-return))").count() == 0
    ours = re.findall(r"^class (\w+)", "".join(map(Path.read_text, SOURCES)), re.MULTILINE)
    unlinked = page.locator(".sig-return-typehint > span.pre").all_inner_texts()
    assert not set(unlinked) & set(ours)
    assert page.evaluate("document.body.scrollHeight") < 15_000


def drag(page, target, dx, dy):
    """Drag a finger from the middle of what shows of the target."""
    target.evaluate("box => box.scrollIntoView({block: 'center', behavior: 'instant'})")
    box, before = target.bounding_box(), page.evaluate("scrollY")
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    swipe(page, [(x + dx * step / 10, y + dy * step / 10) for step in range(11)])
    page.wait_for_timeout(1000)  # until the fling ends
    return page.evaluate("scrollY") - before


@pytest.mark.parametrize("name", PAGES)
def test_on_a_phone_labels_are_legible_and_what_is_cut_off_says_so(visit, name):
    page = visit(f"{name}.html", **PHONE)
    scales = "all => all.map(i => i.getBoundingClientRect().width / parseFloat(i.style.width))"
    assert all(0.65 < s <= 1 for s in page.eval_on_selector_all(".figure-box img:visible", scales))
    page.wait_for_function(
        """[...document.querySelectorAll('article :is(table, img, mjx-math)')].every(wide =>
            wide.getBoundingClientRect().right <= innerWidth || !wide.checkVisibility()
            || wide.closest('.scroll-sign + *'))"""
    )


@pytest.mark.parametrize("kind", ["figure-box", "results"])
def test_a_swipe_moves_a_wide_box_sideways_and_the_page_upwards(visit, kind):
    page = visit("notebooks/06-starcraft.html", **PHONE)
    box = page.locator(f".scroll-sign + .{kind}:visible").first
    assert drag(page, box, 0, -150) > 50
    drag(page, box, -120, 0)
    assert box.evaluate("box => box.scrollLeft") > 4


def test_the_menu_opens_on_a_phone(visit):
    page = visit("notebooks/01-options.html", **PHONE)
    page.locator("button.primary-toggle:visible").tap()
    page.locator("nav a[href='06-starcraft.html']:visible").tap()
    page.wait_for_url("**/06-starcraft.html")


def test_the_contents_close_after_a_tap(visit):
    page = visit("notebooks/01-options.html", **PHONE)
    page.locator("button.secondary-toggle:visible").tap()
    page.locator("dialog[open] a[href='#summary']").tap()
    expect(page.locator("dialog[open]")).to_have_count(0)
    expect(page.locator("#summary > h2")).to_be_in_viewport()


def test_solutions_are_folded_until_asked_for(visit):
    page = visit("notebooks/02-every-reward.html")
    solution = page.locator(".tag_solution").first
    expect(solution.locator("pre").first).to_be_hidden()
    solution.locator("summary").click()
    expect(solution.locator("pre").first).to_be_visible()
    assert "chapter.exercise(" not in page.locator("article").first.text_content()


def test_figures_keep_their_colours_in_the_dark_theme(visit):
    page = visit("notebooks/08-fige.html", color_scheme="dark")
    assert page.evaluate("document.documentElement.dataset.theme") == "dark"
    filters = "images => images.map(image => getComputedStyle(image).filter)"
    assert set(page.eval_on_selector_all(".cell_output img", filters)) == {"none"}


def test_the_welcome_figure_is_on_the_first_screen(visit):
    page = visit(f"{TOC['root']}.html")
    box = page.locator("article iframe").bounding_box()
    assert box["y"] + 0.9 * box["height"] < 800


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("name", ["welcome", "02-every-reward", "08-fige", "11-any-reward"])
def test_interactive_figures_respond(visit, name, width):
    """The tests named *_browser.py check their numbers against the library."""
    page = visit(f"notebooks/{name}.html", WIDTHS[width])
    figure = page.locator("article iframe").first
    figure.scroll_into_view_if_needed()
    before = figure.screenshot()
    sliders = figure.content_frame.locator("input[type=range]")
    control = (sliders if name == "08-fige" else figure.content_frame.locator("canvas, svg")).first
    box = control.bounding_box()
    # Forced, so that the click goes to whatever lies on top there, as a reader's does.
    control.click(position={"x": 0.3 * box["width"], "y": 0.7 * box["height"]}, force=True)
    control.blur()
    assert figure.screenshot() != before
