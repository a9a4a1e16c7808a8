"""RapidOCR, with the models in its wheel."""

import cv2
import numpy as np
from rapidocr import RapidOCR

_QUIET = {"Global.log_level": "critical", "Det.limit_side_len": 96}


def make():
    engine = RapidOCR(params=_QUIET)

    def read(image, **options):
        result = engine(image, **options)
        return {"texts": result.txts, "scores": result.scores, "seconds": result.elapse}

    return read


def _page(text):
    page = np.full((96, 288, 3), 255, np.uint8)
    return cv2.putText(page, text, (12, 60), cv2.FONT_HERSHEY_SIMPLEX, 1.2, (0, 0, 0), 2)


def samples():
    for text in ("Invoice 42", "Total 7.50", "Paid"):
        yield _page(text)


def samples_with_options():
    """Each call says which scores it accepts."""
    for text, least in (("Invoice 42", 0.5), ("Total 7.50", 0.5), ("Paid", 1.0)):
        yield {"image": _page(text), "text_score": least}
