import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from mmrtad.structures.letterbox import PAD_VALUE, Letterbox

SIDES = st.integers(1, 6000)


@given(
    SIDES, SIDES, st.sampled_from([64, 256, 640]), st.lists(st.floats(0, 1), min_size=4, max_size=4)
)
def test_boxes_keep_their_place_in_the_scaled_image(width, height, size, fractions):
    letterbox, box = Letterbox((width, height), size), np.multiply([fractions], [width, height] * 2)
    assert max(letterbox.scaled) == size and min(letterbox.scaled) >= 1
    np.testing.assert_allclose(
        letterbox.to_input(box), np.multiply([fractions], letterbox.scaled * 2), atol=1e-9
    )


@given(st.integers(100, 900), st.integers(100, 900))
def test_pixels_move_as_boxes_do(width, height):
    image, box = (
        Image.new("RGB", (width, height)),
        np.array([width // 4, height // 5, width // 2, height]),
    )
    ImageDraw.Draw(image).rectangle((box - [0, 0, 1, 1]).tolist(), "white")
    letterbox = Letterbox(image.size, 128)
    canvas = letterbox.apply(image)
    assert all(
        0 <= a - b < 32 and a % 32 == 0
        for a, b in zip(canvas.shape[1::-1], letterbox.scaled, strict=True)
    )
    drawn = Image.fromarray(canvas[..., 0] > 127).getbbox()
    np.testing.assert_allclose(drawn, letterbox.to_input(box), atol=0.75)
    assert (canvas[letterbox.scaled[1] :] == PAD_VALUE).all()
    assert (canvas[:, letterbox.scaled[0] :] == PAD_VALUE).all()
