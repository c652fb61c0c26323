"""Only authorization can make a permit."""

from dataclasses import replace

import pytest

from proxy.authorization.permits import IssuedPermit
from proxy.core.permit import Permit
from proxy.generation import feature_classes


def test_a_permit_cannot_be_made_directly():
    with pytest.raises(TypeError, match="abstract"):
        Permit(None, None, {}, ())


def test_a_permit_cannot_be_copied_for_another_request():
    with pytest.raises(TypeError, match="dataclass"):
        replace(IssuedPermit(None, None, {}, ()), request=object())


def test_no_feature_or_app_has_a_permit_class_of_its_own():
    assert feature_classes()
    assert [each.__module__ for each in Permit.__subclasses__()] == ["proxy.authorization.permits"]
