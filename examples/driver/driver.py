"""A webhook driver whose load balancers are files, with one backend a line."""

import argparse
import json
import re
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]


def file_of(folder: Path, balancer: Json | None) -> Path:
    name: str = (balancer or {}).get("name", "")
    if not re.fullmatch(r"[a-z0-9-]{1,63}", name):
        raise ValueError("lbSpec.name must be lower-case letters, digits and dashes")
    return folder / name


def address_of(request: Json) -> str:
    backend = request["podBackend"]
    if backend is None:
        raise ValueError("this driver takes pods and static addresses only")
    return f"{backend['pod']['status']['podIP']}:{backend['port']['port']}"


def set_backend(file: Path, address: str, *, is_wanted: bool) -> None:
    others = set(file.read_text().splitlines()) - {address}
    backends = others | {address} if is_wanted else others
    draft = file.with_suffix(".new")
    draft.write_text("".join(f"{backend}\n" for backend in sorted(backends)))
    draft.replace(file)


def perform(folder: Path, hook: str, request: Json) -> Json | None:
    """Returns the reply's own fields, or None for an unknown hook. Any call may be a repeat."""
    match hook:
        case "validateLoadBalancer":
            file_of(folder, request["lbSpec"])
        case "validateBackend" | "ensureLoadBalancer":
            pass
        case "createLoadBalancer":
            file = file_of(folder, request["lbSpec"])
            file.touch()
            return {"lbInfo": {"name": file.name}}
        case "deleteLoadBalancer":
            if request["lbInfo"] is not None:
                file_of(folder, request["lbInfo"]).unlink(missing_ok=True)
        case "generateBackendAddr":
            return {"backendAddr": address_of(request)}
        case "ensureBackend":
            file = file_of(folder, request["lbInfo"])
            set_backend(file, request["backendAddr"], is_wanted=True)
        case "deregisterBackend":
            file = file_of(folder, request["lbInfo"])
            if file.exists():
                set_backend(file, request["backendAddr"], is_wanted=False)
        case _:
            return None
    return {}


class Hooks(BaseHTTPRequestHandler):
    folder: Path

    def do_POST(self) -> None:
        try:
            request = json.loads(
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
            )
            fields = perform(self.folder, self.path.removeprefix("/"), request)
            if fields is None:
                self.send_error(404)
                return
            # The validating hooks read "succ", and the others "status".
            reply = {"status": "Succ", "succ": True, **fields}
        except (KeyError, OSError, TypeError, ValueError) as error:
            reply = {"status": "Fail", "succ": False, "msg": str(error)}
        body = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=9400)
    args = parser.parse_args()
    Hooks.folder = args.folder
    Hooks.folder.mkdir(parents=True, exist_ok=True)
    # One call at a time, so that two cannot edit one file.
    HTTPServer((args.host, args.port), Hooks).serve_forever()


if __name__ == "__main__":
    main()
