"""Answers requests with libtensorflow's C API and the standard library alone.

Usage: c_api_client.py LIBRARY EXPORT, with a JSON list of {feeds, fetches} on standard input.
TF_LoadSessionFromSavedModel is the server's own loader: it restores the variables, then runs the init op
that fills the id tables.
"""

import ctypes
import json
import math
import sys
from ctypes import c_bool, c_char_p, c_float, c_int, c_int32, c_int64, c_size_t, c_void_p

FLOAT, INT32, STRING, BOOL = 1, 3, 7, 10
NUMBERS = {FLOAT: c_float, INT32: c_int32, BOOL: c_bool}
STRING_BYTES = 24

library = ctypes.CDLL(sys.argv[1])


class Handle(c_void_p):
    """ctypes would turn a plain c_void_p into an int, and pass that on in 32 bits."""


class Output(ctypes.Structure):
    _fields_ = (("operation", Handle), ("index", c_int))


def call(name, *arguments, returns=Handle):
    function = getattr(library, f"TF_{name}")
    function.restype = returns
    return function(*arguments)


def checked(name, *arguments):
    status = call("NewStatus")
    result = call(name, *arguments, status)
    if call("GetCode", status, returns=c_int):
        sys.exit(call("Message", status, returns=c_char_p).decode())
    return result


def array(kind, values):
    return (kind * len(values))(*values)


def strings_of(tensor, count):
    start = call("TensorData", tensor).value
    return [Handle(start + n * STRING_BYTES) for n in range(count)]


def to_tensor(dtype, shape, values):
    size = len(values) * (STRING_BYTES if dtype == STRING else ctypes.sizeof(NUMBERS[dtype]))
    tensor = call("AllocateTensor", dtype, array(c_int64, shape), len(shape), c_size_t(size))
    if dtype != STRING:
        ctypes.memmove(call("TensorData", tensor), array(NUMBERS[dtype], values), size)
    elif values:
        for string, value in zip(strings_of(tensor, len(values)), values, strict=True):
            call("StringInit", string)
            call("StringCopy", string, value.encode(), c_size_t(len(value.encode())))
    return tensor


def from_tensor(tensor):
    dtype, rank = call("TensorType", tensor, returns=c_int), call("NumDims", tensor, returns=c_int)
    shape = [call("Dim", tensor, axis, returns=c_int64) for axis in range(rank)]
    if dtype == STRING:
        values = [
            ctypes.string_at(call("StringGetDataPointer", s), call("StringGetSize", s, returns=c_size_t))
            for s in strings_of(tensor, math.prod(shape))
        ]
        return {"shape": shape, "values": [value.decode() for value in values]}
    numbers = (NUMBERS[dtype] * math.prod(shape)).from_address(call("TensorData", tensor).value)
    return {"shape": shape, "values": list(numbers)}


def outputs(graph, names):
    places = [name.encode().split(b":") for name in names]
    return array(Output, [Output(call("GraphOperationByName", graph, op), int(n)) for op, n in places])


def answer(session, graph, feeds, fetches):
    given = array(Handle, [to_tensor(**feed) for feed in feeds.values()])
    results = (Handle * len(fetches))()
    fed, fetched = outputs(graph, feeds), outputs(graph, fetches.values())
    checked("SessionRun", session, None, fed, given, len(fed), fetched, results, len(fetched), None, 0, None)
    return dict(zip(fetches, map(from_tensor, results), strict=True))


if __name__ == "__main__":
    graph, options, tags = call("NewGraph"), call("NewSessionOptions"), array(c_char_p, [b"serve"])
    session = checked("LoadSessionFromSavedModel", options, None, sys.argv[2].encode(), tags, 1, graph, None)
    replies = [answer(session, graph, **request) for request in json.load(sys.stdin)]
    json.dump({"version": call("Version", returns=c_char_p).decode(), "replies": replies}, sys.stdout)
