"""Real models for the slow tests, downloaded from Hugging Face or exported by their usual tools.

The scripts in `recipes/` state their own requirements, and uv gives each a cached environment, so that PyTorch and
its kin never become dependencies of the project. To use an interpreter that already has them, name it in the
environment variable `REAL_MODELS_PYTHON`.
"""

from real_models.catalogue import MODELS, RealModel
from real_models.fetching import fetch

__all__ = ["MODELS", "RealModel", "fetch"]
