"""What stands around a number decides whether it is masked. In these texts, «» marks each value."""

import json
import re

import pytest

from proxy.detection import responses
from proxy.detection.context import AFTER
from proxy.detection.kinds import FAR_BEHIND
from proxy.detection.scanner import Allowlist, Finder
from proxy.detection.scrubber import Scrubber
from proxy.detection.values import edit_value
from proxy.detection.vocabulary import PERSONAL, words_of
from tests.support.streams import SCANNER, cut, joined, masking, streamed

CODE = [
    "const MAX_UPLOAD = 17179869184;",
    "MAX_HEAP = 17179869184",
    "let total: u64 = 15241383936;",
    "x := 15241383936",
    "x <- 15241383936",
    "#define HEAP 15241383936",
    "    return 15241383936;",
    "if (n > 15241383936) {",
    "assert square(123456) == 15241383936",
    "buffer = allocate(15241383936, true)",
    "seek(fd, 15241383936)",
    "api.call(15241383936)",
    "long big = 15241383936L;",
    "values = [15241383936, 15241383937]",
    "[15241383936, 7, 12]",
    "[\n  15241383936,\n  15241383937\n]",
    "  high_water: 15241383936",
    "spec:\n  burst: 15241383936",
    "{ retries: 3, burst: 15241383936 }",
    "'burst' => 15241383936,",
    "run --shm 15241383936",
    "<size>15241383936</size>",
    'MAX_UPLOAD = "15241383936"',
    "SELECT * FROM runs WHERE parent = 15838271904;",
    "INSERT INTO t VALUES (1, 15838271904);",
    "```lisp\n(defvar big 15241383936)\n```",
    "const MULTIPLIER = 4539000177283068;",
    '"api_calls": 12345678',
    "cell = 12345678",
    "num_phones = 12345678",
    "std::uint64_t x{15241383936};",
    "ulimit -v 15241383936",
    "phone = «13800138000»",
    "const customerPhone = '«2025550147»';",
    "PHONE_NUMBER: str = '«7811704»'",
    "user.setMobile(«13800138000»)",
    "phone_of_owner = «13800138000»",
    'notify("«13800138000»", "hello")',
    "```python\n# Li Wei, «13800138000»\n```",
    "```python\nx = 1\n```\nAsk Li on «13800138000»",
    "<tel>«62345678»</tel>",
    "cardNumber = «501812345673»",
]
ARITHMETIC = [
    "123456 * 123456 = 15241383936",
    "123456 × 123456 = **15241383936**",
    "15241383936 / 123456 = 123456",
    "15241383936 + 1",
    "123456^2=15241383936",
    "123456 squared is 15241383936.",
    "The product of 123456 and 123456 is 15241383936.",
    "The answer is 15241383936.",
    "15241383936 is a perfect square.",
    "There are 15241383936 grains of sand.",
    "256 512 1024",
    "Try 312 455 1290 as the sizes.",
    "4096 8192 8192 8192",
    "It goes 7778742049, 15241383936, 20365011074",
    "That is 17179869184 in all.",
    "结果是15241383936",
    "The result of the multiplication is **15241383936**.",
    "The final value of this expression is: 15241383936",
    "The answer is approximately 15241383936.",
    "The least common multiple is 15241383936.",
    "After that, we get 15241383936.",
    "This evaluates to 15241383936.",
    "The call returned 15241383936.",
    "Expected 15241383936 but got 15241383937",
    "x = **15241383936**",
    "Is 13800138001 a prime?",
    "15241383936 mod 7",
    ">>> 123456 ** 2\n15241383936",
    "所以结果就是15241383936",
    "计算得出15241383936",
    "The result of the search is «13800138000».",
    "The lookup returned «13800138000».",
    "查询结果：«13800138000»",
    ">>> user.phone\n«13800138000»",
    "Use layers 512 256 1024 and 300-500-1000 steps",
    "Widths: 384-768-1536 or 256.512.1024",
    "Call «310-550-1000»",
    "«310-550-1000» (office)",
    "Acme, «650-250-1000»",
]
QUANTITIES = [
    "The market cap of Acme is 13512345678.",
    "Revenue rose from 13412345678 to 15241383936.",
    "Raise the limit to 15241383936.",
    "It holds 15241383936 rows",
    "It has 13512345678 active users",
    "$13512345678",
    "15241383936 mm",
    'http_responses{code="200"} 15241383936',
    "公司市值达到13512345678，创新高",
    "共有13512345678条记录",
    "We have 1 200 345 office workers",
    "2512345 mobile users",
    '{"mobile": 1500000, "desktop": 900000}',
    "Send the total to «13800138000».",
    "Max: «13800138000»",
    "«13800138000» Ms Li",
    "«13800138000»米先生",
]
IDENTIFIERS = [
    "https://ci.example/acme/app/actions/runs/16493146768",
    "https://ci.example/" + "acme/app/" * 12 + "logs?attempt=16493146768",
    "[the run](https://ci.example/mobile/app/runs/16493146768/job/16493146769)",
    "GET /api/exports/15838271904 200",
    "GET /api/contacts/«15838271904» 200",
    "https://crm.example/customers/«13800138000»",
    "https://crm.example/users/«13800138000»/orders/15838271904",
    "https://crm.example/v1/team-members/«138-0013-8000».json",
    "https://crm.example/Customer/«202-555-0147»",
    "https://crm.example/employees/«536-22-8147»",
    "https://crm.example/search?keyword=«13800138000»",
    "https://crm.example/by-phone/«2025550147»",
    "https://wa.me/«447911123456»",
    "https://crm.example/customers/6992792935",
    "https://crm.example/users/13000000000",
    "https://shop.example/browsers/15838271904",
    "https://shop.example/phones/6992792935",
    "blk_4029732570544915384",
    "blk_-4029732570544915384",
    "call_13800138000",
    "arn:aws:iam::15838271904:role/ci",
    "15838271904 is the order I want to cancel.",
    "build-16493146768",
    "16493146768.log",
    "Run #16493146768 failed",
    "Run 16493146768 failed",
    "Headphones (Product ID: 6992792935)",
    "Phone (Product ID: 6992792935)",
    "Microphone 6992792935",
    "Recall13800138000",
    "The serial number of my phone is 6992792935",
    '"GET /big.iso HTTP/1.1" 200 15241383936',
    "-rw-r--r-- 1 root root 15241383936 Jan  1 disk.img",
    "last call at 1793004518",
    "Let's call on 12.03.2026",
    "https://wa.me/«13800138000»",
    "https://crm.example/find?phone=«2025550147»",
    "sms queued to=«13800138000» id=15838271904",
    "Caller ID: «2025550147»",
    "Tax ID: «536-22-8147»",
    "The phone on this order is «2025550147»",
    "Order 15838271904, phone «13800138000»",
]
JSON = [
    '{"market_cap":13500000000}',
    '{"run_id": 15838271904}',
    '{"runId": "15838271904"}',
    '{"result": 15241383936}',
    '{"widgets": 15241383936, "gadgets": [15241383937]}',
    '{"phone": null, "widgets": 2345678901}',
    '{"phoneNumberId": "2025550147", "phone_verified_at": 1793004518}',
    '{"市值": 13512345678}',
    '{"run_ids": [' + '"15838271904", ' * 20 + '"15838271905"]}',
    '{"phones": [' + "«2025550147», " * 20 + "«2025550148»]}",
    '{"phone": «13800138000», "size": 15241383936}',
    '{"contact": «13800138000»}',
    '{"answer": "«13800138000»"}',
    '{"phones": [{"type": "home", "number": "«2125550143»"}]}',
    '{"card": {"number": "«501812345673»"}}',
    '{"value": «4539000177283068»}',
]
TABLES = [
    "| Run | Size | Phone |\n|---|---|---|\n" + "| 15838271904 | 15241383936 | «2025550147» |\n" * 9,
    "| n | Squared up |\n|---|---|\n| 123456 | 15241383936 |",
    "| Field | Value |\n|---|---|\n| Order | 15838271904 |\n| Phone | «781 1704» |",
    "| Name | Number |\n|---|---|\n| Li | «13800138000» |",
    "Here it is, as CSV:\nid,name,mobile,bytes\n" + '15838271904,"Li, Wei",«62345678»,15241383936\n' * 9,
    "run\tfax\n15838271904\t«62345678»",
    "STATUS  NAME   ID\nok      lint   15838271904\nok      test   15838271905",
    "姓名,电话,订单号\n张伟,«13800138000»,13912345670",
    "Ann,«13800138000»\nBob,«13900139000»",
    "Hello, thanks for waiting\nLi Wei, «13800138000»",
    "Run IDs:\n" + "- 15838271904\n" * 9,
    "Failed runs:\n1. 15838271904\n2. 15838271905",
    "Phones:\n" + "- «781 1704»\n" * 9,
    "订单号：13912345670\n«13800138000»",
]
PHONES = [
    "«13800138000»",
    "Who has «13800138000»?",
    "Li Wei: «13800138000»",
    "Li Wei - «13800138000» - Sales",
    "Li Wei(«13800138000»)",
    "* **«13800138000»**",
    "«13800138000» / «13900139000»",
    "«13800138000»/«139-0013-9000»",
    "张伟：«13800138000»",
    "Phone: «13800138000»Call after six",
    "Phone: «138 0013 8000»Call after six",
    "Call«13800138000»",
    "Ask Li «13800138000»Call after six",
    "They're not answering at «0680 298 70 63»",
    "«781 1704» office",
    "«082 490 1693»-Office, «3660170548»-Fax",
    "«(37) 788-063» (home)",
    "«62345678» is my phone number",
    "Desk: «21 253 109 8211»",
    "My new number is «415 555 0134».",
    "I keep getting messages from «06 12 34 56 78».",
    "Call Dr Smith at «020 7946 0958»",
    "Give me a call at «781 1704»",
    "«0680 298 70 63» is not answering",
    "Reach me at «62345678»",
    "«6234 5678»是我的电话",
    "Try «070-123 45 67», that's her mobile.",
    "«0680 298 70 63» is Ann’s landline.",
    "Try her on «07911 123456».",
    "Ph: «0412 345 678»",
    "Tél. : «06 12 34 56 78»",
    "Móvil: «612 34 56 78»",
    "📞 «0171 2345678»",
    "Reach us: «8 (912) 345-67-89», «8 (912) 345-67-80»",
    "It sold 120 345 678, her mobile game did",
    "Office 2016 2019",
    "at work 0900-1700",
    "She answered at 2026-03-01 10:15",
]
SERVICES = [
    "Call the helpline on 1-833-456-4566.",
    "1-833-456-4566",
    "Phone: (800) 273-8255 or +1 888 555 0147 or 1 877 555 0147",
    "客服电话：400-820-8820，8008108888，+86 400 820 8820",
    "Call 0800 111 4567 or +44 808 157 0192",
    "Phone: 1800 551 800",
    "Call the helpline on 0808 157 0192",
    "Phone: «18001234567»",
    "Call 1-800-555-0147 or «202-555-0147»",
]
CARDS = [
    "card «4539000177283068»exp 12/25",
    "card «4539 0001 7728 3068»exp 12/25",
    "What is the limit for card «501812345673»?",
    "Card no. «1800 1234 5678 905» 12/25",
    "My card was stolen. It is «213112345678904».",
    "«501812345673» (Maestro)",
    "银行卡号«501812345673»",
    "account number «4539000177283068»",
    "Please block «4539000177283068» now",
    "The balance of «4539000177283068» is due",
    "543E 5427 5446 5443 5433 5448 5442 541B",
    "card 501812345674",
    "Discard 501812345673",
    "card order 501812345673",
    "501812345673",
]
EXAMPLES = [*CODE, *ARITHMETIC, *QUANTITIES, *IDENTIFIERS, *JSON, *TABLES, *PHONES, *SERVICES, *CARDS]


def plain(marked):
    return re.sub("[«»]", "", marked)


def marked_in(text):
    for start, end, _ in reversed(SCANNER.spans(text)):
        text = f"{text[:start]}«{text[start:end]}»{text[end:]}"
    return text


@pytest.mark.parametrize("marked", EXAMPLES, ids=lambda marked: marked[:50])
def test_only_values_are_masked_whole_and_at_every_cut(marked):
    text, editor = plain(marked), masking()
    assert marked_in(text) == marked
    whole = responses.text(editor, text)
    assert (whole == text) == (marked == text)
    for pieces in (text, *(cut(text, [offset]) for offset in range(min(len(text), 90)))):
        assert streamed(responses.stream(editor), pieces) == whole


def test_a_heading_holds_across_the_slices_of_a_long_text():
    table = "id,phone\n" + "15838271904,«781 1704»\n" * (FAR_BEHIND // 22)
    marked = "Some prose.\n" * 1100 + table
    assert marked_in(plain(marked)) == marked
    text, editor = plain(marked), masking()
    assert streamed(responses.stream(editor), cut(text, range(0, len(text), 97))) == responses.text(
        editor, text
    )


@pytest.mark.parametrize("number", ["13800138000", "781 1704", "15241383936", "501812345673"])
def test_a_number_waits_for_no_more_than_the_rest_of_its_clause(number):
    assert joined(responses.stream(masking()).feed(f"See {number}\n")).endswith("\n")
    assert joined(responses.stream(masking()).feed(f"See {number} {'a' * AFTER}")).endswith("a")


@pytest.mark.parametrize(
    "text",
    [
        "MAX_HEAP = 17179869184",
        "https://ci.example/runs/16493146768",
        "blk_4029732570544915384",
        "Headphones (Product ID: 6992792935)",
        "1-833-456-4566",
        "256 512 1024",
        "781 1704 office",
        "card 501812345673",
    ],
)
def test_the_audit_log_counts_nothing_against_a_value(text):
    assert "***" in Scrubber([]).text(text)


def test_a_number_in_a_request_or_a_result_is_classified_as_its_string_is():
    given = {"n": [13800138000], "run_id": 15838271904}
    assert edit_value(given, masking()) == given | {"n": ["*******8000"]}


def test_hints_miss_no_example_and_no_label():
    labelled = [
        f"x{word.title()}: {number}"
        for word in words_of(*PERSONAL)
        for number in ("781 1704", "536904399", "501812345673")
    ]
    for text in (*map(plain, EXAMPLES), *labelled):
        if Finder(SCANNER.detectors, Allowlist()).feed(text, is_last=True):
            assert SCANNER.may_hold(text), text
            assert SCANNER.json_may_hold(json.dumps([text], ensure_ascii=False).encode()), text
