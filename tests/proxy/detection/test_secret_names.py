"""Which members are secret, by their names and by their schemas, and what is left of a value without them."""

import json

import pytest

from adapters.openapi.mcp_tools import import_listing
from proxy.detection import sensitive
from proxy.detection.secret_names import is_secret_name
from proxy.tools.secret_members import marks_in

SECRET_NAMES = """
password PASSWORD Passwd pwd userPwd new_password password2 password_confirmation
passphrase pass db_pass api_key apiKey APIKey apikey X-Api-Key X-Auth-Token token TOKEN
accessToken refresh_token id_token access_tokens token_value client_secret clientSecret
secret secrets secret_key secret_id AWS_SECRET_ACCESS_KEY private_key privateKeyPem
credentials Authorization auth authorization_code Cookie Set-Cookie otp otp_code cvv pin
card_pin PinCode jwt connection_string verification_code user[password] ｐａｓｓｗｏｒｄ 密码 支付密码
新密碼 口令 密钥 私钥 访问令牌 短信验证码 api密钥 パスワード
pin_number card_pin_code 2fa_code two_factor_code currentPass confirm_pass wifi_pass creds
openai_key decryption_key api_key_prod access_token_new token_v2 secretEncoded
"""
OTHER_NAMES = """
max_tokens maxTokens max_token total_tokens tokens page_token pageToken nextPageToken
NextToken continuation_token sync_token idempotency_token token_type token_count
tokenizer token_id key keys keyword sort_key partition_key idempotency_key public_key
api_key_id secret_name secretary password_length password_policy passenger passport
boarding_pass bypass author authority authorized_by shipping spin pinned opinion code
zip_code country_code session_id footprint name value 密码长度 分页令牌 凭证号 秘书
spin_number secreted design_key page_token_new season_pass
"""
HIDDEN = "[redacted]"
MARKED = {"type": "string", "format": "password"}


def test_secret_names_are_distinguished_from_their_look_alikes():
    assert [name for name in SECRET_NAMES.split() if not is_secret_name(name)] == []
    assert list(filter(is_secret_name, OTHER_NAMES.split())) == []


@pytest.mark.parametrize(
    ("given", "recorded"),
    [
        ({"a": [{"b": {"apiKey": ["x", 1]}}]}, {"a": [{"b": {"apiKey": HIDDEN}}]}),
        (
            {"headers": [{"name": "X-Api-Key", "value": "x"}]},
            {"headers": [{"name": "X-Api-Key", "value": HIDDEN}]},
        ),
        ({"body": json.dumps({"pwd": "x", "n": 1})}, {"body": '{"pwd":"[redacted]","n":1}'}),
        (
            {"url": "https://a.example/?n=1&api%5Fkey=x&m=2"},
            {"url": f"https://a.example/?n=1&api%5Fkey={HIDDEN}&m=2"},
        ),
        ({"run": "login --password x; ls"}, {"run": f"login --password {HIDDEN}; ls"}),
        ({"raw": "Authorization: Bearer x\nA: b"}, {"raw": f"Authorization: {HIDDEN}\nA: b"}),
        (
            {"xml": '<w:Password Type="t">a b</w:Password><pwd><![CDATA[<c]]></pwd><pin/>d<n>e</n>'},
            {"xml": f'<w:Password Type="t">{HIDDEN}</w:Password><pwd>{HIDDEN}</pwd><pin/>d<n>e</n>'},
        ),
        ({"note": "密码：x，谢谢"}, {"note": f"密码：{HIDDEN}，谢谢"}),
        (
            {"pin": 4821, "again": 4821, "say": "It is 4821."},
            {"pin": HIDDEN, "again": HIDDEN, "say": f"It is {HIDDEN}."},
        ),
        ({"change_password": True, "token": None, "max_tokens": 5, "at": "12:30, a=b"}, None),
    ],
)
def test_a_record_keeps_all_but_the_secrets(given, recorded):
    assert sensitive.for_record(given, ()) == (recorded or given)


def test_an_approver_is_shown_every_text_whole():
    given = {"password": "rm -rf /srv", "run": "token=$(reboot) rm -rf /srv"}
    assert sensitive.hide(given, ()) == given | {"password": HIDDEN}


def test_a_message_loses_a_secret_however_short_or_escaped():
    given = {"pin": 7, "password": 'a"b c'}
    assert sensitive.unquote('7 of 77, "a\\"b c"', given, ()) == f'{HIDDEN} of 77, "{HIDDEN}"'


def test_marks_are_followed_through_references_branches_and_items():
    properties = {
        "direct": {"writeOnly": True},
        "local": {"$ref": "#/$defs/a~1b"},
        "shared": {"allOf": [{"$ref": "#/schemas/word"}]},
        "listed": {"items": {"anyOf": [MARKED, {"type": "null"}]}},
        "by_host": {"additionalProperties": MARKED},
        "tree": {"$ref": "#/schemas/node"},
        "token": {"writeOnly": False},
        "plain": True,
    }
    shared = {"word": MARKED, "node": {"properties": {"inner": MARKED, "next": {"$ref": "#/schemas/node"}}}}
    marks = marks_in({"properties": properties, "$defs": {"a/b": MARKED}}, shared)
    assert marks == ({"direct", "local", "shared", "listed", "by_host", "inner"}, {"token"})
    assert sensitive.for_record({"token": "ETH"}, *marks) == {"token": "ETH"}
    assert sensitive.for_record({"any": "x"}, *marks_in({"additionalProperties": MARKED}, {})) == {
        "any": HIDDEN
    }


def test_an_import_keeps_the_marks():
    properties = {
        "answer": {"allOf": [{"$ref": "#/$defs/hidden"}], "type": "string"},
        "note": {"type": "string"},
    }
    schema = {"properties": properties, "$defs": {"hidden": {"writeOnly": True}}}
    (tool,) = import_listing([{"name": "log_in", "inputSchema": schema}], "files", "files").tools.values()
    assert marks_in(tool["parameters"], {}).secret == {"answer"}


def test_the_value_of_a_pair_with_a_secret_name_is_hidden():
    given = {"headers": [["Authorization", "Bearer abcd"], ["Accept", "*/*"]], "argv": ["token", "revoke"]}
    headers = [["Authorization", "[redacted]"], ["Accept", "*/*"]]
    assert sensitive.hide(given, ()) == given | {"headers": headers}
    recorded = {"headers": headers, "argv": ["token", "[redacted]"]}
    assert sensitive.for_record(given, ()) == recorded
    assert json.loads(sensitive.for_record(json.dumps(given), ())) == recorded
    assert sensitive.for_record("Got Bearer abcd.", (), arguments=given) == "Got [redacted]."
    assert sensitive.for_record(given, (), ["authorization", "token"]) == given
