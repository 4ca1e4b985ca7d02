"""The actions as an MCP server. Its client is a model, so every result passes through `--share`."""

import time
from importlib.metadata import version
from typing import Any

import anyio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from pydantic import BaseModel, Field, ValidationError

from relforge.chat.actions import ACTIONS, from_tool, outcome
from relforge.chat.actions.action import Action
from relforge.chat.actions.exploring import Describe, Suggest
from relforge.chat.answer import Answer, Aside, for_model, withheld
from relforge.chat.faults import Mistake, Question
from relforge.chat.instructions import instructions
from relforge.chat.job import Job
from relforge.chat.session import Session
from relforge.database.yaml_model import explain
from relforge.graph.state import Event

PATIENCE = 20
"""Seconds after which a call returns and leaves its work running. Clients commonly give up after 60."""
PRIVATE = "for-the-user.txt"


class Wait(BaseModel):
    """Wait for the work that is running, and return its result or else its progress."""

    seconds: float = Field(PATIENCE, ge=0, le=50)


class Stop(BaseModel):
    """Stop the work that is running. A search keeps its best features so far."""


class Dispatcher:
    """Takes calls for one session, and runs one piece of work at a time in the background."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._job: Job[Answer] | None = None
        """Until its result has been handed over."""
        self._tool = ""
        self._events: list[Event] = []
        session.report, session.unattended = self._events.append, True

    async def call(self, tool: str, arguments: dict[str, Any]) -> tuple[str, bool]:
        """The text of the result, and whether it is an error."""
        try:
            if tool == "stop":
                self.session.stop(self._job)
            if tool in ("wait", "stop"):
                return await self._collect(Wait.model_validate(arguments).seconds)
            return await self._begin(from_tool(tool, arguments))
        except ValidationError as error:
            return explain(error), True
        except Mistake as mistake:
            return str(mistake), True

    async def _begin(self, action: Action) -> tuple[str, bool]:
        session = self.session
        if self._job and not self._job.done():
            if isinstance(action, Describe | Suggest) and session.opened:
                return self._result(await _ended(Job(lambda: action.run(session)), float("inf")))
            return f"{action.tool} was not run. {self._progress()}", True
        missed = [f"{self._tool} has ended: {self._result(self._job)[0]}", f"{action.tool}:"] if self._job else []
        self._events.clear()
        self._job, self._tool = session.start(lambda: action.run(session)), action.tool
        # A search is known to be long, so its call does not hold the client up.
        text, failed = await self._collect(0.5 if action.long else PATIENCE)
        return "\n\n".join([*missed, text]), failed

    async def _collect(self, seconds: float) -> tuple[str, bool]:
        if not (job := self._job):
            return "Nothing is running.", False
        if not (await _ended(job, seconds)).done():
            return self._progress(), False
        if self._job is job:
            self._job = None
        return self._result(job)

    def _result(self, job: Job[Answer]) -> tuple[str, bool]:
        if isinstance(job.exception(), KeyboardInterrupt):
            return "Stopped. The best so far is kept.", False
        try:
            answer, failed = outcome(job, self.session)
        except Question as question:
            return f"Refused, because the user cannot be asked from here: {question} Choose a new name.", True
        except Mistake as mistake:
            return str(mistake), True
        share = self.session.settings.share
        if private := withheld(answer, share):
            with (path := self.session.file(PRIVATE)).open("a", encoding="utf-8") as file:
                file.write("\n".join(part.text for part in private) + "\n\n")
            answer.append(Aside(f"(The user can read what you may not be sent at the end of {path}.)"))
        return for_model(answer, share), failed

    def _progress(self) -> str:
        figure = "" if self.session.settings.share == "schema" else ": validation score {:.4f}"
        scored = [f"round {e.round}{figure.format(e.score)}" for e in self._events if e.score is not None]
        return "\n".join([f"{self._tool} is still running. Call `wait` for its result, or `stop`.", *scored])


async def _ended(job: Job[Answer], seconds: float) -> Job[Answer]:
    """The job, once it has ended or `seconds` have passed."""
    deadline = time.monotonic() + seconds
    while not job.done() and time.monotonic() < deadline:
        await anyio.sleep(0.05)
    return job


def build(dispatcher: Dispatcher) -> Server[Any]:
    tools = [_tool(action.tool, action.description(), action, action.changes) for action in ACTIONS]
    tools += [_tool("wait", Wait.__doc__, Wait, changes=False), _tool("stop", Stop.__doc__, Stop, changes=True)]

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    async def call_tool(_: object, request: types.CallToolRequestParams) -> types.CallToolResult:
        text, failed = await dispatcher.call(request.name, request.arguments or {})
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=failed)

    return Server(
        "relforge",
        version=version("relforge"),
        instructions=instructions(dispatcher.session, on_screen=False),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def serve(session: Session) -> None:
    """Until the client closes stdin. Meanwhile the SDK sends stray writes to stdout on to stderr."""
    dispatcher = Dispatcher(session)

    async def over_stdio() -> None:
        server = build(dispatcher)
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())
            await dispatcher.call("stop", {"seconds": 1})

    anyio.run(over_stdio)


def _tool(name: str, description: str | None, arguments: type[BaseModel], changes: bool) -> types.Tool:
    schema = {key: value for key, value in arguments.model_json_schema().items() if key != "description"}
    hints = types.ToolAnnotations(read_only_hint=not changes)
    return types.Tool(name=name, description=description, input_schema=schema, annotations=hints)
