"""As much of W&B's server as its client needs to log a run, on loopback. It can be made to fail."""

import gzip
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

_PROJECT = {"id": "1", "name": "project", "entity": {"id": "1", "name": "me"}}


@dataclass
class Run:
    history: list[dict[str, Any]] = field(default_factory=list)
    summary: dict[str, Any] = field(default_factory=dict)
    config: str = "{}"
    deleted: bool = False


class WandbServer(ThreadingHTTPServer):
    """While `down`, it answers 503. A client reaches it with the variables in `environment`."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.runs: dict[str, Run] = {}
        self.files: dict[str, bytes] = {}
        self.down = False
        self.refused = 0
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.environment = {
            "WANDB_BASE_URL": self.address,
            "WANDB_API_KEY": "0" * 40,
            "WANDB_MODE": "online",
            "WANDB_ERROR_REPORTING": "false",
        }

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def stream(self, run: Run, files: dict[str, Any]) -> None:
        """Lines come with their place in the file, so those of a request that is repeated are not added again."""
        if history := files.get("wandb-history.jsonl"):
            run.history[history["offset"] :] = map(json.loads, history["content"])
        if summary := files.get("wandb-summary.json"):
            run.summary = json.loads(summary["content"][-1])

    def query(self, text: str, variables: dict[str, Any]) -> tuple[int, dict[str, Any]]:
        if "RunResumeStatus" in text:
            return 200, {"data": {"model": _PROJECT | {"bucket": self._resume_status(variables["name"])}}}
        if "upsertBucket" in text:
            name = variables.get("name") or variables["id"]
            run = self.runs.setdefault(name, Run())
            if run.deleted:
                return 409, {"errors": [{"message": f"run {name} was previously created and deleted; try a new id"}]}
            run.config = variables.get("config") or run.config
            bucket = {"id": name, "name": name, "project": _PROJECT, "historyLineCount": len(run.history)}
            return 200, {"data": {"upsertBucket": {"bucket": bucket, "inserted": True}}}
        if "createRunFiles" in text:
            files = [{"name": name, "uploadUrl": f"{self.address}/upload/{name}"} for name in variables["files"]]
            return 200, {"data": {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}}
        viewer = {"id": "1", "entity": "me", "username": "me", "flags": "{}", "teams": {"edges": []}}
        return 200, {"data": {"viewer": viewer, "serverInfo": {"features": []}}}

    def _resume_status(self, name: str) -> dict[str, Any] | None:
        run = self.runs.get(name)
        if not run or run.deleted:
            return None
        return {
            "id": name,
            "name": name,
            "summaryMetrics": json.dumps(run.summary),
            "historyLineCount": len(run.history),
            "historyTail": json.dumps([json.dumps(row) for row in run.history[-1:]]),
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "logLineCount": 0,
            "config": run.config,
            "wandbConfig": '{"t": {}}',
        }


class _Handler(BaseHTTPRequestHandler):
    server: WandbServer

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        status, answer = self._answer(body)
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_PUT = do_POST

    def log_message(self, *_: Any) -> None:
        pass

    def _answer(self, body: bytes) -> tuple[int, dict[str, Any]]:
        if self.server.down:
            self.server.refused += 1
            return 503, {}
        if self.path.startswith("/upload/"):
            self.server.files[self.path.removeprefix("/upload/")] = body
            return 200, {}
        if streamed := re.search(r"(\w+)/file_stream$", self.path):
            self.server.stream(self.server.runs[streamed[1]], json.loads(body).get("files") or {})
            return 200, {}
        if self.path == "/graphql":
            request = json.loads(body)
            return self.server.query(request["query"], request.get("variables") or {})
        return 404, {}
