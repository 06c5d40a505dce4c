"""Encodes the TDS 7.4 tokens that a server sends. The layouts are those of [MS-TDS] 2.2.7."""

import struct

SERVER_VERSION = bytes([16, 0, 0x10, 0])
COLLATION = bytes.fromhex("0904d00034")
PACKET_SIZE = 4096

_ERROR, _INFO, _LOGIN_ACK, _ENV_CHANGE = 0xAA, 0xAB, 0xAD, 0xE3
_COLUMN_METADATA, _ROW, _RETURN_STATUS, _RETURN_VALUE = 0x81, 0xD1, 0x79, 0xAC
_DONE, _DONE_PROCEDURE = 0xFD, 0xFE
_HAS_MORE, _HAS_ERROR, _HAS_COUNT, _ACKNOWLEDGES_ATTENTION = 0x01, 0x02, 0x10, 0x20
_INTEGER, _NVARCHAR, _VARBINARY = 0x26, 0xE7, 0xA5
_SELECT_COMMAND, _INSERT_COMMAND = 0xC1, 0xC3
_MAX_INFORMATIONAL_SEVERITY = 10


def encode_message(text, number=0, severity=0):
    """Return an INFO token, or an ERROR token if `severity` is above 10."""
    data = text.encode("utf-16-le")
    body = struct.pack("<iBBH", number, 1, severity, len(data) // 2) + data
    # The server's name, the procedure's name and the line number.
    body += _encode_name("") + _encode_name("") + struct.pack("<I", 1)
    return _encode_token(_ERROR if severity > _MAX_INFORMATIONAL_SEVERITY else _INFO, body)


def encode_done_token(*, has_more=True, has_error=False, row_count=None, command=_INSERT_COMMAND):
    """Return the token that ends one statement."""
    status = has_more * _HAS_MORE | has_error * _HAS_ERROR | (row_count is not None) * _HAS_COUNT
    return struct.pack("<BHHQ", _DONE, status, command, row_count or 0)


def encode_print_response(text):
    """Return the response to a PRINT statement."""
    return encode_message(text) + encode_done_token()


def encode_error(text, number, severity=16):
    """Return the response to a statement that fails."""
    return encode_message(text, number, severity) + encode_done_token(has_error=True)


def encode_result(column_names, *rows):
    """Return an encoded result set of `column_names` and `rows`.

    Each column's type is inferred from its values: bigint, varbinary or nvarchar.
    """
    return encode_rows(column_names, *rows) + encode_done_token(command=_SELECT_COMMAND)


def encode_rows(column_names, *rows):
    """Return a result set without the token that ends it."""
    column_types = [_choose_type([row[i] for row in rows]) for i in range(len(column_names))]
    parts = [struct.pack("<BH", _COLUMN_METADATA, len(column_names))]
    for name, column_type in zip(column_names, column_types, strict=True):
        parts += struct.pack("<IH", 0, 1), _encode_type(column_type), _encode_name(name)
    for row in rows:
        parts += bytes([_ROW]), *map(_encode_value, column_types, row, strict=True)
    return b"".join(parts)


def encode_batch_end():
    return encode_done_token(has_more=False)


def encode_procedure_end(prepared_handle=None):
    """Return the tokens that end a remote procedure call."""
    tokens = struct.pack("<Bi", _RETURN_STATUS, 0)
    if prepared_handle is not None:
        tokens += struct.pack("<BH", _RETURN_VALUE, 0) + _encode_name("")
        tokens += struct.pack("<BIHBBBi", 1, 0, 0, _INTEGER, 4, 4, prepared_handle)
    return tokens + struct.pack("<BHHQ", _DONE_PROCEDURE, 0, 0xE0, 0)


def encode_attention_acknowledgement():
    return struct.pack("<BHHQ", _DONE, _ACKNOWLEDGES_ATTENTION, 0xFD, 0)


def encode_prelogin_response():
    """Return the options of a server that supports neither encryption nor MARS."""
    values = {0: SERVER_VERSION + b"\0\0", 1: b"\2", 2: b"\0", 4: b"\0"}
    offset, headers = 5 * len(values) + 1, b""
    for option, value in values.items():
        headers += struct.pack(">BHH", option, offset, len(value))
        offset += len(value)
    return headers + b"\xff" + b"".join(values.values())


def encode_login_response(database):
    acknowledgement = b"\1\x74\0\0\4" + _encode_name("Microsoft SQL Server") + SERVER_VERSION
    return (
        _encode_token(_ENV_CHANGE, b"\1" + _encode_name(database) + _encode_name("master"))
        + _encode_token(_ENV_CHANGE, b"\7\5" + COLLATION + b"\0")
        + _encode_token(_LOGIN_ACK, acknowledgement)
        + _encode_token(_ENV_CHANGE, b"\4" + 2 * _encode_name(str(PACKET_SIZE)))
        + encode_batch_end()
    )


def _encode_name(text):
    return bytes([len(text)]) + text.encode("utf-16-le")


def _encode_token(token_type, body):
    return struct.pack("<BH", token_type, len(body)) + body


def _choose_type(values):
    first_value = next((value for value in values if value is not None), 0)
    return {str: _NVARCHAR, bytes: _VARBINARY}.get(type(first_value), _INTEGER)


def _encode_type(column_type):
    if column_type == _INTEGER:
        return bytes([_INTEGER, 8])
    return struct.pack("<BH", column_type, 8000) + COLLATION * (column_type == _NVARCHAR)


def _encode_value(column_type, value):
    if column_type == _INTEGER:
        return b"\0" if value is None else struct.pack("<Bq", 8, value)
    if value is None:
        return b"\xff\xff"
    data = value.encode("utf-16-le") if column_type == _NVARCHAR else value
    return struct.pack("<H", len(data)) + data
