"""Builds the repository's Markdown as a site: make docs.

The pages hold nothing but plain Markdown, so that they read as well in the repository. The navigation comes from the
README's table of pages, and the API reference from the lists of names in reference.md.
"""

import inspect
import pkgutil
import re
import shutil
from importlib.metadata import version as installed
from pathlib import Path

from docutils import nodes
from sphinx.addnodes import desc, desc_content, pending_xref
from sphinx.transforms import SphinxTransform

project, release = "eventsnn", installed("eventsnn")
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]

root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "docs/*.png", "export/**.md", "validation/*.md"]
exclude_patterns = [".*", "build"]
myst_heading_anchors = 3
highlight_language = "text"

default_role = "py:obj"
autodoc_default_options = {
    "members": True,
    "member-order": "bysource",
    # All that is inherited, but for scikit-learn's and Python's own methods.
    "inherited-members": "BaseEstimator, ClassifierMixin, _MetadataRequester, BaseException",
    "exclude-members": "set_fit_request, set_score_request",
}
autodoc_typehints = "none"
autosummary_generate = False
napoleon_attr_annotations, napoleon_use_ivar = False, True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"eventsnn {release}"
html_static_path = html_css_files = ["site.css"]
html_show_copyright = html_copy_source = False
html_show_search_summary = False  # It needs a web server.

NAME = r"(?:es|eventsnn)\.[\w.]+"
LIST_OF_NAMES = re.compile(rf"(?<=\n\n)(?:`{NAME}`(?:,\s)?)+$", re.MULTILINE)


def in_full(name):
    return re.sub(r"^es\.", "eventsnn.", name)


def navigation(readme):
    rows = re.findall(r"^\| (.+?) \| (.*\]\(.*) \|$", readme.partition("\n## Manual\n")[2], re.MULTILINE)
    for caption, links in rows:
        pages = "\n".join(re.findall(r"\]\((.+?)\)", links))
        yield f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"


def described(names):
    names = [in_full(name) for name in re.findall(NAME, names[0])]
    lines = [".. autosummary::", "   :signatures: none", "", *(f"   ~{name}" for name in names), ""]
    for name in names:
        kind = "class" if inspect.isclass(pkgutil.resolve_name(name)) else "function"
        lines += [f".. auto{kind}:: {name}", ""]
    return "\n".join(["```{eval-rst}", *lines, "```"])


def expand(app, page, source):
    if page == root_doc:
        source[0] += "".join(navigation(source[0]))
    elif page == "docs/reference":
        source[0] = LIST_OF_NAMES.sub(described, source[0])
    elif page.startswith("export/") and page != "export/README":
        source[0] = "---\norphan: true\n---\n" + source[0]  # The pages on devices link to these.


def signature(app, kind, name, found, *_):
    """Show names, defaults and what is returned. Most arguments take several types, which their text gives."""
    function = found.__init__ if kind == "class" else found
    if not inspect.isfunction(function):
        return None
    whole = inspect.signature(function)
    given = [p.replace(annotation=p.empty) for p in whole.parameters.values() if p.name != "self"]
    returned = whole.return_annotation
    ours = inspect.isclass(returned) and returned.__module__.startswith("eventsnn.")
    return re.sub(
        "=<.*?>(?=[,)])", "=...", str(inspect.Signature(given))
    ), returned.__name__ if ours else None


def swapped_in_properties(old, new):
    def swap(app, kind, name, found, options, lines):
        if kind in ("property", "attribute"):
            lines[:] = [line.replace(old, new) for line in lines]

    return swap


class LinkNames(SphinxTransform):
    """Makes each `es.name` a link to the reference, and keeps classes' members out of its table of contents."""

    default_priority = 5

    def apply(self):
        for code in list(self.document.findall(nodes.literal)):
            name = re.fullmatch(rf"({NAME})(\(.*\))?", code.astext())
            if name and isinstance(code.parent, nodes.paragraph):
                link = pending_xref("", code.deepcopy(), refdomain="py", reftype="obj")
                link["reftarget"] = in_full(name[1])
                code.replace_self(link)
        for entry in self.document.findall(desc):
            entry["no-contents-entry"] = isinstance(entry.parent, desc_content)


def add_index(app, error):
    if not error:
        shutil.copy(Path(app.outdir, "README.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.connect("source-read", expand)
    app.connect("autodoc-process-signature", signature)
    # Hidden from Napoleon, which takes what stands before a colon for the type.
    app.connect("autodoc-process-docstring", swapped_in_properties(": ", "\0"), priority=400)
    app.connect("autodoc-process-docstring", swapped_in_properties("\0", ": "), priority=600)
    app.add_transform(LinkNames)
    app.connect("build-finished", add_index)
