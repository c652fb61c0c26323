from itertools import count

from proxy.features.pins import history
from proxy.features.pins.history import History, View

DAY = 86400


class Fleet:
    """A history that is stored between lists, with each viewer's last list."""

    def __init__(self, pinned=None):
        self.stored, self.views, self.now, self.pinned = History().packed(), {}, 0.0, pinned

    def sees(self, viewer="shared", *, is_whole=True, **tools):
        seen = View({name: frozenset(each.split()) for name, each in tools.items()}, is_whole)
        known = History.unpack(self.stored)
        self.views[viewer], changes = known.compare(self.views.get(viewer), seen, self.now, self.pinned)
        self.stored, self.last = known.packed(), changes
        return [
            f"{each.name} {''.join(each.before)}>{''.join(each.after)}"
            for each in changes
            if not each.is_muted
        ]


def test_a_change_and_its_reversal_are_both_news():
    fleet = Fleet()
    assert fleet.sees(read="a", erase="e") == []
    assert fleet.sees(read="b", extra="x") == ["erase e>", "extra >x", "read a>b"]
    assert [each.kind for each in fleet.last] == ["removed", "added", "changed"]
    assert fleet.sees(read="a", erase="e") == ["erase >e", "extra x>", "read b>a"]


def test_a_change_that_many_users_come_upon_is_news_once():
    fleet = Fleet()
    assert [fleet.sees(user, read="a", erase="e") for user in "xyz"] == [[], [], []]
    assert [fleet.sees(user, read="b") for user in "wxyz"] == [["read a>b"], ["erase e>"], [], []]


def test_users_who_are_shown_different_lists_do_not_make_them_flap():
    fleet = Fleet()
    assert fleet.sees("clerk", read="a") == []
    assert fleet.sees("admin", read="b", erase="e") == ["erase >e", "read a>b"]
    for user in map(str, range(20)):
        assert fleet.sees(user, read="a") + fleet.sees("clerk", read="a") == []
        assert fleet.sees("admin", read="b", erase="e") == []
    assert fleet.sees("clerk", read="c") == ["read a>c"]


def test_a_definition_for_each_user_is_muted_and_hides_no_real_change():
    fleet = Fleet()
    assert (
        sum(len(fleet.sees(user, read=user)) for user in map(str, range(50))) == history.FIRST_SIGHTS.records
    )
    assert fleet.sees("7", read="poison") == ["read 7>poison"]
    assert len(History.unpack(fleet.stored).tools["read"].variants) == history.MAX_VARIANTS


def test_a_flapping_tool_is_muted_but_a_third_definition_and_other_tools_are_not():
    fleet = Fleet()
    assert sum(len(fleet.sees(read=each, erase="e")) for each in "ab" * 50) == 2 * history.SAME_CHANGE.records
    assert fleet.sees(read="c", erase="f") == ["erase e>f", "read b>c"]


def test_what_was_muted_is_recorded_when_the_period_ends():
    fleet = Fleet()
    recorded = [fleet.last[0] for each in range(30) if fleet.sees(read=str(each))]
    assert [each.muted_until for each in recorded] == [None] * 9 + [DAY]
    assert (fleet.sees(read="29"), fleet.last) == ([], [])
    fleet.now = DAY + 1
    assert (fleet.sees(read="29"), fleet.sees(read="29")) == (["read 10>29"], [])


def test_a_server_that_makes_up_names_is_bounded(monkeypatch):
    monkeypatch.setattr(history, "MAX_NAMES", 500)
    fleet, names = Fleet(), count()
    total = sum(len(fleet.sees(**{f"t{(n := next(names))}": f"d{n}" for _ in range(200)})) for _ in range(6))
    assert (total, len(History.unpack(fleet.stored).tools)) == (history.ONE_SERVER.records, 500)


def test_a_page_removes_nothing_and_adds_only_to_a_whole_list():
    fleet = Fleet()
    assert fleet.sees(is_whole=False, read="a") + fleet.sees(is_whole=False, erase="e") == []
    assert fleet.sees(is_whole=False, read="b") == ["read a>b"]
    assert fleet.sees(read="b c", erase="e", last="z") == ["read b>bc"]
    assert fleet.sees(is_whole=False, read="b") + fleet.sees(is_whole=False, read="c") == []
    assert fleet.sees(is_whole=False, extra="x") == ["extra >x"]


def test_the_first_list_is_compared_with_the_pins():
    fleet = Fleet({"read": frozenset("a"), "erase": frozenset("ef")})
    assert fleet.sees(read="b", erase="f", extra="x") == ["extra >x", "read a>b"]
