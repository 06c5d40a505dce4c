"""An SSIS catalog on the scripted server, with the package Etl.Sales.Load.dtsx."""

import re

from tests.support.tds.tokens import encode_error, encode_result
from tests.support.waiting import wait_until

PACKAGE_NAME = "Etl.Sales.Load.dtsx"
CREATED, RUNNING, CANCELLED, FAILED, PENDING, SUCCEEDED, STOPPING = 1, 2, 3, 4, 5, 7, 8
ERROR_MESSAGE_TYPE = 120


class ScriptedCatalog:
    """A scripted SSIS catalog that reports `status` for every execution.

    If `status` is None, the status query returns no row.
    """

    def __init__(self, server):
        self.server = server
        self.status = None
        self.status_after_start = RUNNING
        #: The data type of each package parameter, by name.
        self.parameters = {}
        self.errors = []
        package_row = 2, "Etl", "Sales", "Load.dtsx"
        server.add_rule(r"^SELECT 1$", encode_result("a", (1,)))
        server.add_rule(r"catalog\.packages", encode_result("abcd", package_row))
        server.add_rule(r"catalog\.object_parameters", self._list_parameters)
        server.add_rule(r"catalog\.create_execution", self._create_execution)
        server.add_rule(r"catalog\.start_execution", self.start_execution)
        server.add_rule(r"catalog\.stop_operation", self.stop_operation)
        server.add_rule(r"catalog\.executions", self.get_status)
        server.add_rule(r"catalog\.event_messages", self._list_messages)

    def count_calls(self, procedure):
        return len(self.server.find_requests(rf"catalog\.{procedure}"))

    def wait_for_poll(self):
        wait_until(lambda: self.count_calls("event_messages"), "the first poll")

    def get_parameter_values(self):
        """Return the name, the SQL type and the value in each call that set a parameter."""
        return [
            (request.values[3], re.search(r"@value (.*) =", request.sql)[1], request.values[0])
            for request in self.server.find_requests("set_execution_parameter_value")
        ]

    def start_execution(self, _):
        self.status = self.status_after_start

    def stop_operation(self, _):
        if self.status != RUNNING:
            return encode_error("The operation is not running.", 27124)
        self.status = CANCELLED
        return None

    def get_status(self, _):
        return encode_result("a", *([] if self.status is None else [(self.status,)]))

    def _list_parameters(self, _):
        return encode_result("abc", *((30, *pair) for pair in self.parameters.items()))

    def _create_execution(self, _):
        self.status = CREATED
        return encode_result("a", (100 + self.count_calls("create_execution"),))

    def _list_messages(self, session):
        last_id = session.current_request.values[1]
        rows = [(n, ERROR_MESSAGE_TYPE, -1, text, "Flow") for n, text in enumerate(self.errors, 1)]
        return encode_result("abcde", *rows[last_id:])
