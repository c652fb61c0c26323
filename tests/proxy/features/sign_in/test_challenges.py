import pytest

from proxy.features.sign_in.challenges import bearer_challenge, with_metadata_url

OLD, NEW = "https://notes.example/m", "http://localhost/m"


@pytest.mark.parametrize(
    "form",
    [
        "Bearer {}",
        'Basic realm="a", Bearer error="invalid_token", {}, scope="a b"',
        'Bearer error_description="not \\" resource_metadata=\\"x\\"", {}',
        "DPoP algs=ES256,{}",
    ],
)
@pytest.mark.parametrize("written", [f'resource_metadata="{OLD}"', f"Resource_Metadata = {OLD}"])
def test_only_the_url_of_the_metadata_changes(form, written):
    assert with_metadata_url(form.format(written), NEW) == form.format(f'resource_metadata="{NEW}"')


def test_a_challenge_without_metadata_stays_as_it_is():
    assert with_metadata_url('Bearer realm="api"', NEW) == 'Bearer realm="api"'


def test_a_value_cannot_leave_its_quotes():
    assert bearer_challenge(error="", realm='a"\\') == 'Bearer realm="a\\"\\\\"'
