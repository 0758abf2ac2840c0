import cv2
import pytest

from cascado import opencv


@pytest.fixture(autouse=True)
def _thread_limits():
    """Limit cv2 to one thread, the only case in which the order of its boxes is defined."""
    cv2.setNumThreads(1)
    yield
    opencv.setNumThreads(-1)
