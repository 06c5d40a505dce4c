"""Decodes the TDS 7.4 requests that a driver sends. The layouts are those of [MS-TDS] 2.2.6."""

import struct
from io import BytesIO
from typing import NamedTuple

_PROCEDURE_NAMES = {10: "sp_executesql", 12: "sp_execute", 13: "sp_prepexec", 15: "sp_unprepare"}
_PROCEDURE_ID_FOLLOWS = _NULL_LENGTH = _MAX_TYPE_LENGTH = 0xFFFF
_CALL_SEPARATOR = b"\xff"
_INTEGER, _BIT, _FLOAT, _NVARCHAR, _VARCHAR, _VARBINARY = 0x26, 0x68, 0x6D, 0xE7, 0xA7, 0xA5
#: For the types whose values have a one-byte length: the size of the type's description.
_TYPE_INFO_SIZES = {0x24: 1, 0x26: 1, 0x68: 1, 0x6D: 1, 0x6E: 1, 0x6F: 1, 0x6A: 3, 0x6C: 3}
_TYPE_INFO_SIZES |= {0x28: 0, 0x29: 1, 0x2A: 1, 0x2B: 1}
_COLLATION_SIZE = 5
_MARS_OPTION = 4
_SESSION_RECOVERY, _FEATURES_END = b"\x01", b"\xff"


class TdsRequest(NamedTuple):
    sql: str
    #: None for a SQL batch.
    procedure: str | None = None
    #: As in "@P1 int,@P2 nvarchar(4000)".
    declarations: str = ""
    #: Text, integers and floats are decoded. A value of any other type is its bytes.
    values: tuple = ()


def decode_batch(payload):
    return TdsRequest(_skip_headers(payload).read().decode("utf-16-le"))


def decode_procedure_call(payload, prepared_statements):
    """Decode and return the last procedure call in `payload`.

    The only call that a driver sends before another in the same payload is sp_unprepare.
    """
    stream = _skip_headers(payload)
    while True:
        (name_length,) = _unpack_fields(stream, "<H")
        if name_length == _PROCEDURE_ID_FOLLOWS:
            procedure = _PROCEDURE_NAMES[_unpack_fields(stream, "<H")[0]]
        else:
            procedure = stream.read(2 * name_length).decode("utf-16-le")
        stream.read(2)
        arguments = []
        while (first_byte := stream.read(1)) not in (b"", _CALL_SEPARATOR):
            stream.read(2 * first_byte[0] + 1)
            arguments.append(_read_value(stream))
        if stream.tell() == len(payload):
            break
    match procedure, arguments:
        case "sp_prepexec", [_, declarations, sql, *values]:
            return TdsRequest(sql, procedure, declarations or "", tuple(values))
        case "sp_executesql", [sql, declarations, *values]:
            return TdsRequest(sql, procedure, declarations or "", tuple(values))
        case "sp_execute", [handle, *values]:
            return prepared_statements[handle]._replace(procedure=procedure, values=tuple(values))
    return TdsRequest("", procedure, values=tuple(arguments))


def decode_login(payload):
    """Return the fields of a LOGIN7 message that tests inspect."""
    field_offsets = {"user": 40, "application": 48, "database": 68}
    fields = {}
    for name, field_offset in field_offsets.items():
        offset, length = struct.unpack_from("<HH", payload, field_offset)
        fields[name] = payload[offset : offset + 2 * length].decode("utf-16-le")
    return fields | {"can_recover_session": _SESSION_RECOVERY in _read_login_features(payload)}


def is_mars_requested(prelogin_payload):
    stream = BytesIO(prelogin_payload)
    while (option := _unpack_fields(stream, ">BHH"))[0] != _MARS_OPTION:
        pass
    return bool(prelogin_payload[option[1]])


def _read_login_features(payload):
    (pointer_offset,) = struct.unpack_from("<H", payload, 56)
    stream = BytesIO(payload[struct.unpack_from("<I", payload, pointer_offset)[0] :])
    while (feature_id := stream.read(1)) != _FEATURES_END:
        stream.read(_unpack_fields(stream, "<I")[0])
        yield feature_id


def _skip_headers(payload):
    stream = BytesIO(payload)
    stream.seek(_unpack_fields(stream, "<I")[0])
    return stream


def _unpack_fields(stream, layout):
    return struct.unpack(layout, stream.read(struct.calcsize(layout)))


def _read_value(stream):
    (value_type,) = stream.read(1)
    if value_type in _TYPE_INFO_SIZES:
        stream.read(_TYPE_INFO_SIZES[value_type])
        data = stream.read(stream.read(1)[0]) or None
    else:
        (max_length,) = _unpack_fields(stream, "<H")
        stream.read(_COLLATION_SIZE * (value_type != _VARBINARY))
        data = _read_chunks(stream) if max_length == _MAX_TYPE_LENGTH else _read_bytes(stream)
    if data is None:
        return None
    if value_type in (_INTEGER, _BIT):
        return int.from_bytes(data, "little", signed=len(data) > 1)
    if value_type == _FLOAT:
        return struct.unpack("<d", data)[0]
    encoding = {_NVARCHAR: "utf-16-le", _VARCHAR: "cp1252"}.get(value_type)
    return data.decode(encoding) if encoding else data


def _read_bytes(stream):
    (length,) = _unpack_fields(stream, "<H")
    return None if length == _NULL_LENGTH else stream.read(length)


def _read_chunks(stream):
    if _unpack_fields(stream, "<q")[0] == -1:
        return None
    return b"".join(iter(lambda: stream.read(_unpack_fields(stream, "<I")[0]), b""))
