"""`make bench-operators` leaves no operator out."""

from fnmatch import fnmatchcase

from bench.operators import CASES, UNTIMED
from commands import output_of
from small_models import BUILD


def test_every_operator_has_a_case_or_a_reason_and_not_both():
    table = {line.split()[0] for line in output_of(BUILD / "tests/operator_table").splitlines()}
    public = {name for name in table if not name.startswith("whimbrel.")}
    patterns = " ".join(UNTIMED.values()).split()
    untimed = {name for name in public if any(fnmatchcase(name, pattern) for pattern in patterns)}
    assert {case.operator for case in CASES} == public - untimed
