"""A request whose answer is lost is made again, and then meets what it has itself written."""

from contextlib import ExitStack

from lanes import Local
from relay import ANSWER, METHODS
from servers import Servers
from test_faults import Campaign


def test_a_run_succeeds_though_the_first_answer_to_each_conditional_write_is_lost(tmp_path):
    state = {"is_conditional": False, "was_lost": False}

    def strikes(data):
        if data.startswith(METHODS):
            state["is_conditional"] = b"\r\nif-" in data.lower() and data.startswith(b"PUT")
        if not (data.startswith(ANSWER) and state["is_conditional"]):
            return False
        state["was_lost"] = not state["was_lost"]
        return state["was_lost"]

    with ExitStack() as stack:
        servers = Servers(stack)
        lane = Local(tmp_path / "lane", servers, stack)
        lane.links["s3"].strikes = strikes
        Campaign(lane, servers).load(0, ["s3_file", "s3_folder", "s3_table"], faults=0)
        assert lane.links["s3"].hits >= 6
