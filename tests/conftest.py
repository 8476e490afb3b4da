import os

from hypothesis import settings
from support import ROOT

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Compiled models are kept between test runs, apart from the user's own.
os.environ.setdefault("FEDBEAM_CACHE", str(ROOT / ".tools" / "bundles"))

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
