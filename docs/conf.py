"""The Sphinx configuration of the documentation site, which `make docs` builds."""

project = html_title = "cascado"
extensions = ["myst_parser"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 4
