"""The public JSON documents of the commands and the HTTP API.

Each document is a TypedDict, from which FastAPI generates its OpenAPI schema. A `serialize_*`
function copies an internal record into a document field by field, so that renaming a field of the
record cannot change the JSON. Internal types are imported lazily, since only annotations use them.
"""
