import asyncio
import gc

import grpc

from fedbeam.wire.event_loop import exchange_heartbeats


class LostStream:
    """Like gRPC's, it answers the cancellation of a read with the reason for the call's end."""

    async def read(self):
        try:
            await asyncio.Future()
        finally:
            raise grpc.aio.AioRpcError(grpc.StatusCode.UNAVAILABLE, None, None)


def test_heartbeats_on_a_lost_link_end_with_no_traceback_in_the_log(caplog):
    async def exchange_briefly():
        await exchange_heartbeats(LostStream(), asyncio.create_task(asyncio.sleep(0.01)))
        await asyncio.sleep(0.01)

    asyncio.run(exchange_briefly())
    gc.collect()  # asyncio reports a task's error when that task is collected.

    assert not caplog.records
