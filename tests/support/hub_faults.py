"""Helpers for the tests of failing requests. This imports huggingface_hub, so no conftest.py may import it."""

from contextlib import contextmanager

import pytest
from huggingface_hub import get_session

GET_WEIGHTS = "GET .*model.safetensors"


@contextmanager
def short_timeout(step):
    """Only the request that is meant to stall gets a short limit, so a busy machine fails no other."""
    send = get_session().send

    def sending(request, **options):
        if step is not None and step in f"{request.method} {request.url.path}":
            assert request.extensions["timeout"]["read"] <= 90
            request.extensions["timeout"] = request.extensions["timeout"] | {"read": 0.05}
        return send(request, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(get_session(), "send", sending)
        yield
