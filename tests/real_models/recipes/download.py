# /// script
# dependencies = ["huggingface-hub"]
# ///
"""Usage: download.py REPOSITORY FILE CACHE_FOLDER"""

import sys

from huggingface_hub import hf_hub_download

if __name__ == "__main__":
    repository, file, cache = sys.argv[1:]
    hf_hub_download(repository, file, cache_dir=cache)
