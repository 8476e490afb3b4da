"""Results as figures and pages. Only `drawing` loads matplotlib, and only `page` jinja2."""
