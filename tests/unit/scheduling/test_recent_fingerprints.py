import pytest

from orchestrator.model.run_records import LARGE_TABLE_ROW_COUNT, Fingerprint, RunRecord
from orchestrator.scheduling.recent_fingerprints import MAX_AGE_SECONDS, RecentFingerprints

FINGERPRINTS = {"db.public.t": Fingerprint(version="1", row_count=LARGE_TABLE_ROW_COUNT)}
READER = RunRecord("", forced_run_reason=None, fingerprints=FINGERPRINTS)
#: It names the table through another connection.
WRITER = RunRecord("", forced_run_reason=None, output_keys=("alias.T",))


def run_job(recent, record, now=0):
    fingerprints = recent.start_execution("job", ["public.t"], now)
    recent.end_execution("job", record, has_run=True)
    return fingerprints


def test_fingerprint_expires_although_readers_repeat_it():
    recent = RecentFingerprints()
    times = 0, MAX_AGE_SECONDS, MAX_AGE_SECONDS + 1
    assert [run_job(recent, READER, now) for now in times] == [{}, FINGERPRINTS, {}]


@pytest.mark.parametrize("record", [WRITER, None])
def test_possible_write_withdraws_a_fingerprint(record):
    run_job(recent := RecentFingerprints(), READER)
    run_job(recent, record)
    assert run_job(recent, READER) == {}


@pytest.mark.parametrize("record", [WRITER, None])
def test_fingerprint_from_before_a_concurrent_write_is_not_shared(record):
    (recent := RecentFingerprints()).start_execution("slow reader", [], 0)
    run_job(recent, record)
    recent.end_execution("slow reader", READER, has_run=True)
    assert run_job(recent, READER) == {}
