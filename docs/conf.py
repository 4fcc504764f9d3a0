"""Builds the manual, with a reference from the docstrings: `sphinx-build -W docs build/manual`."""

import inspect
import shutil
from importlib import import_module
from pathlib import Path

from docutils import nodes
from numpy.typing import ArrayLike
from sphinx import addnodes
from sphinx.util.docutils import SphinxDirective
from sphinx.util.typing import stringify_annotation

import dynsys

DOCS = Path(__file__).resolve().parent
# The navigation, after the tutorial. It is kept here so that the pages stay plain Markdown.
PAGES = [
    "analyses",
    "writing",
    "preconditioners",
    "importing",
    "formulas",
    "formula-table",
    "noise",
    "noise-limits",
    "rates",
    "trapping",
    "chaos",
    "training",
    "plugins",
    "sweeps",
    "scans",
    "results",
    "proofs",
    "theory",
    "benchmarks",
    "reference",
    "reference-toolkit",
    "reference-draw",
    "architecture",
]
# Users only receive the other classes, so the reference leaves out their constructors.
CONSTRUCTED = ["Check", "Panel", "Range", "Table"]
ARRAY_LIKE = stringify_annotation(ArrayLike, "smart")

project = "dynsys"
release = dynsys.__version__
root_doc = "tutorial"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
default_role = "py:obj"  # `name` in a docstring is code, and a link if the name is public
add_module_names = False
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_type_aliases = {"Start": "Start", "Decorator": "Decorator"}  # kept short in overloads
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
napoleon_use_ivar = True
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"
html_theme = "furo"
html_title = f"dynsys {release}"
html_show_copyright = False
html_show_sphinx = False
html_copy_source = False


class PublicNames(SphinxDirective):
    """`.. public-names:: MODULE KIND` documents the names of one kind in a module's `__all__`.

    `automodule` would take an analysis, which is a callable object, for a constant.
    """

    required_arguments = 2

    def run(self):
        module, kind = self.arguments
        things = {name: getattr(import_module(module), name) for name in _names(module)}
        entries = [
            _entry(name, thing, kind)
            for name, thing in things.items()
            if callable(thing) and _kind(module, name, thing) == kind
        ]
        separator = ", " if kind == "shared" else "\n\n"
        return self.parse_text_to_nodes(f".. currentmodule:: {module}\n\n{separator.join(entries)}")


def _names(module):
    return import_module(module).__all__


def _kind(module, name, thing):
    if module != "dynsys" and name in _names("dynsys") and getattr(dynsys, name) is thing:
        return "shared"
    if isinstance(thing, dynsys.toolkit.Analysis):
        return "analyses"
    return "classes" if inspect.isclass(thing) else "functions"


def _entry(name, thing, kind):
    if kind == "shared":
        return f"`~dynsys.{name}`"
    if kind != "classes":
        return f".. autofunction:: {name}"
    if issubclass(thing, Exception):
        return f".. autoexception:: {name}\n   :show-inheritance:"
    lines = [f".. autoclass:: {name}{'' if name in CONSTRUCTED else '()'}", ":members:"]
    if thing is dynsys.toolkit.Analysis:
        lines.append(":inherited-members:")
    if hasattr(thing, "_fields"):  # its docstring's `Attributes:` has them already
        lines.append(f":exclude-members: {', '.join(thing._fields)}")
    return "\n   ".join(lines)


def shorten_array_like(app, domain, kind, content):
    """NumPy's `ArrayLike` would be spelt out as a union of its private types."""
    for text in list(content.findall(nodes.Text)):
        if ARRAY_LIKE in text:
            text.parent.replace(text, nodes.Text(text.replace(ARRAY_LIKE, "ArrayLike")))


def add_navigation(app, page, source):
    if page == root_doc:
        source[0] += "\n".join(["\n\n```{toctree}", ":hidden:", "", "self", *PAGES, "```", ""])


def unlink_outside_files(app, tree):
    """The site holds only docs/, so a link to another file of the repository becomes its path."""
    for link in list(tree.findall(_is_link)):
        written = link["reftarget"].partition("#")[0]
        paths = [(DOCS / name).resolve() for name in (written, f"{written}.md")]
        for path in paths:
            if path.exists() and not path.is_relative_to(DOCS):
                place = nodes.literal(text=path.relative_to(DOCS.parent).as_posix())
                link.replace_self([*link.children, nodes.Text(" ("), place, nodes.Text(")")])
                break


def _is_link(node):
    kinds = (addnodes.pending_xref, addnodes.download_reference)
    return isinstance(node, kinds) and node.get("reftype") == "myst"


def add_home(app, error):
    if error is None and app.builder.name == "html":
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app):
    app.add_directive("public-names", PublicNames)
    app.connect("object-description-transform", shorten_array_like, priority=900)
    app.connect("source-read", add_navigation)
    app.connect("doctree-read", unlink_outside_files, priority=100)
    app.connect("build-finished", add_home)
