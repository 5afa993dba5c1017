"""Pictures inside a page."""

import base64
import io

from PIL import Image

THUMBNAIL_SIDE = 160


def data_url(picture: Image.Image, resample: Image.Resampling = Image.Resampling.BICUBIC) -> str:
    picture = picture.copy()
    picture.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE), resample)
    picture.info.clear()  # a photo's metadata stays out of a page that may be passed on
    encoded = io.BytesIO()
    form = "png" if max(picture.size) <= 64 or resample == Image.Resampling.NEAREST else "jpeg"
    picture.save(encoded, form, quality=92, subsampling=0)
    return f"data:image/{form};base64,{base64.b64encode(encoded.getvalue()).decode()}"
