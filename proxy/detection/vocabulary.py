"""The words that say what a number is, in English and Chinese, by topic.

Words are in lower case, and `_` stands for a space. A plural, or a word that runs on into "number" or
"no", needs no entry.
"""

from enum import Enum, auto


class Topic(Enum):
    """The kind of number that a label names."""

    PHONE = auto()
    CONTACT = auto()
    """A way to reach somebody, which is often a phone number."""
    CALL = auto()
    """A verb for phoning, which in source code means something else."""
    CARD = auto()
    SSN = auto()
    SERVICE = auto()
    """A phone line that is nobody's own."""
    ACCOUNT = auto()
    """An account, whose number is not a phone number but may be a card's."""
    REFERENCE = auto()
    """Something that has a number of its own, such as an order."""
    ID = auto()
    QUANTITY = auto()


PERSONAL = frozenset({Topic.PHONE, Topic.CONTACT, Topic.CALL, Topic.CARD, Topic.SSN})
OF_A_PHONE = frozenset({Topic.PHONE, Topic.CONTACT, Topic.CALL})

_UNITS = """
    bytes bits tokens rows records lines items entries elements files objects pages blocks packets requests
    queries events views visits clicks downloads impressions users people residents units shares points
    votes parameters params operations ops flops cycles ticks iterations steps samples combinations
    permutations ways possibilities atoms cells stars transactions calls times nanoseconds microseconds
    milliseconds seconds minutes hours days years ns ms sec secs kb mb gb tb kib mib gib tib bps hz km
    mm cm meters metres miles epochs neurons kg tons tonnes kwh joules px dollars cents euros pounds yuan yen
    rupees usd eur gbp rmb cny jpy inr wei satoshis
"""
UNITS = frozenset(_UNITS.split())
"""The words that make the number before them a quantity."""

_WORDS = {
    Topic.PHONE: """
        phone telephone cellphone mobilephone homephone workphone mobile landline hotline whatsapp wa.me tel
        mob ph fax telefax msisdn dial telefon telefono telefone celular tél téléphone teléfono móvil 📞 ☎
        电话 手机 致电 拨打 座机 固话 传真 热线 電話 手機 傳真 电话编号 手机编号
    """,
    Topic.CONTACT: """
        contact cell sms caller callee callback recipient wechat vx wx caller_id wechat_id login_id apple_id
        联系 聯繫 联络 聯絡 联系人 收件人 收货人 回电 回拨 来电 微信 短信 请打
    """,
    Topic.CALL: """
        call ring reach_me reach_us reach_him reach_her reach_them text_me text_us text_him text_her
        text_them message_me message_us
        打给
    """,
    Topic.CARD: """
        card creditcard debitcard bankcard cc ccn pan visa mastercard amex american_express maestro jcb
        diners unionpay
        卡 卡编号 银联
    """,
    Topic.SSN: """
        ssn social_security my_social your_social his_social her_social
        社会安全 社会保障 社保号 社安号
    """,
    Topic.SERVICE: "helpline toll_free tollfree freephone freecall 免费电话 免费热线",
    Topic.ACCOUNT: "account acct payment pay billing charge",
    Topic.REFERENCE: """
        order ticket invoice serial tracking shipment parcel waybill transaction txn receipt booking
        reservation confirmation ref reference batch lot part sku model item article listing asin upc ean
        gtin imei isbn barcode po case claim policy patent licence license run job build workflow pipeline
        artifact commit revision version release issue bug pr project organization tweet trace span task
        thread block_number node
        订单 訂單 工单 运单 快递 物流 流水 发票 交易 批次 序列 条码 单号 单据 單號 货号 型号 商品 产品 合同
        任务 版本 构建
    """,
    Topic.ID: """
        id uid uuid guid pid gid identifier key hash checksum crc digest seed nonce salt magic index
        idx inode cursor seq sequence timestamp ts epoch
        编号 編號 编码 时间戳 时间 种子 哈希 校验和 索引
    """,
    Topic.QUANTITY: f"""
        size byte amount total price cost sales revenue income profit earnings assets debt budget balance
        salary worth valuation cap capitalization capitalisation gdp population volume supply count quantity
        qty sum product difference quotient remainder square squared cube cubed factorial multiplied divided
        multiplication division calculation computation multiple divisor gcd lcm
        prime fibonacci average median max maximum min minimum limit quota threshold capacity length width
        height distance weight mass duration elapsed timeout latency uptime offset memory heap ram disk
        storage bandwidth throughput traffic score integer constant modulus {_UNITS}
        金额 营收 收入 利润 市值 估值 资产 预算 余额 价格 成本 销售额 销量 总额 总数 总计 合计 总和 总量
        数量 次数 人口 产值 大小 容量 内存 长度 距离 耗时 上限 下限 阈值 最大值 最小值 乘积 平方 等于 字节
        播放量 访问量 下载量
    """,
}


def words_of(*topics: Topic) -> list[str]:
    return [word.replace("_", " ") for topic in topics for word in _WORDS[topic].split()]


TOPICS = {word: topic for topic in Topic for word in words_of(topic)}

PEOPLE = """
    customer user contact member client subscriber people person profile patient employee staff student guest
    lead owner driver rider passenger buyer seller tenant resident candidate recipient friend
""".split()  # noqa: SIM905
"""The path segments that are followed by a person's identifier, which is often a phone number."""

NOT_LABELS = ("iphone", "that case", "this case", "any case", "social media", "social network")
"""Phrases that contain a label's word but mean something else."""

LINKS = frozenset(
    """
    number numbers num no nr s is was are were value code list view watch rerun 是 为 号 號 码 碼 的
    """.split()  # noqa: SIM905
)
"""The words that may stand between any label and its number."""
PERSONAL_LINKS = LINKS - {"code", "view", "watch"} | frozenset(
    """
    at on to me us him her them back now home work office main primary secondary alt str string int long
    改 成 方 式 我 给 到 至 1 2 3
    """.split()  # noqa: SIM905
)
"""The words that may stand between a label for a personal number and that number."""
BEFORE_A_QUANTITY = frozenset(
    """
    is was are were be of equals gives about around approximately roughly nearly exactly over under reach
    reached
    reaches hit exceeds exceeded 是 为 达 約 约 了 过
    """.split()  # noqa: SIM905
)
"""The words before a number that let a quantity's label stand some words away."""
CHANGES = frozenset(
    """
    set rose grew fell dropped came comes up down raise raised increase increased decreased reduce reduced
    lower lowered changed limited capped stands stood 增 涨 升 降 达 设 调
    """.split()  # noqa: SIM905
)
"""The words after which "to" or "from" leads to a quantity, and not to a recipient."""
