"""Sphinx settings. The build needs no network."""

from sklearn_caprbm import __version__

project = "sklearn_caprbm"
release = __version__
extensions = [
    "sphinx.ext.autodoc",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build"]
default_role = "literal"
html_theme = "pydata_sphinx_theme"
html_title = project
html_sidebars = {"**": []}
html_theme_options = {"header_links_before_dropdown": 6}
autodoc_typehints = "none"
numpydoc_show_class_members = False
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "ignore_pattern": "papers",
    "download_all_examples": False,
    "write_computation_times": False,
}
