"""The checks of `doctor` that need no server."""

import pytest

from orchestrator.operations.admin.doctor_checks import check_redis_info


@pytest.mark.parametrize(("version", "status"), [("6.0.16", "failed"), ("10.0.1", "ok")])
def test_the_redis_version_is_compared_numerically(version, status):
    info = {"redis_version": version, "maxmemory_policy": "noeviction"}

    assert check_redis_info("cache:6379", info).status == status


@pytest.mark.parametrize(("policy", "status"), [(None, "warning"), ("allkeys-lru", "failed")])
def test_a_redis_that_may_evict_messages_is_reported(policy, status):
    info = {"redis_version": "7.0.0", "maxmemory_policy": policy}

    assert check_redis_info("cache:6379", info).status == status
