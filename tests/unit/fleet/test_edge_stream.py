"""How a parent matches its edge's reports to the operators who wait for them."""

import asyncio

from bs_server.fleet.service import _EdgeStream
from fedbeam.wire.v1 import fleet_pb2 as pb


class SlowLink:
    """Stands in for a call whose edge answers each request that reaches it."""

    def __init__(self):
        self.stream, self.is_open = _EdgeStream(self), asyncio.Event()

    async def write(self, _):
        await self.is_open.wait()
        self.stream.hand_over(pb.Status(is_limited=True))


def test_a_request_that_was_given_up_does_not_cost_the_later_ones_their_answers():
    async def ask_twice():
        link = SlowLink()
        first = asyncio.create_task(link.stream.ask(()))
        await asyncio.sleep(0)
        first.cancel()
        link.is_open.set()
        return await link.stream.ask(())

    assert asyncio.run(ask_twice()) == pb.Status(is_limited=True)
