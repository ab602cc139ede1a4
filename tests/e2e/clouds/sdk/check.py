"""Prints what the vendors' SDKs would sign, send or read differently, one fault a line.

The only argument is a JSON file with dummy credentials and recorded exchanges.
"""

import json
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any


@dataclass
class Exchange:
    cloud: str
    action: str
    method: str
    path: str
    query: dict[str, str]
    headers: dict[str, str]
    body: str
    refusal: str | None
    reply: Any


@dataclass
class Keys:
    ak: str
    sk: str


# A part of an exchange, what was sent, and what the SDK makes of it.
Comparison = tuple[str, Any, Any]


def forbid_network(event: str, _: tuple[Any, ...]) -> None:
    if event.startswith("socket."):
        raise OSError("sockets are disabled")


def sdk(module: str, name: str) -> Any:
    """The SDKs are large and untyped, so each part is loaded by name when it is needed."""
    return getattr(import_module(module), name)


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, field in value.items():
            yield from leaves(field, f"{path}.{key}")
    elif isinstance(value, list):
        for number, item in enumerate(value, 1):
            yield from leaves(item, f"{path}.{number}")
    elif value is not None:
        yield path, value


def signed_headers(exchange: Exchange) -> dict[str, str]:
    names = re.findall("SignedHeaders=([^,]*)", exchange.headers["authorization"])[0]
    return {name: exchange.headers[name] for name in names.split(";")}


def tencent(exchange: Exchange, keys: Keys) -> Iterator[Comparison]:
    headers = exchange.headers
    _, date, service, _ = headers["authorization"].split("/")
    package = f"tencentcloud.{service}.v{headers['x-tc-version'].replace('-', '')}"
    credential = sdk("tencentcloud.common.credential", "Credential")(keys.ak, keys.sk)
    client = sdk(f"{package}.{service}_client", f"{service.title()}Client")
    request = SimpleNamespace(method="POST", uri="/", data=exchange.body)
    names = ["Content-Type", "Host", "X-TC-Timestamp"]
    request.header = {name: headers[name.lower()] for name in names}
    sign = client(credential, headers["x-tc-region"])._get_tc3_signature
    signature = sign({}, request, date, service, keys.sk)
    yield "signature", headers["authorization"].split("Signature=")[1], signature

    for part, suffix, sent in [
        ("request", "Request", json.loads(exchange.body)),
        ("reply", "Response", exchange.reply["Response"]),
    ]:
        model = sdk(f"{package}.models", exchange.action + suffix)()
        model.from_json_string(json.dumps(sent))
        yield part, sent, json.loads(model.to_json_string())


def unflatten(query: dict[str, str]) -> Any:
    """Turns `Tag.1.Key` back into lists and objects."""
    if "" in query:
        return query[""]
    groups: dict[str, dict[str, str]] = {}
    for name, value in query.items():
        head, _, rest = name.partition(".")
        groups.setdefault(head, {})[rest] = value
    if all(head.isdigit() for head in groups):
        return [unflatten(groups[head]) for head in sorted(groups, key=int)]
    return {head: unflatten(group) for head, group in groups.items()}


def alibaba(exchange: Exchange, keys: Keys) -> Iterator[Comparison]:
    utils = sdk("alibabacloud_tea_openapi.utils", "Utils")
    headers = signed_headers(exchange)
    request = SimpleNamespace(
        method="POST", pathname="/", query=exchange.query, headers=headers
    )
    digest = headers["x-acs-content-sha256"]
    proof = utils.get_authorization(
        request, "ACS3-HMAC-SHA256", digest, keys.ak, keys.sk
    )
    yield "signature", exchange.headers["authorization"], proof

    def through(suffix: str, value: Any) -> Any:
        model = sdk("alibabacloud_slb20140515.models", exchange.action + suffix)
        return model().from_map(value).to_map()

    known = through("Request", unflatten(exchange.query))
    yield "request", exchange.query, utils.query(known)
    yield "reply", exchange.reply, through("ResponseBody", exchange.reply)


def known_to_huawei(package: str, kind: str, value: Any) -> Any:
    """The part of `value` that has the names and types of a model."""
    if value is None:
        return None
    if kind.startswith("list["):
        return [known_to_huawei(package, kind[5:-1], item) for item in value]
    if kind in ("str", "int", "bool"):
        return value if type(value).__name__ == kind else None
    model = sdk(package, kind)
    return {
        name: known_to_huawei(package, model.openapi_types[attribute], value.get(name))
        for attribute, name in model.attribute_map.items()
    }


def huawei(exchange: Exchange, keys: Keys) -> Iterator[Comparison]:
    request = sdk("huaweicloudsdkcore.sdk_request", "SdkRequest")(
        method=exchange.method,
        resource_path=exchange.path,
        query_params=list(exchange.query.items()),
        header_params=signed_headers(exchange),
        body=exchange.body,
    )
    sdk("huaweicloudsdkcore.signer.signer", "Signer")(keys).sign(request)
    proof = request.header_params["Authorization"]
    yield "signature", exchange.headers["authorization"], proof

    package, client, action = {
        "v1": ("huaweicloudsdkeip.v2", "EipClient", exchange.action),
        "v2": ("huaweicloudsdkelb.v2", "ElbClient", "CreateLoadbalancer"),
        "v3": ("huaweicloudsdkelb.v3", "ElbClient", exchange.action),
    }[exchange.path.split("/")[1]]
    model = sdk(package, f"{action}Request")
    describe = "_" + re.sub("(?<=.)([A-Z])", r"_\1", action).lower() + "_http_info"
    info = getattr(sdk(package, client), describe)(model())
    path = re.sub("{.*?}", "[^/]+", info["resource_path"])
    body = json.loads(exchange.body or "null")
    sent = [exchange.method, exchange.path, list(exchange.query), body]
    known = [
        info["method"],
        exchange.path if re.fullmatch(path, exchange.path) else path,
        [name for name in exchange.query if name in model.attribute_map.values()],
        known_to_huawei(package, model.openapi_types.get("body"), body),
    ]
    yield "request", sent, known
    read = known_to_huawei(package, f"{action}Response", exchange.reply)
    yield "reply", exchange.reply, read


def main() -> None:
    sys.addaudithook(forbid_network)
    warnings.simplefilter("ignore")
    judges: dict[str, Callable[[Exchange, Keys], Iterator[Comparison]]] = {
        "Tencent": tencent,
        "Alibaba": alibaba,
        "Huawei": huawei,
    }
    document = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    keys = Keys(document["id"], document["secret"])
    for exchange in (Exchange(**fields) for fields in document["exchanges"]):
        for part, sent, known in judges[exchange.cloud](exchange, keys):
            unknown = set(leaves(sent)) - set(leaves(known))
            if unknown and not (part == "reply" and exchange.refusal):
                print(f"{exchange.cloud} {exchange.action} {part}: {sorted(unknown)}")


if __name__ == "__main__":
    main()
