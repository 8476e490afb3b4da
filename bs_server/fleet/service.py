"""The gRPC service by which operators see a fleet, and by which edges report to their parent."""

import asyncio
from collections import deque
from collections.abc import Collection
from contextlib import suppress

import grpc

from bs_server.auth import Auth, Context, NotAllowedError, Refusal, errors_as_status, require
from bs_server.fleet.fleet import Fleet
from fedbeam.errors import InputError, suggest
from fedbeam.settings.commands import ServerSettings
from fedbeam.wire.limits import HELLO_TIMEOUT_S
from fedbeam.wire.v1 import fleet_pb2 as pb
from fedbeam.wire.v1 import fleet_pb2_grpc

_REPORT_TIMEOUT_S = 5.0


class _EdgeStream:
    """An edge's open Relay call. The edge answers each request for its status."""

    def __init__(self, context: Context) -> None:
        self.context, self._writing = context, asyncio.Lock()
        self._awaited: deque[asyncio.Future[pb.Status]] = deque(maxlen=64)

    async def tell(self, message: pb.RelayResponse) -> None:
        with suppress(TimeoutError, grpc.aio.BaseError, asyncio.InvalidStateError):
            async with asyncio.timeout(_REPORT_TIMEOUT_S), self._writing:
                await self.context.write(message)

    async def ask(self, excluded: Collection[str]) -> pb.Status | None:
        self._awaited.append(answer := asyncio.Future[pb.Status]())
        with suppress(TimeoutError):
            async with asyncio.timeout(_REPORT_TIMEOUT_S):
                await self.tell(pb.RelayResponse(excluded=excluded, wants_status=True))
                return await answer
        return None

    def hand_over(self, status: pb.Status) -> None:
        """Answer all who wait, since a request that was given up may never have been sent."""
        while self._awaited:
            if not (answer := self._awaited.popleft()).done():
                answer.set_result(status)


class FleetService(fleet_pb2_grpc.FleetServiceServicer):
    """Answers operators. What takes time runs off the event loop, which also moves the rounds."""

    def __init__(self, fleet: Fleet, auth: Auth, settings: ServerSettings) -> None:
        self.fleet, self._auth, self._settings = fleet, auth, settings
        self._edges: dict[str, _EdgeStream] = {}

    def add_to(self, server: grpc.aio.Server) -> None:
        self.loop = asyncio.get_running_loop()
        fleet_pb2_grpc.add_FleetServiceServicer_to_server(self, server)

    async def GetStatus(self, _: object, context: Context) -> pb.GetStatusResponse:
        async with errors_as_status(context):
            caller = (await require(self._auth.operator(context), context)).name
            status = await self.status(caller)
            if self._settings.admins and caller not in self._settings.admins:
                root = status.servers[0]
                root = pb.ServerStatus(name=root.name, activity=root.activity)
                status = pb.Status(
                    servers=[root], jobs=status.jobs, curve=status.curve, is_limited=True
                )
            return pb.GetStatusResponse(status=status)

    async def SetExcluded(
        self, request: pb.SetExcludedRequest, context: Context
    ) -> pb.SetExcludedResponse:
        async with errors_as_status(context):
            caller = await self.admin(context)
            if parent := self._settings.parent:
                raise InputError(f"This is an edge. Ask the root, which is at or above {parent}.")
            known = {member.name for member in (await self.status(caller)).members}
            names = {name for team in request.names for name in team.split("&")}
            for name in sorted(names - known):
                raise InputError(f"The server knows no {name!r:.80}.{suggest(name[:80], known)}")
            await asyncio.to_thread(self.fleet.set_excluded, names, request.is_excluded, caller)
            await self.tell_edges(() if request.is_excluded else names)
            return pb.SetExcludedResponse(excluded=sorted(self.fleet.gate.excluded))

    async def Relay(self, _: object, context: Context) -> None:
        async with errors_as_status(context):
            identity = await require(self._auth.edge(context), context)
            self.fleet.server  # noqa: B018 (It raises until the list of excluded UEs is read.)
            first = await asyncio.wait_for(context.read(), HELLO_TIMEOUT_S)
        if not isinstance(first, pb.RelayRequest):
            return
        name = identity.name if identity else first.name
        stream = self._edges[name] = _EdgeStream(context)
        try:
            await stream.tell(pb.RelayResponse(excluded=self.fleet.gate.excluded))
            with suppress(grpc.aio.BaseError):
                while isinstance(message := await context.read(), pb.RelayRequest):
                    stream.hand_over(message.status)
        finally:
            if self._edges.get(name) is stream:
                del self._edges[name]

    async def admin(self, context: Context) -> str:
        """Return the name of a caller who may change the fleet, and refuse any other.

        The operators of a job server are third parties, so there it takes --admins to be one.
        """
        caller = (await require(self._auth.operator(context), context)).name
        settings = self._settings
        if settings.jobs and settings.certs and not settings.admins:
            raise NotAllowedError(
                "only a job server's --admins may change its fleet, and it has none. Start it "
                f"again with --admins {caller}"
            )
        if settings.admins and caller not in settings.admins:
            raise NotAllowedError(f"only its --admins may change the fleet, and {caller} is none")
        return caller

    async def status(self, caller: str) -> pb.Status:
        edges, excluded = self._valid_edges(), self.fleet.gate.excluded
        reports = await asyncio.gather(*(edge.ask(excluded) for edge in edges.values()))
        below = dict(zip(edges, reports, strict=True))
        return await asyncio.to_thread(self.fleet.status, caller, below)

    async def tell_edges(self, readmitted: Collection[str]) -> None:
        news = pb.RelayResponse(excluded=self.fleet.gate.excluded, readmitted=readmitted)
        await asyncio.gather(*(edge.tell(news) for edge in self._valid_edges().values()))

    def _valid_edges(self) -> dict[str, _EdgeStream]:
        """An edge that has been revoked since it called is neither told nor asked anything."""
        return {
            name: edge
            for name, edge in self._edges.items()
            if not isinstance(self._auth.edge(edge.context), Refusal)
        }
